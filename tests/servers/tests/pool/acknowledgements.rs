//! A backlog costs no commit, and no reply to one, that a thread per connection would deliver.

use anyhow::{Context, Result};
use sluice_clients::{Client, Transport};
use sluice_harness::{PATIENCE, Server, ServerBuilder, ServerKind, Signal, wait_until};
use sluice_server_tests::{Case, cases};

use crate::support::{
    Crowd, count_sessions, create_counters, expect_closed, increment, one_group, pooled_client,
    pooled_client_over, pooled_clients, sum_of_counters, wait_until_gone, with_server,
};

pub const CASES: &[Case] = cases![
    killing_an_idle_session_loses_no_reply_to_a_commit,
    a_write_outlasts_a_client_that_says_goodbye_at_once,
    replies_inside_an_open_transaction_are_batched,
    the_switch_for_tests_holds_a_reply_without_a_backlog,
];

/// A batch is sent if one of its statements is slow.
fn with_quick_commits(kind: ServerKind) -> ServerBuilder {
    one_group(kind)
        .arg("--skip-log-bin")
        .option("innodb_flush_log_at_trx_commit", 0)
}

/// The reaper kills a session as soon as its row is stored and it shows as idle.
const ROUTINES: [&str; 5] = [
    "CREATE TABLE safe (id INT) ENGINE=InnoDB",
    "CREATE TABLE plain (id INT) ENGINE=MyISAM",
    "CREATE FUNCTION store() RETURNS INT BEGIN \
       INSERT INTO safe VALUES (CONNECTION_ID()); RETURN 1; END",
    "CREATE PROCEDURE store_and_go_on() BEGIN \
       INSERT INTO safe VALUES (CONNECTION_ID()); COMMIT; START TRANSACTION; END",
    "CREATE PROCEDURE reap(victim INT) BEGIN DECLARE n INT; \
       REPEAT SELECT COUNT(*) INTO n FROM (SELECT id FROM safe UNION SELECT id FROM plain) t \
         WHERE id = victim; UNTIL n END REPEAT; \
       REPEAT SELECT COUNT(*) INTO n FROM information_schema.processlist \
         WHERE id = victim AND command = 'Sleep'; UNTIL n END REPEAT; \
       KILL victim; END",
];

fn killing_an_idle_session_loses_no_reply_to_a_commit(kind: ServerKind) -> Result<()> {
    const INSERT: &str = "INSERT INTO safe VALUES (CONNECTION_ID())";
    const ROUNDS: usize = 6;
    let returning = format!("{INSERT} RETURNING id");
    let mut scripts = vec![
        vec![INSERT],
        vec!["BEGIN", INSERT, "COMMIT"],
        vec!["BEGIN", INSERT, "COMMIT AND CHAIN"],
        vec!["BEGIN", INSERT, "BEGIN"],
        vec!["SET autocommit = 0", INSERT, "SET autocommit = 1"],
        vec!["BEGIN", "INSERT INTO plain VALUES (CONNECTION_ID())"],
        vec!["BEGIN", "CALL store_and_go_on()"],
        vec!["SELECT store()"],
    ];
    scripts.extend(kind.is_mariadb().then(|| vec![&*returning]));
    with_server(with_quick_commits(kind), |server| {
        ROUTINES.iter().try_for_each(|sql| server.execute(sql))?;
        let mut crowd = Crowd::new(server, Transport::Plain)?;
        let mut reaper = pooled_client(server)?;
        for script in scripts.iter().cycle().take(ROUNDS * scripts.len()) {
            let (last, earlier) = script.split_last().context("an empty script")?;
            let mut writer = pooled_client(server)?;
            // A statement that has to load the function is too slow.
            writer.execute("DO IF(RAND() < 0, store(), 0)")?;
            earlier.iter().try_for_each(|sql| writer.execute(sql))?;
            crowd.behind(|| {
                writer.send(last)?;
                reaper.send(&format!("CALL reap({})", writer.id()))
            })?;
            reaper.read_reply()?.rows()?;
            let reply = writer.read_reply();
            reply.with_context(|| format!("{script:?}"))?.rows()?;
            expect_closed(server, &mut writer)?;
        }
        Ok(())
    })
}

/// Once a second, a wait for a user lock asks whether its client is still there.
fn a_write_outlasts_a_client_that_says_goodbye_at_once(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).tls(), |server| {
        create_counters(server, 2)?;
        let (mut crowd, mut locker) = (
            Crowd::new(server, Transport::Plain)?,
            pooled_client(server)?,
        );
        let transports = [Transport::Plain, Transport::Tls];
        let writers = transports.map(|transport| pooled_client_over(server, transport));
        let writers = writers.into_iter().collect::<Result<Vec<_>>>()?;
        let ids: Vec<_> = writers.iter().map(Client::id).collect();
        locker.execute("DO GET_LOCK('gate', 0)")?;
        let leave = |(row, mut writer): (usize, Client)| {
            let update =
                format!("\x03UPDATE counters SET n = GET_LOCK('gate', 600) WHERE id = {row}");
            writer.send_commands(&[update.as_bytes(), b"\x01"])
        };
        crowd.behind(|| writers.into_iter().enumerate().try_for_each(leave))?;
        for id in &ids {
            wait_until("the write has waited for seconds, or is given up", || {
                let is_early = format!("id = {id} AND (command = 'Sleep' OR time < 3)");
                Ok(count_sessions(server, &is_early)? == 0)
            })?;
        }
        locker.execute("DO RELEASE_LOCK('gate')")?;
        ids.iter().try_for_each(|&id| wait_until_gone(server, id))?;
        assert_eq!(sum_of_counters(server)?, 2);
        Ok(())
    })
}

/// Runs a session's only prepared statement. MySQL numbers it 1, and MariaDB takes -1 for the last.
fn execution(kind: ServerKind) -> Vec<u8> {
    let statement = if kind.is_mariadb() { u32::MAX } else { 1 };
    [&b"\x17"[..], &statement.to_le_bytes(), b"\0\x01\0\0\0"].concat()
}

/// Repeats a request of every client until their replies have been sent together.
fn expect_batches(
    server: &Server,
    clients: &mut [Client],
    request: impl Fn(usize) -> Vec<u8>,
) -> Result<()> {
    let batched = || server.status("Threadpool_batched_replies");
    let before = batched()?;
    wait_until("replies are sent in batches", || {
        server.signal(Signal::STOP)?;
        let mut each = clients.iter_mut().enumerate();
        let sent = each.try_for_each(|(index, client)| client.send_commands(&[&request(index)]));
        server.signal(Signal::CONT)?;
        sent?;
        for client in &mut *clients {
            client.read_reply()?.rows()?;
        }
        Ok(batched()? > before + clients.len() as u64)
    })
}

fn replies_inside_an_open_transaction_are_batched(kind: ServerKind) -> Result<()> {
    with_server(with_quick_commits(kind), |server| {
        let mut clients = pooled_clients(server, 8)?;
        create_counters(server, clients.len())?;
        for (row, client) in clients.iter_mut().enumerate() {
            client.execute("BEGIN")?;
            client.send_commands(&[format!("\x16{}", increment(row)).as_bytes()])?;
            client.read_reply()?.rows()?;
        }
        let query = |row| format!("\x03{}", increment(row)).into_bytes();
        expect_batches(server, &mut clients, query)?;
        expect_batches(server, &mut clients, |_| execution(kind))
    })
}

fn the_switch_for_tests_holds_a_reply_without_a_backlog(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).env("SLUICE_TEST_BUFFERS", "1"), |server| {
        let has_held = || server.error_log().contains("has held a reply");
        create_counters(server, 1)?;
        let mut client = pooled_client(server)?;
        client.execute(&increment(0))?;
        client.send_commands(&[b"\x16SELECT n FROM counters"])?;
        assert!(client.answers_within(PATIENCE)? && !has_held());
        client.send_commands(&[&execution(kind)])?;
        wait_until("the log tells of a held reply", || Ok(has_held()))
    })
}
