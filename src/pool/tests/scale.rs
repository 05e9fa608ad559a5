//! One run of `cargo xtask bench scale`. It reads process-wide counts, so it must run alone.

use std::sync::atomic::Ordering::Relaxed;

use super::fake_server::{DEFAULTS, Statement::Quick, World};
use crate::pool::runtime::effort::{Effort, TOTALS};
use crate::pool::{Config, MILLISECOND};

/// What each busy group is sent in one tick of the clock.
const BURST: usize = 32;

fn parameter(name: &str) -> usize {
    std::env::var(name)
        .ok()
        .and_then(|text| text.parse().ok())
        .expect(name)
}

#[test]
#[ignore = "run by `cargo xtask bench scale`"]
fn effort_for_each_statement() {
    let [groups, busy_groups, connections, statements] =
        ["GROUPS", "BUSY_GROUPS", "CONNECTIONS", "STATEMENTS"].map(parameter);
    let mut world = World::new(Config { groups, ..DEFAULTS });
    let clients = world.clients(connections);
    world.settle();
    world.ticks(50);
    let totals = |world: &World| {
        let total = |effort| TOTALS[effort as usize].load(Relaxed);
        [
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

    let busy = clients
        .iter()
        .enumerate()
        .filter(|(number, _)| number % groups < busy_groups);
    let mut turns = busy
        .map(|(_, client)| client)
        .collect::<Vec<_>>()
        .into_iter()
        .cycle();
    let burst = BURST * busy_groups;
    for _ in 0..statements / burst {
        let senders = turns
            .by_ref()
            .take(burst)
            .map(|client| (client, client.look(|it| it.answered)));
        let senders: Vec<_> = senders.collect();
        senders.iter().for_each(|(client, _)| client.send(Quick));
        world.tick(MILLISECOND);
        senders
            .iter()
            .for_each(|(client, answered)| client.wait_for_answers(answered + 1));
    }

    assert_eq!(world.take_started().len(), statements);
    for ((name, before), (_, after)) in before.into_iter().zip(totals(&world)) {
        println!("effort\t{name}\t{}", after - before);
    }
}
