//! A second opinion on the point-select curve, from a load generator that we did not write.

use anyhow::{Context, Result};
use sluice_clients::Table;
use sluice_harness::{fetch, process};

use super::{
    arena::{Arena, Entrant},
    results::{Cell, CrossCheck},
};
use crate::bench::{display::table, meters::wait_until_quiet, spread::Spread};

/// With a thread for each connection, sysbench measures mostly itself beyond this.
pub const MOST_CONNECTIONS: usize = 1024;
/// One turn each would show mostly the machine's drift.
const ROUNDS: usize = 5;

pub fn cross_check(arena: &Arena<'_>, cell: &Cell, cpus: &[usize]) -> Result<Vec<CrossCheck>> {
    let mut rates = vec![Vec::new(); arena.entrants.len()];
    for _ in 0..ROUNDS {
        for (entrant, rates) in arena.entrants.iter().zip(&mut rates) {
            rates.push(take_turn(entrant, cell, cpus)?);
        }
    }
    let checks = arena.entrants.iter().zip(rates);
    let checks = checks.map(|(entrant, rates)| CrossCheck {
        connections: cell.connections,
        contender: entrant.contender,
        sysbench: Spread::of(rates).median,
        ours: cell.contenders[&entrant.contender].per_second.median,
    });
    Ok(checks.collect())
}

fn take_turn(entrant: &Entrant, cell: &Cell, cpus: &[usize]) -> Result<f64> {
    let address = entrant.endpoint.address;
    let mut command = fetch::sysbench()?;
    command
        .args([
            "oltp_point_select",
            "--db-ps-mode=disable",
            "--rand-type=uniform",
            "--time=1",
        ])
        .arg(format!("--mysql-host={}", address.ip()))
        .arg(format!("--mysql-port={}", address.port()))
        .arg(format!("--mysql-user={}", entrant.endpoint.user))
        .arg(format!("--mysql-db={}", Table::DATABASE))
        .arg(format!("--table-size={}", cell.workload.table().rows))
        .arg(format!("--threads={}", cell.connections))
        .arg("run");
    process::pin(&mut command, cpus);
    let output = process::output_of(command)?;
    wait_until_quiet(&entrant.server);
    queries_per_second(&output).with_context(|| format!("no rate in sysbench's output:\n{output}"))
}

/// Reads a line such as `queries:   12345  (12340.11 per sec.)`.
fn queries_per_second(output: &str) -> Option<f64> {
    let line = output
        .lines()
        .find(|line| line.trim_start().starts_with("queries:"))?;
    line.split_once('(')?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

pub fn comparison(checks: &[CrossCheck]) -> comfy_table::Table {
    let mut comparison =
        table(["point selects a second", "sysbench", "ours", "ratio"].map(String::from));
    for check in checks {
        comparison.add_row([
            format!("{} at {}", check.contender, check.connections),
            format!("{:.0}", check.sysbench),
            format!("{:.0}", check.ours),
            format!("{:.2}", check.sysbench / check.ours),
        ]);
    }
    comparison
}
