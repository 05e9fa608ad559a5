//! A thread group: an epoll set, a scheduler, its connections and its workers' threads.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;
use slab::Slab;

use super::connection::{Connection, Entry, Home};
use super::gauges::Share;
use super::ledger::{Label, Ledger, Tally};
use super::lifecycle::{Arrival, Served};
use super::stealing::{self, Notice};
use super::sync::{AtomicBool, AtomicUsize, Fifo, Mailbox, Mutex, Order, Ordering::SeqCst, fence};
use super::warnings::Warning;
use super::{Runtime, effort, worker};
use crate::pool::host::{Patience, Poller, Probe, ThreadKind};
use crate::pool::sched::{Context, Counter, Request, Scheduler, Wake};
use crate::pool::time::{MILLISECOND, Nanos};
use crate::shape::{Scratch, ShapeId, User};

/// Keeps a system call that fails, or code that panics, from spinning.
pub const BACKOFF: Nanos = 10 * MILLISECOND;

pub struct Group {
    pub index: usize,
    pub poller: Box<dyn Poller>,
    pub notice: CachePadded<Notice>,
    /// The monitor visits it each tick. Written under the lock.
    is_watched: AtomicBool,
    /// From threads that must not wait for the lock: kills, resumes and timeouts.
    inbox: Fifo<Request<Entry>>,
    /// Raised after a push, so that nobody looks for what a preempted thread has yet to put in.
    inbox_len: AtomicUsize,
    /// Workers in a blocking poll, or about to be.
    sleepers: AtomicUsize,
    state: CachePadded<Mutex<State>>,
}

/// The part of a worker that other threads use without the group's lock.
pub struct Thread {
    pub orders: Mailbox<Order>,
    pub probe: OnceLock<Box<dyn Probe>>,
}

/// Tokens and replies wait here and not with a worker, so one that blocks holds up only the one in hand.
#[derive(Default)]
pub struct State {
    pub scheduler: Scheduler<Entry>,
    pub replies: VecDeque<Served>,
    pub ledger: Ledger,
    readable: VecDeque<u64>,
    connections: Slab<Weak<Connection>>,
    /// By the scheduler's keys.
    threads: Vec<Option<Arc<Thread>>>,
    share: Share,
    spawn_after: Nanos,
}

impl State {
    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    pub fn thread(&self, worker: usize) -> Option<Arc<Thread>> {
        self.threads.get(worker)?.clone()
    }

    pub fn note_poll(&mut self, worker: Option<usize>, tokens: &mut Vec<u64>, now: Nanos) {
        self.scheduler.polled(worker, tokens.len(), now);
        self.readable.extend(tokens.drain(..));
    }

    /// The next token, and the connection that has its key now, which need not be the one that was armed.
    pub fn take_readable(&mut self) -> Option<(Arc<Connection>, u64)> {
        let token = self.readable.pop_front()?;
        Some((
            self.connections.get(Connection::key_of(token))?.upgrade()?,
            token,
        ))
    }

    pub fn arrive(&mut self, arrival: Arrival, scratch: &Scratch, cx: &Context) {
        let label = |text| {
            let names = arrival.names.clone();
            Arc::new(Label { names, text })
        };
        let user = self.ledger.users.row(arrival.user, |_| false);
        user.label.get_or_insert_with(|| label(String::new()));
        if let Some(shape) = arrival.shape {
            let in_use = |shape| self.scheduler.workers().is_tied_up_by(shape);
            let row = self.ledger.shapes.row(shape, in_use);
            row.label.get_or_insert_with(|| label(scratch.text()));
        }
        (arrival.counter).inspect(|&counter| self.scheduler.counters.add(counter));
        if let Some(request) = arrival.request {
            self.scheduler.arrive(request, cx);
        }
    }

    pub fn charge(&mut self, user: User, shape: Option<ShapeId>, tally: Tally) {
        self.ledger.users.row(user, |_| false).tally += tally;
        if let Some(shape) = shape {
            let in_use = |shape| self.scheduler.workers().is_tied_up_by(shape);
            self.ledger.shapes.row(shape, in_use).tally += tally;
        }
    }

    fn thread_to_wake(&mut self, wake: Wake) -> Option<Arc<Thread>> {
        match wake {
            Wake::Interrupt => None,
            Wake::Unpark(worker) => self.thread(worker),
            Wake::Spawn(worker) => {
                self.threads
                    .resize(self.threads.len().max(worker + 1), None);
                let (orders, probe) = (Mailbox::new(), OnceLock::new());
                Some(
                    self.threads[worker]
                        .insert(Arc::new(Thread { orders, probe }))
                        .clone(),
                )
            }
        }
    }
}

impl Group {
    pub fn new(index: usize, poller: Box<dyn Poller>) -> Self {
        Self {
            index,
            poller,
            notice: CachePadded::default(),
            is_watched: AtomicBool::new(false),
            inbox: Fifo::new(),
            inbox_len: AtomicUsize::new(0),
            sleepers: AtomicUsize::new(0),
            state: CachePadded::default(),
        }
    }

    pub fn inspect<R>(&self, read: impl FnOnce(&State) -> R) -> R {
        read(&self.state.lock())
    }

    /// The only way to tell the scheduler of an event, so that what it then needs is done in one place.
    pub fn change<R>(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        cx: &Context,
        edit: impl FnOnce(&mut State) -> R,
    ) -> R {
        effort::note_change(self.index);
        let mut guard = self.state.lock();
        let state = &mut *guard;
        // Pairs with the release in `post`.
        while self.inbox_len.load(Acquire) > 0 {
            self.inbox_len.fetch_sub(1, Relaxed);
            self.inbox
                .pop()
                .into_iter()
                .for_each(|request| state.scheduler.arrive(request, cx));
        }
        let result = edit(state);
        let wake = state.scheduler.wake(cx.now >= state.spawn_after, cx);
        let thread = wake.and_then(|wake| state.thread_to_wake(wake));
        (runtime.gauges).account(&mut state.share, &state.scheduler, &cx.config);
        let news = stealing::publish(self, &state.scheduler, cx);
        if !self.is_watched() && !state.scheduler.is_at_rest(cx) {
            self.is_watched.store(true, Relaxed);
            runtime.alarm.ring_unless_ticking();
        }
        drop(guard);
        match (wake, thread) {
            (Some(Wake::Interrupt), _) => self.poller.interrupt(),
            (Some(Wake::Spawn(key)), Some(thread)) => self.spawn(runtime, key, thread, cx),
            (_, Some(thread)) => thread.orders.send(Order::Work),
            _ => {}
        }
        stealing::call_neighbour(runtime, self, news);
        result
    }

    fn spawn(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        key: usize,
        thread: Arc<Thread>,
        cx: &Context,
    ) {
        // At the limit, a thread that is parked in one group gives way to one needed in another.
        if runtime.gauges.workers() > cx.config.max_threads {
            runtime
                .groups()
                .any(|group| group.retire_parked(runtime, Nanos::MAX, cx));
        }
        let (its_runtime, group) = (runtime.clone(), self.clone());
        let body = Box::new(move || worker::run(its_runtime, group, key, thread));
        if let Err(error) = runtime.host.spawn(ThreadKind::Worker, body) {
            self.remove_worker(runtime, key, cx);
            runtime.warn(Warning::Spawn, &error);
        }
    }

    /// For a worker whose thread did not start or cannot go on. The monitor starts the next,
    /// since a thread of its own would inherit what makes it unfit.
    pub fn remove_worker(self: &Arc<Self>, runtime: &Arc<Runtime>, key: usize, cx: &Context) {
        self.change(runtime, cx, |state| {
            state.scheduler.remove_worker(key, cx.now);
            (state.threads[key], state.spawn_after) = (None, cx.now + BACKOFF);
        });
    }

    /// Ends the worker that has been parked longest, if that is since `before` or earlier.
    pub fn retire_parked(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        before: Nanos,
        cx: &Context,
    ) -> bool {
        let thread = self.change(runtime, cx, |state| {
            state.threads[state.scheduler.retire_worker(before)?].take()
        });
        thread
            .map(|thread| thread.orders.send(Order::Exit))
            .is_some()
    }

    /// Opens the group if it was closed.
    pub fn join(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        connection: Weak<Connection>,
        is_new: bool,
        cx: &Context,
    ) -> Home {
        let key = self.change(runtime, cx, |state| {
            state.scheduler.open();
            state
                .scheduler
                .counters
                .add_if(Counter::ConnectionsStarted, is_new);
            state.connections.insert(connection)
        });
        Home {
            group: self.clone(),
            key,
            socket: None,
        }
    }

    pub fn leave(&self, key: usize, has_closed: bool) {
        let mut state = self.state.lock();
        state.connections.remove(key);
        state
            .scheduler
            .counters
            .add_if(Counter::ConnectionsClosed, has_closed);
    }

    /// Queues a request from any thread, without the lock.
    pub fn post(&self, request: Request<Entry>) {
        self.inbox.push(request);
        self.inbox_len.fetch_add(1, Release);
        self.wake_sleeper();
    }

    /// Returns whether there was one. If not, any worker that goes to sleep will first see what
    /// the caller has posted.
    pub fn wake_sleeper(&self) -> bool {
        // Pairs with the fence in `sleep`.
        fence(SeqCst);
        let has_sleeper = self.has_sleeper();
        if has_sleeper {
            self.poller.interrupt();
        }
        has_sleeper
    }

    pub fn has_sleeper(&self) -> bool {
        self.sleepers.load(Relaxed) > 0
    }

    /// Polls until something arrives, unless something is posted or `has_other_work`.
    pub fn sleep(
        &self,
        runtime: &Runtime,
        tokens: &mut Vec<u64>,
        spin: Nanos,
        has_other_work: impl FnOnce() -> bool,
    ) {
        let others = self.sleepers.fetch_add(1, Relaxed);
        // Pairs with the fence in `wake_sleeper`: we see its request, or it sees us.
        fence(SeqCst);
        let result = if self.inbox_len.load(Relaxed) > 0 || has_other_work() {
            self.poller.poll(tokens, usize::MAX, Patience::None)
        } else {
            // The kernel wakes other sleepers for the other events, more cheaply than we could.
            let most = if others > 0 { 1 } else { usize::MAX };
            self.poller.poll(tokens, most, Patience::Block { spin })
        };
        self.sleepers.fetch_sub(1, Relaxed);
        if let Err(error) = result {
            runtime.warn(Warning::Poll, &error);
            std::thread::sleep(std::time::Duration::from_nanos(BACKOFF));
        }
    }

    pub fn poll(&self, runtime: &Runtime, tokens: &mut Vec<u64>) {
        if let Err(error) = self.poller.poll(tokens, usize::MAX, Patience::None) {
            runtime.warn(Warning::Poll, &error);
        }
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    pub fn end_tick(&self, runtime: &Runtime, cx: &Context) {
        let State {
            scheduler, share, ..
        } = &mut *self.state.lock();
        runtime.gauges.forget_lock_waiters(share, scheduler);
        // Staying for a while saves waking the monitor for each request.
        if scheduler.is_at_rest(cx) && scheduler.is_quiet(cx) {
            self.is_watched.store(false, Relaxed);
        }
    }
}
