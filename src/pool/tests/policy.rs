//! The choice of lane, as a table.

use super::fake_server::DEFAULTS;
use crate::pool::lane::Head;
use crate::pool::policy::{Load, Policy};
use crate::pool::{Config, Lane, Lane::*, MILLISECOND, Nanos};

const NOW: Nanos = 1_000_000 * MILLISECOND;
const CLASSIC: Config = Config {
    adaptive: false,
    ..DEFAULTS
};

/// Each lane with how long its head has waited, and how long since it was served, in ms.
fn choose(config: Config, load: Load, lanes: &[(Lane, Nanos, Nanos)]) -> Option<Lane> {
    let ago = |milliseconds| NOW - milliseconds * MILLISECOND;
    let heads = Lane::ALL.map(|lane| {
        let &(_, waited, unserved) = lanes.iter().find(|entry| entry.0 == lane)?;
        Some(Head {
            since: ago(waited),
            served_at: ago(unserved),
            has_allowance: false,
            is_awaited: false,
        })
    });
    Policy {
        config,
        load,
        now: NOW,
    }
    .choose(&heads)
    .map(|choice| choice.lane)
}

#[test]
fn low_work_ages_upward_at_a_bounded_rate() {
    for (config, waiting, expected) in [
        (CLASSIC, (Normal, 999, 999), Urgent),
        (CLASSIC, (Normal, 1000, 10), Normal),
        (CLASSIC, (Normal, 5000, 9), Urgent),
        (DEFAULTS, (Normal, 9, 99), Urgent),
        (DEFAULTS, (Normal, 10, 10), Normal),
        (DEFAULTS, (Low, 999, 999), Urgent),
        (DEFAULTS, (Low, 1000, 10), Low),
        (DEFAULTS, (Long, 1000, 10), Long),
    ] {
        let chosen = choose(config, Load::default(), &[(Urgent, 1, 0), waiting]);
        assert_eq!(chosen, Some(expected), "{waiting:?}");
    }
}

#[test]
fn a_paced_lane_waits_for_an_allowance_but_not_for_ever() {
    let manual = Config {
        max_transactions: 100,
        ..DEFAULTS
    };
    for (config, waiting, is_admitted) in [
        (DEFAULTS, (Opening, 0, 0), false),
        (DEFAULTS, (Opening, 0, 10), true),
        (DEFAULTS, (Contended, 900, 9), false),
        (DEFAULTS, (Contended, 900, 10), true),
        (DEFAULTS, (Normal, 900, 0), true),
        (manual, (Opening, 900, 0), true),
    ] {
        assert_eq!(
            choose(config, Load::default(), &[waiting]).is_some(),
            is_admitted,
            "{waiting:?}"
        );
    }
}

#[test]
fn contended_connections_overtake_no_other_transaction() {
    let choose = |lanes: &[_]| choose(DEFAULTS, Load::default(), lanes);
    assert_eq!(choose(&[(Opening, 900, 0), (Contended, 20, 20)]), None);
    assert_eq!(
        choose(&[(Opening, 20, 0), (Contended, 900, 20)]),
        Some(Contended)
    );
    assert_eq!(
        choose(&[(Opening, 20, 20), (Contended, 900, 0)]),
        Some(Opening)
    );
}

#[test]
fn lanes_of_one_rank_are_served_oldest_first() {
    let choose = |lanes: &[_]| choose(DEFAULTS, Load::default(), lanes);
    assert_eq!(choose(&[]), None);
    assert_eq!(choose(&[(Urgent, 1, 0), (High, 2, 0)]), Some(High));
    assert_eq!(
        choose(&[(Normal, 1, 0), (Low, 3, 0), (Long, 2, 0)]),
        Some(Low)
    );
    assert_eq!(choose(&[(High, 3000, 0), (Low, 2000, 2000)]), Some(High));
}

#[test]
fn asking_for_high_priority_does_not_lift_the_thread_limit() {
    let config = Config {
        max_threads: 10,
        ..DEFAULTS
    };
    let load = Load {
        engaged: 10,
        open_groups: 1,
        admitted_at: NOW,
        ..Load::default()
    };
    assert_eq!(
        choose(config, load, &[(High, 9000, 0), (Normal, 9000, 0)]),
        None
    );
    assert_eq!(
        choose(config, load, &[(High, 9000, 0), (Urgent, 0, 0)]),
        Some(Urgent)
    );
}

#[test]
fn a_thread_limit_below_the_number_of_groups_still_lets_work_run() {
    let config = Config {
        max_threads: 1,
        groups: 8,
        ..DEFAULTS
    };
    let load = Load {
        engaged: 8,
        open_groups: 8,
        ..Load::default()
    };
    assert_eq!(choose(config, load, &[(Normal, 0, 0)]), Some(Normal));
}

#[test]
fn commits_gather_for_a_bounded_time_and_only_while_there_is_other_work() {
    let choose = |lanes: &[_]| choose(DEFAULTS, Load::default(), lanes);
    assert_eq!(choose(&[(Closing, 0, 99)]), Some(Closing));
    assert_eq!(choose(&[(Closing, 3, 99), (Normal, 0, 0)]), Some(Normal));
    assert_eq!(choose(&[(Closing, 4, 99), (Urgent, 0, 0)]), Some(Closing));
    for (waited, unserved, expected) in [(29, 99, Urgent), (30, 99, Closing), (2, 1, Closing)] {
        let lanes = [
            (Closing, waited, unserved),
            (Urgent, 0, 0),
            (Opening, 900, 0),
        ];
        assert_eq!(choose(&lanes), Some(expected), "{waited} {unserved}");
    }
}

#[test]
fn workers_that_have_just_blocked_hold_long_statements_back_only_while_the_cpus_are_busy() {
    for (long_running, lately_blocked, is_admitted) in [(3, 0, true), (2, 2, false), (1, 50, true)]
    {
        let load = Load {
            long_running,
            lately_blocked,
            ..Load::default()
        };
        let chosen = choose(DEFAULTS, load, &[(Long, 1, 1)]);
        assert_eq!(
            chosen.is_some(),
            is_admitted,
            "{long_running} {lately_blocked}"
        );
    }
}
