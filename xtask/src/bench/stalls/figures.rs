//! What the stall cases measured, and its table.

use std::{collections::BTreeMap, fmt, time::Duration};

use sluice_clients::Latencies;
use sluice_harness::ServerKind;

use super::Case;
use crate::bench::{
    contender::Contender,
    display::{milliseconds, table, time},
    spread::Spread,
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
    WorstWait,
    MedianWait,
    WorstSelect,
    WorstUpdate,
    WorstNewcomer,
    WorstPing,
    Update,
    Swap,
    /// Of the statements, or whole transactions, without a scan.
    ShortP99,
    ShortMedian,
    CommitsPerSecond,
    /// The median of the rounds' ratios to a thread per connection.
    ShareOfThreads,
    ScansPerSecond,
    PeakThreads,
    PagesPerSecond,
    TransactionsPerSecond,
    Refusals,
    ShareWithAutocommit,
    ShareWithoutAutocommit,
    ShareOfOldConnections,
    StatementsAtOnce,
    ShareOfUndisturbed,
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
        self <= Self::ShortMedian
    }

    fn is_bounded_by_patience(self) -> bool {
        self <= Self::Swap
    }

    pub fn show(self, value: f64) -> String {
        match self {
            _ if self.is_time() => time(value),
            Self::ShareOfThreads => format!("{value:.3}"),
            Self::ShareWithAutocommit
            | Self::ShareWithoutAutocommit
            | Self::ShareOfUndisturbed
            | Self::ShareOfOldConnections => format!("{:.0}%", 100.0 * value),
            Self::ScansPerSecond | Self::PagesPerSecond | Self::StatementsAtOnce => {
                format!("{value:.1}")
            }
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
            Self::WorstWait => "worst wait",
            Self::MedianWait => "median wait",
            Self::WorstSelect => "worst point select",
            Self::WorstUpdate => "worst UPDATE",
            Self::WorstNewcomer => "worst connect and query",
            Self::WorstPing => "worst connect and ping",
            Self::Update => "the waiting UPDATE",
            Self::Swap => "the swap",
            Self::ShortP99 => "p99 of the short",
            Self::ShortMedian => "median of the short",
            Self::CommitsPerSecond => "commits a second",
            Self::ShareOfThreads => "ratio to threads",
            Self::ScansPerSecond => "scans a second",
            Self::PeakThreads => "peak threads",
            Self::PagesPerSecond => "pages a second",
            Self::TransactionsPerSecond => "transactions a second",
            Self::Refusals => "errors 1040",
            Self::ShareWithAutocommit => "share with autocommit",
            Self::ShareWithoutAutocommit => "share without",
            Self::ShareOfOldConnections => "old connections' share",
            Self::ShareOfUndisturbed => "share of the undisturbed rate",
            Self::StatementsAtOnce => "statements at once",
        })
    }
}

/// Whether a wait, in milliseconds, ended for lack of patience. A socket's timeout may end a clock
/// tick early.
pub fn has_given_up(wait: f64, patience: Duration) -> bool {
    wait >= 0.99 * milliseconds(patience)
}

pub struct Figures {
    /// A value for each round.
    values: BTreeMap<(Case, Figure), BTreeMap<Contender, Vec<f64>>>,
    patience: Duration,
}

impl Figures {
    pub fn new(patience: Duration) -> Self {
        Self {
            values: BTreeMap::new(),
            patience,
        }
    }

    pub fn add(&mut self, case: Case, contender: Contender, readings: Vec<Reading>) {
        for (figure, value) in readings {
            let row = self.values.entry((case, figure)).or_default();
            row.entry(contender).or_default().push(value);
        }
    }

    /// The median of the rounds, or for a count that is held against a ceiling, the highest.
    pub fn get(&self, case: Case, figure: Figure, contender: Contender) -> Option<f64> {
        let rounds = Spread::of(self.values.get(&(case, figure))?.get(&contender)?.clone());
        Some(match figure {
            Figure::PeakThreads | Figure::Refusals => rounds.most,
            _ => rounds.median,
        })
    }

    /// Whether the value only says that the client stopped waiting.
    pub fn is_unanswered(&self, figure: Figure, value: f64) -> bool {
        figure.is_bounded_by_patience() && has_given_up(value, self.patience)
    }

    pub fn show(&self, figure: Figure, value: f64) -> String {
        if self.is_unanswered(figure, value) {
            format!("over {:?}", self.patience)
        } else {
            figure.show(value)
        }
    }

    pub fn table(&self, kind: ServerKind, includes: impl Fn(Case) -> bool) -> comfy_table::Table {
        let mut contenders: Vec<_> = self.values.values().flat_map(BTreeMap::keys).collect();
        contenders.sort();
        contenders.dedup();
        let mut table = table(
            [kind.to_string()]
                .into_iter()
                .chain(contenders.iter().map(ToString::to_string)),
        );
        for (&(case, figure), row) in self.values.iter().filter(|((case, _), _)| includes(*case)) {
            let cell = |contender: &Contender| {
                let value = self.show(figure, self.get(case, figure, *contender)?);
                let Spread { least, most, .. } = Spread::of(row[contender].clone());
                let [from, to] = [least, most].map(|value| self.show(figure, value));
                Some(if from == to {
                    value
                } else {
                    format!("{value} ({from} to {to})")
                })
            };
            let cells = contenders.iter().map(|it| cell(it).unwrap_or_default());
            table.add_row([format!("{case}: {figure}")].into_iter().chain(cells));
        }
        table
    }
}
