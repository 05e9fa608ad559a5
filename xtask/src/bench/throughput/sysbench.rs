//! A load generator that we did not write: the curve, and a second opinion on point selects.

use std::time::Duration;

use anyhow::{Context, Result};
use sluice_clients::Table;
use sluice_harness::{fetch, process};

use super::{
    arena::{Arena, Entrant},
    results::{Cell, CrossCheck, Sample},
};
use crate::bench::{display::table, meters::wait_until_quiet, spread::Spread, workload::Workload};

/// Beyond this, a second of sysbench's point selects measures mostly its own threads.
pub const MOST_CONNECTIONS: usize = 1024;
/// One turn each would show mostly the machine's drift.
const ROUNDS: usize = 5;

pub fn cross_check(arena: &Arena<'_>, cell: &Cell, cpus: &[usize]) -> Result<Vec<CrossCheck>> {
    let mut rates = vec![Vec::new(); arena.entrants.len()];
    for _ in 0..ROUNDS {
        for (entrant, rates) in arena.entrants.iter().zip(&mut rates) {
            let arguments = ["oltp_point_select", "--db-ps-mode=disable"];
            let output = run(
                entrant,
                &arguments,
                cell.workload,
                cell.connections,
                Duration::ZERO,
                cpus,
            )?;
            rates.push(rate(&output, "queries:")?);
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

/// The rate is of transactions, until the last has ended.
pub fn take_turn(
    entrant: &Entrant,
    workload: Workload,
    threads: usize,
    window: Duration,
    cpus: &[usize],
) -> Result<Sample> {
    let arguments = [&workload.to_string(), "--percentile=99"];
    let output = run(entrant, &arguments, workload, threads, window, cpus)?;
    Ok(Sample {
        per_second: rate(&output, "transactions:")?,
        transaction_p99_ms: figure(&output, "99th percentile:", 0)?,
        worst_ms: figure(&output, "max:", 0)?,
        errors: figure(&output, "ignored errors:", 0)? as u64,
        window_s: figure(&output, "total time:", 0)?,
        ..Sample::default()
    })
}

fn run(
    entrant: &Entrant,
    arguments: &[&str],
    workload: Workload,
    threads: usize,
    window: Duration,
    cpus: &[usize],
) -> Result<String> {
    let address = entrant.endpoint.address;
    let mut command = fetch::sysbench()?;
    command
        .args(arguments)
        .arg("--rand-type=uniform")
        // Time for every thread to start.
        .arg(format!(
            "--time={}",
            window.as_secs().max(1 + threads as u64 / 4096)
        ))
        .arg(format!("--mysql-host={}", address.ip()))
        .arg(format!("--mysql-port={}", address.port()))
        .arg(format!("--mysql-user={}", entrant.endpoint.user))
        .arg(format!("--mysql-db={}", Table::DATABASE))
        .arg(format!("--table-size={}", workload.table().rows))
        .arg(format!("--threads={threads}"))
        .arg("run");
    process::pin(&mut command, cpus);
    let output = process::output_of(command)?;
    wait_until_quiet(&entrant.server);
    Ok(output)
}

/// Of a line such as `queries:   12345  (12340.11 per sec.)`.
fn rate(output: &str, label: &str) -> Result<f64> {
    figure(output, label, 1)
}

fn figure(output: &str, label: &str, place: usize) -> Result<f64> {
    let rest = output.lines().find_map(|it| it.trim().strip_prefix(label));
    let word = rest.and_then(|rest| rest.split_whitespace().nth(place));
    word.and_then(|word| word.trim_matches(['(', 's']).parse().ok())
        .with_context(|| format!("no {label:?} in sysbench's output:\n{output}"))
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
