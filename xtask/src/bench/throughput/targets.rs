//! The throughput targets. Each is judged on the cells that were run, and says how many those are.

use sluice_harness::ServerKind;

use super::{
    arena::CROWDED,
    results::{Cell, Series, Summary},
};
use crate::bench::{
    contender::Contender, display::time, spread::Spread, verdict::Verdict, workload::Workload,
};

const LEAST_RATIO: f64 = 0.97;
const LEAST_MEAN_RATIO: f64 = 1.10;
const LEAST_MARIADB_HOT_ROWS_RATIO: f64 = 1.8;
const LEAST_SHARE_OF_OWN_BEST: f64 = 0.93;

/// The geometric mean is taken over these cells on these servers.
const HEADLINE_SERVERS: [ServerKind; 2] = [ServerKind::MariaDb1011, ServerKind::MySql97];
pub const HEADLINE_CELLS: [(Workload, usize); 6] = [
    (Workload::PointSelect, 1),
    (Workload::PointSelect, 16),
    (Workload::PointSelect, 4096),
    (Workload::ReadOnly, 1024),
    (Workload::ReadWrite, 1024),
    (Workload::HotRows, 1024),
];

pub fn judge(series: &Series, build: Contender) -> Vec<Verdict> {
    let mut verdicts = vec![
        no_cell_is_slower(series, build),
        headline_mean(&[series], 1, build),
    ];
    if series.server.is_mariadb() {
        verdicts.push(hot_rows_gain(series, build));
    }
    verdicts.extend([
        curves_stay_flat(series, build),
        p99_is_no_worse(series, build, "statement", |it| it.p99_ms),
        p99_is_no_worse(series, build, "transaction", |it| it.transaction_p99_ms),
        nobody_starves(series, build),
    ]);
    verdicts
}

/// The mean over both headline servers, given the series of one pinning mode.
pub fn judge_together(series: &[Series], build: Contender) -> Verdict {
    let headline: Vec<_> = series
        .iter()
        .filter(|series| HEADLINE_SERVERS.contains(&series.server))
        .collect();
    headline_mean(&headline, HEADLINE_SERVERS.len(), build)
}

/// How each later build compares with the first, over the headline cells that were run.
pub fn compare_builds(series: &[Series]) -> Vec<String> {
    let builds = series.first().map(Series::builds).unwrap_or_default();
    let compare = |&build| {
        let ratios: Vec<_> = series
            .iter()
            .flat_map(headline_cells)
            .filter_map(|cell| Some(cell.ratio(build, builds[0])?.median))
            .collect();
        let (mean, cells) = (geometric_mean(&ratios), ratios.len());
        (cells > 0).then(|| {
            format!(
                "{build}: {mean:.3} of {}, as the geometric mean of {cells} headline cells",
                builds[0]
            )
        })
    };
    builds.iter().skip(1).filter_map(compare).collect()
}

fn headline_cells(series: &Series) -> impl Iterator<Item = &Cell> {
    HEADLINE_CELLS
        .into_iter()
        .filter_map(|(workload, count)| series.cell(workload, count))
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

/// A verdict on a target that each of several cells must meet: whether it did, and its figure.
fn in_every_cell(target: String, cells: impl Iterator<Item = (bool, String)>) -> Verdict {
    let (met, missed): (Vec<_>, Vec<_>) = cells.partition(|(met, _)| *met);
    let total = met.len() + missed.len();
    let missed: Vec<_> = missed.into_iter().map(|(_, figure)| figure).collect();
    match (total, missed.len()) {
        (0, _) => Verdict::unjudged(target, "the run lacks the cells or the contenders"),
        (_, 0) => Verdict::new(true, target, format!("{total} of {total} cells")),
        (_, count) => Verdict::new(
            false,
            target,
            format!("not in {count} of {total} cells: {}", missed.join("; ")),
        ),
    }
}

/// The median ratio to the better peer, provided that every peer ran.
fn ratio(series: &Series, cell: &Cell, build: Contender) -> Option<f64> {
    let peers = cell.contenders.len() - cell.builds().count();
    let all_ran = peers > usize::from(series.server.has_vendor_pool());
    Some(cell.ratios.get(&build).filter(|_| all_ran)?.median)
}

fn no_cell_is_slower(series: &Series, build: Contender) -> Verdict {
    let cells = series.cells.iter().filter_map(|cell| {
        let ratio = ratio(series, cell, build)?;
        Some((ratio >= LEAST_RATIO, format!("{} {ratio:.3}", cell.name())))
    });
    in_every_cell(format!("at least {LEAST_RATIO} of the better peer"), cells)
}

fn headline_mean(series: &[&Series], servers: usize, build: Contender) -> Verdict {
    let wanted = servers * HEADLINE_CELLS.len();
    let target =
        format!("geometric mean of the {wanted} headline cells at least {LEAST_MEAN_RATIO:.2}");
    let ratios: Vec<f64> = series
        .iter()
        .flat_map(|series| headline_cells(series).filter_map(|cell| ratio(series, cell, build)))
        .collect();
    let mean = geometric_mean(&ratios);
    match ratios.len() {
        0 => Verdict::unjudged(target, "none of them was run with every contender"),
        run if run < wanted => {
            Verdict::unjudged(target, format!("{mean:.3} over the {run} that were run"))
        }
        _ => Verdict::new(mean >= LEAST_MEAN_RATIO, target, format!("{mean:.3}")),
    }
}

fn hot_rows_gain(series: &Series, build: Contender) -> Verdict {
    let target =
        format!("hot-rows at 1024 at least {LEAST_MARIADB_HOT_ROWS_RATIO} of the better peer");
    match series
        .cell(Workload::HotRows, 1024)
        .and_then(|cell| ratio(series, cell, build))
    {
        Some(ratio) => Verdict::new(
            ratio >= LEAST_MARIADB_HOT_ROWS_RATIO,
            target,
            format!("{ratio:.2}"),
        ),
        None => Verdict::unjudged(target, "it was not run with every contender"),
    }
}

fn curves_stay_flat(series: &Series, build: Contender) -> Verdict {
    let cells = series.cells.iter().filter_map(|cell| {
        let share = cell.share_of_own_best(build)?;
        Some((
            share >= LEAST_SHARE_OF_OWN_BEST,
            format!("{} {share:.3}", cell.name()),
        ))
    });
    let target = format!(
        "from {CROWDED} connections up, at least {LEAST_SHARE_OF_OWN_BEST} of Sluice's own best"
    );
    in_every_cell(target, cells)
}

fn p99_is_no_worse(
    series: &Series,
    build: Contender,
    unit: &str,
    p99: fn(&Summary) -> Spread,
) -> Verdict {
    let cells = series.cells.iter().filter_map(|cell| {
        let ours = p99(cell.contenders.get(&build)?);
        let theirs = p99(cell.contenders.get(&Contender::Vendor)?);
        let figure = format!(
            "{} {} against {}",
            cell.name(),
            time(ours.median),
            time(theirs.median)
        );
        Some((ours.least <= theirs.most, figure))
    });
    in_every_cell(
        format!("a {unit}'s p99 no worse than the vendor pool's beyond the spread"),
        cells,
    )
}

fn nobody_starves(series: &Series, build: Contender) -> Verdict {
    let cells = series.cells.iter().filter_map(|cell| {
        let starved = cell.contenders.get(&build)?.starved.most;
        Some((starved == 0.0, format!("{} starved {starved}", cell.name())))
    });
    in_every_cell("no connection starves".into(), cells)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::{
        throughput::{options::Pinning, results::Sample},
        verdict::Outcome::{self, Met, Missed, Unjudged},
    };

    /// MariaDB's headline cells, where threads manage 50 a second and the vendor's pool 100.
    fn outcomes(sluice: impl Fn(usize) -> Sample, peers: &[Contender]) -> Vec<Outcome> {
        let cell = |(workload, connections)| {
            let peer = |&who| {
                (
                    who,
                    vec![sample(if who == Contender::Vendor {
                        100.0
                    } else {
                        50.0
                    })],
                )
            };
            let samples = peers
                .iter()
                .map(peer)
                .chain([(Contender::SLUICE, vec![sluice(connections)])]);
            Cell::new(workload, connections, samples.collect())
        };
        let series = Series {
            server: ServerKind::MariaDb1011,
            version: String::new(),
            pinning: Pinning::Pinned,
            cells: HEADLINE_CELLS.map(cell).into(),
            cross_checks: Vec::new(),
        };
        judge(&series, Contender::SLUICE)
            .iter()
            .map(|verdict| verdict.outcome)
            .collect()
    }

    fn sample(per_second: f64) -> Sample {
        Sample {
            per_second,
            lighter_per_second: vec![80.0, 100.0],
            p99_ms: 5.0,
            transaction_p99_ms: 5.0,
            ..Sample::default()
        }
    }

    const BOTH: &[Contender] = &[Contender::Threads, Contender::Vendor];

    #[test]
    fn a_fast_flat_curve_meets_every_target() {
        assert_eq!(outcomes(|_| sample(200.0), BOTH), [Met; 7]);
    }

    #[test]
    fn beating_only_the_weaker_peer_under_a_crowd_misses_every_target() {
        let sagging = |connections| match connections {
            ..1024 => sample(100.0),
            _ => Sample {
                p99_ms: 6.0,
                transaction_p99_ms: 6.0,
                starved: 1,
                ..sample(90.0)
            },
        };
        assert_eq!(outcomes(sagging, BOTH), [Missed; 7]);
    }

    #[test]
    fn ratios_are_not_judged_when_a_peer_was_left_out() {
        let found = outcomes(|_| sample(200.0), &[Contender::Threads]);
        assert_eq!(
            found,
            [Unjudged, Unjudged, Unjudged, Met, Unjudged, Unjudged, Met]
        );
    }
}
