//! A thread group: an epoll set, its lanes, its connections and the workers that serve them.

use std::sync::atomic::{self, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use slab::Slab;

use super::commit_guess::CommonSize;
use super::connection::{Connection, Home};
use super::crew::{Census, Crew, Order, Recruit, Role};
use super::host::{Poller, ThreadKind};
use super::lane::{Lane, Queue};
use super::outbox::Outbox;
use super::stats::{Counter, Counters};
use super::sync::{AtomicUsize, Mutex, Ordering::SeqCst, fence};
use super::time::{MILLISECOND, Nanos};
use super::warnings::Warning;
use super::{Pool, worker};

/// How long to leave a seat empty after failing to create its thread.
const SPAWN_BACKOFF: Nanos = 10 * MILLISECOND;

pub struct Group {
    pub index: usize,
    pub poller: Box<dyn Poller>,
    pub lanes: [Queue; Lane::PER_GROUP],
    pub outbox: Outbox,
    pub counters: Counters,
    pub commit_size: CommonSize,
    /// Workers in a blocking poll, or about to be.
    sleepers: AtomicUsize,
    /// A copy of the crew's census, so that reading status takes no lock.
    roles: [atomic::AtomicUsize; Role::COUNT],
    state: CachePadded<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub crew: Crew,
    connections: Slab<Weak<Connection>>,
    is_watched: bool,
    spawn_after: Nanos,
}

impl State {
    pub fn connections(&self) -> usize {
        self.connections.len()
    }
}

impl Group {
    pub fn new(index: usize, poller: Box<dyn Poller>) -> Self {
        Self {
            index,
            poller,
            lanes: std::array::from_fn(|_| Queue::new()),
            outbox: Outbox::default(),
            counters: Counters::default(),
            commit_size: CommonSize::default(),
            sleepers: AtomicUsize::new(0),
            roles: Default::default(),
            state: CachePadded::default(),
        }
    }

    pub fn inspect<R>(&self, read: impl FnOnce(&State) -> R) -> R {
        read(&self.state.lock())
    }

    pub fn census(&self) -> Census {
        Census(self.roles.each_ref().map(|count| count.load(Relaxed)))
    }

    /// Those in its own lanes that are not being held back.
    pub fn ready_requests(&self) -> usize {
        let ready = |(lane, queue): (Lane, &Queue)| match lane {
            Lane::Closing => 0,
            _ if lane.is_paced() => queue.len().min(queue.allowance.left()),
            _ => queue.len(),
        };
        Lane::ALL.into_iter().zip(&self.lanes).map(ready).sum()
    }

    /// The only way to change a role, so seats are refilled and counts kept in one place.
    pub fn change<R>(self: &Arc<Self>, pool: &Arc<Pool>, edit: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let (before, was_open) = (state.crew.census(), state.crew.seats > 0);
        let result = edit(&mut state);
        let recruit = Self::fill_seat(pool, &mut state);
        let after = state.crew.census();
        for (published, count) in self.roles.iter().zip(after.0) {
            published.store(count, Relaxed);
        }
        pool.gauges
            .account((&before, was_open), (&after, state.crew.seats > 0));
        if !state.crew.is_at_rest() {
            self.mark_watched(pool, &mut state);
        }
        drop(state);
        if let Some(recruit) = recruit {
            self.call_up(pool, recruit);
        }
        result
    }

    fn fill_seat(pool: &Pool, state: &mut State) -> Option<Recruit> {
        let has_idle = state.crew.census().of(Role::Idle) > 0;
        let is_needed =
            state.crew.is_short_handed() && (has_idle || pool.system.now() >= state.spawn_after);
        is_needed.then(|| state.crew.recruit())
    }

    fn call_up(self: &Arc<Self>, pool: &Arc<Pool>, recruit: Recruit) {
        let (key, worker) = match recruit {
            Recruit::Wake(worker) => {
                self.counters.add(Counter::Wakes);
                return worker.orders.send(Order::Work);
            }
            Recruit::Spawn(key, worker) => (key, worker),
        };
        pool.make_room_for_thread();
        let (its_pool, group) = (pool.clone(), self.clone());
        let body = Box::new(move || worker::run(its_pool, group, key, worker));
        if let Err(error) = pool.host.spawn(ThreadKind::Worker, body) {
            self.remove_worker(pool, key);
            pool.warn(Warning::Spawn, &error);
        }
    }

    /// For a worker whose thread did not start or cannot go on.
    pub fn remove_worker(self: &Arc<Self>, pool: &Arc<Pool>, key: usize) {
        self.change(pool, |state| {
            state.crew.remove(key);
            state.spawn_after = pool.system.now() + SPAWN_BACKOFF;
        });
    }

    /// Ends the worker that has been idle longest, if that is since `idle_before` or earlier.
    pub fn dismiss_idle(self: &Arc<Self>, pool: &Arc<Pool>, idle_before: Nanos) -> bool {
        let dismissed = self.change(pool, |state| state.crew.dismiss(idle_before));
        dismissed
            .map(|worker| worker.orders.send(Order::Exit))
            .is_some()
    }

    /// Opens the group if it was closed.
    pub fn join(self: &Arc<Self>, pool: &Arc<Pool>, connection: Weak<Connection>) -> Home {
        let key = self.change(pool, |state| {
            state.crew.seats = state.crew.seats.max(1);
            state.connections.insert(connection)
        });
        Home {
            group: self.clone(),
            key,
            socket: None,
        }
    }

    pub fn leave(&self, key: usize) {
        self.state.lock().connections.remove(key);
    }

    /// The connection that has this token's key now, which need not be the one that was armed.
    pub fn connection(&self, token: u64) -> Option<Arc<Connection>> {
        self.state
            .lock()
            .connections
            .get(Connection::key_of(token))?
            .upgrade()
    }

    /// Runs `sleep`, which must look at the lanes before it blocks, as one of the sleepers.
    pub fn as_sleeper<R>(&self, sleep: impl FnOnce() -> R) -> R {
        self.sleepers.fetch_add(1, Relaxed);
        // Pairs with the fence in `has_sleeper_to_wake`: we see its ticket, or it sees us.
        fence(SeqCst);
        let result = sleep();
        self.sleepers.fetch_sub(1, Relaxed);
        result
    }

    /// Call after queueing work. Returns whether there was a sleeper.
    pub fn wake_sleeper(&self) -> bool {
        let has_sleeper = self.has_sleeper_to_wake();
        if has_sleeper {
            self.poller.interrupt();
        }
        has_sleeper
    }

    /// If not, any worker that goes to sleep will first see what the caller has queued.
    pub fn has_sleeper_to_wake(&self) -> bool {
        // Pairs with the fence in `as_sleeper`.
        fence(SeqCst);
        self.has_sleeper()
    }

    pub fn has_sleeper(&self) -> bool {
        self.sleepers() > 0
    }

    pub fn sleepers(&self) -> usize {
        self.sleepers.load(Relaxed)
    }

    pub fn watch(&self, pool: &Pool) {
        self.mark_watched(pool, &mut self.state.lock());
    }

    fn mark_watched(&self, pool: &Pool, state: &mut State) {
        if !std::mem::replace(&mut state.is_watched, true) {
            pool.watched.insert(self.index);
            pool.wake_monitor();
        }
    }

    pub fn unwatch_if_quiet(&self, pool: &Pool) {
        let mut state = self.state.lock();
        if state.crew.is_at_rest() && !pool.has_queued(self) && self.outbox.len() == 0 {
            state.is_watched = false;
            pool.watched.remove(self.index);
        }
    }
}
