//! The way back out of the pool's queues, and sessions that go to a later release.

use std::sync::atomic::Ordering::SeqCst;

use super::fake_server::{DEFAULTS, Statement::*, World};
use super::fake_system::Activity;
use super::rig::eventually;
use crate::pool::*;

#[test]
fn a_pool_that_is_switched_off_starts_all_that_waits() {
    let mut world = World::new(Config {
        switches_all: true,
        adaptive: false,
        ..DEFAULTS
    });
    let clients = world.clients(2 * 20);
    world.cap(Some(10));
    world.occupy(&clients[0]);
    let (early, late) = clients[1..].split_at(20);
    let busy = Unreported(Activity::Preempted);
    early.iter().for_each(|client| client.send(busy));
    eventually(|| {
        world.tick(MILLISECOND / 100);
        world.queued() + world.pool.totals().capped() == early.len()
    });
    world.configure(|config| config.is_enabled = false);
    // No time passes, so no stall limit helps them.
    eventually(|| world.tick(MILLISECOND / 100).is_some() && world.pool.totals().capped() == 0);
    late.iter().for_each(|client| client.send(busy));
    for client in &clients {
        client.wait_for(|dialogue| dialogue.begun == 1);
    }
    clients.iter().for_each(|client| client.release());
    world.finish();
}

#[test]
fn idle_sessions_go_to_a_successor_at_once_and_busy_ones_after_their_reply() {
    let mut world = World::new(DEFAULTS);
    let [idle, busy] = [(); 2].map(|()| world.connect());
    world.start(&busy, Reported(Wait::Sleep));
    world.pool.set_serving(false);
    world.pool.give_parked();
    assert_eq!(world.pool.connections(), 2);

    world.server.has_successor.store(true, SeqCst);
    world.pool.give_parked();
    assert!(idle.look(|it| it.is_given) && !busy.look(|it| it.is_given));
    busy.release();
    busy.wait_for(|dialogue| dialogue.is_given && dialogue.answered == 1);
    eventually(|| world.pool.connections() == 0);
    world.finish();
}
