//! The cases in which others wait for a lock, and the pool may hold back what would release it.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::Result;
use sluice_clients::{Client, Endpoint, trouble::time_until_answer};

use super::{
    figures::{Figure, Reading, has_given_up},
    probed::timed,
    statements::range_selects,
    turn::{ONSET, Turn, UNTIL_STOPPED, disperse, without_autocommit},
};
use crate::bench::{contender::Contender, display::milliseconds};

const UPDATE: &str = "UPDATE sbtest1 SET k = k + 1 WHERE id = 1";
/// Time for statements that have been sent to reach their lock.
const SETTLE: Duration = Duration::from_millis(300);

pub fn low_holder(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let (app, batch) = (turn.account("app")?, turn.account("batch")?);
    turn.set_for_sluice(
        "thread_pool_low_priority_users",
        format!("'{}'", batch.user),
    )?;
    let mut waiter = Client::connect(&turn.impatient(&app))?;
    let mut holder = Client::connect(&turn.impatient(&batch))?;
    holder.execute("BEGIN")?;
    holder.execute(UPDATE)?;
    // Sessions with an open transaction go to the high queue.
    let flood = without_autocommit(&app, 96)?.spawn(range_selects(300), UNTIL_STOPPED);
    sleep(ONSET);
    let (wait, holding) = thread::scope(|scope| {
        let holding = scope.spawn(|| {
            time_until_answer(|| {
                for id in 2..6 {
                    holder.value(&format!("SELECT c FROM sbtest1 WHERE id = {id}"))?;
                }
                holder.execute("COMMIT")
            })
        });
        let wait = timed(Figure::Update, || waiter.execute(UPDATE));
        let dispersed = disperse(flood);
        (
            dispersed.and(wait),
            holding.join().expect("the holder does not panic"),
        )
    });
    holding?;
    Ok(vec![wait?])
}

pub fn table_swap(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let app = turn.account("app")?;
    let mut owner = Client::connect(&app)?;
    for sql in [
        "DROP TABLE IF EXISTS live, staging, ready",
        "CREATE TABLE live (id INT PRIMARY KEY)",
        "CREATE TABLE staging LIKE live",
    ] {
        owner.execute(sql)?;
    }
    let mut readers = Client::connect_many(&app, 140)?;
    let steps = [
        "INSERT INTO staging VALUES (1)",
        "RENAME TABLE staging TO ready",
        "SELECT id FROM ready",
        "UNLOCK TABLES",
    ];
    let mut sessions = Client::connect_many(&turn.impatient(&app), steps.len())?;
    let has_thread_limit = match turn.stage.contender {
        Contender::Threads => false,
        Contender::Vendor => owner.is_mariadb(),
        Contender::Sluice { .. } => true,
    };
    if has_thread_limit {
        turn.set("thread_pool_max_threads", 100)?;
    }
    sessions[steps.len() - 1].execute("LOCK TABLES live WRITE")?;
    for reader in &mut readers {
        reader.send("SELECT id FROM live")?;
    }
    sleep(SETTLE);
    let swap = timed(Figure::Swap, || {
        let mut steps = sessions.iter_mut().zip(steps);
        steps.try_for_each(|(session, sql)| session.execute(sql))
    })?;
    Ok(vec![swap])
}

/// MySQL detaches the branch at `XA PREPARE`, after which its session seems to hold nothing.
pub fn xa_commit(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    // A pool may let one through by chance.
    const TRIALS: usize = 5;
    let app = turn.account("app")?;
    let mut worst = 0.0_f64;
    for _ in 0..TRIALS {
        worst = worst.max(milliseconds(time_xa_commit(turn, &app)?));
        if has_given_up(worst, turn.options.patience) {
            break;
        }
    }
    Ok(vec![(Figure::Commit, worst)])
}

fn time_xa_commit(turn: &Turn<'_>, app: &Endpoint) -> Result<Duration> {
    let mut manager = Client::connect(app)?;
    let mut waiters = Client::connect_many(app, 16)?;
    turn.set_for_sluice("thread_pool_max_transactions_limit", 4)?;
    for sql in ["XA START 'x'", UPDATE, "XA END 'x'", "XA PREPARE 'x'"] {
        manager.execute(sql)?;
    }
    for waiter in &mut waiters {
        waiter.send(UPDATE)?;
    }
    sleep(SETTLE);
    let start = Instant::now();
    manager.send("XA COMMIT 'x'")?;
    manager.answers_within(turn.options.patience)?;
    let wait = start.elapsed();
    // A prepared branch outlives its session, so it must be seen to its end.
    turn.restore_settings()?;
    for client in [manager].iter_mut().chain(&mut waiters) {
        client.read_reply()?.rows()?;
    }
    Ok(wait)
}
