//! The settings that need a clock to show their effect.

use super::fake_server::{DEFAULTS, Statement::*, World};
use super::rig::eventually;
use crate::pool::{WorkerState::*, *};

#[test]
fn idle_workers_beyond_the_limit_exit_before_their_timeout() {
    let mut world = World::new(Config {
        max_unused_threads: 2,
        ..DEFAULTS
    });
    let clients = world.clients(5);
    clients
        .iter()
        .for_each(|client| world.start(client, Reported(Wait::Other)));
    world.settle();
    world.tick(5 * SECOND);
    clients.iter().for_each(|client| client.release());
    world.let_spare_pollers_park(5);
    let parked = world.workers(Parked);
    world.tick(3 * SECOND);
    assert!(parked > 2 && world.workers(Parked) == parked);
    world.tick(2 * SECOND);
    assert_eq!(world.workers(Parked), 2);
    world.tick(45 * SECOND);
    assert_eq!(world.workers(Parked), 2);
    world.finish();
}

#[test]
fn slots_that_the_operator_asks_for_stay_and_cost_no_ticks() {
    let mut world = World::new(Config {
        slots: 3,
        adaptive: false,
        ..DEFAULTS
    });
    let clients = world.clients(4);
    world.ticks(1);
    clients[..3].iter().for_each(|client| world.occupy(client));
    clients[3].send(Quick);
    world.ticks(20);
    assert_eq!(world.queued(), 1);
    clients[..3].iter().for_each(|client| client.release());
    clients.iter().for_each(|client| {
        client.wait_for_answers(1);
        world.wait_until_parked(client);
    });
    world.wait_until_idle();
    world.ticks(30);
    assert!(world.tick(MILLISECOND) > Some(900 * MILLISECOND));
    clients[..3].iter().for_each(|client| world.occupy(client));
    world.finish();
}

#[test]
fn a_delay_falls_on_the_start_of_a_transaction_and_takes_no_thread() {
    let mut world = World::new(Config {
        transaction_delay: 5 * SECOND,
        ..DEFAULTS
    });
    let client = world.connect();
    (0..4).for_each(|_| world.run(&client, Quick));
    client.send(Begin);
    eventually(|| world.pool.totals().queued(|it| it.delayed) == 1);
    world.tick(5 * SECOND - 1);
    assert_eq!(
        (
            world.pool.totals().queued(|it| it.delayed),
            world.pool.totals().threads()
        ),
        (1, 1)
    );
    world.ticks(8);
    client.wait_for_answers(5);
    world.run(&client, Commit);

    client.send(Quick);
    eventually(|| world.pool.totals().queued(|it| it.delayed) == 1);
    world.configure(|config| config.transaction_delay = 0);
    world.ticks(8);
    client.wait_for_answers(7);
    world.finish();
}

#[test]
fn the_classic_algorithm_kicks_up_one_request_a_group_in_ten_milliseconds() {
    let mut world = World::new(Config {
        adaptive: false,
        stall_limit: 60 * SECOND,
        ..DEFAULTS
    });
    let (blocker, plain) = (world.connect(), world.connect());
    let (low, high) = (
        world.connect_with(Priority::Low),
        world.connect_with(Priority::High),
    );
    world.occupy(&blocker);
    for client in [&plain, &low, &high] {
        client.send(Quick);
        world.tick(2 * SECOND);
    }
    world.take_started();
    blocker.release();
    low.wait_for_answers(1);
    assert_eq!(
        world.take_started(),
        [plain.number, high.number, low.number]
    );
    world.finish();
}

#[test]
fn only_an_interval_in_which_connections_came_or_went_is_reported() {
    let mut world = World::new(Config {
        report_interval: 20 * SECOND,
        ..DEFAULTS
    });
    let clients = world.clients(3);
    world.tick(0);
    clients[0].send(Quit);
    eventually(|| world.pool.connections() == 2);
    world.wait_until_idle();
    world.tick(19 * SECOND);
    world.clients(2);
    (0..3).for_each(|_| _ = world.tick(SECOND));
    world.tick(40 * SECOND);
    let expected = "5 connections opened and 1 closed in 20 s; 4 are open, on 1 workers";
    assert_eq!(world.shut_down(), [expected]);
}
