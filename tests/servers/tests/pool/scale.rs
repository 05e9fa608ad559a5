//! Thousands of idle connections, and hundreds of busy ones.

use std::{
    env,
    process::Command,
    sync::{Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind, fetch, process, wait_until};
use sluice_server_tests::{Case, cases};

use crate::support::{codes, endpoint, pooled, pooled_client, with_server};

pub const CASES: &[Case] = cases![
    sysbench_runs_at_512_connections,
    ten_thousand_idle_connections_cost_next_to_nothing,
];

fn ten_thousand_idle_connections_cost_next_to_nothing(kind: ServerKind) -> Result<()> {
    const CONNECTIONS: u64 = 10_000;
    const WINDOW: Duration = Duration::from_secs(2);
    // Both ends of two such tests would not fit under a usual limit on open files.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let open_files = process::raise_descriptor_limit()?;
    ensure!(open_files > 12_000, "`ulimit -Hn` is only {open_files}");

    let builder = pooled(kind)
        .option("max_connections", CONNECTIONS + 10)
        .option("table_open_cache", 400)
        .option("loose_thread_pool_size", 4)
        // Its buffers for 10,000 sessions take gigabytes.
        .option("performance_schema", "OFF");
    with_server(builder, |server| {
        pooled_client(server)?.quit_and_wait()?;
        let threads = server.thread_count()?;
        let memory = server.status("Threadpool_memory_used")?;

        let mut clients = Client::connect_many(&endpoint(server), CONNECTIONS as usize)?;
        server.wait_for_status("Threadpool_connections", CONNECTIONS)?;
        let added_threads = server.thread_count()?.saturating_sub(threads);
        let bytes_each = (server.status("Threadpool_memory_used")? - memory) / CONNECTIONS;
        assert!(added_threads < 40, "{added_threads} more threads");
        assert!((1..=1536).contains(&bytes_each), "{bytes_each} bytes each");

        assert!(server.thread_count_named("sluice")? > 0);
        // A window can catch the last logins, or time that the hypervisor took. A pool that
        // ticked while idle would exceed the bound in every one.
        let mut percent = f64::NAN;
        wait_until("the idle pool uses under 0.1% of a CPU", || {
            let (cpu_before, started) = (server.cpu_time_of_threads("sluice")?, Instant::now());
            thread::sleep(WINDOW);
            let cpu = server
                .cpu_time_of_threads("sluice")?
                .checked_sub(cpu_before);
            percent = cpu.map_or(f64::NAN, |cpu| {
                100.0 * cpu.div_duration_f64(started.elapsed())
            });
            Ok(percent < 0.1)
        })?;
        println!(
            "{kind}: {CONNECTIONS} idle connections add {added_threads} threads, \
             {bytes_each} bytes each and {percent:.4}% of a CPU"
        );

        clients.iter_mut().try_for_each(Client::ping)?;
        clients.into_iter().try_for_each(Client::quit)
    })
}

fn sysbench_runs_at_512_connections(kind: ServerKind) -> Result<()> {
    const CONNECTIONS: u64 = 512;
    let seconds: u32 = env::var("SLUICE_SYSBENCH_SECONDS").map_or(Ok(4), |text| text.parse())?;
    let builder = pooled(kind)
        .option("max_connections", CONNECTIONS + 10)
        .option("max_prepared_stmt_count", 100_000)
        // On by default in MariaDB 11.8, where it makes an error of every write conflict.
        .option("loose_innodb_snapshot_isolation", "OFF");
    with_server(builder, |server| {
        process::output_of(sysbench(server, "prepare")?)?;
        server.wait_for_status("Threadpool_connections", 0)?;
        let requests = server.status("Threadpool_requests")?;

        let mut run = sysbench(server, "run")?;
        run.arg(format!("--threads={CONNECTIONS}"))
            .arg(format!("--time={seconds}"))
            // sysbench retries these and ends on any other error.
            .arg(format!("--mysql-ignore-errors={}", codes::DEADLOCK));
        let report = process::output_of(run)?;

        let queries = figure(&report, "queries:")?;
        let served = server.status("Threadpool_requests")? - requests;
        let (transactions, deadlocks) = (
            figure(&report, "transactions:")?,
            figure(&report, "ignored errors:")?,
        );
        println!("{kind}: {transactions} transactions in {seconds} s, {deadlocks} deadlocks");
        assert!(transactions > 0, "{report}");
        assert!(served >= queries, "the pool served {served} of\n{report}");
        assert_eq!(figure(&report, "reconnects:")?, 0);
        assert!(server.status("Max_used_connections")? >= CONNECTIONS);
        Ok(())
    })
}

fn sysbench(server: &Server, step: &str) -> Result<Command> {
    let mut command = fetch::sysbench()?;
    command
        .args(["oltp_read_write", step, "--table-size=20000"])
        .args([
            "--mysql-host=127.0.0.1",
            "--mysql-user=root",
            "--mysql-db=test",
        ])
        .arg(format!("--mysql-port={}", server.port()))
        .arg("--rand-type=uniform");
    Ok(command)
}

/// The number after `label` in sysbench's report.
fn figure(report: &str, label: &str) -> Result<u64> {
    let rest = report
        .lines()
        .find_map(|line| line.trim().strip_prefix(label));
    let number = rest.and_then(|rest| rest.split_whitespace().next());
    Ok(number
        .with_context(|| format!("no {label:?} in\n{report}"))?
        .parse()?)
}
