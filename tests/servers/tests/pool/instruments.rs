//! What performance_schema shows of a session between commands, and of where it came from.

use anyhow::Result;
use sluice_clients::{Client, Transport, Unfinished};
use sluice_harness::{Server, ServerKind, wait_until};
use sluice_server_tests::{Case, cases, mariadb};

use crate::support::{
    endpoint, pooled, pooled_client, pooled_client_over, with_server, without_plugin,
};

pub const CASES: &[Case] = cases![
    each_pause_between_commands_is_one_idle_wait,
    the_main_thread_is_the_parent_of_a_session if mariadb,
];

fn wait_for_count(server: &Server, rows: &str, expected: u64) -> Result<()> {
    wait_until(&format!("there are {expected} of {rows}"), || {
        let count = format!("SELECT COUNT(*) FROM performance_schema.{rows}");
        Ok(server.value::<u64>(&count)? == expected)
    })
}

fn instrument_of(server: &Server, client: &Client) -> Result<u64> {
    server.value(&format!(
        "SELECT thread_id FROM performance_schema.threads WHERE processlist_id = {}",
        client.id()
    ))
}

fn each_pause_between_commands_is_one_idle_wait(kind: ServerKind) -> Result<()> {
    let builder = pooled(kind)
        .tls()
        .option("performance_schema", "ON")
        .option("performance_schema_instrument", "wait/%=OFF")
        .option("performance_schema_consumer_events_waits_current", "ON")
        .option(
            "performance_schema_consumer_events_waits_history_long",
            "ON",
        );
    with_server(builder, |server| {
        for transport in [Transport::Plain, Transport::Tls] {
            let mut client = pooled_client_over(server, transport)?;
            let thread = instrument_of(server, &client)?;
            let is_idle = format!("thread_id = {thread} AND event_name = 'idle'");
            let open = format!("events_waits_current WHERE {is_idle} AND end_event_id IS NULL");
            let ended = format!("events_waits_history_long WHERE {is_idle}");
            wait_for_count(server, &open, 1)?;
            server.execute("TRUNCATE performance_schema.events_waits_history_long")?;

            // Under TLS the second of each pair is read without a return to the pool.
            for _pair in 0..10 {
                client.send_together(&["DO 1", "DO 2"])?;
                client.read_reply()?;
                client.read_reply()?;
            }
            wait_for_count(server, &open, 1)?;
            wait_for_count(server, &ended, 20)?;

            server.execute(&format!("KILL {}", client.id()))?;
            wait_for_count(server, &format!("threads WHERE thread_id = {thread}"), 0)?;
            // MariaDB's own code for pools drops the last wait of a killed session.
            if !kind.is_mariadb() {
                wait_for_count(server, &ended, 21)?;
            }
        }
        Ok(())
    })
}

fn the_main_thread_is_the_parent_of_a_session(kind: ServerKind) -> Result<()> {
    let builder = pooled(kind)
        .option("performance_schema", "ON")
        .option("thread_cache_size", 0)
        .shim();
    with_server(builder, |server| {
        let client = pooled_client(server)?;
        let thread = instrument_of(server, &client)?;
        let parent: String = server.value(&format!(
            "SELECT parent.name FROM performance_schema.threads child \
             JOIN performance_schema.threads parent ON parent.thread_id = child.parent_thread_id \
             WHERE child.thread_id = {thread}"
        ))?;
        assert_eq!(parent, "thread/sql/main");
        if without_plugin() {
            return Ok(());
        }

        let login_threads = "threads WHERE name = 'thread/thread_pool/login'";
        let count = server.thread_count_named("sluice-login")?;
        assert!(count > 0);
        wait_for_count(server, login_threads, count as u64)?;
        server.set_global("thread_pool_idle_timeout", 1)?;
        wait_for_count(server, login_threads, 0)?;

        // These threads have their own way to be created, and so to fail.
        server.shim("fail threads", 1)?;
        let mut newcomer = Unfinished::silent(&endpoint(server))?;
        wait_until("the failure is logged", || {
            Ok(server.error_log().contains("cannot create a thread"))
        })?;
        server.shim("fail threads", 0)?;
        newcomer.read_greeting().map(drop)
    })
}
