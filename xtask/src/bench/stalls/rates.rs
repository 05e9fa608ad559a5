//! The cases that count what a crowd of clients gets done.

use std::{
    fmt::Write,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use sluice_clients::{
    Background, Load, Script, Visitors,
    trouble::{Hogs, Trouble},
};
use sluice_harness::wait_until;

use super::{
    figures::{Figure, Reading},
    statements::{LARGE_TABLE, SCAN, range_selects, write_point_select},
    turn::{ONSET, Turn, UNTIL_STOPPED, crowd, disperse, without_autocommit},
};

const TOO_MANY_CONNECTIONS: u16 = 1040;
/// The `thread_pool_max_transactions_limit` of the newcomers case.
pub const NEWCOMERS_LIMIT: u32 = 8;

pub fn reports_and_pages(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let app = turn.account("app")?;
    let mut reports = Hogs::new(&app, 20)?;
    let pages = Load::connect(&app, 16)?;
    reports.begin()?;
    let pages = pages.spawn(range_selects(LARGE_TABLE.rows / 4), UNTIL_STOPPED);
    let [rate] = scripts_per_second(turn, [&pages]);
    disperse(pages)?;
    Ok(vec![(Figure::PagesPerSecond, rate)])
}

pub fn capped_reports(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let user = turn.account("reports")?;
    turn.set_for_sluice("thread_pool_user_limits", format!("'{}=1'", user.user))?;
    let mut reports = Hogs::new(&user, 50)?;
    let others = crowd(
        &turn.account("app")?,
        32,
        Script::of_statements(1, write_point_select),
    )?;
    let [undisturbed] = scripts_per_second(turn, [&others]);
    reports.begin()?;
    let [rate] = scripts_per_second(turn, [&others]);
    disperse(others)?;
    Ok(vec![(Figure::ShareOfUndisturbed, rate / undisturbed)])
}

pub fn goodbyes(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    const WORKERS: usize = 100;
    turn.set("max_connections", 151)?;
    let workers = Visitors::spawn(&turn.account("app")?, WORKERS, SCAN)?;
    sleep(ONSET + turn.options.window);
    // On a slow machine, the window may end before anyone has come as far as a goodbye.
    wait_until("as many scans have ended as there are workers", || {
        Ok(workers.scripts() >= WORKERS as u64 || workers.is_finished())
    })?;
    let mut report = workers.hang_up()?;
    let refusals = report.errors.remove(&TOO_MANY_CONNECTIONS).unwrap_or(0);
    ensure!(
        report.errors.is_empty(),
        "visits failed: {:?}",
        report.errors
    );
    Ok(vec![(Figure::Refusals, refusals as f64)])
}

pub fn warm_rows(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let script = Script::of_statements(3, |cue, statement| match cue.step {
        0 => statement.sql.write_str("BEGIN"),
        1 => {
            statement.think = Duration::from_millis(80);
            statement.values.push(cue.random.u32(1..=60));
            statement
                .sql
                .write_str("UPDATE sbtest1 SET k = k + 1 WHERE id = ?")
        }
        _ => statement.sql.write_str("COMMIT"),
    });
    let clients = crowd(&turn.account("app")?, 120, script)?;
    let [rate] = scripts_per_second(turn, [&clients]);
    disperse(clients)?;
    Ok(vec![(Figure::TransactionsPerSecond, rate)])
}

pub fn two_applications(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let loads = [
        Load::connect(&turn.account("app")?, 48)?,
        without_autocommit(&turn.account("other")?, 48)?,
    ];
    let crowds = loads.map(|load| load.spawn(range_selects(300), UNTIL_STOPPED));
    let [on, off] = scripts_per_second(turn, crowds.each_ref());
    crowds.into_iter().try_for_each(disperse)?;
    Ok(vec![
        (Figure::ShareWithAutocommit, on / (on + off)),
        (Figure::ShareWithoutAutocommit, off / (on + off)),
    ])
}

/// The statement sleeps, so that the limit alone decides who runs, and the rate tells how many do.
pub fn newcomers(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    const CLIENTS: usize = 32;
    const SECONDS: f64 = 0.05;
    let sql = format!("SELECT SLEEP({SECONDS})");
    let app = turn.account("app")?;
    turn.set_for_sluice("thread_pool_max_transactions_limit", NEWCOMERS_LIMIT)?;
    let crowds = [
        crowd(&app, CLIENTS, Script::fixed(&[&sql]))?,
        Visitors::spawn(&app, CLIENTS, &sql)?,
    ];
    let [old, new] = scripts_per_second(turn, crowds.each_ref());
    crowds.into_iter().try_for_each(disperse)?;
    Ok(vec![
        (Figure::ShareOfOldConnections, old / (old + new)),
        (Figure::StatementsAtOnce, (old + new) * SECONDS),
    ])
}

fn scripts_per_second<const N: usize>(turn: &Turn<'_>, crowds: [&Background; N]) -> [f64; N] {
    sleep(ONSET);
    let start = Instant::now();
    let before = crowds.map(|crowd| (crowd, crowd.scripts()));
    sleep(turn.options.window);
    before.map(|(crowd, before)| (crowd.scripts() - before) as f64 / start.elapsed().as_secs_f64())
}
