//! What must hold for the pool to scale to many cores, and one run of `cargo xtask bench scale`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::fake_server::{Client, DEFAULTS, Statement, Statement::*, World};
use super::fake_system::Activity::Preempted;
use super::rig::eventually;
use crate::pool::runtime::effort::{Contention, Effort, TOTALS};
use crate::pool::sched::tuning::TICK;
use crate::pool::{Config, Counter, MILLISECOND, Wait, WorkerState};

/// What each busy group is sent in one tick of the clock.
const BURST: usize = 32;

/// Allocations, writes to what all groups share, and locks of other groups, by workers.
fn contention(world: &World) -> [u64; 3] {
    let Contention {
        allocations,
        shared_writes,
        foreign_locks,
    } = &world.pool.0.contention;
    [allocations, shared_writes, foreign_locks].map(|count| count.load(Relaxed))
}

fn pool_of(groups: usize, connections: usize) -> (World, Vec<Arc<Client>>) {
    let mut world = World::new(Config { groups, ..DEFAULTS });
    let clients = world.clients(connections);
    world.settle();
    world.ticks(50);
    (world, clients)
}

fn burst<'a>(
    world: &mut World,
    clients: impl Iterator<Item = &'a Arc<Client>>,
    statement: Statement,
) {
    let senders: Vec<_> = clients.map(|it| (it, it.look(|it| it.answered))).collect();
    senders
        .iter()
        .for_each(|(client, _)| client.send(statement));
    world.tick(MILLISECOND);
    for (client, answered) in senders {
        client.wait_for_answers(answered + 1);
    }
}

/// Looks for 20 rounds in a row in which the workers allocate nothing and share no write. Earlier
/// ones start threads and make room in queues.
fn assert_settles(world: &mut World, mut round: impl FnMut(&mut World)) {
    let mut found = Vec::new();
    for _ in 0..20 {
        world.server.started.lock().unwrap().reserve(100_000);
        let before = contention(world);
        (0..20).for_each(|_| round(world));
        let [allocations, shared_writes] = [0, 1].map(|it| contention(world)[it] - before[it]);
        if allocations + shared_writes == 0 {
            return;
        }
        found.push((allocations, shared_writes));
    }
    panic!("allocations and shared writes: {found:?}");
}

#[test]
fn batched_statements_allocate_nothing_and_write_nothing_that_all_groups_share() {
    let (mut world, clients) = pool_of(8, 8 * BURST);
    assert_settles(&mut world, |world| burst(world, clients.iter(), Quick));
    assert!(world.pool.totals().count(Counter::BatchedReplies) > 0);
    world.finish();
}

#[test]
fn nor_do_statements_that_wait_for_a_lock_and_hand_their_slot_on() {
    let (mut world, clients) = pool_of(1, 2);
    assert_settles(&mut world, |world| {
        world.start(&clients[0], Reported(Wait::RowLock));
        world.occupy(&clients[1]);
        // With the slot taken, the worker that has waited parks.
        for client in &clients {
            client.release();
            world.wait_until_parked(client);
            world.settle();
        }
    });
    world.finish();
}

#[test]
fn nor_do_statements_that_wait_long_enough_to_be_reviewed() {
    let (mut world, clients) = pool_of(1, 3);
    assert_settles(&mut world, |world| {
        let answered = clients[2].look(|it| it.answered);
        let begun = clients[1].look(|it| it.begun);
        world.send_together(&clients[0], || {
            clients[1].send(Unreported(Preempted));
            clients[2].send(Quick);
        });
        clients[1].wait_for(|it| it.begun > begun);
        world.machine.advance(TICK);
        clients[1].release();
        clients[2].wait_for_answers(answered + 1);
        clients.iter().for_each(|it| world.wait_until_parked(it));
    });
    world.finish();
}

#[test]
fn a_group_that_wakes_up_leaves_a_ticking_monitor_alone() {
    let (mut world, clients) = pool_of(2, 2);
    assert_settles(&mut world, |world| {
        for _ in 0..3 {
            world.run(&clients[0], Quick);
            world.settle();
            world.tick(TICK / 2);
        }
        world.run(&clients[1], Quick);
        for _ in 0..3 {
            world.run(&clients[0], Quick);
            world.settle();
            world.tick(TICK / 2);
        }
    });
    world.finish();
}

#[test]
fn the_monitor_finds_a_thief_beyond_the_busy_neighbours() {
    let (mut world, clients) = pool_of(6, 7);
    world.configure(|config| config.adaptive = false);
    clients[..5].iter().for_each(|client| world.occupy(client));
    eventually(|| world.workers(WorkerState::Polling) == 1);
    clients[6].send(Quick);
    world.ticks(20);
    clients[6].wait_for_answers(1);
    assert_eq!(world.pool.totals().count(Counter::Steals), 1);
    assert!(contention(&world)[2] > 0);
    world.finish();
}

fn parameter(name: &str) -> usize {
    std::env::var(name)
        .ok()
        .and_then(|text| text.parse().ok())
        .expect(name)
}

/// It reads process-wide counts, so it must run alone.
#[test]
#[ignore = "run by `cargo xtask bench scale`"]
fn effort_for_each_statement() {
    let [groups, busy_groups, connections, statements] =
        ["GROUPS", "BUSY_GROUPS", "CONNECTIONS", "STATEMENTS"].map(parameter);
    let (mut world, clients) = pool_of(groups, connections);
    let busy = clients.iter().enumerate();
    let busy = busy.filter(|(number, _)| number % groups < busy_groups);
    let busy: Vec<_> = busy.map(|(_, client)| client).collect();
    let (mut turns, size) = (busy.into_iter().cycle(), BURST * busy_groups);
    // Queues find their sizes.
    (0..10).for_each(|_| burst(&mut world, turns.by_ref().take(size), Quick));
    *world.server.started.lock().unwrap() = Vec::with_capacity(statements);

    let totals = |world: &World| {
        let total = |effort| TOTALS[effort as usize].load(Relaxed);
        let [allocations, shared_writes, foreign_locks] = contention(world);
        [
            (
                "batched replies",
                world.pool.totals().count(Counter::BatchedReplies),
            ),
            ("workers' allocations", allocations),
            ("workers' shared writes", shared_writes),
            ("workers' locks of other groups", foreign_locks),
            ("locks", total(Effort::Lock)),
            ("wake-ups", world.machine.calls.interrupts.load(Relaxed)),
            ("polls", world.machine.calls.polls.load(Relaxed)),
            ("steal attempts", total(Effort::StealAttempt)),
            ("monitor visits", total(Effort::MonitorVisit)),
            ("thread probes", world.machine.calls.probes.load(Relaxed)),
            ("timer operations", total(Effort::TimerOperation)),
        ]
    };
    let before = totals(&world);
    for _ in 0..statements / size {
        burst(&mut world, turns.by_ref().take(size), Quick);
    }
    assert_eq!(world.take_started().len(), statements);
    for ((name, before), (_, after)) in before.into_iter().zip(totals(&world)) {
        println!("effort\t{name}\t{}", after - before);
    }
}
