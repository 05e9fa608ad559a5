//! The operator's caps and timeouts, and requests that are cancelled while they wait.

use super::fake_server::{DEFAULTS, Statement::*, World};
use super::rig::eventually;
use crate::pool::*;

#[test]
fn a_cap_holds_in_all_groups_and_serves_in_order() {
    let mut world = World::new(Config {
        groups: 3,
        ..DEFAULTS
    });
    let clients = world.clients(6);
    world.cap(Some(1));
    world.start(&clients[0], Reported(Wait::Sleep));
    for (waiting, client) in clients.iter().enumerate().skip(1) {
        client.send(Reported(Wait::Sleep));
        eventually(|| world.pool.totals().capped() == waiting);
    }
    for client in &clients {
        client.wait_for(|dialogue| dialogue.begun == 1);
        assert_eq!(world.take_started(), [client.number]);
        client.release();
    }
    world.finish();
}

#[test]
fn a_new_cap_takes_back_what_is_queued() {
    let mut world = World::new(Config {
        adaptive: false,
        ..DEFAULTS
    });
    let [blocker, queued] = [(); 2].map(|()| world.connect());
    world.occupy(&blocker);
    queued.send(Quick);
    eventually(|| world.tick(MILLISECOND).is_some() && world.queued() == 1);
    world.cap(Some(1));
    assert_eq!(world.pool.totals().capped(), 1);
    world.cap(Some(0));
    blocker.release();
    queued.wait_for_answers(1);
    assert_eq!(queued.look(|it| it.refusals.clone()), [Refusal::UserLimit]);
    world.finish();
}

#[test]
fn a_holder_passes_a_cap_only_if_all_in_it_wait_for_locks() {
    for (wait, capped) in [(Wait::RowLock, 1), (Wait::Sleep, 2)] {
        let mut world = World::new(DEFAULTS);
        let [holder, waiter, other] = [(); 3].map(|()| world.connect());
        world.run(&holder, Begin);
        world.cap(Some(1));
        world.start(&waiter, Reported(wait));
        [&other, &holder]
            .iter()
            .for_each(|client| client.send(Quick));
        eventually(|| world.pool.totals().capped() == 2);
        world.ticks(30);
        assert_eq!(world.pool.totals().capped(), capped);
        world.finish();
    }
}

#[test]
fn a_request_is_shown_after_a_while_and_refused_at_its_timeout() {
    let mut world = World::new(Config {
        queue_timeout: 50 * MILLISECOND,
        ..DEFAULTS
    });
    let [sleeper, client] = [(); 2].map(|()| world.connect());
    let admin = world.connect_with(Priority::Admin);
    world.cap(Some(1));
    world.start(&sleeper, Reported(Wait::Sleep));
    world.run(&admin, Quick);
    client.send(Quick);
    eventually(|| world.pool.totals().capped() == 1);
    world.ticks(3);
    assert!(!client.look(|it| it.is_shown));
    world.ticks(46);
    assert!(client.look(|it| it.is_shown && it.answered == 0));
    world.ticks(16);
    client.wait_for_answers(1);
    assert_eq!(
        client.look(|it| it.refusals.clone()),
        [Refusal::QueueTimeout]
    );
    world.finish();
}

#[test]
fn a_cancel_that_no_review_has_seen_still_counts() {
    let mut world = World::new(DEFAULTS);
    let [sleeper, client] = [(); 2].map(|()| world.connect());
    world.cap(Some(1));
    world.start(&sleeper, Reported(Wait::Sleep));
    client.send(Quick);
    eventually(|| world.pool.totals().capped() == 1);
    client.cancel();
    sleeper.release();
    eventually(|| world.pool.totals().refused(Refusal::Cancelled) == 1);
    assert_eq!(world.take_started(), [sleeper.number]);
    world.finish();
}
