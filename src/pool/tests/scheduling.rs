//! What runs when. The clock and the monitor move only when a test ticks them.

use super::fake_server::{DEFAULTS, Place, Statement::*, TIMEOUT, Trap, World};
use super::fake_system::Activity::{Asleep, Computing};
use super::rig::eventually;
use crate::pool::sched::Work;
use crate::pool::{WorkerState::*, *};

const CLASSIC: Config = Config {
    adaptive: false,
    ..DEFAULTS
};

#[test]
fn light_load_needs_one_thread_and_no_wake_up() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    (0..100).for_each(|_| world.run(&client, Quick));
    assert_eq!(world.pool.totals().threads(), 1);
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
    eventually(|| world.workers(Polling) == 1);
    world.ticks(15);
    assert!(world.tick(MILLISECOND) > Some(900 * MILLISECOND));
    world.finish();
}

#[test]
fn a_reported_wait_frees_the_slot_without_the_monitor() {
    let mut world = World::new(CLASSIC);
    let (sleeper, other) = (world.connect(), world.connect());
    world.start(&sleeper, Reported(Wait::Other));
    world.run(&other, Quick);
    assert_eq!(world.workers(Waiting), 1);
    world.finish();
}

#[test]
fn waits_that_do_not_pair_up_leave_the_counts_right() {
    let mut world = World::new(Config {
        max_threads: 50,
        ..DEFAULTS
    });
    let client = world.connect();
    (0..20).for_each(|_| world.run(&client, UnbalancedWaits));
    eventually(|| world.pool.0.context().load.engaged == 1 && world.workers(Polling) == 1);
    world.finish();
}

#[test]
fn a_blocked_worker_loses_its_slot_in_two_ticks() {
    let mut world = World::new(DEFAULTS);
    let (blocked, other) = (world.connect(), world.connect());
    world.start(&blocked, Unreported(Asleep));
    other.send(Quick);
    world.ticks(2);
    other.wait_for_answers(1);
    assert_eq!(world.pool.totals().count(Counter::UnreportedBlocks), 1);
    world.finish();
}

#[test]
fn a_preempted_worker_keeps_its_slot_until_the_stall_limit() {
    let mut world = World::new(DEFAULTS);
    let (preempted, other) = (world.connect(), world.connect());
    world.occupy(&preempted);
    other.send(Quick);
    world.ticks(499);
    assert_eq!(world.pool.totals().threads(), 1);
    world.ticks(1);
    other.wait_for_answers(1);
    assert_eq!(world.pool.totals().count(Counter::Stalls), 1);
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
        assert_eq!(world.pool.totals().threads(), 1);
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
            world.pool.totals().count(Counter::Steals),
            world.pool.totals().count(Counter::Stalls)
        ),
        (1, 0)
    );
    world.finish();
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
    assert_eq!(world.workers(Resident), 8);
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
    eventually(|| world.queued() == 2);
    world.run(&clients[0], Commit);
    clients[2].wait_for_answers(1);
    world.settle();
    world.ticks(999);
    assert_eq!(world.queued(), 1);
    world.ticks(1010);
    clients[3].wait_for_answers(1);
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
fn a_request_that_arrives_after_its_group_has_closed_is_not_left_queued() {
    let mut world = World::new(Config {
        groups: 2,
        ..DEFAULTS
    });
    let (_stays, goes) = (world.connect(), world.connect());
    // A worker has read it, and is preempted before it tells the scheduler.
    let connection = goes.connection();
    let request = connection.queue(&mut connection.lock(), Task::Request, Work::Unreadable, 0);
    goes.kill(&world.pool);
    world.configure(|config| config.groups = 1);
    eventually(|| {
        world.tick(SECOND);
        world.pool.0.context().load.open_groups == 1
    });

    let (runtime, group) = (&world.pool.0, connection.lock().home.group.clone());
    let cx = &runtime.context();
    group.change(runtime, cx, |state| state.scheduler.arrive(request, cx));
    eventually(|| world.pool.totals().waiting() == 0);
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
            world.pool.0.context().load.open_groups == groups
                && world.pool.totals().threads() == groups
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
    world.let_spare_pollers_park(5);
    world.tick(50 * SECOND);
    assert_eq!(world.pool.totals().threads(), 6);
    world.tick(10 * SECOND);
    assert_eq!(world.pool.totals().threads(), 1);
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
        (world.pool.totals().threads(), world.pool.login_threads()),
        (0, 0)
    );

    world.pool.set_serving(true);
    let client = world.try_admit().unwrap();
    world.run(&client, Quick);
    world.finish();
}

#[test]
fn a_blocked_worker_that_goes_on_to_compute_counts_as_long() {
    let mut world = World::new(DEFAULTS);
    let client = world.connect();
    world.start(&client, BlockThenCompute);
    world.ticks(2);
    assert_eq!(world.workers(Blocked), 1);
    client.release();
    client.wait_for(|dialogue| dialogue.begun == 2);
    world.ticks(20);
    assert_eq!((world.workers(Blocked), world.workers(Long)), (0, 1));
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
    assert_eq!(world.queued(), 1);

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
fn high_priority_and_holders_go_first_and_low_last() {
    let mut world = World::new(DEFAULTS);
    let [blocker, plain, holder] = [(); 3].map(|()| world.connect());
    let [low, high] = [Priority::Low, Priority::High].map(|it| world.connect_with(it));
    world.run(&holder, Begin);
    world.send_together(&blocker, || {
        [&low, &plain, &holder, &high]
            .iter()
            .for_each(|client| client.send(Quick))
    });
    low.wait_for_answers(1);
    assert_eq!(
        world.take_started(),
        [holder.number, high.number, plain.number, low.number]
    );
    world.finish();
}

#[test]
fn a_kill_passes_the_queue() {
    let mut world = World::new(CLASSIC);
    let [blocker, ahead, victim] = [(); 3].map(|()| world.connect());
    world.occupy(&blocker);
    ahead.send(Unreported(Computing));
    victim.send(Quick);
    world.ticks(10);
    assert_eq!(world.queued(), 2);
    victim.kill(&world.pool);
    blocker.release();
    victim.wait_for(|dialogue| dialogue.is_closed && dialogue.answered == 0);
    world.finish();
}

#[test]
fn at_the_thread_limit_what_blocks_trickles_and_the_rest_runs() {
    for config in [DEFAULTS, CLASSIC] {
        let mut world = World::new(Config {
            max_threads: 4,
            ..config
        });
        let ([holder, bystander, admin], waiters) = (
            [Priority::Auto, Priority::Auto, Priority::Admin].map(|it| world.connect_with(it)),
            world.clients(10),
        );
        world.run(&holder, Begin);
        waiters.iter().for_each(|client| world.run(client, Quick));
        waiters
            .iter()
            .for_each(|client| client.send(Reported(Wait::Other)));
        eventually(|| (world.workers(Waiting), world.queued()) == (3, 7));
        world.settle();
        assert_eq!(world.pool.totals().threads(), 4);

        world.run(&holder, Commit);
        // The classic pool reads no text, and lets a new login pass instead.
        let other = if config.adaptive {
            bystander
        } else {
            world.connect()
        };
        world.run(&other, Quick);
        world.settle();
        world.ticks(499);
        assert_eq!(world.queued(), 7);
        world.ticks(10);
        eventually(|| (world.workers(Waiting), world.queued()) == (4, 6));
        world.start(&admin, Reported(Wait::Other));
        assert_eq!(world.pool.totals().count(Counter::ThreadLimitHits), 1);
        let warnings = world.shut_down();
        assert!(warnings.is_empty(), "too brief to log: {warnings:?}");
    }
}

#[test]
fn a_worker_that_blocks_between_requests_holds_up_only_the_connection_in_hand() {
    for (config, place, ticks) in [
        (DEFAULTS, Place::Reading, 5),
        (DEFAULTS, Place::Parking, 5),
        (CLASSIC, Place::Parking, 510),
    ] {
        let mut world = World::new(config);
        let (blocker, stuck, others) = (world.connect(), world.connect(), world.clients(5));
        stuck.trip(Trap(place, Some(Asleep)));
        world.send_together(&blocker, || {
            [&stuck]
                .into_iter()
                .chain(&others)
                .for_each(|client| client.send(Quick))
        });
        stuck.wait_for(|dialogue| dialogue.begun == 1);
        world.ticks(ticks);
        others.iter().for_each(|client| client.wait_for_answers(1));
        stuck.release();
        stuck.wait_for_answers(1);
        world.finish();
    }
}
