//! The ways into a server, and which connections the pool then takes.

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{INSTALL_PLUGIN, Load, Server, ServerBuilder, ServerKind};
use sluice_server_tests::{Case, cases, mariadb};

use crate::support::{
    endpoint, expect_closed, expect_pooled, expect_unpooled, pooled_client, wait_until_drained,
    with_server,
};

pub const CASES: &[Case] = cases![
    a_live_install_can_take_new_connections_only,
    an_installed_plugin_returns_after_a_restart,
    plugin_load_add_pools_the_first_connection,
    a_live_install_beside_the_built_in_pool if mariadb,
    plugin_load_add_replaces_the_built_in_pool if mariadb,
];

fn a_live_install_can_take_new_connections_only(kind: ServerKind) -> Result<()> {
    install_live(Server::builder(kind))
}

fn a_live_install_beside_the_built_in_pool(kind: ServerKind) -> Result<()> {
    install_live(Server::builder(kind).vendor_pool())
}

fn install_live(builder: ServerBuilder) -> Result<()> {
    let builder = builder.option("loose_thread_pool_switch_mode", "new");
    with_server(builder, |server| {
        let mut installer = Client::connect(&endpoint(server))?;
        let mut bystander = Client::connect(&endpoint(server))?;
        bystander.execute("SET @kept = 7")?;
        assert_eq!(server.status_text("Threadpool_serving")?, None);

        installer.execute(INSTALL_PLUGIN)?;
        expect_serving(server)?;
        assert_eq!(server.status("Threadpool_connections")?, 0);
        expect_unpooled(server, || installer.ping())?;
        expect_unpooled(server, || bystander.ping())?;

        let mut newcomer = pooled_client(server)?;
        server.wait_for_status("Threadpool_connections", 1)?;
        assert_eq!(bystander.number("SELECT @kept")?, 7);

        // The pool's wait and kill callbacks now fire for sessions that are not its own.
        bystander.execute("DO SLEEP(0.01)")?;
        newcomer.execute(&format!("KILL {}", bystander.id()))?;
        expect_closed(server, &mut bystander)
    })
}

fn an_installed_plugin_returns_after_a_restart(kind: ServerKind) -> Result<()> {
    let mut server = Server::builder(kind).load(Load::Live).start()?;
    server.restart()?;
    expect_serving(&server)?;
    pooled_client(&server)?;
    server.shutdown()
}

fn plugin_load_add_pools_the_first_connection(kind: ServerKind) -> Result<()> {
    load_at_startup(Server::builder(kind))
}

fn plugin_load_add_replaces_the_built_in_pool(kind: ServerKind) -> Result<()> {
    load_at_startup(Server::builder(kind).vendor_pool())
}

fn load_at_startup(builder: ServerBuilder) -> Result<()> {
    with_server(builder.load(Load::AtStartup), |server| {
        expect_serving(server)?;
        let mut client = pooled_client(server)?;
        expect_pooled(server, || client.execute("DO 1"))?;
        drop(client);
        wait_until_drained(server)?;

        let mut admin = server.connect_admin()?;
        expect_unpooled(server, || Ok(admin.ping()?))?;
        assert_eq!(server.status("Threadpool_connections")?, 0);
        Ok(())
    })
}

fn expect_serving(server: &Server) -> Result<()> {
    let state: String = server.value(
        "SELECT plugin_status FROM information_schema.plugins WHERE plugin_name = 'thread_pool'",
    )?;
    assert_eq!(state, "ACTIVE");
    let serving = server.status_text("Threadpool_serving")?;
    assert_eq!(serving.as_deref(), Some("ON"));
    assert!(server.error_log().contains("Sluice"), "nothing is logged");
    Ok(())
}
