//! Commits that wait for the disk: how they are told, gathered and run.

use super::fake_server::{Client, DEFAULTS, Statement::*, World};
use super::fake_system::Activity::{self, Asleep, Computing, Preempted};
use super::rig::eventually;
use crate::pool::*;

/// Runs two transactions with slow commits, and leaves the client in its next.
fn teach(world: &World, client: &Client) {
    world.run(client, Begin);
    for _ in 0..2 {
        world.start(client, SlowCommit(Asleep));
        finish_slowly(world, client);
    }
}

fn finish_slowly(world: &World, client: &Client) {
    world.machine.advance(3 * MILLISECOND);
    client.release();
    world.wait_until_parked(client);
    world.run(client, Begin);
}

#[test]
fn slow_commits_wait_for_other_work_and_then_run_together_without_a_seat() {
    let mut world = World::new(DEFAULTS);
    let (blocker, reader, writers) = (world.connect(), world.connect(), world.clients(5));
    writers.iter().for_each(|writer| teach(&world, writer));
    world.send_together(&blocker, || {
        writers
            .iter()
            .for_each(|writer| writer.send(SlowCommit(Asleep)));
        reader.send(Quick);
    });
    // The monitor has not ticked.
    eventually(|| world.workers(Role::Blocked) == 5);
    assert_eq!(world.take_started()[0], reader.number);
    assert_eq!(world.pool.count(Counter::GatheredCommits), 5);
    world.run(&reader, Quick);
    world.finish();
}

#[test]
fn no_commit_is_kept_back_while_anyone_waits_for_a_row() {
    let mut world = World::new(DEFAULTS);
    let [blocker, reader, writer, waiter] = [(); 4].map(|()| world.connect());
    teach(&world, &writer);
    world.start(&waiter, Reported(Wait::RowLock));
    world.send_together(&blocker, || {
        // This would keep the seat for good, if it went first.
        reader.send(Unreported(Preempted));
        writer.send(Commit);
    });
    writer.wait_for_answers(6);
    assert_eq!(world.pool.count(Counter::GatheredCommits), 1);
    world.finish();
}

/// How many of six commits in a row are gathered.
fn gathered(config: Config, activity: Activity) -> u64 {
    let mut world = World::new(config);
    let [blocker, reader, writer] = [(); 3].map(|()| world.connect());
    teach(&world, &writer);
    for done in 1..=6 {
        world.send_together(&blocker, || {
            reader.send(Quick);
            writer.send(SlowCommit(activity));
        });
        writer.wait_for(|dialogue| dialogue.begun > done + 1);
        if activity == Computing {
            world.ticks(5);
        }
        finish_slowly(&world, &writer);
        reader.wait_for_answers(done);
    }
    let count = world.pool.count(Counter::GatheredCommits);
    world.finish();
    count
}

#[test]
fn a_last_statement_that_computes_or_only_lacks_a_cpu_soon_needs_a_seat_again() {
    assert_eq!(gathered(DEFAULTS, Asleep), 6);
    assert_eq!(gathered(DEFAULTS, Computing), 2);
    // Every third has a seat, is slow there too, and so starts the guessing again.
    assert_eq!(gathered(DEFAULTS, Preempted), 4);
}

#[test]
fn the_classic_algorithm_gathers_nothing() {
    assert_eq!(
        gathered(
            Config {
                adaptive: false,
                ..DEFAULTS
            },
            Asleep
        ),
        0
    );
}
