//! Nothing of one connection reaches the next that its worker serves.

use std::io::Write;

use anyhow::{Context, Result};
use sluice_clients::{Client, Transport};
use sluice_harness::{
    INSTALL_PLUGIN, Server, ServerBuilder, ServerKind,
    process::{allowed_cpus, user_option},
    wait_until,
};
use sluice_server_tests::{Case, cases, mysql};

use crate::support::{
    endpoint, expect_closed, one_slot, pooled_client, pooled_client_over, pooled_clients,
    start_statement, wait_for_session, wait_until_gone, with_server,
};

pub const CASES: &[Case] = cases![
    users_variables_and_errors_stay_with_their_sessions,
    tls_errors_stay_with_their_sessions,
    one_sessions_errno_does_not_explain_anothers_hang_up,
    a_resource_group_follows_its_session if mysql_with_two_cpus,
    a_resource_group_outlasts_adoption_and_an_upgrade if mysql_with_two_cpus,
    an_install_by_a_bound_session_binds_no_thread_of_the_pool if mysql_with_two_cpus,
    another_session_can_bind_alter_and_drop_a_resource_group if mysql_with_two_cpus,
    a_priority_that_cannot_be_raised_again_reaches_no_other_session if mysql,
];

const THREAD: &str = "SELECT shim('tell the thread', 0)";

/// The server takes its CPUs to be numbered from 0.
fn mysql_with_two_cpus(kind: ServerKind) -> bool {
    let has_cpus = allowed_cpus().is_ok_and(|cpus| cpus.starts_with(&[0, 1]));
    if mysql(kind) && !has_cpus {
        eprintln!("NOT TESTED on {kind}: resource groups, which need CPUs 0 and 1");
    }
    mysql(kind) && has_cpus
}

/// Nearly every statement runs on the worker that ran the last.
fn one_worker(kind: ServerKind) -> ServerBuilder {
    one_slot(kind).shim()
}

/// Repeats `attempt` until it says that two sessions have shared a thread.
fn on_one_thread(attempt: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_until("two sessions have shared a worker", attempt)
}

fn users_variables_and_errors_stay_with_their_sessions(kind: ServerKind) -> Result<()> {
    const SESSIONS: usize = 8;
    const FACTS: &str = "SELECT CONCAT_WS(' ', CURRENT_USER(), DATABASE(), @own, @@time_zone, \
         LAST_INSERT_ID(), CONNECTION_ID(), IS_USED_LOCK(DATABASE()), (SELECT n FROM own))";
    with_server(one_worker(kind), |server| {
        let mut clients = Vec::new();
        for n in 0..SESSIONS {
            server.execute(&format!("CREATE DATABASE d{n}"))?;
            server.execute(&format!("CREATE USER u{n}"))?;
            server.execute(&format!("GRANT ALL ON d{n}.* TO u{n}"))?;
            let account = endpoint(server).with_user(&format!("u{n}"));
            let mut client = Client::connect(&account.with_database(&format!("d{n}")))?;
            client.execute(&format!("SET @own = {n}, time_zone = '+0{n}:00'"))?;
            client.execute(&format!("CREATE TEMPORARY TABLE own SELECT {n} AS n"))?;
            client.execute(&format!("DO LAST_INSERT_ID({n}), GET_LOCK('d{n}', 0)"))?;
            clients.push(client);
        }
        on_one_thread(|| {
            for (n, client) in clients.iter_mut().enumerate() {
                let id = client.id();
                let expected = format!("u{n}@% d{n} {n} +0{n}:00 {n} {id} {id} {n}");
                assert_eq!(client.value(FACTS)?, expected);
            }
            // Every other session is refused its neighbour's database.
            for (n, client) in clients.iter_mut().enumerate().step_by(2) {
                let reply = client.query(&format!("USE d{}", n + 1))?;
                assert!(reply.error_code().is_some());
            }
            let mut threads = Vec::new();
            for (n, client) in clients.iter_mut().enumerate() {
                let errors = client.rows("SHOW WARNINGS")?;
                assert_eq!(errors.len(), 1 - n % 2, "{errors:?}");
                let is_own = |text: &str| text.contains(&format!("'u{n}'"));
                assert!(errors.iter().all(|it| it[2].as_deref().is_some_and(is_own)));
                threads.push(client.number(THREAD)?);
            }
            Ok(threads.iter().all(|&thread| thread == threads[0]))
        })
    })
}

fn tls_errors_stay_with_their_sessions(kind: ServerKind) -> Result<()> {
    with_server(one_worker(kind).tls(), |server| {
        let mut careless = pooled_client(server)?;
        let mut bystander = pooled_client_over(server, Transport::Tls)?;
        let with_thread = |client: &mut Client, order: &str| -> Result<(bool, Option<String>)> {
            let row = client
                .rows(&format!("{THREAD}, shim('{order}', 0)"))?
                .remove(0);
            Ok((row[1].as_deref() != Some("0"), row[0].clone()))
        };
        on_one_thread(|| {
            let (has_left_error, first) = with_thread(&mut careless, "leave a TLS error")?;
            let (sees_error, second) = with_thread(&mut bystander, "tell the TLS error")?;
            assert!(has_left_error && !sees_error);
            Ok(first == second)
        })?;

        let mut garbled = pooled_client_over(server, Transport::Tls)?;
        garbled.socket().write_all(b"this is no TLS record")?;
        expect_closed(server, &mut garbled)?;
        assert!(!with_thread(&mut bystander, "tell the TLS error")?.0);
        Ok(())
    })
}

/// The end of input sets no `errno`, and the server looks at it all the same.
fn one_sessions_errno_does_not_explain_anothers_hang_up(kind: ServerKind) -> Result<()> {
    const ETIMEDOUT: i32 = 110;
    with_server(one_worker(kind), |server| {
        let mut careless = pooled_client(server)?;
        for leaver in pooled_clients(server, 10)? {
            careless.execute(&format!("DO shim('leave errno', {ETIMEDOUT})"))?;
            let id = leaver.id();
            drop(leaver);
            wait_until_gone(server, id)?;
        }
        let log = server.error_log();
        assert!(log.contains("Got an error reading"));
        assert!(!log.contains("IO-layer timeout") && !log.contains("Got timeout reading"));
        Ok(())
    })
}

/// Two groups, and the placement that the server itself gives a thread in each, or in neither.
struct Groups {
    usual: String,
    first: String,
    last: String,
    /// Makes the first group like the last.
    alter: String,
}

impl Groups {
    fn create(server: &Server) -> Result<Self> {
        let usual = server.placement(server.pid().into())?;
        let step = u8::from(server.may_raise_priorities()?);
        let placement = |name, cpu, nice| {
            server.execute(&format!(
                "CREATE RESOURCE GROUP {name} TYPE = USER VCPU = {cpu} THREAD_PRIORITY = {nice}"
            ))?;
            server.execute(&format!("SET RESOURCE GROUP {name}"))?;
            let placement = server.placement(server.value(THREAD)?);
            server.execute("SET RESOURCE GROUP USR_default")?;
            placement
        };
        let first = placement("one", 0, 3 * step)?;
        let last = placement("two", 1, 5 * step)?;
        assert!(usual != first && usual != last && first != last);
        let alter = format!(
            "ALTER RESOURCE GROUP one VCPU = 1 THREAD_PRIORITY = {}",
            5 * step
        );
        Ok(Self {
            usual,
            first,
            last,
            alter,
        })
    }

    fn wait_until_no_thread_is_bound(&self, server: &Server) -> Result<()> {
        let mut placements = Vec::new();
        wait_until("no thread of the pool is bound", || {
            placements = server.placements("sluice-")?;
            Ok(placements.iter().all(|it| *it == self.usual))
        })
        .with_context(|| format!("they have {placements:?}"))
    }
}

/// The placement of the thread that runs the client's current statement.
fn placement_now(server: &Server, client: &Client) -> Result<String> {
    server.placement(instrument(server, client, "thread_os_id")?)
}

/// The placement in which the client's next statement runs. It blocks, so the pool finds or creates
/// another worker meanwhile.
fn placement_of(server: &Server, client: &mut Client, hint: &str) -> Result<String> {
    begin_sleep(server, client, hint)?;
    let placement = placement_now(server, client)?;
    end_sleep(server, client)?;
    Ok(placement)
}

fn begin_sleep(server: &Server, client: &mut Client, hint: &str) -> Result<()> {
    start_statement(server, client, &format!("SELECT {hint} SLEEP(600)"))?;
    wait_for_session(server, client.id(), "state = 'User sleep'")
}

fn end_sleep(server: &Server, client: &mut Client) -> Result<()> {
    server.execute(&format!("KILL QUERY {}", client.id()))?;
    client.read_reply().map(drop)
}

fn instrument(server: &Server, client: &Client, column: &str) -> Result<u64> {
    let id = client.id();
    server.value(&format!(
        "SELECT {column} FROM performance_schema.threads WHERE processlist_id = {id}"
    ))
}

fn a_resource_group_follows_its_session(kind: ServerKind) -> Result<()> {
    with_server(one_worker(kind), |server| {
        let groups = Groups::create(server)?;
        let (mut bound, mut other) = (pooled_client(server)?, pooled_client(server)?);
        let mut sleepers = pooled_clients(server, 4)?;
        bound.execute("SET RESOURCE GROUP one")?;
        groups.wait_until_no_thread_is_bound(server)?;
        // Each sleeper keeps a worker that the bound session has used, or has caused to be created.
        for sleeper in &mut sleepers {
            assert_eq!(placement_of(server, &mut bound, "")?, groups.first);
            begin_sleep(server, sleeper, "")?;
            assert_eq!(placement_now(server, sleeper)?, groups.usual);
        }
        (sleepers.iter_mut()).try_for_each(|sleeper| end_sleep(server, sleeper))?;

        let hint = "/*+ RESOURCE_GROUP(two) */";
        for (client, own) in [(&mut bound, &groups.first), (&mut other, &groups.usual)] {
            assert_eq!(placement_of(server, client, hint)?, groups.last);
            assert_eq!(placement_of(server, client, "")?, *own);
        }
        bound.execute(&groups.alter)?;
        assert_eq!(placement_of(server, &mut bound, "")?, groups.last);
        bound.execute("SET RESOURCE GROUP USR_default")?;
        assert_eq!(placement_of(server, &mut bound, "")?, groups.usual);

        bound.execute("SET RESOURCE GROUP two")?;
        bound.quit_and_wait()?;
        groups.wait_until_no_thread_is_bound(server)
    })
}

fn a_resource_group_outlasts_adoption_and_an_upgrade(kind: ServerKind) -> Result<()> {
    with_server(one_worker(kind), |server| {
        let groups = Groups::create(server)?;
        server.set_global("thread_pool_enabled", "OFF")?;
        let mut bound = Client::connect(&endpoint(server))?;
        let mut other = Client::connect(&endpoint(server))?;
        bound.execute("SET RESOURCE GROUP one")?;
        server.set_global("thread_pool_enabled", "ON")?;
        for is_upgraded in [false, true] {
            if is_upgraded {
                server.switch_to_release("9.0.2")?;
            }
            wait_until("both have moved", || {
                bound.ping().and(other.ping())?;
                Ok(server.status("Threadpool_adopted")? == 2)
            })?;
            groups.wait_until_no_thread_is_bound(server)?;
            assert_eq!(placement_of(server, &mut bound, "")?, groups.first);
            assert_eq!(placement_of(server, &mut other, "")?, groups.usual);
        }
        bound.execute(&groups.alter)?;
        assert_eq!(placement_of(server, &mut bound, "")?, groups.last);
        Ok(())
    })
}

fn an_install_by_a_bound_session_binds_no_thread_of_the_pool(kind: ServerKind) -> Result<()> {
    with_server(Server::builder(kind).shim(), |server| {
        let groups = Groups::create(server)?;
        let mut operator = Client::connect(&endpoint(server))?;
        operator.execute("SET RESOURCE GROUP one")?;
        operator.execute(INSTALL_PLUGIN)?;
        pooled_client(server)?;
        groups.wait_until_no_thread_is_bound(server)
    })
}

fn another_session_can_bind_alter_and_drop_a_resource_group(kind: ServerKind) -> Result<()> {
    with_server(one_worker(kind), |server| {
        let groups = Groups::create(server)?;
        let (mut target, mut other) = (pooled_client(server)?, pooled_client(server)?);
        let mut operator = pooled_client(server)?;
        let id = instrument(server, &target, "thread_id")?;

        // The idle target's last worker is serving someone else by now.
        target.ping()?;
        begin_sleep(server, &mut other, "")?;
        for (statement, expected) in [
            (&*format!("SET RESOURCE GROUP one FOR {id}"), &groups.first),
            (&groups.alter, &groups.last),
            ("DROP RESOURCE GROUP one FORCE", &groups.usual),
        ] {
            operator.execute(statement)?;
            assert_eq!(placement_now(server, &other)?, groups.usual);
            assert_eq!(placement_of(server, &mut target, "")?, *expected);
            assert_eq!(placement_of(server, &mut operator, "")?, groups.usual);
        }
        end_sleep(server, &mut other)?;

        // A running statement is moved at once.
        begin_sleep(server, &mut target, "")?;
        server.execute(&format!("SET RESOURCE GROUP two FOR {id}"))?;
        assert_eq!(placement_now(server, &target)?, groups.last);
        end_sleep(server, &mut target)?;
        groups.wait_until_no_thread_is_bound(server)?;
        assert_eq!(placement_of(server, &mut target, "")?, groups.last);
        Ok(())
    })
}

/// Only as root does the server lower a priority without the means to raise it.
fn a_priority_that_cannot_be_raised_again_reaches_no_other_session(kind: ServerKind) -> Result<()> {
    with_server(one_worker(kind).without_sys_nice(), |server| {
        assert!(!server.may_raise_priorities()?);
        let usual = server.placement(server.pid().into())?;
        server.execute("CREATE RESOURCE GROUP slow TYPE = USER THREAD_PRIORITY = 19")?;
        let (mut bound, mut other) = (pooled_client(server)?, pooled_client(server)?);
        bound.execute("SET RESOURCE GROUP slow")?;
        let own = placement_of(server, &mut bound, "")?;
        assert_eq!(own != usual, user_option().is_some(), "{own}");
        for _ in 0..5 {
            begin_sleep(server, &mut bound, "")?;
            assert_eq!(placement_now(server, &bound)?, own);
            assert_eq!(placement_of(server, &mut other, "")?, usual);
            end_sleep(server, &mut bound)?;
            assert_eq!(placement_of(server, &mut other, "")?, usual);
        }
        Ok(())
    })
}
