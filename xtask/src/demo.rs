//! `cargo xtask demo`: the same crowd of clients before and after a live install.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use indicatif::ProgressBar;
use sluice_clients::{Endpoint, Load, Plan, Report, Script};
use sluice_harness::{INSTALL_PLUGIN, Server, ServerKind, take_error_logs, wait_until};

use crate::bench::{
    contender::{build_plugin, endpoint, ensure_sluice_serves, roomy_server},
    display::{milliseconds, progress_bar, table, time},
    meters::{wait_until_quiet, with_peak},
    workload::Workload,
};

const STEPS: usize = 6;

#[derive(clap::Args)]
pub struct Options {
    /// The server to fetch and run, such as mysql-8.4
    #[arg(long, value_name = "NAME", default_value = "mariadb-10.11")]
    server: ServerKind,

    /// What the clients do: point-select, read-only, read-write or hot-rows
    #[arg(
        long,
        value_name = "NAME",
        default_value = "read-write",
        hide_possible_values = true
    )]
    workload: Workload,

    /// How many clients to connect
    #[arg(long, default_value = "2000", value_parser = RangedU64ValueParser::<usize>::new().range(1..=9000))]
    connections: usize,

    /// How long to measure, before the install and again after it
    #[arg(long, default_value = "15", value_parser = RangedU64ValueParser::<u64>::new().range(1..=3600))]
    seconds: u64,
}

struct Observation {
    report: Report,
    threads: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let script = options
        .workload
        .script()
        .filter(|_| Workload::CACHED.contains(&options.workload))
        .with_context(|| format!("only `cargo xtask bench` runs {}", options.workload))?;
    build_plugin()?;
    let [before, after] =
        demonstrate(options, &script).inspect_err(|_| eprintln!("{}", take_error_logs()))?;
    println!(
        "\n{}, {} connections, {}\n",
        options.server, options.connections, options.workload
    );
    let mut comparison = table(["", "thread per connection", "Sluice"].map(String::from));
    let mut add = |title: &str, show: fn(&Observation) -> String| {
        comparison.add_row([title.to_owned(), show(&before), show(&after)]);
    };
    add("server threads", |seen| seen.threads.to_string());
    add("statements a second", |seen| {
        format!("{:.0}", seen.report.statements_per_second())
    });
    add("median of a statement", |seen| {
        time(milliseconds(seen.report.latencies.median()))
    });
    add("p99 of a statement", |seen| {
        time(milliseconds(seen.report.latencies.p99()))
    });
    add("p99 of a whole transaction", |seen| {
        time(milliseconds(seen.report.script_latencies.p99()))
    });
    add("starved connections", |seen| {
        seen.report.starved.to_string()
    });
    add("failed statements", |seen| {
        seen.report.error_count().to_string()
    });
    println!("{comparison}\n");
    println!(
        "A starved connection finished no statement in {} s.",
        options.seconds
    );
    println!("This is one run; `cargo xtask bench` takes medians.");
    Ok(())
}

fn demonstrate(options: &Options, script: &Script) -> Result<[Observation; 2]> {
    let Options {
        server: kind,
        connections,
        seconds,
        workload,
    } = options;
    let bar = progress_bar(STEPS);
    announce(
        &bar,
        &format!("Starting {kind} in a scratch directory (the first run fetches it)"),
    );
    // Threads cached from the first crowd would otherwise be counted among the second's.
    let server = roomy_server(*kind).option("thread_cache_size", 0).start()?;

    let data = workload.table();
    announce(&bar, &format!("Loading {} rows", data.rows));
    let endpoint = data.create(&endpoint(&server))?;

    announce(
        &bar,
        &format!("Running {connections} connections for {seconds} s, a thread each"),
    );
    let before = observe(options, &server, &endpoint, script).context("before the install")?;

    announce(&bar, INSTALL_PLUGIN);
    server.install_plugin()?;
    ensure_sluice_serves(&server)?;

    announce(
        &bar,
        &format!("Reconnecting, and running for {seconds} s in the pool"),
    );
    let after = observe(options, &server, &endpoint, script).context("after the install")?;

    announce(&bar, "Stopping the server and removing its files");
    server.shutdown()?;
    Ok([before, after])
}

fn announce(bar: &ProgressBar, step: &str) {
    bar.inc(1);
    // A suspended bar is locked, so it cannot be asked for its position.
    let position = bar.position();
    bar.suspend(|| println!("[{position}/{STEPS}] {step}"));
}

fn observe(
    options: &Options,
    server: &Server,
    endpoint: &Endpoint,
    script: &Script,
) -> Result<Observation> {
    wait_until_quiet(server);
    let mut load = Load::connect(endpoint, options.connections)?;
    let window = Duration::from_secs(options.seconds);
    let (report, threads) = with_peak(
        window / 3,
        || server.thread_count(),
        || load.run(script, Plan::lap(window, window)),
    )?;
    drop(load);
    // MySQL also counts the harness's own connection.
    wait_until("the clients have left", || {
        Ok(server.status("Threads_connected")? <= 1)
    })?;
    Ok(Observation { report, threads })
}
