//! `cargo xtask bench stalls`: how long a bystander waits while other clients make trouble.

mod figures;
mod flood;
mod probed;
mod semisync;
mod stage;
mod targets;

use std::{fmt, time::Duration};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use sluice_harness::{ServerKind, take_error_logs};

use super::{chosen_or_all, contender::Field, display::progress_bar, name_of, parse_seconds};
use figures::Figures;
use stage::Theatre;

/// More than any target allows, so that giving up can never pass for meeting one.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Case {
    /// 8 CPU-bound statements arrive at once
    Hogs,
    /// 40 ms scans keep one group busy while a CPU is idle
    Skew,
    /// 200 clients connect and say nothing
    Silent,
    /// 100 clients send half a packet
    Partial,
    /// 20 clients ask for 12 MB and do not read it
    Unread,
    /// 500 updates wait for one row lock
    Convoy,
    /// 100 writers wait for FLUSH TABLES WITH READ LOCK, with thread_pool_max_threads=20
    Ceiling,
    /// 8 binlog readers in one of 3 groups, then 18 times SLEEP(1) at once
    Dump,
    /// 64 writers with sync_binlog=1 and semisync to a real replica
    Semisync,
    /// 512 connections all run 40 ms scans
    Flood,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(self))
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    field: Field,

    /// The cases to run [default: all]
    #[arg(long = "case", value_name = "NAMES", value_delimiter = ',')]
    cases: Vec<Case>,

    /// How long to wait for an answer from a stalled server
    #[arg(long, value_name = "SECONDS", default_value = "8", value_parser = parse_seconds)]
    patience: Duration,

    /// Turns of 0.2 s that each contender takes in the semisync case
    #[arg(long, default_value = "100", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        options.patience >= LEAST_PATIENCE,
        "--patience must be at least {LEAST_PATIENCE:?}"
    );
    options.field.build_plugin_if_needed()?;
    println!("A probe is a point select every 20 ms on each of four established connections.");
    for &kind in &options.field.servers {
        let figures = measure(options, kind)?;
        println!("\n{}\n", figures.table(kind, options.patience));
        for verdict in targets::judge(&figures, kind) {
            println!("{verdict}");
        }
    }
    Ok(())
}

fn measure(options: &Options, kind: ServerKind) -> Result<Figures> {
    let cases = chosen_or_all(&options.cases);
    let theatre = Theatre::new(options, kind, progress_bar(cases.len()))?;
    let mut figures = Figures::default();
    for case in cases {
        let outcome = match case {
            Case::Semisync => semisync::measure(&theatre, &mut figures),
            Case::Hogs => theatre.each_alone(case, &mut figures, probed::hogs),
            Case::Skew => theatre.each_alone(case, &mut figures, probed::skew),
            Case::Silent => theatre.each_alone(case, &mut figures, probed::silent),
            Case::Partial => theatre.each_alone(case, &mut figures, probed::partial),
            Case::Unread => theatre.each_alone(case, &mut figures, probed::unread),
            Case::Convoy => theatre.each_alone(case, &mut figures, probed::convoy),
            Case::Ceiling => theatre.each_alone(case, &mut figures, probed::ceiling),
            Case::Dump => theatre.each_alone(case, &mut figures, probed::dump),
            Case::Flood => flood::measure(&theatre, &mut figures),
        };
        let logs = take_error_logs();
        outcome.inspect_err(|_| eprintln!("{logs}"))?;
        theatre.bar.inc(1);
    }
    Ok(figures)
}
