//! A session keeps its state, though its statements run on different threads.

use std::collections::BTreeSet;

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind};
use sluice_server_tests::{Case, cases};

use crate::support::{
    codes, create_counters, expect_closed, increment, one_group, pooled, pooled_client,
    pooled_clients, start_statement, sum_of_counters, with_server, without_plugin,
};

pub const CASES: &[Case] = cases![
    state_survives_a_change_of_worker_after_every_statement,
    runaway_recursion_is_an_error,
    a_deadlock_is_detected_and_a_vanished_client_rolled_back,
];

/// Statements, with the value that each must give.
const SCRIPT: &[(&str, Option<&str>)] = &[
    ("SET @mark = 7, SESSION time_zone = '+03:00'", None),
    ("CREATE TEMPORARY TABLE own (id SERIAL)", None),
    ("INSERT INTO own VALUES (NULL), (NULL)", None),
    ("SELECT LAST_INSERT_ID()", Some("1")),
    ("SELECT GET_LOCK('mine', 0)", Some("1")),
    ("PREPARE plus FROM 'SELECT ? + 1'", None),
    ("BEGIN", None),
    ("UPDATE counters SET n = 1", None),
    ("SAVEPOINT one", None),
    ("UPDATE counters SET n = 2", None),
    ("ROLLBACK TO one", None),
    ("COMMIT", None),
    ("XA START 'x'", None),
    ("UPDATE counters SET n = n + 10", None),
    ("XA END 'x'", None),
    ("XA PREPARE 'x'", None),
    ("XA COMMIT 'x'", None),
    ("LOCK TABLES counters WRITE", None),
    ("SELECT n FROM counters", Some("11")),
    ("UNLOCK TABLES", None),
    ("FLUSH TABLES WITH READ LOCK", None),
    ("UNLOCK TABLES", None),
    ("HANDLER counters OPEN", None),
    ("HANDLER counters READ FIRST", Some("0")),
    ("HANDLER counters CLOSE", None),
    ("DO CAST('x' AS SIGNED)", None),
    ("SELECT @@warning_count", Some("1")),
    ("EXECUTE plus USING @mark", Some("8")),
    ("SELECT COUNT(*) FROM own", Some("2")),
    ("SELECT @@time_zone", Some("+03:00")),
    ("SELECT RELEASE_LOCK('mine')", Some("1")),
];

fn state_survives_a_change_of_worker_after_every_statement(kind: ServerKind) -> Result<()> {
    let builder = one_group(kind);
    with_server(builder, |server| {
        create_counters(server, 1)?;
        let mut client = pooled_client(server)?;
        let mut sleepers = pooled_clients(server, SCRIPT.len())?;
        let mut workers = BTreeSet::new();
        for ((sql, expected), sleeper) in SCRIPT.iter().zip(&mut sleepers) {
            match expected {
                Some(expected) => assert_eq!(client.value(sql)?, *expected, "{sql}"),
                None => client.execute(sql)?,
            }
            workers.extend(last_worker(server, &client)?);
            // Sleepers keep their workers, so the pool has to find ever new ones.
            start_statement(server, sleeper, "DO SLEEP(600)")?;
        }
        if !kind.is_mariadb() && !without_plugin() {
            assert!(workers.len() > SCRIPT.len() / 4, "ran only on {workers:?}");
        }
        (sleepers.iter()).try_for_each(|sleeper| server.execute(&format!("KILL {}", sleeper.id())))
    })
}

/// Only MySQL tells.
fn last_worker(server: &Server, client: &Client) -> Result<Vec<u64>> {
    server.rows(&format!(
        "SELECT thread_os_id FROM performance_schema.threads \
         WHERE processlist_id = {} AND thread_os_id IS NOT NULL",
        client.id()
    ))
}

fn runaway_recursion_is_an_error(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let deep_sum = format!("SELECT 1{}", " + 1".repeat(100_000));
        for mut client in pooled_clients(server, 4)? {
            let error = client.query(&deep_sum)?.error_code();
            assert_eq!(error, Some(codes::STACK_OVERRUN));
            let shallow_sum = format!("SELECT 1{}", " + 1".repeat(100));
            assert_eq!(client.number(&shallow_sum)?, 101);
        }
        Ok(())
    })
}

fn a_deadlock_is_detected_and_a_vanished_client_rolled_back(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 2)?;
        let mut clients = pooled_clients(server, 2)?;
        for (row, client) in clients.iter_mut().enumerate() {
            client.execute("BEGIN")?;
            client.execute(&increment(row))?;
        }
        start_statement(server, &mut clients[0], &increment(1))?;
        clients[1].send(&increment(0))?;
        let mut errors = Vec::new();
        for client in &mut clients {
            errors.extend(client.read_reply()?.error_code());
        }
        assert_eq!(errors, [codes::DEADLOCK]);

        for client in &mut clients {
            client.socket().shutdown(std::net::Shutdown::Write)?;
            expect_closed(server, client)?;
        }
        pooled_client(server)?.execute(&increment(0))?;
        assert_eq!(sum_of_counters(server)?, 1);
        Ok(())
    })
}
