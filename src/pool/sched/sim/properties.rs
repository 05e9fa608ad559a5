//! What holds for any load and settings. The world itself checks that each request runs once.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::workload::*;
use super::world::World;
use crate::pool::sched::tuning::{DEAREST_TURN, KICKUP_INTERVAL, TICK};
use crate::pool::tests::DEFAULTS;
use crate::pool::{Config, MICROSECOND, MILLISECOND as MS, Nanos, Priority, SECOND};
use crate::shape::Command;

fn one_of<T: Clone + std::fmt::Debug + 'static>(values: &[T]) -> impl Strategy<Value = T> + use<T> {
    prop::sample::select(values.to_vec())
}

/// Few texts, so that one shape often has several costs.
fn statement(may_block: bool) -> impl Strategy<Value = Statement> {
    let text = prop::option::weighted(0.8, 10..16_u64);
    let costs = one_of(&[100 * MICROSECOND, 300 * MICROSECOND, MS, 3 * MS, 20 * MS]);
    (
        text,
        costs,
        one_of(&[0, 0, MS, 8 * MS]),
        one_of(&[0, MS / 2, 5 * MS]),
    )
        .prop_map(move |(text, cost, sleep, think)| Statement {
            text,
            cost,
            think,
            sleep: if may_block { sleep } else { 0 },
            command: if sleep == MS {
                Command::Locking
            } else {
                Command::Read
            },
            ..POINT
        })
}

/// A transaction takes one lock at most, so that none deadlocks.
fn script(may_block: bool) -> impl Strategy<Value = Vec<Statement>> {
    let body = prop::collection::vec(statement(may_block), 1..4);
    (body, 0..4_u8, 0..3_u64).prop_map(move |(body, form, row)| match form {
        0 => [&[BEGIN][..], &body, &[COMMIT]].concat(),
        1 if may_block => [&[update(row).holding()][..], &body, &[COMMIT]].concat(),
        2 => [&body[..], &[QUIT]].concat(),
        _ => body,
    })
}

type Set = (usize, u16, Priority, Vec<Statement>);

fn sets(may_block: bool, priorities: &[Priority]) -> impl Strategy<Value = Vec<Set>> + use<> {
    prop::collection::vec(
        (1..12_usize, 0..2_u16, one_of(priorities), script(may_block)),
        1..5,
    )
}

fn world(config: Config, sets: &[Set]) -> World {
    let sets = sets
        .iter()
        .map(|(count, user, priority, script)| repeating(*count, script).of(*user, *priority));
    World::new(config, sets.collect(), 1)
}

prop_compose! {
    fn config()(
        groups in 1..4_usize,
        adaptive in prop::bool::weighted(0.8),
        slots in 1..3_usize,
        max_threads in one_of(&[1, 6, 1000]),
        max_transactions in one_of(&[0, 0, 1, 5]),
        transaction_delay in one_of(&[0, 0, 7 * MS]),
        batch_size in one_of(&[1, 16, 16]),
    ) -> Config {
        Config { groups, adaptive, slots, max_threads, max_transactions, transaction_delay, batch_size, ..DEFAULTS }
    }
}

const ANY: &[Priority] = &[
    Priority::Auto,
    Priority::Auto,
    Priority::High,
    Priority::Low,
    Priority::Admin,
];

fn settings() -> ProptestConfig {
    // `PROPTEST_CASES` tries more. The seed is fixed, so that a run fails only for a change.
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() {
        ProptestConfig::default().cases
    } else {
        48
    };
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn every_request_is_answered_and_the_counts_return_to_zero(config in config(), sets in sets(true, ANY)) {
        world(config, &sets).run(SECOND / 2).drain(60 * SECOND);
    }

    #[test]
    fn no_cpu_idles_while_work_waits_for_longer_than_it_takes_to_notice(groups in 1..4_usize, sets in sets(true, ANY)) {
        let world = world(Config { groups, ..DEFAULTS }, &sets).run(SECOND);
        prop_assert!(world.longest_idle <= 3 * TICK, "{}", world.longest_idle);
    }

    /// The bounds of `docs/scheduling.md`. A round is one script of every connection.
    #[test]
    fn no_wait_is_longer_than_a_few_rounds(sets in sets(false, &[Priority::Auto, Priority::Auto, Priority::Low])) {
        let cost = |script: &[Statement]| script.iter().map(|it| it.cost).sum::<Nanos>();
        let round: Nanos = sets.iter().map(|(count, .., script)| *count as Nanos * cost(script)).sum();
        let connections: Nanos = sets.iter().map(|(count, ..)| *count as Nanos).sum();
        let users = 2;
        let normal = DEAREST_TURN * users * round + TICK;
        let low = normal + DEFAULTS.kickup_timer + connections * KICKUP_INTERVAL;
        let world = world(DEFAULTS, &sets).run(low + SECOND / 2);
        for (record, (_, _, priority, _)) in world.records.iter().zip(&sets) {
            let bound = if *priority == Priority::Low { low } else { normal };
            prop_assert!(record.longest_wait <= bound, "{} of {bound}", record.longest_wait);
        }
    }
}
