//! A worker that stays with a connection whose statements keep blocking.

use std::sync::atomic::Ordering::Relaxed;

use super::fake_server::{Client, DEFAULTS, Statement, Statement::*, World};
use super::fake_system::Activity::{Asleep, Computing, Preempted};
use super::rig::eventually;
use crate::pool::*;

const WRITE: Statement = Unreported(Asleep);

/// Runs a statement that takes a millisecond. Returns whether its worker then stays.
fn stays_after(world: &World, client: &Client, statement: Statement) -> bool {
    world.start(client, statement);
    stays_once_released(world, client)
}

fn stays_once_released(world: &World, client: &Client) -> bool {
    let stays = || world.machine.calls.stays.load(Relaxed);
    let (before, answered) = (stays(), client.look(|it| it.answered));
    world.machine.advance(MILLISECOND);
    client.release();
    client.wait_for_answers(answered + 1);
    eventually(|| stays() > before || client.connection().lock().phase == Phase::Parked);
    stays() > before
}

fn statements_until_stay(world: &World, client: &Client, statement: Statement) -> Option<usize> {
    (1..30).find(|_| stays_after(world, client, statement))
}

#[test]
fn only_statements_that_keep_sleeping_as_commits_do_keep_their_worker() {
    for (statement, expected) in [
        (WRITE, Some(4)),
        (Unreported(Preempted), None),
        (Reported(Wait::Sync), Some(4)),
        (Reported(Wait::DiskIo), None),
    ] {
        let mut world = World::new(DEFAULTS);
        let (client, bystander) = (world.connect(), world.connect());
        assert_eq!(
            statements_until_stay(&world, &client, statement),
            expected,
            "{statement:?}"
        );
        world.run(&bystander, Quick);
        world.run(&client, Quick);
        eventually(|| world.pool.census().engaged() == 1);
        world.finish();
    }
}

#[test]
fn nobody_stays_while_a_setting_would_hold_the_next_request_back() {
    for (config, priority) in [
        (
            Config {
                adaptive: false,
                ..DEFAULTS
            },
            Priority::Auto,
        ),
        (
            Config {
                max_transactions: 100,
                ..DEFAULTS
            },
            Priority::Auto,
        ),
        (DEFAULTS, Priority::Low),
    ] {
        let mut world = World::new(config);
        let client = world.connect_with(priority);
        assert_eq!(
            statements_until_stay(&world, &client, WRITE),
            None,
            "{config:?}"
        );
        world.finish();
    }
}

#[test]
fn a_client_that_pauses_twice_in_a_row_is_not_waited_for_for_a_while() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    for expected in [4, 1, 18] {
        assert_eq!(
            statements_until_stay(&world, &client, WRITE),
            Some(expected)
        );
        client.pause();
        world.wait_until_parked(&client);
    }
    world.finish();
}

#[test]
fn a_worker_also_stays_after_a_request_that_came_with_others() {
    let mut world = World::new(Config {
        batch_size: 4,
        ..DEFAULTS
    });
    let [writer, reader, blocker] = [(); 3].map(|()| world.connect());
    let writes = statements_until_stay(&world, &writer, WRITE).unwrap();
    writer.pause();
    world.wait_until_parked(&writer);
    world.send_together(&blocker, || {
        reader.send(Quick);
        writer.send(WRITE);
    });
    writer.wait_for(|dialogue| dialogue.begun == writes + 1);
    reader.wait_for_answers(1);
    assert!(stays_once_released(&world, &writer));
    world.finish();
}

#[test]
fn a_kill_during_a_stay_closes_the_connection() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    statements_until_stay(&world, &client, WRITE).unwrap();
    client.kill(&world.pool);
    client.pause();
    client.wait_for(|dialogue| dialogue.is_closed);
    world.finish();
}

#[test]
fn a_long_statement_during_a_stay_is_counted_in_the_end() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    statements_until_stay(&world, &client, WRITE).unwrap();
    world.start(&client, Unreported(Computing));
    world.tick(SECOND);
    world.tick(SECOND);
    assert_eq!(world.workers(Role::Long), 1);
    world.finish();
}
