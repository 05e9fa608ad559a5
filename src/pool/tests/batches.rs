//! Replies that a group with a backlog holds, to send them together.

use std::sync::Arc;

use super::fake_server::{Client, DEFAULTS, Statement, Statement::*, World};
use super::fake_system::Activity::{Asleep, Computing, Preempted};
use super::rig::eventually;
use crate::pool::*;

const BATCHING: Config = Config {
    batch_size: 4,
    ..DEFAULTS
};
/// Keeps the slot, so that the test can look at the replies before it.
const PAUSE: Statement = Unreported(Preempted);

/// Queues a statement of each client, and then `more` quick ones of others.
fn queue(world: &mut World, statements: &[(&Arc<Client>, Statement)], more: usize) {
    let (blocker, others) = (world.connect(), world.clients(more));
    world.send_together(&blocker, || {
        for (client, statement) in statements {
            client.send(*statement);
        }
        others.iter().for_each(|other| other.send(Quick));
    });
}

/// Runs so many quick statements and then `next`, which lasts, ahead of `more`.
fn run_up_to(world: &mut World, quick: usize, next: Statement, more: usize) -> Vec<Arc<Client>> {
    let (clients, last) = (world.clients(quick), world.connect());
    let mut statements: Vec<_> = clients.iter().map(|client| (client, Quick)).collect();
    statements.push((&last, next));
    queue(world, &statements, more);
    last.wait_for(|dialogue| dialogue.begun == 1);
    clients
}

fn answered(clients: &[Arc<Client>]) -> usize {
    let each = clients.iter().map(|it| it.look(|it| it.answered));
    each.sum()
}

#[test]
fn replies_wait_until_the_batch_is_full_or_as_long_as_the_backlog() {
    let classic = Config {
        adaptive: false,
        ..BATCHING
    };
    let unbatched = Config {
        batch_size: 1,
        ..DEFAULTS
    };
    for (config, quick, more, sent, batched) in [
        (BATCHING, 3, 10, 0, 0),
        (BATCHING, 6, 10, 4, 4),
        (BATCHING, 3, 3, 0, 0),
        (BATCHING, 3, 2, 3, 3),
        (BATCHING, 1, 0, 1, 0),
        (unbatched, 3, 10, 3, 0),
        (classic, 3, 10, 3, 0),
    ] {
        let mut world = World::new(config);
        let clients = run_up_to(&mut world, quick, PAUSE, more);
        let found = (
            answered(&clients),
            world.pool.totals().count(Counter::BatchedReplies),
        );
        assert_eq!(found, (sent, batched), "{quick} ahead of {more}");
        world.finish();
    }
}

#[test]
fn a_batch_goes_after_a_millisecond() {
    for (lasted, sent) in [(MILLISECOND - 1, 0), (MILLISECOND, 1)] {
        let mut world = World::new(BATCHING);
        let [first, second, third] = [(); 3].map(|()| world.connect());
        let statements = [(&first, Quick), (&second, PAUSE), (&third, PAUSE)];
        queue(&mut world, &statements, 10);
        second.wait_for(|dialogue| dialogue.begun == 1);
        world.machine.advance(lasted);
        second.release();
        third.wait_for(|dialogue| dialogue.begun == 1);
        assert_eq!(answered(&[first]), sent);
        world.finish();
    }
}

#[test]
fn a_statement_that_does_not_end_keeps_no_reply_back() {
    for next in [
        Reported(Wait::RowLock),
        Unreported(Asleep),
        Unreported(Computing),
    ] {
        let mut world = World::new(BATCHING);
        let clients = run_up_to(&mut world, 2, next, 10);
        world.ticks(6);
        eventually(|| answered(&clients) == 2);
        world.finish();
    }
}

#[test]
fn the_monitor_sends_what_no_worker_comes_for() {
    let mut world = World::new(BATCHING);
    let clients = run_up_to(&mut world, 2, PAUSE, 10);
    world.ticks(19);
    assert_eq!(answered(&clients), 0);
    world.ticks(2);
    assert_eq!(answered(&clients), 2);
    world.finish();
}

#[test]
fn a_session_of_high_priority_is_answered_at_once() {
    let mut world = World::new(BATCHING);
    let (high, next) = (world.connect_with(Priority::High), world.connect());
    queue(&mut world, &[(&high, Quick), (&next, PAUSE)], 10);
    next.wait_for(|dialogue| dialogue.begun == 1);
    assert_eq!(answered(&[high]), 1);
    world.finish();
}

#[test]
fn a_reply_outlasts_a_full_socket_and_a_kill() {
    let mut world = World::new(BATCHING);
    let [slow, killed, next] = [(); 3].map(|()| world.connect());
    slow.fill_socket();
    let statements = [(&slow, Quick), (&killed, Quick), (&next, PAUSE)];
    queue(&mut world, &statements, 10);
    next.wait_for(|dialogue| dialogue.begun == 1);
    killed.kill(&world.pool);
    next.release();
    killed.wait_for(|dialogue| dialogue.is_closed);
    assert_eq!(answered(&[killed]), 1);
    slow.wait_for_answers(1);
    world.run(&slow, Quick);
    world.finish();
}
