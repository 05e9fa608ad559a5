//! UNINSTALL and a second INSTALL drop no connection.

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{INSTALL_PLUGIN, Load, Server, ServerKind, UNINSTALL_PLUGIN, wait_until};
use sluice_server_tests::{Case, cases, mariadb};

use crate::support::{
    create_counters, endpoint, expect_closed, expect_pooled, increment, pooled, pooled_client,
    pooled_clients, start_statement, sum_of_counters, with_server, with_traffic,
};

pub const CASES: &[Case] = cases![
    a_pooled_session_uninstalls_and_installs_again,
    uninstall_hands_over_to_a_built_in_pool_that_never_ran if mariadb,
    repeated_installs_under_load_lose_nothing,
    pooled_sessions_can_be_killed_and_shut_down_after_uninstall,
];

fn a_pooled_session_uninstalls_and_installs_again(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), uninstall_and_install)
}

fn uninstall_hands_over_to_a_built_in_pool_that_never_ran(kind: ServerKind) -> Result<()> {
    let builder = Server::builder(kind).vendor_pool().load(Load::Live);
    // Loading from mysql.plugin comes before the server starts its own pool.
    let mut server = builder.start()?;
    server.restart()?;
    uninstall_and_install(&server)?;
    server.shutdown()
}

fn uninstall_and_install(server: &Server) -> Result<()> {
    create_counters(server, 2)?;
    let (mut operator, mut bystander) = (pooled_client(server)?, pooled_client(server)?);
    for (row, client) in [&mut operator, &mut bystander].into_iter().enumerate() {
        client.execute("BEGIN")?;
        client.execute(&increment(row))?;
    }

    operator.execute(UNINSTALL_PLUGIN)?;
    operator.execute("COMMIT")?;
    wait_until("the plugin is gone", || {
        Ok(server.status_text("Threadpool_serving")?.is_none())
    })?;
    bystander.execute(&increment(1))?;
    let mut newcomer = Client::connect(&endpoint(server))?;
    assert_eq!(newcomer.number("SELECT SUM(n) FROM counters")?, 1);

    operator.execute(INSTALL_PLUGIN)?;
    expect_pooled(server, || newcomer.ping())?;
    expect_pooled(server, || bystander.ping())?;
    let _latecomer = pooled_client(server)?;
    server.wait_for_status("Threadpool_connections", 4)?;
    bystander.execute("COMMIT")?;
    assert_eq!(sum_of_counters(server)?, 3);
    Ok(())
}

fn repeated_installs_under_load_lose_nothing(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 8)?;
        let write_and_visit = |client: &mut Client, row| {
            client.execute(&increment(row))?;
            Client::connect(&endpoint(server))?.quit_and_wait()
        };
        let rounds = with_traffic(pooled_clients(server, 8)?, write_and_visit, |traffic| {
            for _ in 0..10 {
                server.uninstall_plugin_and_wait()?;
                traffic.wait_for_rounds(2)?;
                server.install_plugin()?;
                traffic.wait_for_rounds(2)?;
            }
            Ok(())
        })?;
        assert_eq!(sum_of_counters(server)?, rounds);
        Ok(())
    })
}

fn pooled_sessions_can_be_killed_and_shut_down_after_uninstall(kind: ServerKind) -> Result<()> {
    let server = pooled(kind).start()?;
    let (mut victim, mut expiring) = (pooled_client(&server)?, pooled_client(&server)?);
    let (_idle, mut sleeper) = (pooled_client(&server)?, pooled_client(&server)?);
    server.uninstall_plugin()?;

    server.execute(&format!("KILL {}", victim.id()))?;
    expect_closed(&server, &mut victim)?;
    expiring.execute("SET SESSION wait_timeout = 1")?;
    expect_closed(&server, &mut expiring)?;
    start_statement(&server, &mut sleeper, "DO SLEEP(600)")?;
    server.shutdown()
}
