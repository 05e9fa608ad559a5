//! Loads of writes that sleep until they are durable.

use super::workload::*;
use super::world::World;
use crate::pool::tests::DEFAULTS;
use crate::pool::{Counter, MICROSECOND, MILLISECOND as MS, Nanos, SECOND};
use crate::shape::Command;

fn write(sleep: Nanos) -> Statement {
    Statement {
        command: Command::Locking,
        sleep,
        ..read(20, 20 * MICROSECOND)
    }
}

fn settled(sets: impl Into<Vec<Clients>>) -> World {
    World::new(DEFAULTS, sets.into(), 1)
        .run(SECOND / 2)
        .measure(SECOND / 2)
}

#[test]
fn writes_that_always_sleep_are_seldom_checked_or_sampled() {
    let world = settled([repeating(64, &[write(40 * MS)])]);
    let requests = world.count(Counter::Requests);
    assert!(world.sleep_counts < requests / 4, "{}", world.sleep_counts);
    assert!(world.samples < requests / 4, "{}", world.samples);
}

#[test]
fn a_shape_that_stops_sleeping_is_found_out() {
    let sleepy = repeating(1, &[&[write(MS); 20][..], &[POINT.think(SECOND)]].concat());
    let world = World::new(
        DEFAULTS,
        vec![sleepy, repeating(1, &[write(0)]).after(100 * MS)],
        1,
    )
    .run(SECOND / 2);
    assert!(world.records[1].scripts > 500);
    assert!((10..40).contains(&world.count(Counter::SleeperStarts)));
    assert_eq!(world.count(Counter::HeldForFlush), 0);
}

#[test]
fn writes_beyond_a_full_flush_wait_without_a_thread() {
    let probe = repeating(1, &[POINT.think(5 * MS)]);
    let world = settled([repeating(1000, &[write(5 * MS)]), probe]);
    assert!(world.most_engaged <= 110, "{}", world.most_engaged);
    assert!(world.count(Counter::HeldForFlush) > 0);
    // 96 in each 5 ms, for half a second.
    assert!(world.records[0].scripts >= 9600 * 9 / 10);
    assert!(world.records[1].longest_wait <= 2 * MS);
}

#[test]
fn writes_that_are_stuck_hold_back_no_other() {
    let stuck = repeating(100, &[&[write(MS); 4][..], &[write(10 * SECOND)]].concat());
    let other = Statement {
        text: Some(21),
        ..write(MS)
    };
    let world = settled([repeating(1, &[other]), stuck]);
    assert!(world.records[0].scripts > 200);
}
