//! The pool knows statements by their shapes, and its counters show each rule at work.

use anyhow::Result;
use sluice_clients::{Client, Transport};
use sluice_harness::{Server, ServerKind, Signal, wait_until};
use sluice_server_tests::{Case, cases};

use crate::scheduling::kill_query;
use crate::support::{
    create_counters, endpoint, increment, one_group, pooled_client, pooled_client_over,
    pooled_clients, start_statement, wait_for_at_least, with_server, with_traffic,
};

pub const CASES: &[Case] = cases![
    a_dear_shape_is_known_on_every_connection_and_spoils_none,
    users_and_schemas_have_shapes_of_their_own,
    a_flood_of_one_shape_is_filed_again_and_its_level_yields,
    transactions_keep_their_place_and_holders_are_hurried,
    updates_of_a_hot_row_are_held_back,
];

/// Some tens of milliseconds for each 100,000.
fn work(rounds: &str) -> String {
    format!("DO BENCHMARK({rounds}, SHA2('sluice', 512))")
}

fn dear_starts_in(server: &Server, action: impl FnOnce() -> Result<()>) -> Result<u64> {
    let before = server.status("Threadpool_dear_starts")?;
    action()?;
    Ok(server.status("Threadpool_dear_starts")? - before)
}

fn a_dear_shape_is_known_on_every_connection_and_spoils_none(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).tls(), |server| {
        let mut teacher = pooled_client(server)?;
        (0..3).try_for_each(|_| teacher.execute("SELECT 1"))?;
        teacher.execute(&work("100000"))?;
        wait_for_at_least(server, "Threadpool_overruns", 1)?;
        for transport in [Transport::Plain, Transport::Tls] {
            let mut client = pooled_client_over(server, transport)?;
            let respelt = "do /* page 2 */ benchmark( 100001,\n sha2(\"other\", 512) )";
            assert_eq!(dear_starts_in(server, || client.execute(respelt))?, 1);
            let mut statement = client.prepare(&work("?"))?;
            let execute = || {
                client.send_execute(&mut statement, 100_000)?;
                Ok(client.read_reply()?.rows().map(drop)?)
            };
            assert_eq!(dear_starts_in(server, execute)?, 1);
            assert_eq!(dear_starts_in(server, || client.execute("SELECT 2"))?, 0);
        }
        Ok(())
    })
}

fn users_and_schemas_have_shapes_of_their_own(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind), |server| {
        server.execute("CREATE DATABASE other")?;
        server.execute("CREATE USER guest@localhost, guest@'%'")?;
        server.execute("GRANT SELECT ON test.* TO guest@localhost, guest@'%'")?;
        let root = endpoint(server);
        let strangers = [root.with_user("guest"), root.with_database("other")];
        for (endpoint, is_known) in [&root, &strangers[0], &strangers[1], &root]
            .into_iter()
            .zip([false, false, false, true])
        {
            let mut client = Client::connect(endpoint)?;
            let starts = dear_starts_in(server, || client.execute(&work("100000")))?;
            assert_eq!(starts, u64::from(is_known), "{endpoint:?}");
        }
        assert!(server.status("Threadpool_shapes")? >= 3);
        assert!(server.status("Threadpool_unknown_shapes")? >= 3);
        Ok(())
    })
}

fn a_flood_of_one_shape_is_filed_again_and_its_level_yields(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind), |server| {
        let (mut flood, mut bystander) = (pooled_clients(server, 40)?, pooled_client(server)?);
        server.signal(Signal::STOP)?;
        let sent = (flood.iter_mut()).try_for_each(|it| it.send(&work("1000000000000")));
        server.signal(Signal::CONT)?;
        sent?;
        wait_for_at_least(server, "Threadpool_refiled", 10)?;
        wait_for_at_least(server, "Threadpool_level_yields", 1)?;
        bystander.ping()?;
        assert!(server.status("Threadpool_queued_long")? > 0);
        assert!(server.status("Threadpool_slots")? > 1);
        (flood.iter()).try_for_each(|it| server.execute(&format!("KILL {}", it.id())))
    })
}

fn transactions_keep_their_place_and_holders_are_hurried(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind), |server| {
        create_counters(server, 1)?;
        let (mut holder, mut waiter) = (pooled_client(server)?, pooled_client(server)?);
        holder.execute("BEGIN")?;
        holder.execute(&increment(0))?;
        holder.execute("SELECT 1")?;
        wait_for_at_least(server, "Threadpool_head_starts", 1)?;
        assert_eq!(server.status("Threadpool_hurried")?, 0);
        start_statement(server, &mut waiter, &increment(0))?;
        wait_until("the holder is hurried", || {
            holder.execute("SELECT 1")?;
            Ok(server.status("Threadpool_hurried")? > 0)
        })?;
        kill_query(server, &mut waiter)
    })
}

fn updates_of_a_hot_row_are_held_back(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind), |server| {
        create_counters(server, 1)?;
        let transaction = |client: &mut Client, _| {
            let statements = ["BEGIN", &increment(0), "SELECT 1", "COMMIT"];
            statements.iter().try_for_each(|sql| client.execute(sql))
        };
        with_traffic(pooled_clients(server, 24)?, transaction, |traffic| {
            wait_for_at_least(server, "Threadpool_held_for_rows", 10)?;
            traffic.wait_for_rounds(2)
        })
        .map(drop)
    })
}
