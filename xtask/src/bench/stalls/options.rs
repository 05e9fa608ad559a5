//! The command line of the stall benchmark.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, builder::RangedU64ValueParser};

use super::case::{Case, Suite};
use crate::bench::{contender::Field, parse_seconds};

/// As long as the longest fixed target, which could otherwise not be told from giving up.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub field: Field,

    /// The cases to run [default: all, unless --suite is given]
    #[arg(long = "case", value_name = "NAMES", value_delimiter = ',')]
    cases: Vec<Case>,

    /// Run every case of these suites
    #[arg(long = "suite", value_name = "NAMES", value_delimiter = ',')]
    suites: Vec<Suite>,

    /// How long to wait for an answer from a stalled server
    #[arg(long, value_name = "SECONDS", default_value = "4", default_value_if("quick", "true", "2"),
          value_parser = parse_patience)]
    pub patience: Duration,

    /// Turns that each contender takes in each case [default: 1; flood 3; semisync 100, of 0.2 s]
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: Option<usize>,

    /// How long the load runs before the window, in the shared suite
    #[arg(long, value_name = "SECONDS", default_value = "3", default_value_if("quick", "true", "1.5"),
          value_parser = parse_seconds)]
    pub warm_up: Duration,

    /// How long a turn is measured, in the shared and overload suites
    #[arg(long, value_name = "SECONDS", default_value = "3.5", default_value_if("quick", "true", "1.5"),
          value_parser = parse_seconds)]
    pub window: Duration,

    /// Unless other options say otherwise: patience 2, warm-up and window 1.5, one round of flood
    /// and 15 of semisync
    #[arg(long)]
    quick: bool,

    /// Print how each turn of Sluice changed its Threadpool% status values
    #[arg(long)]
    pub status: bool,
}

impl Options {
    pub fn cases(&self) -> Vec<Case> {
        let all = self.cases.is_empty() && self.suites.is_empty();
        let mut cases = Case::value_variants().to_vec();
        cases
            .retain(|case| all || self.cases.contains(case) || self.suites.contains(&case.suite()));
        cases
    }

    pub fn rounds(&self, case: Case) -> usize {
        // In these two, the machine's speed drifts by more than the contenders differ.
        self.rounds.unwrap_or(match (case, self.quick) {
            (Case::Semisync, false) => 100,
            (Case::Semisync, true) => 15,
            (Case::Flood, false) => 3,
            _ => 1,
        })
    }
}

fn parse_patience(text: &str) -> Result<Duration> {
    let patience = parse_seconds(text)?;
    ensure!(
        patience >= LEAST_PATIENCE,
        "must be at least {LEAST_PATIENCE:?}"
    );
    Ok(patience)
}
