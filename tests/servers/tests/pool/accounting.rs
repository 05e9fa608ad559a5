//! The server's own books on connections stay right.

use std::fs;

use anyhow::Result;
use sluice_clients::{Client, ServerError};
use sluice_harness::{PATIENCE, ServerKind, fetch, wait_until};
use sluice_server_tests::{Case, cases, mariadb, mysql};

use crate::support::{
    codes, count_sessions, endpoint, expect_closed, pooled, pooled_client, pooled_clients,
    start_statement, wait_for_session, wait_until_gone, with_server,
};

pub const CASES: &[Case] = cases![
    max_connections_holds_and_spares_the_admin_port,
    processlist_and_counters_follow_each_connection,
    performance_schema_attributes_work_to_its_session,
    the_memory_limit_counts_what_idle_sessions_hold_and_no_more if mysql,
    an_audit_plugin_goes_while_the_session_that_uninstalled_it_is_idle if mariadb,
];

fn max_connections_holds_and_spares_the_admin_port(kind: ServerKind) -> Result<()> {
    const LIMIT: usize = 20;
    with_server(pooled(kind).option("max_connections", LIMIT), |server| {
        server.execute("CREATE USER ada@'127.0.0.1'")?;
        server.execute("GRANT SELECT ON test.* TO ada@'127.0.0.1'")?;
        let ada = endpoint(server).with_user("ada");
        let first = pooled_client(server)?;
        // MySQL counts the harness's connection to the admin port.
        let free = LIMIT - if kind.is_mariadb() { 1 } else { 2 };
        let _others = Client::connect_many(&ada, free)?;

        let refusal = Client::connect(&ada).err();
        let code = refusal.and_then(|error| Some(error.downcast_ref::<ServerError>()?.code));
        assert_eq!(code, Some(codes::TOO_MANY_CONNECTIONS));
        server.connect_admin()?.ping()?;

        first.quit()?;
        wait_until("the place is free again", || {
            Ok(Client::connect(&ada).is_ok())
        })
    })
}

fn processlist_and_counters_follow_each_connection(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let connected = server.status("Threads_connected")?;
        let running = server.status("Threads_running")?;
        let logins = server.status("Connections")?;
        let aborted = server.status("Aborted_clients")?;
        let failed_logins = server.status("Aborted_connects")?;

        let mut clients = pooled_clients(server, 10)?;
        assert_eq!(server.status("Connections")?, logins + 10);
        assert_eq!(server.status("Threads_connected")?, connected + 10);
        for client in &mut clients {
            assert_eq!(
                client.number("SELECT CONNECTION_ID()")?,
                u64::from(client.id())
            );
            let host = client.socket().local_addr()?;
            let idle = format!(
                "user = 'root' AND host = '{host}' AND db = 'test' AND command = 'Sleep' \
                 AND info IS NULL"
            );
            wait_for_session(server, client.id(), &idle)?;
        }
        server.wait_for_status("Threads_running", running)?;

        let sleeper = clients[0].id();
        start_statement(server, &mut clients[0], "DO SLEEP(600)")?;
        wait_for_session(
            server,
            sleeper,
            "command = 'Query' AND state = 'User sleep'",
        )?;
        server.wait_for_status("Threads_running", running + 1)?;
        server.execute(&format!("KILL QUERY {sleeper}"))?;
        clients[0].read_reply()?;

        assert!(Client::connect(&endpoint(server).with_user("nobody")).is_err());
        // MariaDB can lose a count if two go at once.
        for (gone, client) in (1..).zip(clients.split_off(7)) {
            drop(client);
            server.wait_for_status("Aborted_clients", aborted + gone)?;
        }
        clients.into_iter().try_for_each(Client::quit)?;
        server.wait_for_status("Threads_connected", connected)?;
        server.wait_for_status("Aborted_clients", aborted + 3)?;
        server.wait_for_status("Aborted_connects", failed_logins + 1)?;
        wait_until("only the harness is listed", || {
            Ok(count_sessions(server, "user = 'root'")? == 1)
        })
    })
}

fn performance_schema_attributes_work_to_its_session(kind: ServerKind) -> Result<()> {
    let builder = pooled(kind)
        .option("performance_schema", "ON")
        .option(
            "performance_schema_consumer_events_statements_current",
            "ON",
        )
        .option(
            "performance_schema_consumer_events_statements_history",
            "ON",
        );
    with_server(builder, |server| {
        let mut clients = pooled_clients(server, 4)?;
        for _round in 0..3 {
            for client in &mut clients {
                client.execute(&format!("SELECT 'by {}'", client.id()))?;
            }
        }
        for client in &clients {
            let id = client.id();
            let own_statements = format!(
                "SELECT COUNT(*) FROM performance_schema.threads t \
                 JOIN performance_schema.events_statements_history h USING (thread_id) \
                 WHERE t.processlist_id = {id} AND t.processlist_user = 'root' \
                 AND t.type = 'FOREGROUND' AND t.name = 'thread/sql/one_connection' \
                 AND h.sql_text = 'SELECT ''by {id}'''"
            );
            wait_until("the history shows the session's statements", || {
                Ok(server.value::<u64>(&own_statements)? == 3)
            })?;
        }

        // What a session did must outlive it in the totals of its user.
        let statements_of_root = "SELECT count_star \
             FROM performance_schema.events_statements_summary_by_user_by_event_name \
             WHERE user = 'root' AND event_name = 'statement/sql/do'";
        let sent_to_root = "SELECT variable_value FROM performance_schema.status_by_user \
             WHERE user = 'root' AND variable_name = 'Bytes_sent'";
        for mut client in clients {
            let id = client.id();
            client.execute("DO 1")?;
            client.execute("SELECT REPEAT('x', 1000000)")?;
            client.quit()?;
            wait_until_gone(server, id)?;
            let listed = format!(
                "SELECT COUNT(*) FROM performance_schema.threads WHERE processlist_id = {id}"
            );
            wait_until("the session's instrument is gone", || {
                Ok(server.value::<u64>(&listed)? == 0)
            })?;
        }
        assert_eq!(server.value::<u64>(statements_of_root)?, 4);
        if !kind.is_mariadb() {
            assert!(server.value::<u64>(sent_to_root)? >= 4_000_000);
        }
        Ok(())
    })
}

fn the_memory_limit_counts_what_idle_sessions_hold_and_no_more(kind: ServerKind) -> Result<()> {
    const MEGABYTE: u64 = 1 << 20;
    let builder = pooled(kind)
        .option("global_connection_memory_tracking", "ON")
        .option("global_connection_memory_limit", 64 * MEGABYTE);
    with_server(builder, |server| {
        server.execute("CREATE USER ada")?;
        server.execute("GRANT SELECT ON test.* TO ada")?;
        let ada = endpoint(server).with_user("ada");
        let counted = || server.status("Global_connection_memory");
        let hungry = format!("SELECT 1 IN ({}0)", "2,".repeat(60_000));
        let mut idle = Vec::new();
        for _ in 0..6 {
            let mut client = Client::connect(&ada)?;
            assert_eq!(client.number(&hungry)?, 0);
            idle.push(client);
        }
        wait_until("the peaks are given back", || Ok(counted()? < 8 * MEGABYTE))?;

        // An administrator is counted, but never refused.
        let mut hoarder = pooled_client(server)?;
        server.set_global("global_connection_memory_limit", 16 * MEGABYTE)?;
        for name in ["one", "two", "three"] {
            hoarder.execute(&format!("PREPARE {name} FROM '{hungry}'"))?;
        }
        hoarder.ping()?;
        assert!(counted()? > 16 * MEGABYTE);
        let mut latecomer = Client::connect(&ada)?;
        assert!(latecomer.answers_within(PATIENCE)?, "it is not told");
        let mut header = [0; 4];
        assert_eq!(latecomer.socket().peek(&mut header)?, header.len());
        assert_eq!(header[3], 0, "drivers take it only as packet 0");
        let refusal = latecomer.read_reply()?.error_code();
        assert_eq!(refusal, Some(codes::MYSQL_GLOBAL_MEMORY_LIMIT));
        expect_closed(server, &mut latecomer)
    })
}

fn an_audit_plugin_goes_while_the_session_that_uninstalled_it_is_idle(
    kind: ServerKind,
) -> Result<()> {
    let package = fetch::mariadb_extras(kind)?;
    with_server(pooled(kind), |server| {
        let library = package.join("usr/lib/mysql/plugin/sql_errlog.so");
        fs::copy(library, server.dir().join("plugin/audit.so"))?;
        let mut operator = pooled_client(server)?;
        operator.execute("INSTALL PLUGIN sql_error_log SONAME 'audit.so'")?;
        operator.execute("UNINSTALL PLUGIN sql_error_log")?;
        let listed =
            "SELECT COUNT(*) FROM information_schema.plugins WHERE plugin_library = 'audit.so'";
        wait_until("the plugin is gone", || {
            Ok(server.value::<u64>(listed)? == 0)
        })
    })
}
