//! What runs when.

use std::time::{Duration, Instant};

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::support::{
    ENDLESS_WORK, SlotHolder, create_counters, increment, one_slot, pooled, pooled_client,
    pooled_clients, start_statement, wait_for_at_least, with_server,
};

pub const CASES: &[Case] = cases![
    a_reported_wait_frees_the_slot,
    stall_limit_ends_a_stall,
    the_adaptive_algorithm_needs_no_stall_limit,
    transactions_and_high_priority_go_first,
    prio_kickup_timer_promotes_a_waiting_request,
    an_idle_group_steals_from_a_stuck_one,
    oversubscribe_bounds_the_workers_back_from_a_wait,
    max_transactions_limit_admits_one_as_another_ends,
    a_transaction_older_than_longrun_trx_limit_does_not_count,
];

/// A request that stays unanswered this long is taken to be held back. A slow machine can only
/// make that look truer, never fail the test.
const A_WHILE: Duration = Duration::from_millis(200);

/// Gives a larger number each time that it runs, in whichever session.
pub const TICKET: &str = "SELECT UUID_SHORT()";

pub fn expect_held_back(client: &mut Client) -> Result<()> {
    client.send(TICKET)?;
    assert!(!client.answers_within(A_WHILE)?, "it was not held back");
    Ok(())
}

pub fn ticket(client: &mut Client) -> Result<u64> {
    Ok(client.read_reply()?.value()?.parse()?)
}

pub fn kill_query(server: &Server, client: &mut Client) -> Result<()> {
    server.execute(&format!("KILL QUERY {}", client.id()))?;
    client.read_reply().map(drop)
}

fn a_reported_wait_frees_the_slot(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        create_counters(server, 1)?;
        let mut holder = pooled_client(server)?;
        let mut waiters = pooled_clients(server, 4)?;
        holder.execute("DO GET_LOCK('held', 0)")?;
        holder.execute("BEGIN")?;
        holder.execute(&increment(0))?;
        let row_lock = increment(0);
        let (user_lock, metadata_lock) = ("DO GET_LOCK('held', 600)", "DROP TABLE counters");
        let waits = ["DO SLEEP(600)", user_lock, &row_lock, metadata_lock];
        for (waiter, sql) in waiters.iter_mut().zip(waits) {
            start_statement(server, waiter, sql)?;
        }
        server.wait_for_status("Threadpool_waiting_threads", 4)?;
        holder.ping()?;
        assert_eq!(server.status("Threadpool_stalls")?, 0);
        (waiters.iter_mut()).try_for_each(|waiter| kill_query(server, waiter))
    })
}

fn stall_limit_ends_a_stall(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        let mut client = pooled_client(server)?;
        let holder = SlotHolder::start(server)?;
        expect_held_back(&mut client)?;
        assert_eq!(server.status("Threadpool_active_threads")?, 1);
        assert_eq!(server.status("Threadpool_stalls")?, 0);

        server.set_global("thread_pool_stall_limit", 10)?;
        ticket(&mut client)?;
        wait_for_at_least(server, "Threadpool_stalls", 1)?;
        assert!(holder.still_waits()?);
        holder.release(server)
    })
}

fn the_adaptive_algorithm_needs_no_stall_limit(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_algorithm", 1);
    with_server(builder, |server| {
        let (mut client, mut hog) = (pooled_client(server)?, pooled_client(server)?);
        let holder = SlotHolder::start(server)?;
        client.ping()?;
        assert!(holder.still_waits()?);
        holder.release(server)?;

        start_statement(server, &mut hog, ENDLESS_WORK)?;
        client.ping()?;
        assert_eq!(server.status("Threadpool_stalls")?, 0);
        kill_query(server, &mut hog)
    })
}

fn transactions_and_high_priority_go_first(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_prio_kickup_timer", 600_000);
    with_server(builder, |server| {
        create_counters(server, 1)?;
        let prepared = |statements: &[&str]| -> Result<Client> {
            let mut client = pooled_client(server)?;
            statements.iter().try_for_each(|sql| client.execute(sql))?;
            Ok(client)
        };
        let read = "SELECT * FROM counters";
        let mut low = [
            prepared(&[])?,
            prepared(&["SET thread_pool_priority = 'low'", "BEGIN", read])?,
        ];
        let mut high = [
            prepared(&["BEGIN", read])?,
            prepared(&["SET thread_pool_priority = 'high'"])?,
            prepared(&["SET thread_pool_high_priority_connection = 1"])?,
        ];

        let holder = SlotHolder::start(server)?;
        (low.iter_mut().chain(&mut high)).try_for_each(|client| client.send(TICKET))?;
        server.wait_for_status("Threadpool_queued_low", 2)?;
        server.wait_for_status("Threadpool_queued_high", 3)?;
        holder.release(server)?;

        let high = high.iter_mut().map(ticket).collect::<Result<Vec<_>>>()?;
        let low = low.iter_mut().map(ticket).collect::<Result<Vec<_>>>()?;
        assert!(high.iter().max() < low.iter().min(), "{high:?} {low:?}");
        assert_eq!(server.status("Threadpool_kickups")?, 0);
        Ok(())
    })
}

fn prio_kickup_timer_promotes_a_waiting_request(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_prio_kickup_timer", 10);
    with_server(builder, |server| {
        let (mut low, mut high) = (pooled_client(server)?, pooled_client(server)?);
        high.execute("SET thread_pool_priority = 'high'")?;
        let holder = SlotHolder::start(server)?;
        low.send(TICKET)?;
        wait_until("the request is queued", || {
            let promoted = server.status("Threadpool_queued_high")?;
            Ok(promoted + server.status("Threadpool_queued_low")? > 0)
        })?;
        assert!(!low.answers_within(A_WHILE)?);
        expect_held_back(&mut high)?;
        holder.release(server)?;
        assert!(ticket(&mut low)? < ticket(&mut high)?);
        wait_for_at_least(server, "Threadpool_kickups", 1)
    })
}

fn an_idle_group_steals_from_a_stuck_one(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_size", 2);
    with_server(builder, |server| {
        let mut clients = pooled_clients(server, 8)?;
        let holder = SlotHolder::start(server)?;
        let steals = server.status("Threadpool_steals")?;
        clients.iter_mut().try_for_each(Client::ping)?;
        assert_eq!(server.status("Threadpool_stalls")?, 0);
        wait_for_at_least(server, "Threadpool_steals", steals + 1)?;
        holder.release(server)
    })
}

fn oversubscribe_bounds_the_workers_back_from_a_wait(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_oversubscribe", 1);
    with_server(builder, |server| {
        let mut probe = pooled_client(server)?;
        let mut returners = pooled_clients(server, 2)?;
        for (index, returner) in returners.iter_mut().enumerate() {
            server.execute(&format!("DO GET_LOCK('gate{index}', 0)"))?;
            let wait_then_work =
                format!("{ENDLESS_WORK} FROM DUAL WHERE GET_LOCK('gate{index}', 600)");
            start_statement(server, returner, &wait_then_work)?;
        }
        server.wait_for_status("Threadpool_waiting_threads", 2)?;
        server.execute("DO RELEASE_ALL_LOCKS()")?;
        server.wait_for_status("Threadpool_waiting_threads", 0)?;

        expect_held_back(&mut probe)?;
        kill_query(server, &mut returners[0])?;
        ticket(&mut probe)?;
        assert_eq!(server.status("Threadpool_stalls")?, 0);
        kill_query(server, &mut returners[1])
    })
}

/// Opens a transaction in each client, on a row of its own.
fn begin_transactions(server: &Server, clients: &mut [Client]) -> Result<()> {
    create_counters(server, clients.len())?;
    for (row, client) in clients.iter_mut().enumerate() {
        client.execute("BEGIN")?;
        client.execute(&increment(row))?;
    }
    Ok(())
}

fn max_transactions_limit_admits_one_as_another_ends(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let (mut open, mut third) = (pooled_clients(server, 2)?, pooled_client(server)?);
        server.set_global("thread_pool_longrun_trx_limit", 600_000)?;
        open[0].execute("SET GLOBAL thread_pool_max_transactions_limit = 2")?;
        begin_transactions(server, &mut open)?;
        expect_held_back(&mut third)?;
        open[1].execute(&increment(1))?;
        open[0].execute("COMMIT")?;
        ticket(&mut third).map(drop)
    })
}

fn a_transaction_older_than_longrun_trx_limit_does_not_count(kind: ServerKind) -> Result<()> {
    const LONG: Duration = Duration::from_millis(600);
    with_server(pooled(kind), |server| {
        let mut clients = pooled_clients(server, 2)?;
        server.set_global("thread_pool_longrun_trx_limit", LONG.as_millis())?;
        clients[0].execute("SET GLOBAL thread_pool_max_transactions_limit = 1")?;
        let started = Instant::now();
        begin_transactions(server, &mut clients)?;
        let waited = started.elapsed();
        assert!(waited >= LONG / 2, "the second began after {waited:?}");
        (clients.iter_mut()).try_for_each(|client| client.execute("COMMIT"))
    })
}
