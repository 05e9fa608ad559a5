//! The cases that time a few light clients from some way into an overload. None of them has sent
//! its statements before, except the exporter.

use std::{
    fmt::Write,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use sluice_clients::{
    Background, Client, Endpoint, Latencies, Script, Visitors, trouble::time_until_answer,
};

use super::{
    Options,
    figures::{Figure, Reading, has_given_up},
    statements::{LARGE_TABLE, SCAN, scans, write_range_select},
    turn::{ONSET, Turn, UNTIL_STOPPED, crowd, disperse, without_autocommit},
};
use crate::bench::display::milliseconds;

const FLOOD: usize = 192;
const PAUSE: Duration = Duration::from_millis(50);

pub fn autocommit_off(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let app = turn.account("app")?;
    amid_flood(turn, &app, || {
        Ok(without_autocommit(&app, FLOOD)?.spawn(scans(), UNTIL_STOPPED))
    })
}

pub fn low_user(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let batch = turn.account("batch")?;
    turn.set_for_sluice(
        "thread_pool_low_priority_users",
        format!("'{}'", batch.user),
    )?;
    amid_flood(turn, &turn.account("app")?, || {
        crowd(&batch, FLOOD, scans())
    })
}

pub fn connect_per_request(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let app = turn.account("app")?;
    amid_flood(turn, &app, || Visitors::spawn(&app, FLOOD, SCAN))
}

fn amid_flood(
    turn: &Turn<'_>,
    account: &Endpoint,
    start_flood: impl FnOnce() -> Result<Background>,
) -> Result<Vec<Reading>> {
    type Bystander<'a> = &'a mut (dyn FnMut() -> Result<()> + Send);
    let account = &turn.impatient(account);
    let (mut reader, mut writer) = (Client::connect(account)?, Client::connect(account)?);
    let bystanders: [(_, Bystander<'_>); 4] = [
        (Figure::WorstSelect, &mut || {
            reader.value(&select("c")).map(drop)
        }),
        (Figure::WorstUpdate, &mut || {
            writer.execute(&format!(
                "UPDATE sbtest1 SET k = k + 1 WHERE id = {}",
                any_row()
            ))
        }),
        (Figure::WorstNewcomer, &mut || {
            let mut client = Client::connect(account)?;
            client.value(&select("pad"))?;
            client.quit()
        }),
        (Figure::WorstPing, &mut || {
            let mut client = Client::connect(account)?;
            client.ping()?;
            client.quit()
        }),
    ];
    let flood = start_flood()?;
    sleep(ONSET);
    let options = turn.options;
    let waits = thread::scope(|scope| {
        let threads = bystanders.map(|(figure, act)| {
            scope.spawn(move || Ok((figure, repeat(options.window, options.patience, act)?)))
        });
        let waits = threads.map(|thread| thread.join().expect("a bystander does not panic"));
        waits.into_iter().collect::<Result<Vec<_>>>()
    })?;
    disperse(flood)?;
    let mut all = Latencies::default();
    let mut readings = Vec::new();
    for (figure, waits) in waits {
        readings.push((figure, milliseconds(waits.worst())));
        all.merge(&waits);
    }
    readings.extend(wait_readings(&all));
    Ok(readings)
}

/// Logs in, reads the process list and kills a session, over and over. Each of the three is a wait.
pub fn operator(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let rights = if turn.stage.server.kind().is_mariadb() {
        "PROCESS, CONNECTION ADMIN ON *.*"
    } else {
        "PROCESS, CONNECTION_ADMIN ON *.*"
    };
    let account = turn.impatient(&turn.account_with("operator", rights)?);
    let (scanners, idle) = scanners_and_idle(turn)?;
    let Options {
        window, patience, ..
    } = *turn.options;
    let start = Instant::now();
    let mut waits = Latencies::default();
    for victim in idle.iter().map(Client::id) {
        let mut step = Instant::now();
        let mut end_step = || waits.record(std::mem::replace(&mut step, Instant::now()).elapsed());
        time_until_answer(|| {
            let mut operator = Client::connect(&account)?;
            end_step();
            let sessions =
                operator.rows("SELECT * FROM information_schema.PROCESSLIST ORDER BY time DESC")?;
            ensure!(
                sessions.len() > SCANNERS,
                "the operator does not see the others"
            );
            end_step();
            operator.execute(&format!("KILL {victim}"))?;
            operator.quit()
        })?;
        end_step();
        if has_given_up(milliseconds(waits.worst()), patience) || start.elapsed() >= window {
            break;
        }
        sleep(PAUSE);
    }
    disperse(scanners)?;
    Ok(wait_readings(&waits))
}

/// Has scraped the server once before, as one that runs all day would have.
pub fn exporter(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    const SCRAPE: [&str; 3] = [
        "SHOW GLOBAL STATUS",
        "SHOW GLOBAL VARIABLES",
        "SHOW PROCESSLIST",
    ];
    let account = turn.account_with("exporter", "PROCESS, REPLICATION CLIENT, SELECT ON *.*")?;
    let mut exporter = Client::connect(&turn.impatient(&account))?;
    SCRAPE.iter().try_for_each(|sql| exporter.execute(sql))?;
    let (scanners, _idle) = scanners_and_idle(turn)?;
    let mut statements = SCRAPE.iter().cycle();
    let waits = repeat(turn.options.window, turn.options.patience, &mut || {
        exporter.execute(statements.next().expect("a cycle has no end"))
    })?;
    disperse(scanners)?;
    Ok(wait_readings(&waits))
}

const SCANNERS: usize = 128;

fn scanners_and_idle(turn: &Turn<'_>) -> Result<(Background, Vec<Client>)> {
    let app = turn.account("app")?;
    let idle = Client::connect_many(&app, 200)?;
    let scanners = crowd(&app, SCANNERS, scans())?;
    sleep(ONSET);
    Ok((scanners, idle))
}

/// Times whole transactions of one point select, among those of ten 1,000-row selects.
pub fn light_transaction(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let mut light = Client::connect(&turn.impatient(&turn.account("app")?))?;
    let heavy = Script::of_statements(12, |cue, statement| match cue.step {
        0 => statement.sql.write_str("BEGIN"),
        11 => statement.sql.write_str("COMMIT"),
        _ => write_range_select(1000, cue, statement),
    });
    let heavy = crowd(&turn.account("batch")?, 1000, heavy)?;
    sleep(ONSET);
    let waits = repeat(turn.options.window, turn.options.patience, &mut || {
        ["BEGIN", &select("c"), "COMMIT"]
            .iter()
            .try_for_each(|sql| light.execute(sql))
    })?;
    disperse(heavy)?;
    Ok(wait_readings(&waits))
}

/// Times an action over and over, until the window ends or it gets no answer.
fn repeat(
    window: Duration,
    patience: Duration,
    act: &mut dyn FnMut() -> Result<()>,
) -> Result<Latencies> {
    let start = Instant::now();
    let mut waits = Latencies::default();
    loop {
        let wait = time_until_answer(&mut *act)?;
        waits.record(wait);
        if has_given_up(milliseconds(wait), patience) || start.elapsed() >= window {
            return Ok(waits);
        }
        sleep(PAUSE);
    }
}

fn wait_readings(waits: &Latencies) -> Vec<Reading> {
    vec![
        (Figure::WorstWait, milliseconds(waits.worst())),
        (Figure::MedianWait, milliseconds(waits.median())),
    ]
}

fn select(column: &str) -> String {
    format!("SELECT {column} FROM sbtest1 WHERE id = {}", any_row())
}

fn any_row() -> u32 {
    fastrand::u32(1..=LARGE_TABLE.rows)
}
