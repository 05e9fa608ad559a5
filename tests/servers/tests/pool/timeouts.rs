//! The server's timeouts fire, and only when they are due.

use std::time::{Duration, Instant};

use anyhow::Result;
use sluice_clients::Unfinished;
use sluice_harness::{PATIENCE, ServerKind};
use sluice_server_tests::{Case, cases, mariadb};

use crate::support::{
    codes, create_counters, endpoint, expect_closed, increment, pooled, pooled_client,
    stop_reading, sum_of_counters, with_server,
};

pub const CASES: &[Case] = cases![
    wait_timeout_closes_idle_connections_only,
    idle_transaction_timeout_rolls_back if mariadb,
    network_timeouts_remove_stuck_clients,
    statement_and_lock_timeouts_keep_the_connection,
];

fn wait_timeout_closes_idle_connections_only(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let (mut idle, mut busy) = (pooled_client(server)?, pooled_client(server)?);
        let mut reprieved = pooled_client(server)?;
        let aborted = server.status("Aborted_clients")?;
        // Sent together, so that no pause of ours can use up the short timeout.
        let short_timeout = "SET SESSION wait_timeout = 1";
        let long_timeout = "SET SESSION wait_timeout = 600";
        reprieved.send_together(&[short_timeout, long_timeout])?;
        busy.send_together(&[short_timeout, "SELECT SLEEP(2.5)", long_timeout])?;

        let started = Instant::now();
        idle.execute(short_timeout)?;
        assert!(idle.answers_within(PATIENCE)?);
        assert!(started.elapsed() >= Duration::from_millis(900), "too early");
        if !kind.is_mariadb() {
            let mut header = [0; 4];
            assert_eq!(idle.socket().peek(&mut header)?, header.len());
            assert_eq!(header[3], 0, "drivers take it only as packet 0");
            let farewell = idle.read_reply()?.error_code();
            assert_eq!(farewell, Some(codes::MYSQL_CLIENT_INACTIVE));
        }
        expect_closed(server, &mut idle)?;
        server.wait_for_status("Aborted_clients", aborted + 1)?;
        if !kind.is_mariadb() {
            let raised = "SELECT sum_error_raised FROM \
                 performance_schema.events_errors_summary_global_by_error WHERE error_number = 4031";
            assert_eq!(server.value::<u64>(raised)?, 1);
            let log = server.error_log();
            assert!(log.contains("wait_timeout") && !log.contains("IO-layer timeout"));
        }

        busy.read_reply()?.rows()?;
        assert_eq!(busy.read_reply()?.value()?, "0", "the sleep was cut short");
        busy.read_reply()?.rows()?;
        reprieved.read_reply()?.rows()?;
        reprieved.read_reply()?.rows()?;
        reprieved.ping()
    })
}

fn idle_transaction_timeout_rolls_back(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 1)?;
        let (mut outside, mut inside) = (pooled_client(server)?, pooled_client(server)?);
        outside.execute("SET SESSION idle_transaction_timeout = 1")?;
        inside.execute("SET SESSION idle_transaction_timeout = 2")?;
        inside.send_together(&["BEGIN", &increment(0)])?;
        inside.read_reply()?.rows()?;
        inside.read_reply()?.rows()?;
        expect_closed(server, &mut inside)?;
        outside.execute(&increment(0))?;
        assert_eq!(sum_of_counters(server)?, 1);
        Ok(())
    })
}

fn network_timeouts_remove_stuck_clients(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let (mut deaf, mut halting) = (pooled_client(server)?, pooled_client(server)?);
        let failed_logins = server.status("Aborted_connects")?;
        server.set_global("connect_timeout", 2)?;
        let mut silent = Unfinished::silent(&endpoint(server))?;

        deaf.execute("SET SESSION net_write_timeout = 1")?;
        stop_reading(&mut deaf)?;
        // Which of the two ends a half-read packet differs between the servers.
        halting.execute("SET SESSION net_read_timeout = 2, SESSION wait_timeout = 2")?;
        halting.send_half("SELECT 'never whole'")?;

        expect_closed(server, &mut deaf)?;
        expect_closed(server, &mut halting)?;
        assert!(silent.closes_within(PATIENCE)?);
        server.wait_for_status("Aborted_connects", failed_logins + 1)
    })
}

fn statement_and_lock_timeouts_keep_the_connection(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 2)?;
        let (mut holder, mut client) = (pooled_client(server)?, pooled_client(server)?);
        let (limited_sleep, timed_out) = if kind.is_mariadb() {
            (
                "SET STATEMENT max_statement_time = 0.1 FOR SELECT id FROM counters WHERE SLEEP(600)",
                codes::MARIADB_STATEMENT_TIMEOUT,
            )
        } else {
            (
                "SELECT /*+ MAX_EXECUTION_TIME(100) */ id FROM counters WHERE SLEEP(600)",
                codes::MYSQL_STATEMENT_TIMEOUT,
            )
        };
        assert_eq!(client.query(limited_sleep)?.error_code(), Some(timed_out));

        holder.execute("BEGIN")?;
        holder.execute(&increment(0))?;
        client.execute("SET SESSION innodb_lock_wait_timeout = 1")?;
        let error = client.query(&increment(0))?.error_code();
        assert_eq!(error, Some(codes::LOCK_WAIT_TIMEOUT));
        client.execute(&increment(1))
    })
}
