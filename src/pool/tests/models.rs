//! Races, under loom. The monitor does not tick unless a model says so, so a lost wake-up shows
//! as a deadlock.

use std::sync::Arc;

use super::fake_server::{Client, DEFAULTS, Statement::*, TIMEOUT, World};
use crate::pool::*;

/// Explores `race` only; the set-up and the shutdown each take one course.
fn model(config: Config, clients: usize, race: fn(&mut World, &[Arc<Client>])) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.max_branches = 100_000;
    builder.expect_explicit_explore = true;
    builder.check(move || {
        let body = loom::thread::Builder::new()
            .stack_size(256 * 1024)
            .spawn(move || {
                let mut world = World::new(config);
                let clients: Vec<_> = (0..clients).map(|_| world.connect()).collect();
                loom::explore();
                race(&mut world, &clients);
                loom::stop_exploring();
                world.finish();
            });
        body.unwrap().join().unwrap();
    });
}

fn wait_until_closed(client: &Client) {
    client.wait_for(|dialogue| dialogue.is_closed);
}

#[test]
fn loom_a_kill_wakes_a_worker_that_is_falling_asleep() {
    model(DEFAULTS, 1, |world, clients| {
        clients[0].kill(&world.pool);
        wait_until_closed(&clients[0]);
    });
}

#[test]
fn loom_a_kill_races_with_a_request_and_its_parking() {
    model(DEFAULTS, 1, |world, clients| {
        clients[0].send(Quick);
        clients[0].kill(&world.pool);
        wait_until_closed(&clients[0]);
    });
}

#[test]
fn loom_a_request_arrives_as_another_begins_to_wait() {
    model(DEFAULTS, 2, |_, clients| {
        clients[0].send(Reported(Wait::Other));
        clients[1].send(Quick);
        clients[1].wait_for_answers(1);
        clients[0].release();
        clients[1].send(Quick);
        clients[1].wait_for_answers(2);
    });
}

#[test]
fn loom_a_resume_may_overtake_the_suspension() {
    model(DEFAULTS, 1, |world, clients| {
        clients[0].send(Suspend);
        clients[0].resume(&world.pool);
        clients[0].wait_for_answers(1);
    });
}

#[test]
fn loom_a_kill_does_not_wake_a_suspended_command() {
    model(DEFAULTS, 1, |world, clients| {
        clients[0].send(Suspend);
        clients[0].wait_for(|dialogue| dialogue.is_suspended);
        clients[0].kill(&world.pool);
        clients[0].resume(&world.pool);
        wait_until_closed(&clients[0]);
        assert_eq!(clients[0].look(|dialogue| dialogue.answered), 1);
    });
}

#[test]
fn loom_a_timeout_races_with_arriving_data() {
    model(DEFAULTS, 1, |world, clients| {
        clients[0].send(Quick);
        world.tick(TIMEOUT);
        clients[0].wait_for_answers(1);
    });
}

#[test]
fn loom_a_steal_races_with_a_kill() {
    model(
        Config {
            groups: 2,
            ..DEFAULTS
        },
        3,
        |world, clients| {
            clients[0].send(Quick);
            clients[2].send(Quick);
            clients[2].kill(&world.pool);
            wait_until_closed(&clients[2]);
            clients[0].wait_for_answers(1);
        },
    );
}

#[test]
fn loom_a_connection_changes_group_between_two_requests() {
    model(
        Config {
            groups: 2,
            ..DEFAULTS
        },
        2,
        |world, clients| {
            world.configure(|config| config.groups = 1);
            clients[1].send(Quick);
            clients[1].send(Quick);
            // The first tick also closes the groups that are spare and empty.
            world.tick(MILLISECOND);
            clients[1].wait_for_answers(2);
        },
    );
}

#[test]
fn loom_a_new_connection_races_with_the_drain_after_uninstall() {
    model(DEFAULTS, 1, |world, clients| {
        world.pool.set_serving(false);
        clients[0].send(Quit);
        wait_until_closed(&clients[0]);
        world.tick(SECOND);
        world.pool.set_serving(true);
        let client = world.connect();
        client.send(Quick);
        client.wait_for_answers(1);
    });
}

#[test]
fn loom_a_login_races_with_uninstall() {
    model(DEFAULTS, 0, |world, _| {
        let client = world.try_admit().unwrap();
        world.pool.set_serving(false);
        assert!(world.tick(SECOND).is_some(), "the monitor left a client");
        client.send(Quick);
        client.wait_for_answers(1);
    });
}

#[test]
fn loom_shutdown_races_with_a_login() {
    model(DEFAULTS, 0, |world, _| {
        let client = world.try_admit().unwrap();
        client.kill(&world.pool);
        world.pool.set_serving(false);
        wait_until_closed(&client);
        world.tick(SECOND);
    });
}

#[test]
fn loom_shutdown_races_with_a_worker_in_a_wait() {
    model(DEFAULTS, 1, |world, clients| {
        clients[0].send(Reported(Wait::Other));
        clients[0].kill(&world.pool);
        clients[0].release();
        world.pool.set_serving(false);
        world.tick(SECOND);
        wait_until_closed(&clients[0]);
    });
}

#[test]
fn loom_a_timeout_races_with_a_kill() {
    model(DEFAULTS, 1, |world, clients| {
        world.tick(TIMEOUT);
        clients[0].kill(&world.pool);
        wait_until_closed(&clients[0]);
    });
}

/// Sets a delay that applies to the client's next request, which a new connection is spared.
fn delay_next_request(world: &World, client: &Client) {
    loom::stop_exploring();
    for answers in 1..=4 {
        client.send(Quick);
        client.wait_for_answers(answers);
    }
    while client.connection().lock().phase != Phase::Parked {
        loom::thread::yield_now();
    }
    loom::explore();
    world.configure(|config| config.transaction_delay = SECOND);
}

fn wait_until_delayed(world: &World) {
    while world.pool.totals().queued(|it| it.delayed) == 0 {
        loom::thread::yield_now();
    }
}

#[test]
fn loom_a_kill_does_not_wait_for_the_transaction_delay() {
    model(DEFAULTS, 1, |world, clients| {
        delay_next_request(world, &clients[0]);
        clients[0].send(Quick);
        clients[0].kill(&world.pool);
        wait_until_closed(&clients[0]);
        assert_eq!(clients[0].look(|dialogue| dialogue.answered), 4);
    });
}

#[test]
fn loom_the_end_of_a_delay_races_with_a_kill() {
    model(DEFAULTS, 1, |world, clients| {
        delay_next_request(world, &clients[0]);
        clients[0].send(Quick);
        wait_until_delayed(world);
        let (client, pool) = (clients[0].clone(), world.pool.clone());
        let killer = loom::thread::spawn(move || client.kill(&pool));
        world.tick(SECOND);
        killer.join().unwrap();
        wait_until_closed(&clients[0]);
    });
}

#[test]
fn loom_the_end_of_a_delay_wakes_a_worker() {
    model(DEFAULTS, 1, |world, clients| {
        delay_next_request(world, &clients[0]);
        clients[0].send(Quick);
        wait_until_delayed(world);
        world.tick(SECOND);
        clients[0].wait_for_answers(5);
    });
}

#[test]
fn loom_a_kill_races_with_reading_ahead_and_a_held_reply() {
    let config = Config {
        batch_size: 2,
        ..DEFAULTS
    };
    model(config, 2, |world, clients| {
        clients[0].send(Quick);
        clients[1].send(Quick);
        clients[0].kill(&world.pool);
        wait_until_closed(&clients[0]);
        clients[1].wait_for_answers(1);
    });
}

#[test]
fn loom_held_replies_outlast_a_wait_of_their_worker() {
    model(DEFAULTS, 3, |_, clients| {
        clients[0].send(Quick);
        clients[1].send(Reported(Wait::Other));
        clients[2].send(Quick);
        clients[0].wait_for_answers(1);
        clients[2].wait_for_answers(1);
    });
}

#[test]
fn loom_a_ring_is_not_lost_on_a_monitor_that_is_falling_asleep() {
    model(DEFAULTS, 1, |world, _| {
        let runtime = world.pool.0.clone();
        runtime.alarm.ring();
        runtime.alarm.sleep(SECOND);
        let monitor = loom::thread::spawn(move || runtime.alarm.sleep(SECOND));
        world.pool.0.alarm.ring();
        monitor.join().unwrap();
    });
}

#[test]
fn loom_a_request_does_not_run_unwatched_as_the_monitor_stops_ticking() {
    model(DEFAULTS, 1, |world, clients| {
        loom::stop_exploring();
        let runtime = world.pool.0.clone();
        while !runtime.groups().all(|group| group.has_sleeper()) {
            loom::thread::yield_now();
        }
        runtime.alarm.ring();
        runtime.alarm.sleep(SECOND);
        runtime.alarm.tick_if(|| true);
        runtime.groups().for_each(|group| {
            group.end_tick(&runtime, &runtime.context());
            assert!(!group.is_watched());
        });
        loom::explore();
        clients[0].send(Unreported(Default::default()));
        if !(runtime.alarm).tick_if(|| runtime.groups().any(|group| group.is_watched())) {
            runtime.alarm.sleep(SECOND);
        }
        clients[0].release();
    });
}

#[test]
fn loom_a_new_cap_races_with_a_request_and_its_end() {
    model(DEFAULTS, 2, |world, clients| {
        clients.iter().for_each(|client| client.send(Quick));
        world.cap(Some(1));
        clients.iter().for_each(|client| client.wait_for_answers(1));
    });
}

#[test]
fn loom_a_kill_races_with_the_grant_of_a_place() {
    model(DEFAULTS, 2, |world, clients| {
        world.cap(Some(1));
        clients.iter().for_each(|client| client.send(Quick));
        clients[1].kill(&world.pool);
        clients[0].wait_for_answers(1);
        wait_until_closed(&clients[1]);
    });
}
