//! Logins that are slow, that never end, or that come in great numbers.

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use sluice_clients::{
    Churn, Client, Endpoint, Transport, Unfinished,
    trouble::{Silent, Trouble, probe},
};
use sluice_harness::{PATIENCE, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::fixture::{Fixture, sized};

pub const CASES: &[Case] = cases![
    memory_and_instrumented_threads_level_off_over_many_connects,
    timeouts_still_fire_after_an_overload_of_connects,
    connect_timeout_ends_paused_tls_handshakes,
    paused_tls_handshakes_delay_neither_queries_nor_logins,
    silent_clients_delay_neither_queries_nor_logins,
    random_kills_of_clients_that_ping_and_reconnect_leave_nothing_behind,
];

const NO_SUCH_THREAD: u16 = 1094;

/// Nobody may get through only because the server has given up on the slow clients.
fn outlast_the_test(fixture: &Fixture) -> Result<()> {
    fixture.set_global("connect_timeout", 10 * PATIENCE.as_secs())
}

fn churn(fixture: &Fixture, clients: usize, visits: u64) -> Result<()> {
    let churn = Churn {
        clients,
        most_visits: visits,
        longest: 10 * PATIENCE,
    };
    assert_eq!(churn.run(&fixture.endpoint)?.statements, visits);
    Ok(())
}

fn silent_clients_delay_neither_queries_nor_logins(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    outlast_the_test(&fixture)?;
    let mut bystander = fixture.client()?;
    let mut silent = Silent::new(&fixture.endpoint);
    silent.begin()?;
    fixture.check_responsive(&mut bystander)?;
    let workers = fixture.count("threads")?;
    assert!(
        workers < Silent::CLIENTS as u64 / 4,
        "logins took {workers} query workers"
    );
    // MariaDB can lose a count if two logins fail at once.
    silent.end_in_turn(|gone| fixture.wait_for_status("Aborted_connects", gone))?;
    drop(bystander);
    fixture.wait_for_status("Aborted_connects", Silent::CLIENTS as u64)?;
    fixture.wait_until_empty()
}

fn pause_in_tls_handshakes(fixture: &Fixture) -> Result<Vec<Unfinished>> {
    (0..20)
        .map(|_| Unfinished::mid_tls_handshake(&fixture.endpoint))
        .collect()
}

fn paused_tls_handshakes_delay_neither_queries_nor_logins(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start_with(Fixture::builder(kind).tls())?;
    outlast_the_test(&fixture)?;
    let mut bystander = fixture.client()?;
    let paused = pause_in_tls_handshakes(&fixture)?;
    fixture.check_responsive(&mut bystander)?;
    probe(&mut Client::connect_over(
        &fixture.endpoint,
        Transport::Tls,
    )?)?;
    drop((paused, bystander));
    fixture.wait_until_empty()
}

fn connect_timeout_ends_paused_tls_handshakes(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start_with(Fixture::builder(kind).tls().option("connect_timeout", 2))?;
    for mut paused in pause_in_tls_handshakes(&fixture)? {
        assert!(
            paused.closes_within(PATIENCE)?,
            "a handshake outlived connect_timeout"
        );
    }
    fixture.wait_until_empty()
}

fn timeouts_still_fire_after_an_overload_of_connects(kind: ServerKind) -> Result<()> {
    let server = Fixture::builder(kind).option("thread_pool_idle_timeout", 1);
    let fixture = Fixture::start_with(server)?;
    let soon_expired = || -> Result<Client> {
        let mut client = fixture.client()?;
        client.execute("SET SESSION wait_timeout = 1")?;
        Ok(client)
    };
    let mut idle_throughout = soon_expired()?;
    churn(&fixture, 100, sized(3000, 100_000))?;
    assert!(idle_throughout.closes_within(PATIENCE)?);
    assert!(soon_expired()?.closes_within(PATIENCE)?);

    fixture.wait_until_empty()?;
    wait_until("the overload's threads have retired", || {
        Ok(fixture.thread_count_named("sluice")? <= 8)
    })?;
    probe(&mut fixture.client()?)
}

fn memory_and_instrumented_threads_level_off_over_many_connects(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start_with(Fixture::builder(kind).option("performance_schema", "ON"))?;
    let memory_after = |visits| -> Result<(u64, u64)> {
        churn(&fixture, 4, visits)?;
        fixture.wait_until_empty()?;
        Ok((
            fixture.count("memory_used")?,
            resident_bytes(fixture.pid())?,
        ))
    };
    let (pool_before, process_before) = memory_after(1000)?;
    let (pool_after, process_after) = memory_after(sized(5000, 200_000))?;
    assert!(
        pool_after < pool_before + (64 << 10),
        "the pool grew from {pool_before} to {pool_after} bytes"
    );
    assert!(
        process_after < process_before + (24 << 20),
        "the server grew from {process_before} to {process_after} bytes"
    );

    assert_eq!(
        fixture.status("Performance_schema_thread_instances_lost")?,
        0
    );
    wait_until("no instrument outlives its thread", || {
        let instrumented: usize =
            fixture.value("SELECT COUNT(*) FROM performance_schema.threads")?;
        // The servers keep a few instruments of their own that have no thread.
        Ok(instrumented <= fixture.thread_count()? + 10)
    })
}

fn resident_bytes(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))
        .context("no RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

fn random_kills_of_clients_that_ping_and_reconnect_leave_nothing_behind(
    kind: ServerKind,
) -> Result<()> {
    let fixture = Fixture::start_with(Fixture::builder(kind).option("thread_pool_size", 2))?;
    let ids: Vec<_> = (0..50).map(|_| AtomicU32::new(0)).collect();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let pingers: Vec<_> = ids
            .iter()
            .map(|id| scope.spawn(|| ping_and_reconnect(&fixture.endpoint, id, &done)))
            .collect();
        let outcome = kill_at_random(&fixture, &ids, sized(300, 20_000));
        done.store(true, Relaxed);
        pingers
            .into_iter()
            .try_for_each(|pinger| pinger.join().expect("pingers do not panic"))
            .and(outcome)
    })?;
    fixture.wait_until_empty()?;
    fixture.server.shutdown()
}

/// Publishes each id only after the login, so a login never has a reason to fail.
fn ping_and_reconnect(endpoint: &Endpoint, id: &AtomicU32, done: &AtomicBool) -> Result<()> {
    while !done.load(Relaxed) {
        let mut client = Client::connect(endpoint)?;
        id.store(client.id(), Relaxed);
        if (0..fastrand::u32(..50)).any(|_| client.ping().is_err()) {
            ensure!(
                client.closes_within(PATIENCE)?,
                "a ping failed on an open connection"
            );
        }
    }
    Ok(())
}

fn kill_at_random(fixture: &Fixture, ids: &[AtomicU32], kills: usize) -> Result<()> {
    let mut killer = fixture.client()?;
    for _ in 0..kills {
        let start = Instant::now();
        loop {
            let victim = ids[fastrand::usize(..ids.len())].load(Relaxed);
            let reply = killer.query(&format!("KILL {victim}"))?;
            if reply.error_code() != Some(NO_SUCH_THREAD) {
                reply.rows()?;
                break;
            }
            ensure!(start.elapsed() < PATIENCE, "there is nobody to kill");
        }
    }
    Ok(())
}
