//! When workers may put the monitor's tick off.

use std::sync::atomic::Ordering::Relaxed;

use super::fake_server::{DEFAULTS, Statement::*, World};
use super::rig::eventually;
use crate::pool::*;

/// Puts the monitor to sleep, and has a client run a statement each millisecond and a half.
/// Returns how far ahead the timer was at first, and how far it was put off.
fn put_off(is_other_group_held_up: bool) -> (Nanos, Nanos) {
    let mut world = World::new(Config {
        groups: 2,
        ..DEFAULTS
    });
    let (busy, other) = (world.connect(), world.connect());
    world.settle();
    world.run(&busy, Quick);
    world.run(&other, Quick);
    world.settle();
    let (nap, start) = (world.step(0).unwrap(), world.machine.now());
    let (alarm, timer_at) = (&world.pool.monitor_alarm, || {
        world.machine.timer_at.load(Relaxed)
    });
    // Watching the groups has rung it.
    alarm.sleep(nap, start);
    let spans = std::thread::scope(|scope| {
        scope.spawn(|| alarm.sleep(nap, start));
        eventually(|| timer_at() == nap.until);
        if is_other_group_held_up {
            world.occupy(&other);
        }
        // It stops short of the latest time, at which the timer would fire.
        for _ in 0..10 {
            world.machine.advance(MILLISECOND * 3 / 2);
            world.run(&busy, Quick);
        }
        let spans = (nap.until - start, timer_at() - start);
        alarm.ring();
        spans
    });
    world.finish();
    spans
}

#[test]
fn requests_that_keep_starting_put_the_tick_off_up_to_a_limit() {
    assert_eq!(put_off(false), (2 * MILLISECOND, 16 * MILLISECOND));
}

#[test]
fn a_busy_group_does_not_hide_one_that_is_held_up() {
    assert_eq!(put_off(true), (2 * MILLISECOND, 2 * MILLISECOND));
}
