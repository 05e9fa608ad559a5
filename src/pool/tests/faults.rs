//! Failed system calls and panics: each is logged once, and loses nothing else.

use std::sync::atomic::Ordering::Relaxed;

use super::fake_server::{DEFAULTS, Place, Statement::*, Trap, World};
use super::fake_system::Activity::Asleep;
use super::rig::eventually;
use crate::pool::*;

#[track_caller]
fn assert_one_warning(world: World, text: &str) {
    let warnings = world.shut_down();
    assert!(
        warnings.len() == 1 && warnings[0].contains(text),
        "{warnings:?}"
    );
}

#[test]
fn work_waits_for_a_thread_that_cannot_be_created_yet() {
    let mut world = World::new(DEFAULTS);
    let (sleeper, other) = (world.connect(), world.connect());
    world.server.spawn_fault.set(true);
    world.start(&sleeper, Reported(Wait::Other));
    other.send(Quick);
    let newcomer = world.try_admit().unwrap();
    world.ticks(50);
    assert_eq!(
        (world.pool.totals().threads(), world.pool.login_threads()),
        (1, 0)
    );

    world.server.spawn_fault.set(false);
    world.ticks(15);
    other.wait_for_answers(1);
    world.run(&newcomer, Quick);
    assert_one_warning(world, "cannot create a thread");
}

#[test]
fn without_a_poller_the_server_keeps_the_client() {
    let mut world = World::new(DEFAULTS);
    world.machine.new_poller_fault.set(true);
    assert!(world.try_admit().is_none());
    assert_eq!(world.pool.connections(), 0);

    world.machine.new_poller_fault.set(false);
    let client = world.try_admit().unwrap();
    world.run(&client, Quick);

    assert_one_warning(world, "cannot take a new connection");
}

#[test]
fn without_a_poller_a_resize_leaves_the_client_where_it_is() {
    let mut world = World::new(DEFAULTS);
    let (_first, second) = (world.connect(), world.connect());
    world.machine.new_poller_fault.set(true);
    world.configure(|config| config.groups = 2);
    (0..2).for_each(|_| world.run(&second, Quick));
    assert_one_warning(world, "cannot add a group");
}

#[test]
fn a_socket_that_cannot_be_armed_is_still_served() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    world.machine.arm_fault.set(true);
    for answers in 1..=3 {
        client.send(Quick);
        client.wait_for_answers(answers);
    }
    world.machine.arm_fault.set(false);
    world.run(&client, Quick);
    assert_one_warning(world, "cannot watch a connection's socket");
}

#[test]
fn polling_recovers() {
    let mut world = World::new(DEFAULTS);
    world.machine.poll_fault.set(true);
    let client = world.connect();
    client.send(Quick);
    eventually(|| !world.server.warnings.lock().unwrap().is_empty());
    world.machine.poll_fault.set(false);
    client.wait_for_answers(1);
    assert_one_warning(world, "cannot poll");
}

#[test]
fn after_a_panic_the_pool_serves_its_clients_and_takes_no_more() {
    let mut world = World::new(DEFAULTS);
    let (unlucky, other) = (world.connect(), world.connect());
    unlucky.send(Panic);
    eventually(|| !world.pool.is_serving());
    world.run(&unlucky, Quick);
    assert!(world.try_admit().is_none());
    world.run(&other, Quick);
    assert_one_warning(world, "a statement panicked");
}

#[test]
fn a_panic_between_requests_loses_neither_a_connection_nor_a_worker() {
    for place in [Place::Reading, Place::Parking] {
        let mut world = World::new(DEFAULTS);
        let (unlucky, others) = (world.connect(), world.clients(3));
        // It comes back from this wait to find its slot taken.
        world.start(&unlucky, Reported(Wait::Other));
        world.occupy(&others[0]);
        unlucky.trip(Trap(place, None));
        unlucky.release();
        unlucky.send(Quick);
        others[0].release();
        unlucky.wait_for_answers(2);
        others
            .iter()
            .for_each(|other| world.start(other, Reported(Wait::Other)));
        assert_one_warning(world, "the pool's own work panicked");
    }
}

#[test]
fn a_denied_run_state_is_logged_once_and_not_asked_for_again() {
    let mut world = World::new(DEFAULTS);
    world.machine.run_state_fault.set(true);
    let (blocked, other) = (world.connect(), world.connect());
    world.start(&blocked, Unreported(Asleep));
    other.send(Quick);
    world.ticks(12);
    other.wait_for_answers(1);
    assert_eq!(world.machine.calls.run_states.load(Relaxed), 1);
    assert_one_warning(world, "cannot read the run state");
}
