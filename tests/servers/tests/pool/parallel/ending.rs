//! KILL, timeouts, UNINSTALL and shutdown, in the middle of a scan that would take many minutes.

use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind, wait_until};

use super::fixture::{
    connect, counter, create_numbers, eager, expect, expect_error, expect_no_scan, start,
    stop_cleanly,
};
use crate::support::codes::{
    LOCK_WAIT_TIMEOUT, MARIADB_STATEMENT_TIMEOUT, MYSQL_STATEMENT_TIMEOUT, QUERY_INTERRUPTED,
};
use crate::support::{expect_closed, wait_until_gone};

const PLUGIN_NOT_LOADED: u16 = 1524;

/// Even one range of it outlasts the client's patience. Without a filter, MySQL 9 looks for a kill
/// only once for each large batch of rows.
const ENDLESS: &str = "parallel_sum('test.t', 'slow', 'n', '>=', 0)";
const QUICK: &str = "parallel_sum('test.quick', 'n')";

pub fn scans_end_promptly_and_leave_nothing(kind: ServerKind) -> Result<()> {
    let mut owned = start(eager(kind).option("thread_pool_size", 1))?;
    let server = &owned;
    create_numbers(server, "quick", 100)?;
    create_numbers(server, "t", 100_000)?;
    server.execute("ALTER TABLE t ADD slow INT AS (LENGTH(SHA2(REPEAT('0123456789', 1500000 + n), 512))) VIRTUAL")?;
    let (client, bystander) = (&mut connect(server)?, &mut connect(server)?);

    start_split_scan(server, client)?;
    server.wait_for_status("Threadpool_waiting_threads", 1)?;
    assert_eq!(server.status("Threadpool_active_threads")?, 0);
    // The scan holds no lock that a writer needs.
    bystander.execute("UPDATE quick SET secret = 0")?;
    bystander.execute("DELETE FROM t WHERE id = 77")?;
    server.set_global(
        "thread_pool_parallel_read_max_threads",
        counter(server, "active_threads")?,
    )?;
    expect(server, bystander, "no_threads", QUICK, "450")?;
    server.set_global("thread_pool_parallel_read_max_threads", "DEFAULT")?;
    interrupt(server, client)?;
    expect_no_scan(server)?;

    client.execute("SET thread_pool_parallel_read_threads = 1")?;
    start_scan(server, client)?;
    interrupt(server, client)?;
    client.execute("SET thread_pool_parallel_read_threads = DEFAULT")?;

    let (limit, length, code) = if kind.is_mariadb() {
        ("max_statement_time", "0.2", MARIADB_STATEMENT_TIMEOUT)
    } else {
        ("max_execution_time", "200", MYSQL_STATEMENT_TIMEOUT)
    };
    client.execute(&format!("SET {limit} = {length}"))?;
    expect_error(client, ENDLESS, code)?;
    // A wait for a lock ends in the same way, or by the caller's own limit on it.
    bystander.execute("LOCK TABLES quick WRITE")?;
    expect_error(client, QUICK, code)?;
    client.execute(&format!("SET {limit} = 0, lock_wait_timeout = 1"))?;
    expect_error(client, QUICK, LOCK_WAIT_TIMEOUT)?;
    // Otherwise it outlasts the second for which MariaDB lets a session without a socket wait.
    client.execute("SET lock_wait_timeout = DEFAULT")?;
    client.send(&format!("SELECT {QUICK}"))?;
    ensure!(
        !client.answers_within(Duration::from_millis(1500))?,
        "it did not wait"
    );
    bystander.execute("UNLOCK TABLES")?;
    assert_eq!(client.read_reply()?.value()?, "450");

    let victim = &mut connect(server)?;
    start_split_scan(server, victim)?;
    server.execute(&format!("KILL {}", victim.id()))?;
    expect_closed(server, victim)?;
    wait_until_gone(server, victim.id())?;
    expect_no_scan(server)?;

    start_split_scan(server, client)?;
    server.uninstall_plugin()?;
    assert_eq!(client.read_reply()?.error_code(), Some(PLUGIN_NOT_LOADED));
    expect_error(client, QUICK, PLUGIN_NOT_LOADED)?;
    server.install_plugin()?;
    expect_no_scan(server)?;
    client.execute("SET thread_pool_parallel_read_min_rows = 0")?;
    expect(server, client, "parallel", QUICK, "450")?;

    start_split_scan(server, client)?;
    stop_cleanly(&mut owned)
}

/// Returns once the scan is well into reading.
fn start_scan(server: &Server, client: &mut Client) -> Result<()> {
    client.send(&format!("SELECT {ENDLESS}"))?;
    wait_until("the scan is reading", || {
        ensure!(
            !client.answers_within(Duration::ZERO)?,
            "{:?}",
            client.read_reply()
        );
        Ok(server.cpu_time_of_threads("sluice-scan")? > Duration::from_millis(100))
    })
}

fn start_split_scan(server: &Server, client: &mut Client) -> Result<()> {
    wait_until("a scan gets its snapshot", || {
        start_scan(server, client)?;
        let is_split = counter(server, "active_threads")? > 0;
        if !is_split {
            interrupt(server, client)?;
        }
        Ok(is_split)
    })
}

fn interrupt(server: &Server, client: &mut Client) -> Result<()> {
    server.execute(&format!("KILL QUERY {}", client.id()))?;
    assert_eq!(client.read_reply()?.error_code(), Some(QUERY_INTERRUPTED));
    Ok(())
}
