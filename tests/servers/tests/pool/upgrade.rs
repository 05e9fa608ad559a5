//! A new file, UNINSTALL and INSTALL start another release, and everything moves to it.

use std::fs;

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{
    INSTALL_PLUGIN, Load, Server, ServerBuilder, ServerKind, UNINSTALL_PLUGIN, patched, wait_until,
};
use sluice_server_tests::{Case, cases, mariadb};

use crate::adoption::{Tenant, bare};
use crate::caps::table;
use crate::support::{
    codes, endpoint, expect_closed, expect_pooled, pooled, pooled_client, pooled_clients,
    start_statement, sum_of_counters, wait_for_session, with_server,
};

pub const CASES: &[Case] = cases![
    sessions_tables_and_functions_follow_upgrades_and_rollbacks,
    so_they_do_after_the_built_in_pool if mariadb,
    a_busy_session_follows_later_and_can_be_killed_meanwhile,
    a_file_that_comes_after_uninstall_takes_a_second_install,
    a_file_that_cannot_take_over_leaves_the_running_release,
    a_release_under_another_name_takes_over,
    a_release_that_cannot_hand_over_needs_a_restart,
    the_start_is_logged_at_the_default_verbosity,
    the_manuals_steps_for_a_replica_and_a_missing_file_work,
];

const FIRST: &str = env!("CARGO_PKG_VERSION");
const SECOND: &str = "9.0.2";
const THIRD: &str = "9.0.3";

fn sessions_tables_and_functions_follow_upgrades_and_rollbacks(kind: ServerKind) -> Result<()> {
    switch_back_and_forth(bare(kind))
}

fn so_they_do_after_the_built_in_pool(kind: ServerKind) -> Result<()> {
    switch_back_and_forth(bare(kind).vendor_pool())
}

fn switch_back_and_forth(builder: ServerBuilder) -> Result<()> {
    const COUNT: u64 = 30;
    const RELEASES: [&str; 4] = [SECOND, THIRD, FIRST, SECOND];
    with_server(builder, |server| {
        let mut tenants = Tenant::many(server, COUNT as usize)?;
        server.install_plugin()?;
        server.execute("CREATE FUNCTION parallel_count RETURNS INTEGER SONAME 'sluice.so'")?;
        let users = table(server, "users")?;
        tenants.iter_mut().try_for_each(Tenant::increment)?;
        for release in RELEASES {
            server.switch_to_release(release)?;
            // Without a command of theirs.
            server.wait_for_status("Threadpool_connections", COUNT)?;
            server.wait_for_status("Threadpool_connections_outside", 0)?;
            let executions = format!("SELECT COALESCE(SUM(executions), 0) FROM {users}");
            let before: u64 = server.value(&executions)?;
            tenants.iter_mut().try_for_each(Tenant::increment)?;
            wait_until("the table shows this release's work", || {
                Ok(server.value::<u64>(&executions)? == before + COUNT)
            })?;
            let scans = server.status("Threadpool_parallel_read_plain")?;
            assert_eq!(
                server.value::<u64>("SELECT parallel_count('test.counters')")?,
                COUNT
            );
            assert_eq!(server.status("Threadpool_parallel_read_plain")?, scans + 1);
            wait_until("only one release has threads", || {
                Ok(server.thread_count_named("sluice-monitor")? == 1)
            })?;
        }
        let increments = 2 + RELEASES.len();
        (tenants.iter_mut()).try_for_each(|it| it.check_and_commit(increments))?;
        assert_eq!(sum_of_counters(server)?, increments as u64 * COUNT);
        Ok(())
    })
}

fn a_busy_session_follows_later_and_can_be_killed_meanwhile(kind: ServerKind) -> Result<()> {
    let server = pooled(kind).start()?;
    let [
        mut follower,
        mut victim,
        mut stayer,
        mut expiring,
        mut operator,
    ] = <[Client; 5]>::try_from(pooled_clients(&server, 5)?)
        .ok()
        .expect("five");
    for client in [&mut follower, &mut victim, &mut stayer] {
        start_statement(&server, client, "DO SLEEP(600)")?;
        wait_for_session(&server, client.id(), "state = 'User sleep'")?;
    }
    expiring.execute("SET wait_timeout = 2")?;
    server.put_in_place(server.release_file(SECOND)?)?;
    operator.execute(UNINSTALL_PLUGIN)?;
    operator.execute(INSTALL_PLUGIN)?;
    assert_eq!(server.running_release()?, SECOND);
    expect_pooled(&server, || operator.ping())?;
    expect_closed(&server, &mut expiring)?;
    server.wait_for_status("Threadpool_connections_outside", 3)?;

    operator.execute(&format!("KILL {}", victim.id()))?;
    expect_closed(&server, &mut victim)?;
    operator.execute(&format!("KILL QUERY {}", follower.id()))?;
    follower.read_reply()?;
    expect_pooled(&server, || follower.ping())?;
    server.wait_for_status("Threadpool_connections_outside", 1)?;
    server.shutdown()
}

fn a_file_that_comes_after_uninstall_takes_a_second_install(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let mut operator = pooled_client(server)?;
        operator.execute(UNINSTALL_PLUGIN)?;
        server.put_in_place(server.release_file(SECOND)?)?;
        let refusal = operator
            .query(INSTALL_PLUGIN)?
            .rows()
            .expect_err("it is refused");
        assert!(refusal.message.contains("run INSTALL again"), "{refusal}");
        operator.execute(INSTALL_PLUGIN)?;
        assert_eq!(server.running_release()?, SECOND);
        expect_pooled(server, || operator.ping())
    })
}

/// As a release from before the hand-over looks to a later one.
fn without_handover(server: &Server) -> Result<Vec<u8>> {
    patched(
        fs::read(server.library())?,
        "sluice_handover",
        "sluice_hangover",
    )
}

fn a_file_that_cannot_take_over_leaves_the_running_release(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let mut operator = pooled_client(server)?;
        let whole = fs::read(server.library())?;
        let files = [
            (without_handover(server)?, "a restart is needed"),
            (whole[..whole.len() / 20].to_vec(), "not a whole library"),
            (vec![0; 1000], "cannot be loaded"),
        ];
        for (index, (contents, cause)) in files.into_iter().enumerate() {
            let file = server.dir().join(format!("plugin/bad-{index}"));
            fs::write(&file, contents)?;
            server.put_in_place(file)?;
            for statement in [UNINSTALL_PLUGIN, INSTALL_PLUGIN] {
                operator.execute(statement)?;
                let warnings = format!("{:?}", operator.rows("SHOW WARNINGS")?);
                assert!(warnings.contains(cause), "{statement}: {warnings}");
            }
            assert!(server.error_log().contains(cause));
            assert_eq!(server.running_release()?, FIRST);
            expect_pooled(server, || operator.ping())?;
        }
        Ok(())
    })
}

fn install_from(release: &str) -> String {
    format!("INSTALL PLUGIN thread_pool SONAME 'sluice-{release}.so'")
}

fn a_release_under_another_name_takes_over(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let mut operator = pooled_client(server)?;
        server.release_file(SECOND)?;
        for (install, release) in [(&*install_from(SECOND), SECOND), (INSTALL_PLUGIN, FIRST)] {
            operator.execute(UNINSTALL_PLUGIN)?;
            operator.execute(install)?;
            assert_eq!(server.running_release()?, release);
            expect_pooled(server, || operator.ping())?;
            pooled_client(server)?;
        }
        Ok(())
    })
}

fn a_release_that_cannot_hand_over_needs_a_restart(kind: ServerKind) -> Result<()> {
    const ADVICE: &str = "a restart of the server is needed";
    let server = Server::builder(kind).start()?;
    fs::write(
        server.dir().join("plugin/sluice-old.so"),
        without_handover(&server)?,
    )?;
    server.execute(&install_from("old"))?;
    let mut operator = pooled_client(&server)?;
    operator.execute(UNINSTALL_PLUGIN)?;
    let refusal = operator
        .query(INSTALL_PLUGIN)?
        .rows()
        .expect_err("it is refused");
    assert_eq!(refusal.code, codes::CANNOT_INITIALISE_PLUGIN);
    assert!(refusal.message.contains(ADVICE), "{refusal}");
    assert!(server.error_log().contains(ADVICE));
    operator.ping()?;
    Client::connect(&endpoint(&server))?.ping()?;
    server.shutdown()
}

fn the_start_is_logged_at_the_default_verbosity(kind: ServerKind) -> Result<()> {
    for load in [Load::Live, Load::AtStartup] {
        let server = pooled(kind)
            .load(load)
            .option("loose_log_error_verbosity", 2);
        let server = server.start()?;
        let line = format!("Sluice: {FIRST} serves new connections");
        assert!(server.error_log().contains(&line));
        server.shutdown()?;
    }
    Ok(())
}

fn the_manuals_steps_for_a_replica_and_a_missing_file_work(kind: ServerKind) -> Result<()> {
    let mut server = pooled(kind).start()?;
    let mut client = pooled_client(&server)?;
    server.set_global("read_only", "ON")?;
    if !kind.is_mariadb() {
        server.set_global("super_read_only", "ON")?;
        server.execute("SET PERSIST thread_pool_oversubscribe = 7")?;
        assert!(server.uninstall_plugin().is_err());
        expect_pooled(&server, || client.ping())?;
        server.set_global("super_read_only", "OFF")?;
    }
    server.set_global("thread_pool_spin_wait", 7)?;
    let options = server.dir().join("my.cnf");
    let text = fs::read_to_string(&options)? + "loose-thread-pool-batch-size=7\n";
    fs::write(options, text)?;
    server.switch_to_release(SECOND)?;
    assert_eq!(server.variable::<u32>("read_only")?, 1);
    let is_kept = |name| Ok::<_, anyhow::Error>(server.variable::<u32>(name)? == 7);
    // MySQL may go by the file as it was at its start.
    assert!(is_kept("thread_pool_batch_size")? || !kind.is_mariadb());
    assert!(!is_kept("thread_pool_spin_wait")?);
    assert_eq!(is_kept("thread_pool_oversubscribe")?, !kind.is_mariadb());

    drop(client);
    fs::remove_file(server.library())?;
    server.restart()?;
    server.execute("SET sql_log_bin = 0")?;
    server.execute("DELETE FROM mysql.plugin WHERE dl = 'sluice.so'")?;
    server.stop()?;
    let logged = server.error_log().len();
    server.start_again()?;
    assert!(!server.error_log()[logged..].contains("sluice.so"));
    assert_eq!(Client::connect(&endpoint(&server))?.number("SELECT 7")?, 7);
    server.shutdown()
}
