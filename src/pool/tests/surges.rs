//! Hundreds of requests at once that each wait, and so each need a thread.

use super::fake_server::{DEFAULTS, Statement, Statement::*, World};
use super::rig::eventually;
use crate::pool::*;

const CROWD: usize = 100;

/// How many of a crowd of new connections an established one passes, when queued behind them all.
fn passed(world: &mut World, statement: Statement) -> usize {
    let (blocker, established, crowd) = (world.connect(), world.connect(), world.clients(CROWD));
    (0..4).for_each(|_| world.run(&established, Quick));
    world.occupy(&blocker);
    world.take_started();
    crowd.iter().for_each(|client| client.send(statement));
    world.ticks(2);
    established.send(Quick);
    world.ticks(30);
    blocker.release();
    established.wait_for_answers(5);
    let mut started = Vec::new();
    eventually(|| {
        world.ticks(1);
        started.extend(world.take_started());
        started.len() == CROWD + 1
    });
    let after = started.iter().rev();
    after.take_while(|&&it| it != established.number).count()
}

#[test]
fn an_established_connection_passes_a_crowd_only_if_that_piles_up() {
    for (statement, expected) in [
        (Reported(Wait::RowLock), CROWD / 2..CROWD),
        (Reported(Wait::MetadataLock), CROWD / 2..CROWD),
        (Quick, 0..1),
    ] {
        let mut world = World::new(DEFAULTS);
        let passed = passed(&mut world, statement);
        assert!(expected.contains(&passed), "{statement:?}: {passed}");
        world.finish();
    }
}

#[test]
fn those_that_have_long_been_waiting_are_no_surge() {
    let mut world = World::new(DEFAULTS);
    for client in world.clients(20) {
        world.start(&client, Reported(Wait::Sleep));
    }
    world.ticks(300);
    assert_eq!(passed(&mut world, Quick), 0);
    world.finish();
}
