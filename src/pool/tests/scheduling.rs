//! What runs when. The clock and the monitor move only when a test ticks them.

use super::fake_server::{DEFAULTS, Statement::*, TIMEOUT, World};
use super::fake_system::Activity::{Asleep, Computing};
use super::rig::eventually;
use crate::pool::*;

const CLASSIC: Config = Config {
    adaptive: false,
    ..DEFAULTS
};

#[test]
fn light_load_needs_one_thread_and_no_wake_up() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    (0..100).for_each(|_| world.run(&client, Quick));
    assert_eq!(world.pool.census().total(), 1);
    assert_eq!(
        world
            .machine
            .calls
            .interrupts
            .load(std::sync::atomic::Ordering::Relaxed),
        0
    );
    world.finish();
}

#[test]
fn an_idle_pool_does_not_tick() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    world.occupy(&client);
    assert_eq!(world.tick(MILLISECOND), Some(MILLISECOND));
    client.release();
    eventually(|| world.workers(Role::Seeking) == 1);
    world.ticks(10);
    assert!(world.tick(MILLISECOND) > Some(900 * MILLISECOND));
    world.finish();
}

#[test]
fn holders_and_high_priority_go_first() {
    let mut world = World::new(DEFAULTS);
    let (blocker, plain, holder) = (world.connect(), world.connect(), world.connect());
    let (low, high) = (
        world.connect_with(Priority::Low),
        world.connect_with(Priority::High),
    );
    world.run(&holder, Begin);
    world.occupy(&blocker);
    world.take_started();
    let arrivals = [&plain, &low, &holder, &high];
    arrivals.iter().for_each(|client| client.send(Quick));
    blocker.release();
    low.wait_for_answers(1);
    assert_eq!(
        world.take_started(),
        [holder.number, high.number, plain.number, low.number]
    );
    world.finish();
}

#[test]
fn a_reported_wait_frees_the_seat_without_the_monitor() {
    let mut world = World::new(CLASSIC);
    let (sleeper, other) = (world.connect(), world.connect());
    world.start(&sleeper, Reported(Wait::Other));
    world.run(&other, Quick);
    assert_eq!(world.workers(Role::Waiting), 1);
    world.finish();
}

#[test]
fn waits_that_do_not_pair_up_leave_the_counts_right() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    (0..20).for_each(|_| world.run(&client, UnbalancedWaits));
    eventually(|| world.pool.census().engaged() == 1 && world.workers(Role::Seeking) == 1);
    world.finish();
}

#[test]
fn a_blocked_worker_loses_its_seat_in_two_ticks() {
    let mut world = World::new(DEFAULTS);
    let (blocked, other) = (world.connect(), world.connect());
    world.start(&blocked, Unreported(Asleep));
    other.send(Quick);
    world.ticks(2);
    other.wait_for_answers(1);
    assert_eq!(world.pool.count(Counter::UnreportedBlocks), 1);
    world.finish();
}

#[test]
fn a_preempted_worker_keeps_its_seat_until_the_stall_limit() {
    let mut world = World::new(DEFAULTS);
    let (preempted, other) = (world.connect(), world.connect());
    world.occupy(&preempted);
    other.send(Quick);
    world.ticks(499);
    assert_eq!(
        (world.pool.census().total(), world.pool.queued(Lane::Normal)),
        (1, 1)
    );
    world.ticks(1);
    other.wait_for_answers(1);
    assert_eq!(world.pool.count(Counter::Stalls), 1);
    world.finish();
}

#[test]
fn the_classic_algorithm_observes_nothing() {
    for activity in [Asleep, Computing] {
        let mut world = World::new(CLASSIC);
        let (slow, other) = (world.connect(), world.connect());
        world.start(&slow, Unreported(activity));
        other.send(Quick);
        world.ticks(499);
        assert_eq!(world.pool.census().total(), 1);
        world.ticks(11);
        other.wait_for_answers(1);
        world.finish();
    }
}

#[test]
fn an_idle_group_steals_from_a_busy_one() {
    let mut world = World::new(Config {
        groups: 2,
        ..CLASSIC
    });
    let clients = world.clients(3);
    world.settle();
    world.occupy(&clients[0]);
    clients[2].send(Quick);
    world.ticks(20);
    clients[2].wait_for_answers(1);
    assert_eq!(
        (
            world.pool.count(Counter::Steals),
            world.pool.count(Counter::Stalls)
        ),
        (1, 0)
    );
    world.finish();
}

#[test]
fn a_kill_passes_the_queue() {
    let mut world = World::new(DEFAULTS);
    let (blocker, ahead, victim) = (world.connect(), world.connect(), world.connect());
    world.occupy(&blocker);
    ahead.send(Unreported(Computing));
    victim.send(Quick);
    world.ticks(2);
    assert_eq!(world.pool.queued(Lane::Normal), 2);
    victim.kill(&world.pool);
    blocker.release();
    victim.wait_for(|dialogue| dialogue.is_closed && dialogue.answered == 0);
    world.finish();
}

#[test]
fn at_the_thread_limit_holders_and_newcomers_run_and_the_rest_trickle() {
    let mut world = World::new(Config {
        max_threads: 4,
        ..DEFAULTS
    });
    let (holder, waiters) = (world.connect(), world.clients(10));
    world.run(&holder, Begin);
    waiters
        .iter()
        .for_each(|client| client.send(Reported(Wait::Other)));
    eventually(|| {
        (
            world.workers(Role::Waiting),
            world.pool.queued(Lane::Normal),
        ) == (3, 7)
    });
    world.settle();
    assert_eq!(world.pool.census().total(), 4);

    world.run(&holder, Commit);
    let operator = world.connect();
    world.run(&operator, Quick);
    world.settle();
    world.ticks(499);
    assert_eq!(world.pool.queued(Lane::Normal), 7);
    world.ticks(3);
    eventually(|| {
        (
            world.workers(Role::Waiting),
            world.pool.queued(Lane::Normal),
        ) == (4, 6)
    });
    assert_eq!(world.pool.count(Counter::ThreadLimitHits), 1);
    let warnings = world.shut_down();
    assert!(warnings.is_empty(), "too brief to log: {warnings:?}");
}

#[test]
fn residents_count_against_no_limit() {
    let mut world = World::new(Config {
        max_threads: 2,
        ..DEFAULTS
    });
    let (client, dumps) = (world.connect(), world.clients(8));
    dumps
        .iter()
        .for_each(|dump| world.start(dump, Reported(Wait::Resident)));
    world.run(&client, Quick);
    assert_eq!(world.workers(Role::Resident), 8);
    world.finish();
}

#[test]
fn the_transaction_limit_forgets_old_transactions() {
    let mut world = World::new(Config {
        max_transactions: 2,
        ..DEFAULTS
    });
    let clients = world.clients(4);
    world.run(&clients[0], Begin);
    world.run(&clients[1], Begin);
    clients[2].send(Begin);
    clients[3].send(Begin);
    eventually(|| world.pool.queued(Lane::Normal) == 2);
    world.run(&clients[0], Commit);
    clients[2].wait_for_answers(1);
    world.settle();
    world.ticks(999);
    assert_eq!(world.pool.queued(Lane::Normal), 1);
    world.ticks(1003);
    clients[3].wait_for_answers(1);
    world.finish();
}

#[test]
fn a_burst_of_transactions_is_paced_although_no_queue_stood_before() {
    let mut world = World::new(DEFAULTS);
    let clients = world.clients(40);
    for client in &clients {
        world.run(client, Begin);
        world.run(client, Commit);
    }
    let (first, rest) = clients.split_at(32);
    first.iter().for_each(|client| world.run(client, Begin));
    rest.iter().for_each(|client| client.send(Begin));
    eventually(|| world.pool.queued(Lane::Opening) > 6);
    world.settle();
    assert!(
        rest.iter()
            .filter(|it| it.look(|it| it.answered > 2))
            .count()
            <= 1
    );
    assert!((32..=33).contains(&world.pool.admission_limit()));

    // A worker that is back from a wait keeps the CPU busy.
    world.start(&first[0], WaitThenRun);
    first[0].release();
    eventually(|| world.workers(Role::Guest) == 1);
    world.ticks(8);
    world.settle();
    assert!(world.pool.queued(Lane::Opening) > 5);
    first[0].release();

    // Nothing is ready to run, so the monitor lets the others in.
    eventually(|| {
        world.ticks(1);
        world.pool.queued(Lane::Opening) == 0
    });
    assert_eq!(world.pool.admission_limit(), 0);
    world.finish();
}

#[test]
fn a_request_postpones_the_timeout() {
    let mut world = World::new(DEFAULTS);
    let (idle, busy) = (world.connect(), world.connect());
    world.tick(TIMEOUT - 1);
    world.run(&busy, Quick);
    assert!(!idle.look(|dialogue| dialogue.is_closed));
    world.tick(1);
    idle.wait_for(|dialogue| dialogue.timed_out);
    world.tick(TIMEOUT - 2);
    world.wait_until_parked(&busy);
    world.tick(1);
    busy.wait_for(|dialogue| dialogue.timed_out);
    world.finish();
}

#[test]
fn a_resize_moves_connections_and_closes_spare_groups() {
    let mut world = World::new(Config {
        groups: 4,
        ..DEFAULTS
    });
    let clients = world.clients(8);
    for groups in [1, 8, 2] {
        world.configure(|config| config.groups = groups);
        for _move_then_use in 0..2 {
            clients.iter().for_each(|client| world.run(client, Quick));
        }
        eventually(|| {
            world.tick(SECOND / 100);
            world.pool.policy().load.open_groups == groups && world.pool.census().total() == groups
        });
    }
    world.finish();
}

#[test]
fn unused_threads_retire() {
    let mut world = World::new(DEFAULTS);
    let clients = world.clients(5);
    clients
        .iter()
        .for_each(|client| world.start(client, Reported(Wait::Other)));
    clients.iter().for_each(|client| client.release());
    eventually(|| world.workers(Role::Idle) == 5);
    world.tick(59 * SECOND);
    assert_eq!(world.pool.census().total(), 6);
    world.tick(SECOND);
    assert_eq!(world.pool.census().total(), 1);
    world.finish();
}

#[test]
fn after_uninstall_the_threads_leave_with_the_last_connection() {
    let mut world = World::new(DEFAULTS);
    let client = world.try_admit().unwrap();
    world.pool.set_serving(false);
    assert!(world.try_admit().is_none());
    assert!(world.tick(SECOND).is_some());
    world.run(&client, Quick);
    client.send(Quit);
    eventually(|| world.tick(MILLISECOND).is_none());
    assert_eq!(
        (world.pool.census().total(), world.pool.login_threads()),
        (0, 0)
    );

    world.pool.set_serving(true);
    let client = world.try_admit().unwrap();
    world.run(&client, Quick);
    world.finish();
}

#[test]
fn seats_are_added_while_requests_block_and_go_when_that_stops() {
    let mut world = World::new(DEFAULTS);
    let clients = world.clients(20);
    let mut next = clients.iter();
    for seats in [1, 2, 3, 5] {
        next.by_ref()
            .take(seats)
            .for_each(|client| world.start(client, Unreported(Asleep)));
        world.tick(2 * MILLISECOND);
    }
    // Eight more block at once, with no help from the monitor.
    next.take(8)
        .for_each(|client| world.start(client, Unreported(Asleep)));
    assert_eq!(
        (world.workers(Role::Blocked), world.workers(Role::Running)),
        (11, 8)
    );

    clients.iter().for_each(|client| client.release());
    eventually(|| {
        world.ticks(1);
        world.pool.census().engaged() == 1
    });
    world.finish();
}

#[test]
fn a_blocked_worker_that_goes_on_to_compute_counts_as_long() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    world.start(&client, BlockThenCompute);
    world.ticks(2);
    assert_eq!(world.workers(Role::Blocked), 1);
    client.release();
    client.wait_for(|dialogue| dialogue.begun == 2);
    world.ticks(10);
    assert_eq!(
        (world.workers(Role::Blocked), world.workers(Role::Long)),
        (0, 1)
    );
    world.finish();
}

#[test]
fn after_a_burst_a_transaction_starts_as_another_ends() {
    let mut world = World::new(DEFAULTS);
    let (blocker, reader, clients) = (world.connect(), world.connect(), world.clients(60));
    for client in &clients {
        world.run(client, Begin);
        world.run(client, Commit);
    }
    world.occupy(&blocker);
    clients.iter().for_each(|client| client.send(Begin));
    world.ticks(8);
    blocker.release();
    world.settle_with_backlog(Lane::Opening, 60 - 32);

    // Others are not held back, and each end lets one more in.
    world.run(&reader, Quick);
    world.run(&clients[0], Commit);
    world.settle_with_backlog(Lane::Opening, 60 - 33);

    // With nothing else to do, the group lets in more and more.
    eventually(|| {
        world.ticks(1);
        world.pool.queued(Lane::Opening) == 0
    });
    world.finish();
}

#[test]
fn a_busy_group_helps_one_whose_queue_is_much_older() {
    let mut world = World::new(Config {
        groups: 2,
        ..CLASSIC
    });
    let clients = world.clients(40);
    world.settle();
    world.occupy(&clients[0]);
    world.occupy(&clients[1]);
    clients[3].send(Quick);
    world.ticks(100);
    assert_eq!(world.pool.queued(Lane::Normal), 1);

    world.take_started();
    let own: Vec<_> = clients[2..].iter().step_by(2).collect();
    own.iter().for_each(|client| client.send(Quick));
    clients[0].release();
    own.iter().for_each(|client| client.wait_for_answers(1));
    let started = world.take_started();
    assert!(
        started[..own.len()].contains(&clients[3].number),
        "{started:?}"
    );
    world.finish();
}

#[test]
fn a_lone_connection_keeps_its_seat_for_a_disk_wait_until_the_monitor_frees_it() {
    for (config, wait, has_company, keeps_seat) in [
        (DEFAULTS, Wait::DiskIo, false, true),
        (DEFAULTS, Wait::DiskIo, true, false),
        (DEFAULTS, Wait::RowLock, false, false),
        (CLASSIC, Wait::DiskIo, false, false),
    ] {
        let mut world = World::new(config);
        let (job, other) = (world.connect(), world.connect());
        (0..20).for_each(|_| world.run(&job, Quick));
        if has_company {
            world.run(&other, Quick);
        }
        world.start(&job, Reported(wait));
        assert_eq!(world.workers(Role::Running), usize::from(keeps_seat));
        other.send(Quick);
        world.ticks(3);
        other.wait_for_answers(1 + usize::from(has_company));
        job.release();
        job.wait_for_answers(21);
        world.finish();
    }
}
