//! The throughput targets. Each is judged on the cells that were run, and says how many those are.

use sluice_harness::ServerKind;

use super::{record::Row, results::Series};
use crate::bench::{verdict::Verdict, workload::Workload};

const LEAST_MEAN_RATIO: f64 = 1.20;
const LEAST_RATIO: f64 = 0.97;
const MOST_LIGHT_CPU: f64 = 1.03;
const MOST_UNFAIRNESS: f64 = 3.0;
/// The mean is of the headline cells with at least this many connections.
const CROWDED: usize = 256;
const LIGHT: usize = 8;

const HEADLINE_SERVERS: [ServerKind; 2] = [ServerKind::MariaDb1011, ServerKind::MySql97];
pub const HEADLINE_CELLS: [(Workload, usize); 6] = [
    (Workload::PointSelect, LIGHT),
    (Workload::ReadWrite, 64),
    (Workload::PointSelect, 256),
    (Workload::ReadWrite, 512),
    (Workload::HotRows, 256),
    (Workload::Update, 256),
];

pub fn judge(rows: &[Row]) -> Vec<Verdict> {
    let (curve, own): (Vec<_>, Vec<_>) = rows.iter().partition(|it| it.workload.is_sysbench());
    let at_least =
        |least| move |row: &Row| (row.of_better_peer).map(|it| (it.high >= least, it.to_string()));
    vec![
        crowded_mean(rows),
        in_every_cell(
            format!("no cell below {LEAST_RATIO} of the better peer beyond the noise"),
            &own,
            at_least(LEAST_RATIO),
        ),
        in_every_cell(
            format!(
                "at {LIGHT} connections, CPU per statement at most {MOST_LIGHT_CPU} of a thread each's"
            ),
            &own,
            |row| {
                let cpu = row.cpu_of_threads.filter(|_| row.connections == LIGHT)?;
                Some((cpu.median <= MOST_LIGHT_CPU, cpu.to_string()))
            },
        ),
        in_every_cell(
            "a transaction's p99 no worse than the own pool's beyond the noise".into(),
            &own,
            |row| row.p99_of_vendor.map(|it| (it.low <= 1.0, it.to_string())),
        ),
        in_every_cell(
            format!("no connection starves, or waits over {MOST_UNFAIRNESS} times the mean"),
            &own,
            |&Row {
                 unfairness,
                 starved,
                 ..
             }| {
                let is_fair = unfairness <= MOST_UNFAIRNESS && starved == 0;
                Some((is_fair, format!("{unfairness:.1} times, {starved} starved")))
            },
        ),
        in_every_cell(
            "sysbench nowhere below the better peer beyond the noise".into(),
            &curve,
            at_least(1.0),
        ),
    ]
}

/// How each later build compares with the first, over the cells that were run.
pub fn compare_builds(series: &[Series]) -> Vec<String> {
    let builds = series.first().map(Series::builds).unwrap_or_default();
    let compare = |&build| {
        let cells = series.iter().flat_map(|series| &series.cells);
        let ratios: Vec<_> = cells
            .filter_map(|cell| Some(cell.ratio(build, builds[0])?.median))
            .collect();
        let (mean, cells, first) = (geometric_mean(&ratios), ratios.len(), builds[0]);
        format!("{build}: {mean:.3} of {first}, as the geometric mean of {cells} cells")
    };
    builds.iter().skip(1).map(compare).collect()
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

/// `check` says whether a cell meets the target, and gives its figure.
fn in_every_cell(
    target: String,
    rows: &[&Row],
    check: impl Fn(&Row) -> Option<(bool, String)>,
) -> Verdict {
    let cells: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((row, check(row)?)))
        .collect();
    let missed = cells.iter().filter(|(_, (is_met, _))| !is_met);
    let missed: Vec<_> = missed
        .map(|(row, (_, figure))| format!("{}: {figure}", row.name()))
        .collect();
    match (cells.len(), missed.len()) {
        (0, _) => Verdict::unjudged(target, "the run lacks the cells or the contenders"),
        (total, 0) => Verdict::new(true, target, format!("{total} of {total} cells")),
        (total, count) => {
            let found = format!("not in {count} of {total} cells: {}", missed.join("; "));
            Verdict::new(false, target, found)
        }
    }
}

fn crowded_mean(rows: &[Row]) -> Verdict {
    let crowded = HEADLINE_CELLS.iter().filter(|(_, count)| *count >= CROWDED);
    let wanted = HEADLINE_SERVERS.len() * crowded.clone().count();
    let counts = |row: &&Row| {
        HEADLINE_SERVERS.iter().any(|it| it.name() == row.server)
            && crowded
                .clone()
                .any(|&it| it == (row.workload, row.connections))
    };
    let ratios = rows.iter().filter(counts);
    let ratios: Vec<_> = ratios
        .filter_map(|row| Some(row.of_better_peer?.median))
        .collect();
    let target = format!(
        "geometric mean of the {wanted} cells with {CROWDED} or more connections at least {LEAST_MEAN_RATIO:.2}"
    );
    let mean = geometric_mean(&ratios);
    match ratios.len() {
        0 => Verdict::unjudged(target, "none of them was run with every contender"),
        run if run < wanted => {
            Verdict::unjudged(target, format!("{mean:.2} over the {run} that were run"))
        }
        _ => Verdict::new(mean >= LEAST_MEAN_RATIO, target, format!("{mean:.2}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::{
        contender::Contender::{self, Threads, Vendor},
        throughput::{
            options::Pinning,
            record::rows,
            results::{Cell, Sample},
        },
        verdict::Outcome::{self, Met, Missed, Unjudged},
    };

    /// Three rounds of every cell, where threads manage 50 a second and the vendor's pool 100.
    fn outcomes(sluice: [Sample; 3], peers: &[Contender]) -> Vec<Outcome> {
        let cell = |&(workload, connections)| {
            let peer = |&who| {
                (
                    who,
                    vec![sample(if who == Vendor { 100.0 } else { 50.0 }); 3],
                )
            };
            let ours = (Contender::SLUICE, sluice.to_vec());
            Cell::new(
                workload,
                connections,
                peers.iter().map(peer).chain([ours]).collect(),
            )
        };
        let curve = [(Workload::OltpReadOnly, 16)];
        let series = HEADLINE_SERVERS.map(|server| Series {
            server,
            version: String::new(),
            pinning: Pinning::Unpinned,
            cells: HEADLINE_CELLS.iter().chain(&curve).map(cell).collect(),
            cross_checks: Vec::new(),
        });
        let verdicts = judge(&rows(&series, Contender::SLUICE));
        verdicts.iter().map(|verdict| verdict.outcome).collect()
    }

    fn sample(per_second: f64) -> Sample {
        Sample {
            per_second,
            cpu_us_per_statement: 1e4 / per_second,
            transaction_p99_ms: 1e3 / per_second,
            unfairness: 200.0 / per_second,
            ..Sample::default()
        }
    }

    #[test]
    fn each_target_is_met_by_a_fast_build_and_missed_by_a_slow_one() {
        assert_eq!(
            outcomes([121.0; 3].map(sample), &[Threads, Vendor]),
            [Met; 6]
        );
        assert_eq!(
            outcomes([45.0; 3].map(sample), &[Threads, Vendor]),
            [Missed; 6]
        );
    }

    #[test]
    fn only_a_loss_beyond_the_noise_to_the_better_peer_is_a_miss() {
        let found = |best| outcomes([90.0, 90.0, best].map(sample), &[Threads, Vendor]);
        assert_eq!(found(101.0), [Missed, Met, Met, Met, Met, Met]);
        assert_eq!(found(96.0), [Missed, Missed, Met, Missed, Met, Missed]);
    }

    #[test]
    fn ratios_are_not_judged_when_a_peer_was_left_out() {
        let found = outcomes([200.0; 3].map(sample), &[Threads]);
        assert_eq!(found, [Unjudged, Unjudged, Met, Unjudged, Met, Unjudged]);
    }
}
