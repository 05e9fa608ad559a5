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
}
