//! The figures of a run, in the shape in which they are written as JSON.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use sluice_clients::Report;
use sluice_harness::ServerKind;

use super::options::Pinning;
use crate::bench::{
    contender::Contender,
    display::{milliseconds, time},
    spread::{Estimate, Spread},
    workload::Workload,
};

/// One contender's turn. What sysbench does not report is zero.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Sample {
    pub per_second: f64,
    pub cpu_us_per_statement: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub transaction_p99_ms: f64,
    pub worst_ms: f64,
    /// The slowest connection's mean time for a transaction, over the mean of all.
    pub unfairness: f64,
    pub starved: usize,
    pub errors: u64,
    pub window_s: f64,
}

impl From<Report> for Sample {
    fn from(report: Report) -> Self {
        Self {
            per_second: report.statements_per_second(),
            cpu_us_per_statement: report.metered.as_secs_f64() * 1e6 / report.statements as f64,
            p50_ms: milliseconds(report.latencies.median()),
            p99_ms: milliseconds(report.latencies.p99()),
            transaction_p99_ms: milliseconds(report.script_latencies.p99()),
            worst_ms: milliseconds(report.latencies.worst()),
            unfairness: report.unfairness(),
            starved: report.starved,
            errors: report.error_count(),
            window_s: report.window.as_secs_f64(),
        }
    }
}

/// One contender's turns in one cell.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub per_second: Spread,
    pub cpu_us_per_statement: Spread,
    pub p50_ms: Spread,
    pub p99_ms: Spread,
    pub transaction_p99_ms: Spread,
    pub worst_ms: Spread,
    pub unfairness: Spread,
    pub starved: Spread,
    pub rounds: Vec<Sample>,
}

impl From<Vec<Sample>> for Summary {
    fn from(rounds: Vec<Sample>) -> Self {
        let spread = |figure: fn(&Sample) -> f64| Spread::of(rounds.iter().map(figure));
        Self {
            per_second: spread(|sample| sample.per_second),
            cpu_us_per_statement: spread(|sample| sample.cpu_us_per_statement),
            p50_ms: spread(|sample| sample.p50_ms),
            p99_ms: spread(|sample| sample.p99_ms),
            transaction_p99_ms: spread(|sample| sample.transaction_p99_ms),
            worst_ms: spread(|sample| sample.worst_ms),
            unfairness: spread(|sample| sample.unfairness),
            starved: spread(|sample| sample.starved as f64),
            rounds,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    pub workload: Workload,
    pub connections: usize,
    pub contenders: BTreeMap<Contender, Summary>,
    /// The peer with the higher median throughput.
    pub better_peer: Option<Contender>,
    /// Each build's throughput over that peer's.
    pub ratios: BTreeMap<Contender, Estimate>,
}

impl Cell {
    pub fn new(
        workload: Workload,
        connections: usize,
        samples: BTreeMap<Contender, Vec<Sample>>,
    ) -> Self {
        let contenders: BTreeMap<_, Summary> = samples
            .into_iter()
            .map(|(who, rounds)| (who, rounds.into()))
            .collect();
        let peer = contenders
            .iter()
            .filter(|(who, _)| !who.is_sluice())
            .max_by(|(_, a), (_, b)| a.per_second.median.total_cmp(&b.per_second.median));
        let mut cell = Self {
            workload,
            connections,
            better_peer: peer.map(|(&who, _)| who),
            ratios: BTreeMap::new(),
            contenders,
        };
        let ratio = |build| Some((build, cell.ratio(build, cell.better_peer?)?));
        cell.ratios = cell.builds().filter_map(ratio).collect();
        cell
    }

    pub fn builds(&self) -> impl Iterator<Item = Contender> {
        self.contenders
            .keys()
            .copied()
            .filter(|who| who.is_sluice())
    }

    pub fn ratio(&self, one: Contender, other: Contender) -> Option<Estimate> {
        self.compare(one, other, |sample| sample.per_second)
    }

    /// One's figure over the other's, round by round, so that slow drift cancels out.
    pub fn compare(
        &self,
        one: Contender,
        other: Contender,
        figure: fn(&Sample) -> f64,
    ) -> Option<Estimate> {
        let [ours, theirs] = [one, other].map(|who| self.contenders.get(&who));
        let pairs = ours?.rounds.iter().zip(&theirs?.rounds);
        let ratios = pairs.map(|(ours, theirs)| figure(ours) / figure(theirs));
        let ratios: Vec<_> = ratios.filter(|ratio| ratio.is_finite()).collect();
        (!ratios.is_empty()).then(|| Estimate::of(ratios))
    }

    pub fn name(&self) -> String {
        format!("{} at {}", self.workload, self.connections)
    }

    /// The head of the table whose rows cells display as. Rows are printed as they are measured.
    pub fn heading() -> String {
        let titles = [
            "cell",
            "",
            "a second (spread)",
            "CPU each",
            "p50",
            "p99",
            "txn p99",
            "worst",
            "starved",
            "errors",
            "ratio (noise)",
        ];
        row(titles.map(String::from))
    }
}

fn row(
    [
        cell,
        who,
        rate,
        cpu,
        p50,
        p99,
        transaction_p99,
        worst,
        starved,
        errors,
        ratio,
    ]: [String; 11],
) -> String {
    let line = format!(
        "{cell:23} {who:7} {rate:>22} {cpu:>9} {p50:>8} {p99:>8} {transaction_p99:>8} {worst:>8} {starved:>7} {errors:>6}  {ratio}"
    );
    line.trim_end().to_owned()
}

fn known(figure: f64, show: fn(f64) -> String) -> String {
    if figure > 0.0 {
        show(figure)
    } else {
        "-".into()
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = Some(self.name());
        for (&who, summary) in &self.contenders {
            let ratios: Vec<_> = [self.better_peer, self.builds().next()]
                .into_iter()
                .flatten()
                .filter(|&other| who.is_sluice() && other != who)
                .filter_map(|other| Some(format!("{} of {other}", self.ratio(who, other)?)))
                .collect();
            let errors: u64 = summary.rounds.iter().map(|sample| sample.errors).sum();
            let columns = [
                name.take().unwrap_or_default(),
                who.to_string(),
                format!("{:.0}", summary.per_second),
                known(summary.cpu_us_per_statement.median, |us| {
                    format!("{us:.1} us")
                }),
                known(summary.p50_ms.median, time),
                known(summary.p99_ms.median, time),
                time(summary.transaction_p99_ms.median),
                time(summary.worst_ms.most),
                summary.starved.most.to_string(),
                errors.to_string(),
                ratios.join(", "),
            ];
            writeln!(f, "{}", row(columns))?;
        }
        Ok(())
    }
}

/// Point selects a second according to sysbench and to our own load generator.
#[derive(Clone, Debug, Serialize)]
pub struct CrossCheck {
    pub connections: usize,
    pub contender: Contender,
    pub sysbench: f64,
    pub ours: f64,
}

/// All cells of one server in one pinning mode.
#[derive(Clone, Debug, Serialize)]
pub struct Series {
    #[serde(serialize_with = "serialize_name")]
    pub server: ServerKind,
    pub version: String,
    pub pinning: Pinning,
    pub cells: Vec<Cell>,
    pub cross_checks: Vec<CrossCheck>,
}

fn serialize_name<S: serde::Serializer>(
    kind: &ServerKind,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}

impl Series {
    pub fn builds(&self) -> Vec<Contender> {
        self.cells.iter().take(1).flat_map(Cell::builds).collect()
    }
}
