//! The ways in which pools fail, and for each rule a load that goes wrong without it.

use super::workload::*;
use super::world::World;
use crate::pool::host::Priority::{Admin, Auto, High, Low};
use crate::pool::tests::DEFAULTS;
use crate::pool::{Config, Counter, MICROSECOND, MILLISECOND as MS, Nanos, SECOND};
use crate::shape::Command;

const TWO: Config = Config {
    groups: 2,
    ..DEFAULTS
};
const RANGE: Statement = read(10, 300 * MICROSECOND);
const HOUR: Nanos = 3600 * SECOND;

fn world(config: Config, sets: impl Into<Vec<Clients>>) -> World {
    World::new(config, sets.into(), 1)
}

fn probes() -> Clients {
    repeating(4, &[POINT.think(20 * MS)])
}

/// One script in 20 has `dear` where the others have `cheap`.
fn shared(count: usize, cheap: Statement, dear: Statement, in_transaction: bool) -> Clients {
    clients(count, move |rng| {
        let statement = if rng.u8(..20) == 0 { dear } else { cheap };
        if in_transaction {
            vec![BEGIN, POINT, statement, COMMIT]
        } else {
            vec![statement]
        }
    })
}

#[track_caller]
fn assert_within(value: Nanos, most: Nanos) {
    assert!(
        value <= most,
        "{} µs is over {} µs",
        value / MICROSECOND,
        most / MICROSECOND
    );
}

/// The first set's percentage of the CPU time that the first two got.
fn share(world: &World) -> Nanos {
    100 * world.records[0].cpu / (world.records[0].cpu + world.records[1].cpu)
}

#[test]
fn on_shared_connections_cheap_statements_pass_dear_ones() {
    for in_transaction in [false, true] {
        let world = world(TWO, [shared(128, POINT, SCAN, in_transaction)])
            .run(SECOND / 2)
            .measure(SECOND);
        assert_within(world.records[0].percentile(99), 8 * MS);
        assert!(world.records[0].cpu > 2 * SECOND * 95 / 100);
        assert!(world.most_engaged <= 16, "{}", world.most_engaged);
    }
}

#[test]
fn so_they_do_with_64_cpus_and_100_000_connections() {
    let idlers = repeating(96_000, &[POINT.think(HOUR)]).after(HOUR);
    let config = Config {
        groups: 64,
        ..DEFAULTS
    };
    let world = world(config, [shared(4000, POINT, SCAN, false), idlers])
        .run(200 * MS)
        .measure(200 * MS);
    assert_within(world.records[0].percentile(99), 5 * MS);
    assert!(world.records[0].cpu > 64 * 200 * MS * 9 / 10);
}

#[test]
fn a_flood_on_100_000_connections_takes_few_threads_and_holds_up_nobody() {
    let config = Config {
        groups: 64,
        ..DEFAULTS
    };
    let world = world(
        config,
        [probes().after(10 * MS), repeating(100_000, &[SCAN])],
    )
    .run(150 * MS);
    assert_within(world.records[0].longest_wait, 10 * MS);
    assert!(world.most_engaged <= 64 * 8, "{}", world.most_engaged);
}

#[test]
fn where_shapes_say_nothing_a_request_starts_at_once_as_with_a_thread_each() {
    let unreadable = |statement| Statement {
        text: None,
        ..statement
    };
    let never_repeated = clients(128, |rng| {
        vec![read(
            rng.u64(..1 << 40),
            if rng.u8(..20) == 0 {
                SCAN.cost
            } else {
                POINT.cost
            },
        )]
    });
    for set in [
        shared(128, POINT, read(1, SCAN.cost), false),
        shared(128, unreadable(POINT), unreadable(SCAN), false),
        never_repeated,
    ] {
        let world = world(TWO, [set]).run(SECOND).measure(SECOND);
        // What the statement itself takes among 128 threads.
        assert_within(world.records[0].percentile(99), 2 * 64 * POINT.cost);
    }
}

#[test]
fn a_connection_whose_unreadable_requests_are_dear_queues_with_the_dear() {
    let world = world(TWO, [repeating(32, &[Statement { text: None, ..SCAN }])])
        .run(4 * SECOND)
        .measure(SECOND);
    assert!(world.most_engaged <= 12, "{}", world.most_engaged);
}

#[test]
fn no_kind_of_flood_holds_up_bystanders() {
    for flood in [
        repeating(192, &[SCAN]),
        repeating(192, &[SCAN.holding()]),
        repeating(192, &[SCAN]).of(1, Low),
        repeating(192, &[SCAN]).of(1, High),
        repeating(192, &[SCAN, QUIT]),
    ] {
        let newcomer = repeating(1, &[read(11, POINT.cost), QUIT.think(20 * MS)]);
        let exporter = repeating(1, &[read(12, 4 * MS).think(100 * MS)]).of(2, Auto);
        let reporter = repeating(1, &[read(13, SCAN.cost).think(HOUR)]).of(2, High);
        let bystanders = [probes(), newcomer, exporter, reporter].map(|set| set.after(20 * MS));
        let world = world(TWO, [&bystanders[..], &[flood]].concat()).run(2 * SECOND);
        world.records[..2]
            .iter()
            .for_each(|record| assert_within(record.longest_wait, 5 * MS));
        world.records[2..4]
            .iter()
            .for_each(|record| assert_within(record.longest_wait, 50 * MS));
        assert!(world.most_engaged <= 24, "{}", world.most_engaged);
        assert!(world.count(Counter::Refiled) > 100);
    }
}

#[test]
fn a_dear_request_waits_for_one_of_another_users_flood_and_not_for_all() {
    for flood in [&[SCAN][..], &[SCAN, QUIT]] {
        let other = repeating(2, &[SCAN]).of(1, Auto).after(100 * MS);
        let world = world(DEFAULTS, [other, repeating(100, flood)])
            .run(SECOND)
            .measure(2 * SECOND);
        assert_within(world.records[0].longest_wait, 150 * MS);
    }
}

#[test]
fn a_goodbye_waits_for_nothing() {
    let leaver = repeating(1, &[read(11, MS), QUIT]);
    let world = world(DEFAULTS, [leaver, repeating(200, &[RANGE])])
        .run(SECOND / 2)
        .measure(SECOND);
    assert!(world.records[0].scripts > 0);
    // The statement waits for up to a round of four average turns, and the goodbye for no second one.
    assert_within(
        world.records[0].percentile(100),
        4 * 200 * RANGE.cost + 5 * MS,
    );
}

#[test]
fn endless_statements_all_start_and_pages_get_their_share_beside_them() {
    let (reports, pages) = (
        repeating(20, &[read(11, HOUR)]),
        repeating(16, &[read(12, 6 * MS)]),
    );
    let world = world(TWO, [pages.after(4 * SECOND), reports]).run(5 * SECOND);
    assert_within(world.records[1].longest_wait, 4 * SECOND);
    assert!(world.count(Counter::LevelYields) > 0);
    // With a thread each they would have 16 parts in 36.
    let pages = world.measure(SECOND).records[0].cpu;
    assert!(pages >= 2 * SECOND * 16 / 36 * 9 / 10, "{pages}");
}

#[test]
fn pages_soon_pass_endless_statements_that_began_with_them() {
    let (reports, pages) = (
        repeating(20, &[read(11, HOUR)]),
        repeating(16, &[read(12, 20 * MS)]),
    );
    let world = world(TWO, [pages, reports])
        .run(3 * SECOND / 2)
        .measure(3 * SECOND);
    assert!(
        world.records[0].cpu >= 6 * SECOND * 16 / 36 * 9 / 10,
        "{}",
        world.records[0].cpu
    );
}

#[test]
fn cheap_work_gets_as_much_cpu_as_the_dear_work_that_runs() {
    let cheap = repeating(64, &[RANGE]).after(3 * SECOND);
    let world = world(DEFAULTS, [cheap, repeating(8, &[read(11, HOUR)])])
        .run(3 * SECOND)
        .measure(SECOND);
    assert!(
        world.records[0].cpu >= SECOND * 45 / 100,
        "{}",
        world.records[0].cpu
    );
}

#[test]
fn applications_share_evenly_however_they_use_transactions() {
    let in_tens = [&[BEGIN][..], &[RANGE; 10], &[COMMIT]].concat();
    for (script, user) in [
        (&[RANGE.holding()][..], 0),
        (&[RANGE.holding()], 1),
        (&in_tens, 0),
        (&in_tens, 1),
    ] {
        let sets = [
            repeating(48, script).of(user, Auto),
            repeating(48, &[RANGE]),
        ];
        let share = share(&world(DEFAULTS, sets).run(SECOND).measure(SECOND));
        assert!((40..=60).contains(&share), "{share}% for {script:?}");
    }
}

#[test]
fn users_get_equal_time_whatever_their_connections_and_priority_is_a_weight() {
    for (count, user, priority, expected) in [
        (10, 1, Auto, 35..=65),
        (10, 0, Auto, 5..=15),
        (100, 1, High, 90..=97),
        (100, 1, Low, 3..=10),
    ] {
        let sets = [
            repeating(count, &[RANGE]).of(user, priority),
            repeating(100, &[RANGE]),
        ];
        let share = share(&world(DEFAULTS, sets).run(SECOND / 2).measure(SECOND));
        assert!(
            expected.contains(&share),
            "{share}% for {count} of {priority:?}"
        );
    }
}

#[test]
fn low_waits_for_high_until_the_kickup_timer() {
    let sets = [
        repeating(1, &[POINT]).of(1, Low).after(50 * MS),
        repeating(50, &[RANGE]).of(0, High),
    ];
    let world = world(
        Config {
            kickup_timer: 100 * MS,
            ..DEFAULTS
        },
        sets,
    )
    .run(SECOND);
    assert!((100 * MS..102 * MS).contains(&world.records[0].longest_wait));
    assert!(world.count(Counter::Kickups) >= 8);
}

#[test]
fn open_transactions_go_first_and_a_light_client_passes_heavy_ones() {
    let heavy = repeating(1000, &[&[BEGIN][..], &[RANGE; 10], &[COMMIT]].concat());
    let light = repeating(1, &[BEGIN, POINT, COMMIT.think(300 * MS)]);
    let late = light.clone().of(2, Auto).after(SECOND);
    let world = world(DEFAULTS, [light, heavy, late]).run(4 * SECOND);
    assert_within(world.records[2].percentile(100), 50 * MS);
    let world = world.measure(2 * SECOND);
    assert_within(world.records[0].percentile(100), 50 * MS);
    // Were their statements taken in turn, all thousand would be open and none end before the round.
    assert!(
        self::world(
            DEFAULTS,
            [repeating(1000, &[BEGIN, RANGE, RANGE, RANGE, COMMIT])]
        )
        .run(300 * MS)
        .records[0]
            .scripts
            > 250
    );
}

#[test]
fn a_holder_that_others_wait_for_is_hurried_whatever_its_priority() {
    let holder = repeating(
        1,
        &[
            update(1).holding().think(60 * MS),
            POINT,
            POINT,
            POINT,
            POINT,
            COMMIT.think(HOUR),
        ],
    );
    let busy = repeating(96, &[RANGE]).of(2, High).after(10 * MS);
    let waiter = repeating(1, &[update(1).think(HOUR)]).after(100 * MS);
    let world = world(DEFAULTS, [waiter, holder.of(1, Low), busy]).run(SECOND / 2);
    assert_within(world.records[0].percentile(100), 30 * MS);
    assert!(world.count(Counter::Hurried) >= 3);
}

#[test]
fn a_transaction_that_never_ends_is_not_hurried_for_ever() {
    let stuck = repeating(2, &[update(0).holding().think(HOUR)]);
    let writers = clients(10, |_| {
        vec![Statement {
            command: Command::Locking,
            ..RANGE.holding()
        }]
    });
    let world = world(DEFAULTS, [writers, repeating(10, &[RANGE]), stuck])
        .run(2 * SECOND)
        .measure(SECOND);
    assert!((40..=60).contains(&share(&world)));
}

#[test]
fn hot_rows_stay_busy_with_few_waiters() {
    let hot = clients(1024, |rng| {
        vec![
            BEGIN,
            POINT,
            update(rng.u64(..8)),
            POINT.think(2 * MS),
            COMMIT,
        ]
    });
    let world = world(TWO, [hot, probes()]).run(SECOND).measure(SECOND);
    assert!(
        world.most_lock_waiters <= 128,
        "{}",
        world.most_lock_waiters
    );
    // Each of the eight is held for about 3 ms.
    assert!(
        world.records[0].scripts >= 8 * 1000 / 3 * 3 / 4,
        "{}",
        world.records[0].scripts
    );
    assert_within(world.records[1].longest_wait, 5 * MS);
    assert!(world.count(Counter::HeldForRows) > 0);
}

#[test]
fn a_busy_group_lets_fewer_wait_for_hot_rows() {
    let hot = clients(1024, |rng| {
        vec![BEGIN, POINT, update(rng.u64(..8)), POINT, COMMIT]
    });
    let world = world(DEFAULTS, [hot]).run(SECOND).measure(SECOND);
    assert!(world.most_lock_waiters <= 36, "{}", world.most_lock_waiters);
}

#[test]
fn those_held_for_hot_rows_go_in_order() {
    let hot = clients(256, |rng| {
        let steps = [BEGIN, POINT, update(rng.u64(..8)), POINT, COMMIT];
        steps.map(|step| step.think(MS / 2)).into()
    });
    let world = world(TWO, [hot]).run(SECOND).measure(2 * SECOND);
    let [median, p99] = [50, 99].map(|percent| world.records[0].percentile(percent));
    assert!(p99 <= median * 3 / 2, "{median} and {p99}");
}

#[test]
fn warm_rows_are_not_held_back() {
    let warm = clients(120, |rng| {
        vec![BEGIN, update(rng.u64(..60)).think(80 * MS), COMMIT]
    });
    let world = world(DEFAULTS, [warm]).run(SECOND).measure(4 * SECOND);
    // With a thread each, 120 clients keep two thirds of 60 rows busy.
    assert!(
        world.records[0].scripts >= 4 * 500 * 97 / 100,
        "{}",
        world.records[0].scripts
    );
}

#[test]
fn a_convoy_on_one_row_does_not_hold_back_updates_of_others() {
    let holder = repeating(1, &[update(0).holding().think(HOUR)]);
    let bystander = repeating(1, &[update(1).think(20 * MS)]).after(20 * MS);
    let world = world(
        DEFAULTS,
        [
            bystander,
            holder,
            repeating(500, &[update(0)]).after(10 * MS),
        ],
    )
    .run(SECOND / 2);
    assert_within(world.records[0].longest_wait, 100 * MS);
    assert_eq!(world.most_lock_waiters, 500);
}

#[test]
fn at_the_thread_limit_only_the_shapes_that_block_are_held_back() {
    let holder = repeating(
        1,
        &[update(0).holding().think(200 * MS), COMMIT.think(HOUR)],
    );
    let others = repeating(3, &[POINT, read(11, 5 * MS), COMMIT.think(HOUR)]).after(100 * MS);
    let admin = repeating(1, &[update(0).think(HOUR)])
        .of(0, Admin)
        .after(100 * MS);
    let waiters = repeating(140, &[update(0).think(HOUR)]).after(10 * MS);
    let world = world(
        Config {
            max_threads: 100,
            ..TWO
        },
        [others, admin, holder, waiters],
    )
    .run(SECOND);
    world.records[..3]
        .iter()
        .for_each(|record| assert_within(record.longest_wait, 15 * MS));
    assert!(world.most_engaged <= 108, "{}", world.most_engaged);
    assert_eq!(world.records[3].scripts, 140);
}

#[test]
fn at_the_transaction_limit_releases_pass_and_newcomers_do_not() {
    let nap = Statement {
        sleep: 50 * MS,
        ..POINT
    };
    let (old, new) = (repeating(20, &[nap]), repeating(20, &[nap, QUIT]));
    let releaser = repeating(1, &[COMMIT.think(20 * MS)]).after(100 * MS);
    let world = world(
        Config {
            max_transactions: 8,
            ..DEFAULTS
        },
        [old, new, releaser],
    )
    .run(SECOND)
    .measure(2 * SECOND);
    assert!(share(&world) >= 40, "{}", share(&world));
    assert!(world.records[0].scripts + world.records[1].scripts <= 8 * 41);
    assert_within(world.records[2].longest_wait, 6 * MS);
}

#[test]
fn statements_that_sleep_need_no_slot_and_unforeseen_sleeps_add_slots() {
    let write = Statement {
        command: Command::Locking,
        sleep: 5 * MS,
        ..POINT
    };
    for (statement, is_foreseen) in [
        (write, true),
        (
            Statement {
                command: Command::Read,
                ..write
            },
            false,
        ),
    ] {
        let world = world(DEFAULTS, [repeating(32, &[statement])])
            .run(SECOND / 2)
            .measure(SECOND);
        // With a thread each: 32 in 5.6 ms.
        assert!(
            world.records[0].scripts >= 5714 * 85 / 100,
            "{}",
            world.records[0].scripts
        );
        assert_eq!(world.count(Counter::SleeperStarts) > 5000, is_foreseen);
        // Those that finish stay in the poller, so few starts need a hand-off.
        assert!(world.count(Counter::Unparks) < world.count(Counter::Requests) / 2);
    }
}

#[test]
fn commits_gather_for_a_bounded_time_and_only_while_there_is_other_work() {
    let write = Statement {
        lock: None,
        ..update(0)
    };
    let transaction = [
        write.holding(),
        Statement {
            sleep: MS,
            ..COMMIT
        }
        .think(20 * MS),
    ];
    let latency = |others| {
        let world = world(
            DEFAULTS,
            [repeating(1, &transaction), repeating(others, &[POINT])],
        )
        .run(SECOND / 4)
        .measure(SECOND / 4);
        assert!(world.count(Counter::GatheredCommits) > 0);
        world.records[0].percentile(50)
    };
    assert_within(latency(0), 2 * MS);
    assert!((5 * MS..8 * MS).contains(&latency(50)), "{}", latency(50));
}

#[test]
fn an_idle_group_takes_both_cheap_and_dear_requests() {
    for statement in [RANGE, SCAN] {
        // Each set's one client is in the next group, so only the first group has any load.
        let pair = [
            repeating(1, &[statement]),
            repeating(1, &[POINT]).after(HOUR),
        ];
        let world = world(TWO, [&pair[..]; 8].concat())
            .run(SECOND / 2)
            .measure(SECOND);
        assert!(world.records.iter().map(|it| it.cpu).sum::<Nanos>() > 2 * SECOND * 9 / 10);
        assert!(world.count(Counter::Steals) > 0);
    }
}
