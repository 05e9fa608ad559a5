//! The throughput benchmark: the headline, the curve and other cells, with the contenders in turns.

mod arena;
mod charts;
mod options;
mod page;
mod record;
mod results;
mod sysbench;
mod targets;

use std::{collections::BTreeMap, fs, path::Path, slice};

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde_json::json;
use sluice_harness::{ServerKind, fetch, process::allowed_cpus, take_error_logs, target_dir};

use super::{
    contender::{Contender, roomy_server},
    display::progress_bar,
    verdict::{Verdict, print_verdicts},
    workload::Workload,
};
use arena::Arena;
pub use options::Options;
use options::Pinning;
pub use page::publish;
use record::Record;
use results::{Cell, Series};

pub fn run(options: &Options) -> Result<()> {
    options.field.prepare()?;
    let out = options
        .out
        .clone()
        .unwrap_or_else(|| target_dir().join("bench"));
    fs::create_dir_all(&out)?;
    let cpus = allowed_cpus()?;
    println!("Medians over rounds; worst and starved are the highest of any round.");
    for pinning in options.pinnings() {
        let mut all = Vec::new();
        for &kind in &options.field.servers {
            let series = measure(options, kind, pinning, &cpus, &all, &out).map_err(|error| {
                eprintln!("{}", take_error_logs());
                error.context(format!("{kind}, {pinning}"))
            })?;
            report(&series);
            all.push(series);
        }
        if all.len() > 1 {
            println!("\nAll servers, {pinning}");
            print_verdicts(&all[0].builds(), |build| judge(&all, build));
            print_comparison(&all);
        }
    }
    println!("\nThe figures and curves are in {}", out.display());
    Ok(())
}

fn measure(
    options: &Options,
    kind: ServerKind,
    pinning: Pinning,
    cpus: &[usize],
    earlier: &[Series],
    out: &Path,
) -> Result<Series> {
    let version = fetch::server(kind)?.version;
    println!("\n{kind} ({version}), {pinning}");
    let mut series = Series {
        server: kind,
        version,
        pinning,
        cells: Vec::new(),
        cross_checks: Vec::new(),
    };
    let contenders = options.field.contenders(kind);
    let (server_cpus, load_cpus) = pinning.divide(cpus)?;
    confine_this_thread(load_cpus)?;
    let mut server = roomy_server(kind)
        .pin_to_cpus(server_cpus)
        .own_session()
        // sysbench prepares ten statements in each of its threads.
        .option("max_prepared_stmt_count", 100_000);
    if pinning == Pinning::Pinned {
        server = server.option("loose-thread-pool-size", 1);
    }
    if options.tls {
        server = server.tls();
    }
    let cramped = server
        .clone()
        .option("innodb_buffer_pool_size", Workload::SMALL_BUFFER_POOL);

    let cells = options.cells();
    let bar = progress_bar(cells.len() * options.most_rounds() * contenders.len());
    let (uncached, cached): (Vec<_>, Vec<_>) = cells
        .into_iter()
        .partition(|&(_, workload)| workload == Workload::Uncached);
    for (server, cells) in [(server, cached), (cramped, uncached)] {
        let Some((_, first)) = cells.first() else {
            continue;
        };
        bar.set_message("starting the servers and loading data");
        let mut arena = Arena::open(options, &server, &contenders, first.table(), load_cpus)?;
        let pids = arena
            .entrants
            .iter()
            .map(|entrant| format!("{} {}", entrant.contender, entrant.server.pid()));
        bar.suspend(|| {
            println!(
                "pids: {}\n{}",
                pids.collect::<Vec<_>>().join(", "),
                Cell::heading()
            )
        });
        for (connections, workload) in cells {
            let cell = arena.measure(workload, connections, &bar)?;
            bar.suspend(|| print!("{cell}"));
            if options.cross_checks()
                && workload == Workload::PointSelect
                && connections <= sysbench::MOST_CONNECTIONS
            {
                bar.set_message(format!("sysbench at {connections}"));
                series
                    .cross_checks
                    .extend(sysbench::cross_check(&arena, &cell, load_cpus)?);
            }
            series.cells.push(cell);
            // Each time, so that a run that is cut short leaves what it has measured.
            save(options, &series, cpus.len(), out)?;
            let all = [earlier, slice::from_ref(&series)].concat();
            Record::of(&all, options, cpus.len()).save(out)?;
        }
    }
    // Only the logs of servers that are running when something fails are of interest.
    take_error_logs();
    Ok(series)
}

fn confine_this_thread(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).context("pinning the load")
}

fn judge(series: &[Series], build: Contender) -> Vec<Verdict> {
    targets::judge(&record::rows(series, build))
}

fn report(series: &Series) {
    if !series.cross_checks.is_empty() {
        println!("\n{}", sysbench::comparison(&series.cross_checks));
    }
    print_verdicts(&series.builds(), |build| {
        judge(slice::from_ref(series), build)
    });
    print_comparison(slice::from_ref(series));
}

fn print_comparison(series: &[Series]) {
    for line in targets::compare_builds(series) {
        println!("{line}");
    }
}

fn save(options: &Options, series: &Series, cpus: usize, out: &Path) -> Result<()> {
    let judge = |build| (build, judge(slice::from_ref(series), build));
    let verdicts: BTreeMap<_, _> = series.builds().into_iter().map(judge).collect();
    let document = json!({
        "machine": { "cpus": cpus, "model": record::cpu_model() },
        "method": {
            "most_rounds": options.most_rounds(),
            "window_s": options.window.as_secs_f64(),
            "longest_window_s": options.longest_window.as_secs_f64(),
            "think_s": options.think.as_secs_f64(),
            "tls": options.tls,
            "libraries": options.field.libraries,
            "server_options": options.field.server_options,
            "sluice_options": options.field.sluice_options,
        },
        "results": series,
        "verdicts": verdicts,
    });
    let path = out.join(format!("{}-{}.json", series.server, series.pinning));
    fs::write(path, serde_json::to_string_pretty(&document)?)?;
    charts::draw_series(series, out)
}
