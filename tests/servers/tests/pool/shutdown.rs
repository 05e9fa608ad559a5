//! The server ends with exit code 0, whatever its connections are doing.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::Result;
use sluice_clients::{Client, Transport, Unfinished};
use sluice_harness::{ServerKind, Signal, wait_until};
use sluice_server_tests::{Case, cases};

use crate::support::{
    ENDLESS_WORK, SlotHolder, count_sessions, create_counters, endpoint, increment, one_slot,
    pooled, pooled_client, pooled_client_over, pooled_clients, start_statement, stop_reading,
    sum_of_counters, with_traffic,
};

pub const CASES: &[Case] = cases![
    a_pooled_client_shuts_down_with_others_in_every_state,
    a_signal_shuts_down_with_requests_queued,
    shutdown_among_commits_keeps_every_acknowledged_write,
    a_reset_that_erases_the_kill_does_not_hold_up_shutdown,
];

fn a_pooled_client_shuts_down_with_others_in_every_state(kind: ServerKind) -> Result<()> {
    let mut server = pooled(kind).tls().start()?;
    create_counters(&server, 1)?;
    let _idle = pooled_client(&server)?;
    let _idle_under_tls = pooled_client_over(&server, Transport::Tls)?;
    let mut clients = pooled_clients(&server, 7)?;
    let [holder, waiter, sleeper, runner, halting, deaf, operator] = &mut clients[..] else {
        unreachable!("there are seven clients");
    };
    holder.execute("BEGIN")?;
    holder.execute(&increment(0))?;
    start_statement(&server, waiter, &increment(0))?;
    start_statement(&server, sleeper, "DO SLEEP(600)")?;
    halting.send_half("SELECT 'never whole'")?;
    if kind == ServerKind::MariaDb105 {
        // Its shutdown does not wake a blocked write, whatever the scheduler.
        deaf.execute("SET net_write_timeout = 5")?;
    }
    stop_reading(deaf)?;
    let mut silent = Unfinished::silent(&endpoint(&server))?;
    silent.read_greeting()?;
    let _mid_handshake = Unfinished::mid_tls_handshake(&endpoint(&server))?;
    start_statement(&server, runner, ENDLESS_WORK)?;

    operator.send("SHUTDOWN")?;
    server.wait_for_exit()
}

fn a_signal_shuts_down_with_requests_queued(kind: ServerKind) -> Result<()> {
    let server = one_slot(kind).start()?;
    let mut clients = pooled_clients(&server, 20)?;
    let _holder = SlotHolder::start(&server)?;
    (clients.iter_mut()).try_for_each(|client| client.send("DO SLEEP(600)"))?;
    server.shutdown()
}

fn shutdown_among_commits_keeps_every_acknowledged_write(kind: ServerKind) -> Result<()> {
    const WRITERS: usize = 16;
    let mut server = pooled(kind).arg("--skip-log-bin").start()?;
    create_counters(&server, WRITERS)?;
    let acknowledged = AtomicU64::new(0);
    let write_until_cut_off = |writer: &mut Option<Client>, row| {
        match writer
            .as_mut()
            .map(|client| client.execute(&increment(row)))
        {
            Some(Ok(())) => drop(acknowledged.fetch_add(1, Relaxed)),
            Some(Err(_)) => *writer = None,
            None => thread::sleep(Duration::from_millis(10)),
        }
        Ok(())
    };
    let writers = pooled_clients(&server, WRITERS)?.into_iter().map(Some);
    with_traffic(writers.collect(), write_until_cut_off, |traffic| {
        traffic.wait_for_rounds(10)?;
        server.stop()
    })?;

    server.start_again()?;
    let acknowledged = acknowledged.into_inner();
    assert!(acknowledged >= 10 * WRITERS as u64);
    let possible = acknowledged..=acknowledged + WRITERS as u64;
    assert!(possible.contains(&sum_of_counters(&server)?));
    server.shutdown()
}

/// A reset drops its temporary table, and waits a second for others to join that in the binlog.
fn a_reset_that_erases_the_kill_does_not_hold_up_shutdown(kind: ServerKind) -> Result<()> {
    const RESET_CONNECTION: &[u8] = b"\x1f";
    let builder = pooled(kind).option("log_bin", "binlog");
    let mut server = builder.option("binlog_format", "STATEMENT").start()?;
    let mut clients = pooled_clients(&server, 4)?;
    (clients.iter_mut()).try_for_each(|it| it.execute("CREATE TEMPORARY TABLE t (n INT)"))?;
    if kind.is_mariadb() {
        server.set_global("binlog_commit_wait_count", 100)?;
        server.set_global("binlog_commit_wait_usec", 1_000_000)?;
    } else {
        server.set_global("binlog_group_commit_sync_delay", 1_000_000)?;
    }
    (clients.iter_mut()).try_for_each(|it| it.send_commands(&[RESET_CONNECTION]))?;
    let is_busy = format!("id = {} AND command <> 'Sleep'", clients[0].id());
    wait_until("a reset has begun", || {
        Ok(count_sessions(&server, &is_busy)? == 1 || clients[0].answers_within(Duration::ZERO)?)
    })?;
    server.signal(Signal::TERM)?;
    for client in &mut clients {
        // Either may find the connection closed.
        let _ = client.read_reply().and_then(|_| client.query("SELECT 1"));
    }
    server.wait_for_exit()
}
