//! Many long statements at once, and loads that only look like that.

use std::sync::Arc;

use super::fake_server::{Client, DEFAULTS, Statement::*, World};
use super::fake_system::Activity::{Asleep, Computing, Preempted};
use super::rig::eventually;
use crate::pool::*;

/// Returns the clients of eight statements that have just turned out long.
fn spill(world: &mut World) -> Vec<Arc<Client>> {
    let heavy = world.clients(8);
    for (index, client) in heavy.iter().enumerate() {
        world.start(client, Unreported(Computing));
        world.ticks(5);
        assert_eq!(world.workers(Role::Long), index + 1);
    }
    heavy
}

#[test]
fn known_long_statements_are_bounded_and_short_ones_pass_them() {
    let mut world = World::new(DEFAULTS);
    let (short, heavy) = (world.connect(), world.clients(12));
    for client in &heavy {
        world.start(client, Unreported(Computing));
        world.ticks(5);
        assert_eq!(world.workers(Role::Long), 1);
        client.release();
        world.wait_until_parked(client);
        eventually(|| world.workers(Role::Long) == 0);
    }
    heavy
        .iter()
        .for_each(|client| client.send(Unreported(Computing)));
    eventually(|| (world.workers(Role::Long), world.pool.queued(Lane::Long)) == (4, 8));
    world.run(&short, Quick);

    // The limit yields to statements that never end, ever more slowly.
    world.settle();
    world.ticks(82);
    eventually(|| world.workers(Role::Long) == 5);
    world.settle();
    world.ticks(120);
    assert_eq!(world.pool.queued(Lane::Long), 7);
    world.finish();
}

#[test]
fn a_queue_beside_many_long_statements_is_taken_for_a_flood_only_while_more_spill() {
    for is_spilling in [true, false] {
        let mut world = World::new(DEFAULTS);
        let (blocker, short) = (world.connect(), world.connect());
        spill(&mut world);
        world.occupy(&blocker);
        short.send(Quick);
        world.ticks(if is_spilling { 30 } else { 300 });
        blocker.release();
        if is_spilling {
            eventually(|| world.pool.queued(Lane::Long) == 1);
        } else {
            short.wait_for_answers(1);
        }
        world.finish();
    }
}

#[test]
fn a_flood_that_runs_into_a_mutex_does_not_get_a_thread_each() {
    let mut world = World::new(DEFAULTS);
    let (running, behind) = (world.clients(2), world.clients(100));
    for client in &running {
        world.start(client, Unreported(Computing));
        world.ticks(5);
    }
    world.occupy(&behind[0]);
    behind[1..]
        .iter()
        .for_each(|client| client.send(Unreported(Asleep)));
    world.ticks(20);
    behind[0].release();
    world.wait_until_parked(&behind[0]);
    eventually(|| {
        // Only once the last to start has gone to sleep, so that no time passes unused.
        let begun = behind
            .iter()
            .filter(|it| it.look(|it| it.begun > 0))
            .count();
        if world.workers(Role::Running) == 1 && begun == world.workers(Role::Blocked) + 2 {
            world.ticks(1);
        }
        world.pool.queued(Lane::Long) > 80
    });
    assert!(
        world.pool.census().total() < 16,
        "{:?}",
        world.pool.census()
    );
    world.finish();
}

#[test]
fn a_queue_that_was_taken_for_a_flood_gets_its_place_back_once_enough_have_been_short() {
    const REST: usize = 20;
    for (short, is_released) in [(7, false), (8, true)] {
        let mut world = World::new(DEFAULTS);
        let (blocker, first, rest) = (world.connect(), world.clients(short), world.clients(REST));
        let heavy = spill(&mut world);
        world.occupy(&blocker);
        first.iter().for_each(|client| client.send(Quick));
        rest.iter()
            .for_each(|client| client.send(Unreported(Preempted)));
        world.ticks(30);
        blocker.release();
        eventually(|| world.pool.queued(Lane::Long) == short + REST);

        heavy.iter().for_each(|client| client.release());
        for client in heavy.iter().chain(&first) {
            client.wait_for_answers(1);
            world.wait_until_parked(client);
        }
        eventually(|| world.workers(Role::Long) >= 4);
        world.settle();
        world.ticks(2);
        assert_eq!(world.pool.queued(Lane::Long) == 0, is_released);
        assert_eq!(world.pool.queued(Lane::Normal) > 0, is_released);
        world.finish();
    }
}
