//! A server that the plugin does not know gets a refusal, and stays healthy.

use std::fs;

use anyhow::{Context, Result};
use sluice_clients::Client;
use sluice_harness::{INSTALL_PLUGIN, Load, Server, ServerKind};
use sluice_server_tests::{Case, cases, mariadb, too_old, untested};

use crate::support::{codes, endpoint, pooled, pooled_client, with_server};

pub const CASES: &[Case] = cases![
    a_missing_symbol_is_refused_by_name,
    an_untested_series_is_refused if untested,
    a_refusal_at_startup_leaves_a_working_server if untested,
    an_operator_can_allow_an_untested_series if untested,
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
    let path = server.dir().join("plugin/sluice.so");
    let mut library = fs::read(&path)?;
    let mut windows = library.windows(needed.len());
    let start = windows.position(|window| window == needed.as_bytes());
    let start = start.with_context(|| format!("the plugin does not use {needed}"))?;
    library[start..][..misspelt.len()].copy_from_slice(misspelt.as_bytes());
    fs::write(&path, library)?;
    expect_install_refused(server, misspelt)
}

fn an_untested_series_is_refused(kind: ServerKind) -> Result<()> {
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

fn an_operator_can_allow_an_untested_series(kind: ServerKind) -> Result<()> {
    let builder = pooled(kind).option("loose-thread-pool-allow-untested-server", "ON");
    with_server(builder, |server| pooled_client(server).map(drop))
}

/// MariaDB lets an operator set the version that clients see.
fn a_disguised_version_is_not_mistaken_for_an_untested_one(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).option("version", "5.7.99"), |server| {
        assert_eq!(pooled_client(server)?.value("SELECT VERSION()")?, "5.7.99");
        Ok(())
    })
}

fn an_old_server_is_refused_every_way_in(kind: ServerKind) -> Result<()> {
    const CANNOT_OPEN_LIBRARY: u16 = 1126;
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
