//! What the stall cases measured, and its table.

use std::{collections::BTreeMap, fmt, time::Duration};

use sluice_clients::Latencies;
use sluice_harness::ServerKind;

use super::Case;
use crate::bench::{
    contender::Contender,
    display::{milliseconds, table, time},
};

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    WorstProbe,
    MedianProbe,
    Login,
    Commit,
    Unlock,
    SlowestSleep,
    CommitsPerSecond,
    /// The median of the rounds' ratios to a thread per connection.
    ShareOfThreads,
    ScansPerSecond,
    PeakThreads,
}

pub type Reading = (Figure, f64);

pub fn probe_readings(probes: &Latencies) -> Vec<Reading> {
    vec![
        (Figure::WorstProbe, milliseconds(probes.worst())),
        (Figure::MedianProbe, milliseconds(probes.median())),
    ]
}

impl Figure {
    fn is_time(self) -> bool {
        self <= Self::SlowestSleep
    }

    pub fn show(self, value: f64) -> String {
        match self {
            _ if self.is_time() => time(value),
            Self::ShareOfThreads => format!("{value:.3}"),
            Self::ScansPerSecond => format!("{value:.1}"),
            _ => format!("{value:.0}"),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::WorstProbe => "worst probe",
            Self::MedianProbe => "median probe",
            Self::Login => "a real login",
            Self::Commit => "the holder's COMMIT",
            Self::Unlock => "UNLOCK TABLES",
            Self::SlowestSleep => "slowest SLEEP(1)",
            Self::CommitsPerSecond => "commits a second",
            Self::ShareOfThreads => "ratio to threads",
            Self::ScansPerSecond => "scans a second",
            Self::PeakThreads => "peak threads",
        })
    }
}

#[derive(Default)]
pub struct Figures(BTreeMap<(Case, Figure), BTreeMap<Contender, f64>>);

impl Figures {
    pub fn add(&mut self, case: Case, contender: Contender, readings: Vec<Reading>) {
        for (figure, value) in readings {
            self.0
                .entry((case, figure))
                .or_default()
                .insert(contender, value);
        }
    }

    pub fn get(&self, case: Case, figure: Figure, contender: Contender) -> Option<f64> {
        self.0.get(&(case, figure))?.get(&contender).copied()
    }

    pub fn table(&self, kind: ServerKind, patience: Duration) -> comfy_table::Table {
        let mut contenders: Vec<_> = self.0.values().flat_map(BTreeMap::keys).collect();
        contenders.sort();
        contenders.dedup();
        let mut table = table(
            [kind.to_string()]
                .into_iter()
                .chain(contenders.iter().map(ToString::to_string)),
        );
        for ((case, figure), values) in &self.0 {
            let show = |contender| match values.get(contender) {
                None => String::new(),
                // A socket's timeout may end a clock tick early.
                Some(&value) if figure.is_time() && value >= 0.99 * milliseconds(patience) => {
                    format!("over {patience:?}")
                }
                Some(&value) => figure.show(value),
            };
            table.add_row(
                [format!("{case}: {figure}")]
                    .into_iter()
                    .chain(contenders.iter().copied().map(show)),
            );
        }
        table
    }
}
