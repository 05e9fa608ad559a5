//! The responsiveness targets, for the cases that Sluice was run in.

use sluice_harness::ServerKind;

use super::{
    Case,
    figures::{Figure, Figures},
};
use crate::bench::{contender::Contender, verdict::Verdict};

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
    /// The larger of this and twice the figure of a thread per connection.
    AtMostOrTwiceThreads(f64),
    /// At least this share of the vendor pool's figure, or where there is no such pool, of a
    /// thread per connection's.
    ShareOfVendor(f64),
}

fn targets() -> Vec<(Case, Figure, Bound)> {
    let mut targets = vec![
        (Case::Silent, Figure::Login, Bound::AtMost(150.0)),
        (Case::Convoy, Figure::Commit, Bound::AtMost(50.0)),
        (Case::Skew, Figure::MedianProbe, Bound::AtMost(2.0)),
        (Case::Ceiling, Figure::Unlock, Bound::AtMost(1000.0)),
        (Case::Dump, Figure::SlowestSleep, Bound::AtMost(1150.0)),
        (Case::Semisync, Figure::ShareOfThreads, Bound::AtLeast(0.95)),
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
        targets.push((case, Figure::WorstProbe, Bound::AtMostOrTwiceThreads(150.0)));
        targets.push((case, Figure::MedianProbe, Bound::AtMost(5.0)));
    }
    targets.sort_by_key(|&(case, figure, _)| (case, figure));
    targets
}

pub fn judge(figures: &Figures, kind: ServerKind) -> Vec<Verdict> {
    let yardstick = if kind.has_vendor_pool() {
        Contender::Vendor
    } else {
        Contender::Threads
    };
    let judge_one = |(case, figure, bound)| {
        let of = |contender| figures.get(case, figure, contender);
        let ours = of(Contender::Sluice)?;
        let lacking = |peer| {
            Some(Verdict::unjudged(
                format!("{case}: {figure}"),
                format!("{peer} was not run"),
            ))
        };
        let (met, relation, limit) = match bound {
            Bound::AtMost(limit) => (ours <= limit, "at most", limit),
            Bound::Under(limit) => (ours < limit, "under", limit),
            Bound::AtLeast(limit) => (ours >= limit, "at least", limit),
            Bound::AtMostOrTwiceThreads(floor) => {
                let limit = match of(Contender::Threads) {
                    Some(threads) => floor.max(2.0 * threads),
                    None if ours <= floor => floor,
                    None => return lacking(Contender::Threads),
                };
                (ours <= limit, "at most", limit)
            }
            Bound::ShareOfVendor(share) => match of(yardstick) {
                Some(theirs) => (ours >= share * theirs, "at least", share * theirs),
                None => return lacking(yardstick),
            },
        };
        let target = format!("{case}: {figure} {relation} {}", figure.show(limit));
        Some(Verdict::new(met, target, figure.show(ours)))
    };
    targets().into_iter().filter_map(judge_one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::verdict::Outcome::{Met, Missed, Unjudged};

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
            let mut figures = Figures::default();
            figures.add(
                Case::Hogs,
                Contender::Sluice,
                vec![(Figure::WorstProbe, ours)],
            );
            let peer = threads.map(|worst| (Figure::WorstProbe, worst));
            figures.add(Case::Hogs, Contender::Threads, peer.into_iter().collect());
            let verdicts = judge(&figures, ServerKind::MySql97);
            assert_eq!(verdicts.len(), 1);
            assert_eq!(verdicts[0].outcome, expected, "{ours} against {threads:?}");
        }
    }
}
