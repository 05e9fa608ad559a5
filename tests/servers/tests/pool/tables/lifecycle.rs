//! The tables while the plugin comes and goes, and on servers that cannot have them.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use sluice_clients::{Client, Reply};
use sluice_harness::{Load, Server, ServerKind, UNINSTALL_PLUGIN, wait_until};

use super::mariadb::{GROUPS, WAITS};
use super::mysql::{CONNECTIONS, GROUP_STATE};
use super::{expect, observer, show, tables};
use crate::support::{
    codes, endpoint, pooled, pooled_client, pooled_clients, start_statement, wait_for_session,
    with_server, with_traffic,
};

const NO_SUCH_TABLE: u16 = 1146;
const LISTED_TABLES: &str = "SELECT COUNT(*) FROM information_schema.tables \
     WHERE table_schema = 'performance_schema' AND table_name LIKE 'tp\\_%'";

fn uninstall(server: &Server) -> Result<()> {
    server.uninstall_plugin()?;
    // The server unloads a plugin only once no statement refers to it.
    wait_until("the plugin is gone", || {
        Ok(server.status_text("Threadpool_serving")?.is_none())
    })
}

pub fn readers_survive_churn_reinstalls_and_shutdown(kind: ServerKind) -> Result<()> {
    let server = pooled(kind).start()?;
    let rows_seen = AtomicU64::new(0);
    let read_and_visit = |client: &mut Client, index: usize| {
        let table = tables(kind)[index % 4];
        match client.query(&format!("SELECT * FROM {table} ORDER BY 2"))? {
            Reply::Error(error) if error.code == NO_SUCH_TABLE && !kind.is_mariadb() => {}
            reply => _ = rows_seen.fetch_add(reply.rows()?.len() as u64, Relaxed),
        }
        let mut visitor = Client::connect(&endpoint(&server))?;
        visitor.execute("DO SLEEP(0.001)")
    };
    with_traffic(pooled_clients(&server, 8)?, read_and_visit, |traffic| {
        for size in [5, 1, 3, 2] {
            server.set_global("thread_pool_size", size)?;
            let before = rows_seen.load(Relaxed);
            traffic.wait_for_rounds(10)?;
            ensure!(rows_seen.load(Relaxed) > before, "the tables are empty");
            uninstall(&server)?;
            traffic.wait_for_rounds(2)?;
            server.install_plugin()?;
        }
        Ok(())
    })?;
    let mut reader = pooled_client(&server)?;
    let endless_read = format!("SELECT SLEEP(600) FROM {}", tables(kind)[0]);
    start_statement(&server, &mut reader, &endless_read)?;
    wait_for_session(&server, reader.id(), "state = 'User sleep'")?;
    // MariaDB goes ahead. MySQL waits for the reader, and so meets the shutdown.
    let mut operator = pooled_client(&server)?;
    if kind.is_mariadb() {
        operator.execute(UNINSTALL_PLUGIN)?;
    } else {
        start_waiting_uninstall(&server, &mut operator)?;
    }
    server.shutdown()
}

fn start_waiting_uninstall(server: &Server, operator: &mut Client) -> Result<()> {
    operator.send(UNINSTALL_PLUGIN)?;
    let waits = "state = 'Waiting for table metadata lock'";
    wait_for_session(server, operator.id(), waits)
}

pub fn uninstall_waits_for_a_reader_and_can_give_up(kind: ServerKind) -> Result<()> {
    let server = pooled(kind).start()?;
    let (mut reader, mut operator) = (pooled_client(&server)?, pooled_client(&server)?);
    let count = format!("SELECT COUNT(*) FROM {CONNECTIONS}");
    reader.execute("BEGIN")?;
    assert_eq!(reader.number(&count)?, 2);

    start_waiting_uninstall(&server, &mut operator)?;
    let mut newcomer = Client::connect(&endpoint(&server))?;
    newcomer.execute(&format!("KILL QUERY {}", operator.id()))?;
    assert_eq!(
        operator.read_reply()?.error_code(),
        Some(codes::QUERY_INTERRUPTED)
    );
    for table in tables(kind) {
        assert!(!newcomer.rows(&format!("SELECT * FROM {table}"))?.is_empty());
    }
    assert_eq!(server.value::<u64>("SELECT COUNT(*) FROM mysql.plugin")?, 1);

    start_waiting_uninstall(&server, &mut operator)?;
    assert_eq!(reader.number(&count)?, 3);
    reader.execute("COMMIT")?;
    operator.read_reply()?.rows()?;
    assert_eq!(reader.query(&count)?.error_code(), Some(NO_SUCH_TABLE));
    assert_eq!(reader.number(LISTED_TABLES)?, 0);
    server.install_plugin()?;
    assert_eq!(reader.number(&count)?, 3);
    server.shutdown()
}

/// The options would stop an ordinary CREATE TABLE.
pub fn tables_follow_a_startup_load(kind: ServerKind) -> Result<()> {
    let builder = Server::builder(kind).load(Load::AtStartup);
    let mut server = (builder.option("sql_require_primary_key", "ON"))
        .option("super_read_only", "ON")
        .start()?;
    let expect_tables = |server: &Server| {
        let sql = format!("SELECT state FROM {CONNECTIONS} WHERE connection_id = CONNECTION_ID()");
        expect(&mut pooled_client(server)?, &sql, "ATTACHED")
    };
    expect_tables(&server)?;
    // Now the dictionary has the tables already.
    server.restart()?;
    expect_tables(&server)?;
    server.set_global("super_read_only", "OFF")?;
    uninstall(&server)?;
    assert_eq!(server.value::<u64>(LISTED_TABLES)?, 0);
    server.install_plugin()?;
    expect_tables(&server)?;
    server.shutdown()
}

pub fn an_install_replaces_the_tables_that_a_restart_left(kind: ServerKind) -> Result<()> {
    let mut server = pooled(kind).start()?;
    server.execute("DELETE FROM mysql.plugin")?;
    server.restart()?;
    let (mut reader, sql) = (observer(&server)?, format!("SELECT * FROM {GROUP_STATE}"));
    assert_eq!(reader.number(LISTED_TABLES)?, 7);
    assert_eq!(reader.query(&sql)?.error_code(), Some(NO_SUCH_TABLE));
    server.install_plugin()?;
    assert!(!reader.rows(&sql)?.is_empty());
    uninstall(&server)?;
    assert_eq!(reader.number(LISTED_TABLES)?, 0);
    Ok(())
}

pub fn the_pool_serves_with_performance_schema_off(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).option("performance_schema", "OFF"), |server| {
        let mut client = pooled_client(server)?;
        for table in tables(kind) {
            assert_eq!(show(&mut client, &format!("SELECT * FROM {table}"))?, "");
        }
        uninstall(server)?;
        assert_eq!(client.number(LISTED_TABLES)?, 0);
        server.install_plugin()
    })
}

pub fn the_pool_serves_with_a_read_only_dictionary(kind: ServerKind) -> Result<()> {
    let builder = Server::builder(kind).load(Load::AtStartup);
    with_server(builder.option("innodb_read_only", "ON"), |server| {
        let reply = pooled_client(server)?.query(&format!("SELECT * FROM {GROUP_STATE}"))?;
        assert_eq!(reply.error_code(), Some(NO_SUCH_TABLE));
        expect_warning(server, "could not create")
    })
}

pub fn tables_return_to_the_built_in_pool(kind: ServerKind) -> Result<()> {
    let connections = format!("SELECT SUM(connections) FROM {GROUPS}");
    for load in [Load::Live, Load::AtStartup] {
        for has_built_in_pool in [false, true] {
            let mut builder = Server::builder(kind).load(load);
            if has_built_in_pool {
                builder = builder.vendor_pool();
            }
            let server = builder.start()?;
            let (reader, _ours) = (&mut observer(&server)?, pooled_clients(&server, 3)?);
            expect(reader, &connections, "3")?;
            uninstall(&server)?;
            let _built_ins = Client::connect(&endpoint(&server))?;
            expect(
                reader,
                &connections,
                if has_built_in_pool { "1" } else { "NULL" },
            )?;
            reader.execute("FLUSH THREAD_POOL_STATS")?;
            server.install_plugin()?;
            expect(reader, &connections, "3")?;
            server.shutdown()?;
        }
    }
    Ok(())
}

/// No packaged server fails a check, so this misspells a name in the server's copy of the plugin.
pub fn a_failed_check_costs_only_the_tables(kind: ServerKind) -> Result<()> {
    let reasons = format!("SELECT COUNT(*) FROM {WAITS}");
    // The name, its stand-in, the warning, and a query with its result.
    let faults: &[(&str, &str, &str, &str, &str)] = if kind.is_mariadb() {
        &[
            (
                "_Z25schema_table_store",
                "_Z25schema_table_storz",
                "does not export",
                &reasons,
                "0",
            ),
            (
                "STANDBY_THREADS",
                "STANDBY_THREADZ",
                "GROUPS showing it",
                &reasons,
                "12",
            ),
            // A function that is not in the vtable; that shows at the first read.
            (
                "_ZN14Field_longlong5storeExb",
                "_ZN10Field_long5storeExb\0\0\0\0",
                "not laid out",
                &reasons,
                "0",
            ),
        ]
    } else {
        &[(
            match kind {
                ServerKind::MySql8028 => "pfs_plugin_column_string_v1",
                _ => "pfs_plugin_column_string_v2",
            },
            "pfs_plugin_column_string_v0",
            "no service",
            LISTED_TABLES,
            "0",
        )]
    };
    for &(name, stand_in, warning, sql, result) in faults {
        let server = Server::builder(kind).start()?;
        let path = server.dir().join("plugin/sluice.so");
        let mut library = fs::read(&path)?;
        let mut windows = library.windows(name.len());
        let start = windows.position(|window| window == name.as_bytes());
        let start = start.with_context(|| format!("the plugin does not use {name}"))?;
        library[start..][..name.len()].copy_from_slice(stand_in.as_bytes());
        fs::write(&path, library)?;
        server.install_plugin()?;
        assert_eq!(show(&mut pooled_client(&server)?, sql)?, result);
        expect_warning(&server, warning)?;
        uninstall(&server)?;
        server.shutdown()?;
    }
    Ok(())
}

fn expect_warning(server: &Server, cause: &str) -> Result<()> {
    let says_why = |line: &&str| line.contains("the pool runs without") && line.contains(cause);
    let warnings = server.error_log().lines().filter(says_why).count();
    ensure!(warnings == 1, "{warnings} warnings say {cause:?}");
    Ok(())
}
