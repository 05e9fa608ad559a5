//! No limit deadlocks the server or locks an operator out.

use std::time::Duration;

use anyhow::Result;
use sluice_clients::{
    Client, Load, Plan, Script,
    trouble::{Blockade, Trouble, probe},
};
use sluice_harness::{PATIENCE, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::fixture::Fixture;

pub const CASES: &[Case] = cases![
    the_holder_of_any_lock_runs_at_the_thread_limit,
    an_operator_can_log_in_look_and_kill_at_the_thread_limit,
    killing_idle_and_queued_connections_of_a_full_pool_frees_their_locks,
    reaching_the_thread_limit_is_logged_once_and_counted_each_time,
    the_thread_limit_holds_while_statements_complete,
    a_limit_on_transactions_yields_when_it_would_deadlock,
];

const MAX_THREADS: usize = 20;
const WAITERS: usize = 100;

fn limited(kind: ServerKind) -> Result<Fixture> {
    let server = Fixture::builder(kind).option("innodb_lock_wait_timeout", 600);
    Fixture::start_with(server.option("thread_pool_max_threads", MAX_THREADS))
}

/// Lets the waiters loose, and waits until they have used up the threads.
fn fill(fixture: &Fixture, blockade: &mut Blockade) -> Result<()> {
    let hits = fixture.count("thread_limit_hits")? as usize;
    blockade.begin()?;
    fixture.wait_for_at_least("waiting_threads", MAX_THREADS - 1)?;
    // On a cold server the first of them can be dear.
    wait_until("most of them are queued", || {
        Ok(fixture.count("queued_low")? + fixture.count("queued_long")? >= WAITERS as u64 / 2)
    })?;
    fixture.wait_for_at_least("thread_limit_hits", hits + 1)
}

fn the_holder_of_any_lock_runs_at_the_thread_limit(kind: ServerKind) -> Result<()> {
    let fixture = limited(kind)?;
    for new in [Blockade::read_lock, Blockade::table_lock, Blockade::convoy] {
        let mut blockade = new(&fixture.endpoint, WAITERS)?;
        fill(&fixture, &mut blockade)?;
        // The holder may have more to do before it lets go.
        probe(&mut blockade.holder)?;
        blockade.end()?;
        fixture.wait_until_at_rest()?;
    }

    let mut holder = fixture.client()?;
    holder.execute("DO GET_LOCK('gate', 0)")?;
    let mut waiters = Client::connect_many(&fixture.endpoint, WAITERS)?;
    for waiter in &mut waiters {
        waiter.send("SELECT GET_LOCK('gate', 600) + RELEASE_LOCK('gate')")?;
    }
    fixture.wait_for_at_least("waiting_threads", MAX_THREADS - 1)?;
    assert_eq!(holder.number("SELECT RELEASE_LOCK('gate')")?, 1);
    for waiter in &mut waiters {
        assert_eq!(waiter.read_reply()?.value()?, "2");
    }
    fixture.wait_until_at_rest()
}

fn an_operator_can_log_in_look_and_kill_at_the_thread_limit(kind: ServerKind) -> Result<()> {
    let fixture = limited(kind)?;
    let mut blockade = Blockade::table_lock(&fixture.endpoint, WAITERS)?;
    fill(&fixture, &mut blockade)?;

    let mut operator = fixture.client()?;
    let holder = Some(blockade.holder.id().to_string());
    let sessions = operator.rows("SHOW PROCESSLIST")?;
    assert!(sessions.len() > WAITERS);
    assert!(sessions.iter().any(|session| session[0] == holder));
    operator.execute(&format!("KILL {}", blockade.holder.id()))?;
    for waiter in &mut blockade.waiters {
        waiter.read_reply()?.rows()?;
    }
    fixture.wait_until_at_rest()
}

fn killing_idle_and_queued_connections_of_a_full_pool_frees_their_locks(
    kind: ServerKind,
) -> Result<()> {
    let fixture = limited(kind)?;
    let mut idle = Client::connect_many(&fixture.endpoint, 50)?;
    for client in &mut idle {
        assert_eq!(
            client.number("SELECT GET_LOCK(CONCAT(CONNECTION_ID()), 0)")?,
            1
        );
    }
    let mut blockade = Blockade::table_lock(&fixture.endpoint, WAITERS)?;
    fill(&fixture, &mut blockade)?;

    // The last to send are still queued. The first stay, and keep every worker blocked.
    let queued = blockade.waiters.split_off(WAITERS - 50);
    let mut victims: Vec<_> = idle.into_iter().chain(queued).collect();
    let mut operator = fixture.client()?;
    for victim in &victims {
        operator.execute(&format!("KILL {}", victim.id()))?;
    }
    for victim in &mut victims {
        assert!(victim.closes_within(PATIENCE)?);
    }
    fixture.wait_for_count("connections", blockade.waiters.len() + 2)?;
    for victim in &victims {
        assert_eq!(
            fixture.value::<u8>(&format!("SELECT IS_FREE_LOCK('{}')", victim.id()))?,
            1
        );
    }
    // This also checks that no update of a killed connection took effect.
    blockade.end()?;
    fixture.wait_until_at_rest()
}

fn reaching_the_thread_limit_is_logged_once_and_counted_each_time(kind: ServerKind) -> Result<()> {
    let fixture = limited(kind)?;
    let warnings = || {
        let is_warning =
            |line: &&str| line.contains("Sluice") && line.contains("thread_pool_max_threads");
        fixture.error_log().lines().filter(is_warning).count()
    };
    assert_eq!((warnings(), fixture.count("thread_limit_hits")?), (0, 0));
    for _ in 0..3 {
        let mut blockade = Blockade::table_lock(&fixture.endpoint, WAITERS)?;
        fill(&fixture, &mut blockade)?;
        wait_until("the limit is logged", || Ok(warnings() > 0))?;
        blockade.end()?;
        fixture.wait_until_at_rest()?;
        assert_eq!(warnings(), 1);
    }
    Ok(())
}

fn the_thread_limit_holds_while_statements_complete(kind: ServerKind) -> Result<()> {
    let fixture = limited(kind)?;
    let mut load = Load::connect(&fixture.endpoint, 2 * WAITERS)?;
    let nap = Script::fixed(&["DO SLEEP(0.02)"]);
    let napping = load.run(&nap, Plan::closed(Duration::from_secs(1)))?;
    assert_eq!(napping.error_count(), 0);
    let napping = load.spawn(nap, PATIENCE);
    let mut peak = 0;
    wait_until("every connection has had several turns", || {
        peak = peak.max(fixture.count("threads")? as usize);
        Ok(napping.scripts() > 10 * WAITERS as u64)
    })?;
    napping.stop()?;
    assert!(fixture.count("thread_limit_hits")? > 0);
    // A pause of the whole machine looks like a lack of progress, and may add a thread.
    assert!(peak <= MAX_THREADS + 5, "the pool had {peak} workers");
    Ok(())
}

fn a_limit_on_transactions_yields_when_it_would_deadlock(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start_with(
        Fixture::builder(kind).option("thread_pool_max_transactions_limit", 2),
    )?;
    // One application thread with several connections: none commits until all have begun.
    let mut clients = Client::connect_many(&fixture.endpoint, 4)?;
    for (id, client) in (1..).zip(&mut clients) {
        client.execute("BEGIN")?;
        client.execute(&format!("UPDATE sbtest1 SET k = -1 WHERE id = {id}"))?;
    }
    clients
        .iter_mut()
        .try_for_each(|client| client.execute("COMMIT"))?;
    assert_eq!(
        clients[0].number("SELECT COUNT(*) FROM sbtest1 WHERE k = -1")?,
        4
    );
    fixture.wait_until_at_rest()
}
