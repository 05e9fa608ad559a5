//! An application's connection pool: every connection carries cheap and dear statements.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use sluice_clients::{Cue, Endpoint, Load, Plan, Script, Statement, Transport};

use super::{
    Case,
    figures::{Figure, Reading},
    statements::{LARGE_TABLE, POINT_SELECT, SCAN, write_point_select, write_range_select},
    turn::{ONSET, Turn},
};
use crate::bench::{display::milliseconds, meters::interrupted};

const CONNECTIONS: usize = 128;
const THINK: Duration = Duration::from_micros(500);
const ONE_SCAN_IN: u32 = 20;

pub fn measure(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let transport = match turn.case {
        Case::SharedTls | Case::SharedTxnTls => Transport::Tls,
        Case::Compressed => Transport::Compressed,
        _ => Transport::Plain,
    };
    let endpoint = Endpoint {
        transport,
        ..turn.account("app")?
    };
    let server = &turn.stage.server;
    let installs = turn.case == Case::LiveInstall && turn.stage.contender.is_sluice();
    if installs {
        server.uninstall_plugin_and_wait()?;
    }
    let mut load = Load::connect(&endpoint, CONNECTIONS)?;
    if matches!(turn.case, Case::SharedPrepared | Case::SharedTxnPrepared) {
        load.prepare(POINT_SELECT)?;
        load.prepare(SCAN)?;
    }
    let (warm_up, window) = match turn.case {
        Case::LiveInstall => (ONSET + Duration::from_secs(2), Duration::from_secs(3)),
        _ => (turn.options.warm_up, turn.options.window),
    };
    let plan = Plan {
        warm_up,
        ..Plan::closed(window)
    };
    let mut run = || load.run(&script(turn.case), plan);
    let report = match installs {
        true => interrupted(ONSET, || server.install_plugin(), run)?,
        false => run()?,
    };
    ensure!(
        report.errors.is_empty(),
        "statements failed: {:?}",
        report.errors
    );
    let short = &report.script_latencies;
    ensure!(
        short.count() > 0,
        "no short statement was sent in the window"
    );
    // With a thread each, scans take seconds and end in waves, so a count within the window would
    // mislead. All are counted, over the time until the last has ended.
    let scans = report.long_statements as f64 / report.elapsed.as_secs_f64();
    Ok(vec![
        (Figure::ShortP99, milliseconds(short.p99())),
        (Figure::ShortMedian, milliseconds(short.median())),
        (Figure::ScansPerSecond, scans),
    ])
}

fn script(case: Case) -> Script {
    let (steps, write): (_, fn(Cue<'_>, &mut Statement) -> fmt::Result) = match case {
        Case::SharedTxn | Case::SharedTxnPrepared | Case::SharedTxnTls => (4, write_transaction),
        Case::ByValue => (1, write_one_row_or_all),
        Case::UniqueText => (1, write_with_new_alias),
        _ => (1, write_select_or_scan),
    };
    Script::of_statements(steps, move |cue, statement| {
        statement.think = THINK;
        write(cue, statement)
    })
}

fn is_scan(cue: &mut Cue<'_>) -> bool {
    cue.random.u32(..ONE_SCAN_IN) == 0
}

fn write_select_or_scan(mut cue: Cue<'_>, statement: &mut Statement) -> fmt::Result {
    statement.is_long = is_scan(&mut cue);
    if statement.is_long {
        statement.sql.write_str(SCAN)
    } else {
        write_point_select(cue, statement)
    }
}

fn write_transaction(cue: Cue<'_>, statement: &mut Statement) -> fmt::Result {
    match cue.step {
        0 => statement.sql.write_str("BEGIN"),
        1 => write_point_select(cue, statement),
        2 => write_select_or_scan(cue, statement),
        _ => statement.sql.write_str("COMMIT"),
    }
}

fn write_one_row_or_all(mut cue: Cue<'_>, statement: &mut Statement) -> fmt::Result {
    statement.is_long = is_scan(&mut cue);
    let rows = if statement.is_long {
        LARGE_TABLE.rows
    } else {
        1
    };
    write_range_select(rows, cue, statement)
}

fn write_with_new_alias(cue: Cue<'_>, statement: &mut Statement) -> fmt::Result {
    let letters: String = (0..10).map(|_| cue.random.lowercase()).collect();
    write_select_or_scan(cue, statement)?;
    // The prefix keeps the alias from being a keyword.
    statement.sql = statement
        .sql
        .replacen(" FROM", &format!(" AS x{letters} FROM"), 1);
    Ok(())
}
