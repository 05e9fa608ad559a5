//! The responsiveness targets, for the cases that Sluice was run in.

use sluice_harness::ServerKind;

use super::{
    Case,
    figures::{Figure, Figures},
    rates::NEWCOMERS_LIMIT,
};
use crate::bench::{contender::Contender, verdict::Verdict};

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
    /// At most this multiple of a thread per connection's figure, or the floor if that is larger.
    TimesThreads {
        factor: f64,
        floor: f64,
    },
    /// At least this share of a thread per connection's figure.
    ShareOfThreads(f64),
    ShareOfBetterPeer(f64),
    /// At least this share of the vendor pool's figure, or where there is no such pool, of a
    /// thread per connection's.
    ShareOfVendor(f64),
}

type Target = (Case, Figure, Bound);

fn classic_targets() -> Vec<Target> {
    let mut targets = vec![
        (Case::Silent, Figure::Login, Bound::AtMost(150.0)),
        (Case::Convoy, Figure::Commit, Bound::AtMost(50.0)),
        (Case::Skew, Figure::MedianProbe, Bound::AtMost(2.0)),
        (Case::Ceiling, Figure::Unlock, Bound::AtMost(1000.0)),
        (Case::Dump, Figure::SlowestSleep, Bound::AtMost(1150.0)),
        (Case::Semisync, Figure::ShareOfThreads, Bound::AtLeast(0.90)),
        (Case::Flood, Figure::PeakThreads, Bound::Under(64.0)),
        (
            Case::Flood,
            Figure::ScansPerSecond,
            Bound::ShareOfVendor(0.95),
        ),
        (Case::Flood, Figure::MedianProbe, Bound::Under(20.0)),
    ];
    for case in [
        Case::Hogs,
        Case::Silent,
        Case::Partial,
        Case::Unread,
        Case::Convoy,
    ] {
        targets.push((
            case,
            Figure::WorstProbe,
            Bound::TimesThreads {
                factor: 2.0,
                floor: 150.0,
            },
        ));
        targets.push((case, Figure::MedianProbe, Bound::AtMost(5.0)));
    }
    targets
}

fn shared_targets() -> Vec<Target> {
    let mut targets = Vec::new();
    for case in [
        Case::Shared,
        Case::SharedPrepared,
        Case::SharedTls,
        Case::SharedTxn,
        Case::SharedTxnPrepared,
        Case::SharedTxnTls,
    ] {
        targets.push((
            case,
            Figure::ShortP99,
            Bound::TimesThreads {
                factor: 1.0 / 3.0,
                floor: 0.0,
            },
        ));
        targets.push((case, Figure::ScansPerSecond, Bound::ShareOfBetterPeer(0.9)));
    }
    let (factor, floor) = (1.0, 0.0);
    let below_bare = Bound::TimesThreads { factor, floor };
    targets.push((Case::LiveInstall, Figure::ShortP99, below_bare));
    // Here a statement's text does not tell its cost, or may not be readable.
    for case in [Case::ByValue, Case::UniqueText, Case::Compressed] {
        targets.push((
            case,
            Figure::ShortP99,
            Bound::TimesThreads {
                factor: 2.0,
                floor: 0.0,
            },
        ));
    }
    targets
}

fn overload_targets() -> Vec<Target> {
    use Bound::{AtLeast, AtMost, ShareOfThreads};
    // The limit may yield a little, as for an operator's login.
    let most_at_once = 1.25 * f64::from(NEWCOMERS_LIMIT);
    let mut targets = vec![
        (
            Case::ReportsAndPages,
            Figure::PagesPerSecond,
            ShareOfThreads(0.9),
        ),
        (
            Case::WarmRows,
            Figure::TransactionsPerSecond,
            ShareOfThreads(0.9),
        ),
        (Case::Goodbyes, Figure::Refusals, AtMost(0.0)),
        (
            Case::TwoApplications,
            Figure::ShareWithAutocommit,
            AtLeast(0.4),
        ),
        (
            Case::TwoApplications,
            Figure::ShareWithoutAutocommit,
            AtLeast(0.4),
        ),
        (
            Case::CappedReports,
            Figure::ShareOfUndisturbed,
            AtLeast(0.4),
        ),
        (Case::LowHolder, Figure::Update, AtMost(500.0)),
        (Case::TableSwap, Figure::Swap, AtMost(2000.0)),
        (Case::XaCommit, Figure::Commit, AtMost(300.0)),
        (Case::Newcomers, Figure::ShareOfOldConnections, AtLeast(0.4)),
        (
            Case::Newcomers,
            Figure::StatementsAtOnce,
            AtMost(most_at_once),
        ),
        (Case::LightTransaction, Figure::MedianWait, AtMost(300.0)),
    ];
    for case in [
        Case::AutocommitOff,
        Case::LowUser,
        Case::ConnectPerRequest,
        Case::Operator,
        Case::Exporter,
        Case::LightTransaction,
    ] {
        targets.push((
            case,
            Figure::WorstWait,
            Bound::TimesThreads {
                factor: 1.0,
                floor: 300.0,
            },
        ));
    }
    targets
}

pub fn judge(figures: &Figures, kind: ServerKind, build: Contender) -> Vec<Verdict> {
    let vendor = if kind.has_vendor_pool() {
        Contender::Vendor
    } else {
        Contender::Threads
    };
    let judge_one = |(case, figure, bound)| {
        let of = |contender| figures.get(case, figure, contender);
        let ours = of(build)?;
        let found = figures.show(figure, ours);
        if figures.is_unanswered(figure, ours) {
            return Some(Verdict::new(false, format!("{case}: {figure}"), found));
        }
        let lacking = |peer| {
            Some(Verdict::unjudged(
                format!("{case}: {figure}"),
                format!("{found}, but {peer} was not run"),
            ))
        };
        let at_most = |limit| (ours <= limit, "at most", limit);
        let at_least = |limit| (ours >= limit, "at least", limit);
        let (met, relation, limit) = match bound {
            Bound::AtMost(limit) => at_most(limit),
            Bound::Under(limit) => (ours < limit, "under", limit),
            Bound::AtLeast(limit) => at_least(limit),
            Bound::TimesThreads { factor, floor } => match of(Contender::Threads) {
                Some(threads) => at_most(floor.max(factor * threads)),
                None if ours <= floor => at_most(floor),
                None => return lacking(Contender::Threads),
            },
            Bound::ShareOfThreads(share) => match of(Contender::Threads) {
                Some(threads) => at_least(share * threads),
                None => return lacking(Contender::Threads),
            },
            Bound::ShareOfVendor(share) => match of(vendor) {
                Some(theirs) => at_least(share * theirs),
                None => return lacking(vendor),
            },
            Bound::ShareOfBetterPeer(share) => match (of(Contender::Threads), of(vendor)) {
                (Some(one), Some(other)) => at_least(share * one.max(other)),
                // Falling short of either peer is a miss, whatever the other would have done.
                (Some(one), None) | (None, Some(one)) if ours < share * one => {
                    at_least(share * one)
                }
                (None, _) => return lacking(Contender::Threads),
                (_, None) => return lacking(vendor),
            },
        };
        let target = format!("{case}: {figure} {relation} {}", figure.show(limit));
        Some(Verdict::new(met, target, found))
    };
    let mut targets = [classic_targets(), shared_targets(), overload_targets()].concat();
    targets.sort_by_key(|&(case, figure, _)| (case, figure));
    targets.into_iter().filter_map(judge_one).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::ValueEnum;

    use super::*;
    use crate::bench::verdict::Outcome::{self, Met, Missed, Unjudged};

    fn outcome(
        case: Case,
        figure: Figure,
        [threads, vendor]: [Option<f64>; 2],
        ours: f64,
    ) -> Outcome {
        let mut figures = Figures::new(Duration::from_secs(2));
        for (contender, value) in [
            (Contender::Threads, threads),
            (Contender::Vendor, vendor),
            (Contender::SLUICE, Some(ours)),
        ] {
            figures.add(
                case,
                contender,
                Vec::from_iter(value.map(|it| (figure, it))),
            );
        }
        let verdicts = judge(&figures, ServerKind::MySql97, Contender::SLUICE);
        assert_eq!(verdicts.len(), 1);
        verdicts[0].outcome
    }

    #[test]
    fn the_worst_probe_may_take_twice_as_long_as_with_a_thread_each() {
        for (threads, ours, expected) in [
            (Some(10.0), 150.0, Met),
            (Some(10.0), 151.0, Missed),
            (Some(100.0), 200.0, Met),
            (Some(100.0), 201.0, Missed),
            (None, 150.0, Met),
            (None, 151.0, Unjudged),
        ] {
            let found = outcome(Case::Hogs, Figure::WorstProbe, [threads, None], ours);
            assert_eq!(found, expected, "{ours} against {threads:?}");
        }
    }

    #[test]
    fn scans_are_held_against_the_better_peer() {
        for (peers, ours, expected) in [
            ([Some(50.0), Some(100.0)], 91.0, Met),
            ([Some(50.0), Some(100.0)], 89.0, Missed),
            ([Some(100.0), Some(50.0)], 89.0, Missed),
            ([Some(100.0), None], 89.0, Missed),
            ([Some(100.0), None], 91.0, Unjudged),
        ] {
            let found = outcome(Case::Shared, Figure::ScansPerSecond, peers, ours);
            assert_eq!(found, expected, "{ours} against {peers:?}");
        }
    }

    #[test]
    fn no_answer_is_a_miss_even_if_the_peer_gave_none() {
        let found = outcome(
            Case::Operator,
            Figure::WorstWait,
            [Some(2010.0), None],
            2000.0,
        );
        assert_eq!(found, Missed);
    }

    #[test]
    fn every_case_has_a_target() {
        let targets = [classic_targets(), shared_targets(), overload_targets()].concat();
        for case in Case::value_variants() {
            assert!(targets.iter().any(|(it, ..)| it == case), "{case}");
        }
    }
}
