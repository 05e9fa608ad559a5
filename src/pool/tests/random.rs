//! Seeded random clients and settings: every request runs exactly once, none starves, and all
//! counts return to zero. The fake session checks that only one thread serves it at a time.

use fastrand::Rng;

use super::fake_server::{Client, DEFAULTS, Statement, Statement::*, World};
use super::fake_system::Activity::{Asleep, Computing, Preempted};
use super::rig::{eventually, pause};
use crate::pool::*;

const STATEMENTS: [Statement; 18] = [
    BlockThenCompute,
    WaitThenRun,
    Quick,
    Quick,
    Begin,
    Begin,
    Commit,
    SlowCommit(Asleep),
    SlowCommit(Asleep),
    SlowCommit(Computing),
    Suspend,
    UnbalancedWaits,
    Reported(Wait::Other),
    Reported(Wait::RowLock),
    Reported(Wait::Resident),
    Unreported(Asleep),
    Unreported(Computing),
    Unreported(Preempted),
];

fn random_config(rng: &mut Rng) -> Config {
    Config {
        groups: rng.usize(1..6),
        adaptive: rng.u8(..4) > 0,
        oversubscribe: rng.usize(1..4),
        max_threads: rng.choice([1, 3, 8, 1000]).unwrap(),
        stall_limit: rng.u64(10..60) * MILLISECOND,
        idle_timeout: rng.u64(1..3) * SECOND,
        max_transactions: rng.choice([0, 0, 1, 4]).unwrap(),
        long_transaction: 20 * MILLISECOND,
        slots: rng.usize(1..4),
        max_unused_threads: rng.choice([0, 2, usize::MAX]).unwrap(),
        kickup_timer: rng.choice([0, 20, 1000]).unwrap() * MILLISECOND,
        transaction_delay: rng.choice([0, 0, 3, 30]).unwrap() * MILLISECOND,
        batch_size: rng.choice([1, 3, 16]).unwrap(),
        queue_timeout: rng.choice([0, 0, 10]).unwrap() * MILLISECOND,
        is_dry_run: rng.u8(..5) == 0,
        ..DEFAULTS
    }
}

/// Lets whatever the client is in the middle of go on.
fn nudge(world: &World, client: &Client) {
    client.release();
    if client.look(|dialogue| dialogue.awaits_resume()) {
        client.resume(&world.pool);
    }
}

fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(random_config(&mut rng));
    world
        .server
        .timeout
        .store(Nanos::MAX, std::sync::atomic::Ordering::SeqCst);
    let priorities = [
        Priority::Auto,
        Priority::Auto,
        Priority::High,
        Priority::Low,
    ];
    let mut clients: Vec<_> = (0..16)
        .map(|index| (world.connect_with(priorities[index % 4]), 0))
        .collect();
    let mut killed = Vec::new();
    for _ in 0..1500 {
        let index = rng.usize(..clients.len());
        let (client, sent) = &mut clients[index];
        match rng.u8(..100) {
            0 => world.configure(|config| *config = random_config(&mut rng)),
            1 => {
                client.kill(&world.pool);
                killed.push(
                    std::mem::replace(&mut clients[index], (world.try_admit().unwrap(), 0)).0,
                );
            }
            2 => {
                // UNINSTALL, for a tick.
                world.pool.set_serving(false);
                world.tick(MILLISECOND);
                world.pool.set_serving(true);
            }
            3 => {
                // A pipeline.
                (0..6).for_each(|_| client.send(Unreported(Asleep)));
                *sent += 6;
            }
            4 => client.fill_socket(),
            5 => world.cap(rng.choice([None, None, Some(0), Some(1), Some(4)]).unwrap()),
            6 => client.cancel(),
            7..25 => drop(world.tick(MILLISECOND)),
            25..50 => {
                client.send(rng.choice(STATEMENTS).unwrap());
                *sent += 1;
            }
            _ => nudge(&world, client),
        }
        if rng.u8(..8) == 0 {
            pause();
        }
    }
    eventually(|| {
        world.tick(10 * MILLISECOND);
        clients
            .iter()
            .map(|(client, _)| client)
            .chain(&killed)
            .for_each(|client| nudge(&world, client));
        clients
            .iter()
            .all(|(client, sent)| client.look(|dialogue| dialogue.answered) == *sent)
            && killed
                .iter()
                .all(|client| client.look(|dialogue| dialogue.is_closed))
    });
    // Shutdown finds requests in every state that a kill can end.
    for (client, _) in &clients {
        client.send(rng.choice([Quick, Begin, Reported(Wait::RowLock)]).unwrap());
    }
    let pool = world.pool.clone();
    let warnings = world.shut_down();
    let open = pool.totals().count(Counter::ConnectionsStarted)
        - pool.totals().count(Counter::ConnectionsClosed);
    assert_eq!(open, 0, "seed {seed}");
    assert!(
        warnings
            .iter()
            .all(|it| it.contains("thread_pool_max_threads")),
        "seed {seed}: {warnings:?}"
    );
}

#[test]
fn every_request_is_answered_once_whatever_the_settings() {
    for seed in 0..40 {
        println!("seed {seed}");
        run(seed);
    }
}
