//! `cargo xtask demo`: an application drowns in one bad query. Sluice is installed, names it and
//! caps it, and no client reconnects.

use std::{fmt::Write, thread, time::Duration};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use indicatif::ProgressBar;
use sluice_clients::{Load, Plan, Report, Script};
use sluice_harness::{INSTALL_PLUGIN, Server, ServerKind, fetch, take_error_logs};

use crate::bench::{
    contender::{build_plugin, endpoint, ensure_sluice_serves, roomy_server},
    display::{milliseconds, progress_bar, table, time},
    meters::interrupted,
    workload::Workload,
};

const STEPS: usize = 6;
const BAD_QUERY: &str = "SELECT COUNT(*) FROM sbtest1 WHERE c LIKE '%4242-4242%'";
const ONE_BAD_IN: u32 = 20;
const THINK: Duration = Duration::from_micros(500);
/// The operator acts this long into each stretch of load, and measuring starts after `SETTLED`.
const ONSET: Duration = Duration::from_secs(2);
const SETTLED: Duration = Duration::from_secs(7);

#[derive(clap::Args)]
pub struct Options {
    /// The server to fetch and run, such as mysql-8.4
    #[arg(long, value_name = "NAME", default_value = "mariadb-10.11")]
    server: ServerKind,

    /// What the clients do besides the bad query: point-select, read-only, read-write or hot-rows
    #[arg(
        long,
        value_name = "NAME",
        default_value = "point-select",
        hide_possible_values = true
    )]
    workload: Workload,

    /// How many clients to connect
    #[arg(long, default_value = "300", value_parser = RangedU64ValueParser::<usize>::new().range(1..=9000))]
    connections: usize,

    /// How long to measure: before the install, after it, and after the cap
    #[arg(long, default_value = "8", value_parser = RangedU64ValueParser::<u64>::new().range(1..=3600))]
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
    let observations = demonstrate(options, &with_bad_query(script))
        .inspect_err(|_| eprintln!("{}", take_error_logs()))?;
    println!(
        "\n{}, {} connections, {}\n",
        options.server, options.connections, options.workload
    );
    let header = ["", "thread per connection", "Sluice", "Sluice, capped"];
    let mut comparison = table(header.map(String::from));
    let mut add = |title: &str, show: fn(&Observation) -> String| {
        let cells = observations.iter().map(show);
        comparison.add_row([title.to_owned()].into_iter().chain(cells));
    };
    add("p99 of a short statement", |seen| {
        time(milliseconds(seen.report.latencies.p99()))
    });
    add("median of a short statement", |seen| {
        time(milliseconds(seen.report.latencies.median()))
    });
    add("statements a second", |seen| {
        format!("{:.0}", seen.report.statements_per_second())
    });
    add("statements refused or failed", |seen| {
        seen.report.error_count().to_string()
    });
    add("server threads", |seen| seen.threads.to_string());
    println!("{comparison}\n");
    println!("No client reconnected. This is one run; `cargo xtask bench` takes medians.");
    Ok(())
}

/// After each round of its usual work, a connection now and then sends the bad query.
fn with_bad_query(script: Script) -> Script {
    script.then(|cue, statement| {
        statement.is_long = cue.random.u32(..ONE_BAD_IN) == 0;
        statement.think = THINK;
        match statement.is_long {
            true => statement.sql.write_str(BAD_QUERY),
            false => statement
                .sql
                .write_str("SELECT k FROM sbtest1 WHERE id = 1"),
        }
    })
}

fn demonstrate(options: &Options, script: &Script) -> Result<[Observation; 3]> {
    let (kind, connections) = (options.server, options.connections);
    // Before the bar, so that Cargo can show its own.
    println!("[1/{STEPS}] Building the plugin, and fetching {kind} unless it is here");
    thread::scope(|scope| {
        let fetching = scope.spawn(|| fetch::server(kind).map(drop));
        build_plugin().and(fetching.join().expect("fetching does not panic"))
    })?;
    let bar = progress_bar(STEPS).with_position(1);
    let say = |text: &str| bar.suspend(|| println!("      {text}"));

    announce(&bar, "Starting it in a scratch directory, with one table");
    let server = roomy_server(kind).start()?;
    let endpoint = options.workload.table().create(&endpoint(&server))?;
    let mut load = Load::connect(&endpoint, connections)?;
    let mut observe = |step: &(dyn Fn() -> Result<()> + Sync)| -> Result<Observation> {
        let plan = Plan {
            warm_up: SETTLED,
            ..Plan::closed(Duration::from_secs(options.seconds))
        };
        let report = interrupted(ONSET, step, || load.run(script, plan))?;
        let p99 = time(milliseconds(report.latencies.p99()));
        say(&format!("A short statement's p99 is {p99}."));
        let threads = server.thread_count()?;
        Ok(Observation { report, threads })
    };

    announce(
        &bar,
        &format!("{connections} connections share short statements and a bad query"),
    );
    let bare = observe(&|| Ok(())).context("before the install")?;

    announce(&bar, "Installing Sluice amid that load");
    let pooled = observe(&|| install(&server, &say)).context("after the install")?;
    let adopted = server.status("Threadpool_adopted")?;
    say(&format!("{adopted} open connections have joined the pool."));

    announce(&bar, "Naming the bad query, and capping it");
    let capped = observe(&|| cap_the_dearest(&server, &say)).context("after the cap")?;

    announce(&bar, "Stopping the server and removing its files");
    drop(load);
    server.shutdown()?;
    Ok([bare, pooled, capped])
}

fn install(server: &Server, say: &impl Fn(&str)) -> Result<()> {
    let statement = match server.kind().is_mariadb() {
        // With its tables.
        true => "INSTALL SONAME 'sluice.so'",
        false => INSTALL_PLUGIN,
    };
    say(&format!("> {statement}"));
    server.execute(statement)?;
    ensure_sluice_serves(server)
}

fn cap_the_dearest(server: &Server, say: &impl Fn(&str)) -> Result<()> {
    let shapes = match server.kind().is_mariadb() {
        true => "information_schema.THREAD_POOL_SHAPES",
        false => "performance_schema.tp_shapes",
    };
    let question = format!(
        "SELECT shape_id, waiting, shape_text FROM {shapes} ORDER BY cpu_time_us DESC LIMIT 1"
    );
    say(&format!("> {question}"));
    let (id, waiting, text): (String, u64, String) = server.value(&question)?;
    say(&format!("{id}  {waiting}  {text}"));
    // A cap of 1 would protect other applications, but keep this one's connections waiting.
    let cap = format!("SET GLOBAL thread_pool_statement_limits = '{id}=0'");
    say(&format!("> {cap}"));
    say("It now fails at once. Its callers fill the CPUs with short statements, which then queue.");
    server.execute(&cap)
}

fn announce(bar: &ProgressBar, step: &str) {
    bar.inc(1);
    // A suspended bar is locked, so it cannot be asked for its position.
    let position = bar.position();
    bar.suspend(|| println!("[{position}/{STEPS}] {step}"));
}
