//! The effect of each variable that shapes priorities, delays and reports.

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{Load, Server, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::scheduling::{TICKET, expect_held_back, kill_query, ticket};
use crate::support::{
    SlotHolder, endpoint, expect_closed, expect_pooled, expect_unpooled, one_slot, pooled,
    pooled_client, pooled_clients, start_statement, with_server,
};

pub const CASES: &[Case] = cases![
    enabled_decides_who_takes_new_connections,
    max_unused_threads_ends_the_surplus_of_sleepers,
    query_threads_per_group_adds_slots,
    transaction_delay_holds_back_new_transactions_only,
    connection_report_interval_logs_a_summary,
    high_prio_mode_and_tickets_choose_the_queue,
    listed_users_get_their_queue,
    a_list_of_users_keeps_its_value_when_a_new_one_is_bad,
];

const WRONG_VALUE_FOR_VARIABLE: u16 = 1231;

/// Whether the client's next statement waits in the high queue. Needs [`one_slot`].
fn is_queued_high(server: &Server, client: &mut Client) -> Result<bool> {
    let holder = SlotHolder::start(server)?;
    client.send(TICKET)?;
    let high = || server.status("Threadpool_queued_high");
    wait_until("the request is queued", || {
        Ok(high()? + server.status("Threadpool_queued_low")? == 1)
    })?;
    let is_high = high()? == 1;
    holder.release(server)?;
    ticket(client)?;
    server.wait_for_status("Threadpool_connections", 1)?;
    Ok(is_high)
}

fn enabled_decides_who_takes_new_connections(kind: ServerKind) -> Result<()> {
    let builder = Server::builder(kind)
        .load(Load::AtStartup)
        .option("thread_pool_enabled", "OFF");
    with_server(builder, |server| {
        let expect_off = || {
            assert_eq!(
                server.status_text("Threadpool_serving")?.as_deref(),
                Some("OFF")
            );
            let mut outsider = Client::connect(&endpoint(server))?;
            expect_unpooled(server, || outsider.ping())
        };
        expect_off()?;
        server.set_global("thread_pool_enabled", "ON")?;
        assert_eq!(
            server.status_text("Threadpool_serving")?.as_deref(),
            Some("ON")
        );
        let mut insider = pooled_client(server)?;
        insider.execute("SET GLOBAL thread_pool_enabled = OFF")?;
        expect_off()?;
        expect_pooled(server, || insider.ping())
    })
}

fn max_unused_threads_ends_the_surplus_of_sleepers(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_idle_timeout", 3600);
    with_server(builder, |server| {
        let mut sleepers = pooled_clients(server, 12)?;
        for sleeper in &mut sleepers {
            start_statement(server, sleeper, "DO SLEEP(600)")?;
        }
        sleepers
            .iter_mut()
            .try_for_each(|sleeper| kill_query(server, sleeper))?;
        assert!(server.status("Threadpool_threads")? >= 12);
        server.set_global("thread_pool_max_unused_threads", 3)?;
        // One more polls.
        server.wait_for_status("Threadpool_threads", 4)
    })
}

fn query_threads_per_group_adds_slots(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        let mut client = pooled_client(server)?;
        let holder = SlotHolder::start(server)?;
        expect_held_back(&mut client)?;
        server.set_global("thread_pool_query_threads_per_group", 3)?;
        ticket(&mut client)?;
        assert_eq!(server.status("Threadpool_stalls")?, 0);
        assert!(holder.still_waits()?);
        holder.release(server)
    })
}

fn transaction_delay_holds_back_new_transactions_only(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let [mut new, mut doomed, mut open, mut high] =
            [(); 4].map(|()| pooled_client(server).unwrap());
        open.execute("BEGIN")?;
        high.execute("SET thread_pool_priority = 'high'")?;
        high.execute("SET GLOBAL thread_pool_transaction_delay = 300000")?;
        expect_held_back(&mut new)?;
        expect_held_back(&mut doomed)?;
        server.wait_for_status("Threadpool_delayed", 2)?;
        open.execute("COMMIT")?;
        high.execute(&format!("KILL {}", doomed.id()))?;
        expect_closed(server, &mut doomed)?;

        Client::connect(&endpoint(server))?
            .execute("SET GLOBAL thread_pool_transaction_delay = 0")?;
        ticket(&mut new)?;
        server.wait_for_status("Threadpool_delayed", 0)
    })
}

fn connection_report_interval_logs_a_summary(kind: ServerKind) -> Result<()> {
    with_server(
        pooled(kind).option("loose_thread_pool_connection_report_interval", 0),
        |server| {
            let mut clients = pooled_clients(server, 3)?;
            clients.pop();
            server.wait_for_status("Threadpool_connections", 2)?;
            assert!(!server.error_log().contains("connections opened"));
            server.set_global("thread_pool_connection_report_interval", 1)?;
            wait_until("the summary is logged", || {
                Ok(server
                    .error_log()
                    .contains("3 connections opened and 1 closed"))
            })
        },
    )
}

fn high_prio_mode_and_tickets_choose_the_queue(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        let mut client = pooled_client(server)?;
        for (statements, expected) in [
            (
                &["SET thread_pool_high_prio_mode = 'statements'"][..],
                &[true][..],
            ),
            (
                &["SET thread_pool_high_prio_mode = 'none'", "BEGIN"],
                &[false],
            ),
            (
                &[
                    "COMMIT",
                    "SET thread_pool_high_prio_mode = DEFAULT, thread_pool_high_prio_tickets = 2",
                    "BEGIN",
                ],
                &[true, true, false, true],
            ),
        ] {
            statements.iter().try_for_each(|sql| client.execute(sql))?;
            for &is_high in expected {
                assert_eq!(
                    is_queued_high(server, &mut client)?,
                    is_high,
                    "{statements:?}"
                );
            }
        }
        Ok(())
    })
}

fn listed_users_get_their_queue(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_high_priority_users", " other ,, app,");
    with_server(builder, |server| {
        for user in ["app", "application"] {
            server.execute(&format!("CREATE USER {user}"))?;
            server.execute(&format!("GRANT SELECT ON test.* TO {user}"))?;
        }
        let connect = |user| Client::connect(&endpoint(server).with_user(user));
        assert!(!is_queued_high(server, &mut connect("application")?)?);
        let mut app = connect("app")?;
        assert!(is_queued_high(server, &mut app)?);

        server.set_global("thread_pool_low_priority_users", "'app'")?;
        app.execute("SET thread_pool_high_priority_connection = 1")?;
        assert!(!is_queued_high(server, &mut app)?);
        server.set_global("thread_pool_low_priority_users", "DEFAULT")?;
        app.execute("SET thread_pool_high_priority_connection = 0")?;
        assert!(is_queued_high(server, &mut app)?);
        Ok(())
    })
}

fn a_list_of_users_keeps_its_value_when_a_new_one_is_bad(kind: ServerKind) -> Result<()> {
    const NAME: &str = "thread_pool_high_priority_users";
    with_server(
        pooled(kind).option(&format!("loose_{NAME}"), "x".repeat(1025)),
        |server| {
            let mut client = pooled_client(server)?;
            let value = || server.variable::<String>(NAME);
            assert!(server.error_log().contains("is longer than 1024 bytes"));
            assert_eq!(value()?, "");
            client.execute(&format!("SET GLOBAL {NAME} = REPEAT('a', 1024)"))?;
            for bad in ["REPEAT('b', 1025)", "CONCAT('b', CHAR(0), 'c')"] {
                let reply = client.query(&format!("SET GLOBAL {NAME} = {bad}"))?;
                assert_eq!(reply.error_code(), Some(WRONG_VALUE_FOR_VARIABLE));
                assert_eq!(value()?, "a".repeat(1024));
            }
            client.execute(&format!("SET GLOBAL {NAME} = NULL"))?;
            assert_eq!(value()?, "");
            client.execute(&format!("SET GLOBAL {NAME} = 'a'"))?;
            server.uninstall_plugin()?;
            server.install_plugin()?;
            assert_eq!(value()?, "");
            Ok(())
        },
    )
}
