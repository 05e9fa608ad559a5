//! A server that the plugin does not know gets a refusal, and stays healthy.

use std::fs;

use anyhow::{Result, ensure};
use sluice_clients::Client;
use sluice_harness::{INSTALL_PLUGIN, Load, Server, ServerKind};
use sluice_server_tests::{Case, cases, mariadb, mysql, too_early, too_old, untested};

use crate::support::{codes, endpoint, pooled, pooled_client, with_server};

const CANNOT_OPEN_LIBRARY: u16 = 1126;

pub const CASES: &[Case] = cases![
    a_missing_symbol_is_refused_by_name,
    a_tested_series_gets_no_warning,
    a_series_between_tested_ones_is_accepted_with_a_warning if untested,
    a_release_before_the_tested_ones_is_refused if too_early,
    a_refusal_at_startup_leaves_a_working_server if too_early,
    other_instruments_are_refused_whatever_the_operator_allows if too_early,
    a_debug_build_is_refused_until_the_operator_allows_it,
    a_server_with_percona_s_pool_is_refused_by_name if mysql,
    parallel_read_is_refused_without_the_sql_service if mariadb,
    a_disguised_version_is_not_mistaken_for_an_untested_one if mariadb,
    an_old_server_is_refused_every_way_in if too_old,
    an_old_server_is_refused_at_startup_whatever_the_operator_allows if too_old,
];

/// No packaged server lacks a symbol, so this misspells one in the server's copy of the plugin.
fn a_missing_symbol_is_refused_by_name(kind: ServerKind) -> Result<()> {
    let (needed, misspelt) = if kind.is_mariadb() {
        ("_Z18tp_timeout_handler", "_Z18tp_timeout_handlez")
    } else {
        ("_Z20dec_connection_count", "_Z20dec_connection_counz")
    };
    let server = Server::builder(kind).start()?;
    rename_symbol(&server, needed, misspelt)?;
    expect_install_refused(server, misspelt)
}

/// Makes the server's copy of the plugin look for another symbol, of the same length.
fn rename_symbol(server: &Server, from: &str, to: &str) -> Result<()> {
    let path = server.dir().join("plugin/sluice.so");
    let mut library = fs::read(&path)?;
    let starts = (0..library.len()).filter(|&at| library[at..].starts_with(from.as_bytes()));
    let starts = Vec::from_iter(starts);
    ensure!(!starts.is_empty(), "the plugin does not use {from}");
    for start in starts {
        library[start..][..from.len()].copy_from_slice(to.as_bytes());
    }
    Ok(fs::write(&path, library)?)
}

fn a_tested_series_gets_no_warning(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        pooled_client(server)?;
        let log = server.error_log();
        let is_warning = |line: &&str| line.contains("Sluice:") && line.contains("[Warning]");
        assert_eq!(log.lines().find(is_warning), None);
        Ok(())
    })
}

fn a_series_between_tested_ones_is_accepted_with_a_warning(kind: ServerKind) -> Result<()> {
    const DEFAULT_VERBOSITY: u8 = 2;
    let builder = pooled(kind).option("log_error_verbosity", DEFAULT_VERBOSITY);
    with_server(builder, |server| {
        assert_eq!(pooled_client(server)?.number("SELECT 7")?, 7);
        assert_eq!(server.error_log().matches("is untested").count(), 1);
        Ok(())
    })
}

fn a_release_before_the_tested_ones_is_refused(kind: ServerKind) -> Result<()> {
    expect_install_refused(Server::builder(kind).start()?, kind.series())
}

fn expect_install_refused(server: Server, cause: &str) -> Result<()> {
    let mut operator = Client::connect(&endpoint(&server))?;
    for _attempt in 0..2 {
        let reply = operator.query(INSTALL_PLUGIN)?;
        assert_eq!(reply.error_code(), Some(codes::CANNOT_INITIALISE_PLUGIN));
    }
    operator.ping()?;
    expect_refused(server, cause)
}

fn a_refusal_at_startup_leaves_a_working_server(kind: ServerKind) -> Result<()> {
    let server = Server::builder(kind).load(Load::AtStartup).start()?;
    expect_refused(server, kind.series())
}

fn expect_refused(server: Server, cause: &str) -> Result<()> {
    let names_cause = |line: &str| line.contains("Sluice") && line.contains(cause);
    assert!(server.error_log().lines().any(names_cause));
    assert_eq!(server.status_text("Threadpool_serving")?, None);
    let handling: String = server.variable("thread_handling")?;
    assert_eq!(handling, "one-thread-per-connection");
    assert_eq!(Client::connect(&endpoint(&server))?.number("SELECT 7")?, 7);
    server.shutdown()
}

/// That release makes a thread's instrument from other arguments.
fn other_instruments_are_refused_whatever_the_operator_allows(kind: ServerKind) -> Result<()> {
    let builder = Server::builder(kind).option("loose-thread-pool-allow-untested-server", "ON");
    expect_install_refused(builder.start()?, "pfs_new_thread")
}

/// No debug build is packaged, so the plugin is made to take a common symbol for the sign of one.
fn a_debug_build_is_refused_until_the_operator_allows_it(kind: ServerKind) -> Result<()> {
    let start = |is_allowed| -> Result<Server> {
        let option = "loose-thread-pool-allow-untested-server";
        let server = Server::builder(kind).option(option, is_allowed).start()?;
        rename_symbol(&server, "_db_enter_\0", "thd_killed\0")?;
        Ok(server)
    };
    expect_install_refused(start("OFF")?, "debug builds")?;
    let server = start("ON")?;
    server.install_plugin()?;
    pooled_client(&server)?;
    server.shutdown()
}

/// Percona Server is not packaged either, and is feigned in the same way.
fn a_server_with_percona_s_pool_is_refused_by_name(kind: ServerKind) -> Result<()> {
    let server = Server::builder(kind).start()?;
    rename_symbol(&server, "threadpool_size\0", "max_connections\0")?;
    let reply = Client::connect(&endpoint(&server))?.query(INSTALL_PLUGIN)?;
    assert_eq!(reply.error_code(), Some(CANNOT_OPEN_LIBRARY));
    expect_refused(server, "Percona Server")
}

/// As in 10.5.23, whose local connections would crash the server.
fn parallel_read_is_refused_without_the_sql_service(kind: ServerKind) -> Result<()> {
    let server = Server::builder(kind).start()?;
    rename_symbol(&server, "sql_service_handler", "sql_service_handlez")?;
    server.install_plugin()?;
    let mut client = pooled_client(&server)?;
    client.execute("CREATE FUNCTION parallel_count RETURNS INTEGER SONAME 'sluice.so'")?;
    let error = client
        .execute("SELECT parallel_count('mysql.db')")
        .unwrap_err();
    assert!(format!("{error:#}").contains("no SQL service"), "{error:#}");
    server.shutdown()
}

/// MariaDB lets an operator set the version that clients see.
fn a_disguised_version_is_not_mistaken_for_an_untested_one(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).option("version", "5.7.99"), |server| {
        assert_eq!(pooled_client(server)?.value("SELECT VERSION()")?, "5.7.99");
        Ok(())
    })
}

fn an_old_server_is_refused_every_way_in(kind: ServerKind) -> Result<()> {
    const PLUGIN_NOT_LOADED: u16 = 1524;
    let server = Server::builder(kind).start()?;
    let mut operator = Client::connect(&endpoint(&server))?;
    for _attempt in 0..2 {
        let reply = operator.query(INSTALL_PLUGIN)?;
        assert_eq!(reply.error_code(), Some(CANNOT_OPEN_LIBRARY));
    }
    // The server takes a function from any library, and asks for no version.
    operator.execute("CREATE FUNCTION parallel_count RETURNS INTEGER SONAME 'sluice.so'")?;
    let reply = operator.query("SELECT parallel_count('mysql.user')")?;
    assert_eq!(reply.error_code(), Some(PLUGIN_NOT_LOADED));
    expect_refused(server, "is too old")
}

fn an_old_server_is_refused_at_startup_whatever_the_operator_allows(
    kind: ServerKind,
) -> Result<()> {
    let builder = Server::builder(kind).option("loose-thread-pool-allow-untested-server", "ON");
    expect_refused(builder.load(Load::AtStartup).start()?, "is too old")
}
