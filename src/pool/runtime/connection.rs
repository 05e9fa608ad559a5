//! A connection and its state machine. `docs/architecture.md` says who owns it in each state.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::dialogue::Dialogue;
use super::group::Group;
use super::recent;
use super::sync::{Mutex, MutexGuard};
use crate::pool::host::{Idle, Names, Outcome, Refusal, Session, SessionView, Task};
use crate::pool::sched::{Account, Limits, Place, Request, Work};
use crate::pool::time::Nanos;
use crate::shape::{Reading, Scratch};

const GENERATION_BITS: u32 = 20;
const KEY_BITS: u32 = 24;

/// How a session names its connection to the pool. It does not keep the connection alive.
#[derive(Clone)]
pub struct Handle(pub(in crate::pool) Weak<Connection>);

pub struct Connection {
    pub number: u64,
    pub view: Arc<dyn SessionView>,
    /// The owner locks it, or a reviewer while it has none; before the server's mutex and `state`.
    dialogue: Mutex<Dialogue>,
    state: Mutex<State>,
    /// Advances, under the lock of `state`, whenever a thread becomes the owner or an entry is replaced.
    generation: AtomicU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    Parked,
    Queued(Task),
    Suspended,
    Closed,
}

/// A connection's place in a group's table.
pub struct Home {
    pub group: Arc<Group>,
    pub key: usize,
    /// Once it is in the group's poller.
    pub socket: Option<RawFd>,
}

pub struct State {
    pub phase: Phase,
    pub home: Home,
    /// Keeps it from parking, if the command in hand ends before the server sees the kill.
    pub kill_pending: bool,
    /// A resume that overtook the worker that was suspending it.
    pub resume_pending: bool,
    /// When it connected, or was last queued or parked.
    pub since: Nanos,
    pub account: Account,
    /// Its place among the open transactions, while those are limited.
    pub transaction: Option<recent::Entry>,
    pub deadline: Nanos,
    /// Its entry in the timeout index, which may be earlier than `deadline`.
    pub timer: Option<Nanos>,
    pub names: Arc<Names>,
    /// `None` while the operator has set no cap.
    pub limits: Option<Arc<Limits>>,
    /// This and the rest are of its request, from when that is queued until it has been served.
    pub work: Option<Work>,
    pub is_statement: bool,
    /// No goodbye came with it.
    pub is_last: bool,
    /// It waits for a place in the caps.
    pub is_capped: bool,
    pub place: Option<Place>,
    pub refusal: Option<Refusal>,
}

/// A connection in one generation. In a queue it is the right to run the request, for whoever is
/// the first to claim that.
#[derive(Clone)]
pub struct Entry {
    pub connection: Arc<Connection>,
    generation: u32,
    /// `SessionView::address`, so that it can be had without touching the connection.
    pub address: usize,
}

impl Connection {
    /// Starts out running, owned by whoever will log it in.
    pub fn new(number: u64, session: Box<dyn Session>, home: Home, now: Nanos) -> Self {
        let state = State {
            phase: Phase::Running,
            home,
            kill_pending: false,
            resume_pending: false,
            since: now,
            account: Account::default(),
            transaction: None,
            deadline: 0,
            timer: None,
            names: Arc::default(),
            limits: None,
            work: None,
            is_statement: false,
            is_last: false,
            is_capped: false,
            place: None,
            refusal: None,
        };
        Self {
            number,
            view: session.view(),
            dialogue: Mutex::new(Dialogue::new(session)),
            state: Mutex::new(state),
            generation: AtomicU32::new(0),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Names this connection in this generation: a later tenant of the same key has another number.
    pub fn token(&self, state: &State) -> u64 {
        let generation = u64::from(self.generation.load(Relaxed)) % (1 << GENERATION_BITS);
        (self.number << GENERATION_BITS | generation) << KEY_BITS | state.home.key as u64
    }

    pub fn key_of(token: u64) -> usize {
        (token % (1 << KEY_BITS)) as usize
    }

    pub fn entry(self: &Arc<Self>) -> Entry {
        Entry {
            connection: self.clone(),
            generation: self.generation.load(Relaxed),
            address: self.view.address(),
        }
    }

    fn advance(&self) -> u32 {
        let generation = self.generation.load(Relaxed).wrapping_add(1);
        self.generation.store(generation, Relaxed);
        generation
    }

    pub fn take_ownership(&self, state: &mut State) -> u32 {
        state.phase = Phase::Running;
        self.advance()
    }

    /// Parked to running, unless the event is from an earlier generation or connection.
    pub fn on_readable(self: Arc<Self>, token: u64) -> Option<Entry> {
        let mut state = self.lock();
        let is_current = state.phase == Phase::Parked && self.token(&state) == token;
        let generation = is_current.then(|| self.take_ownership(&mut state))?;
        drop(state);
        Some(Entry {
            address: self.view.address(),
            connection: self,
            generation,
        })
    }

    pub fn read_ahead(&self, may_keep_reply: bool, scratch: &mut Scratch) -> Option<Reading> {
        self.dialogue.lock().read_ahead(may_keep_reply, scratch)
    }

    /// Returns whether it was refused, which a KILL QUERY can bring about until the last moment.
    pub fn serve(&self, task: Task, refusal: Option<Refusal>) -> (Outcome, Option<Refusal>) {
        let service = self.dialogue.lock().serve(task, refusal);
        if let Some(names) = service.names {
            self.lock().names = Arc::new(names);
        }
        (service.outcome, service.refusal)
    }

    /// For a session that has logged in elsewhere.
    pub fn introduce(&self, idle: &Idle) {
        if let Some(names) = self.dialogue.lock().note_scope(idle.scope) {
            self.lock().names = Arc::new(names);
        }
    }

    pub fn give(&self, idle: &Idle) -> bool {
        self.dialogue.lock().give(idle)
    }

    /// Whoever has it may call the session, if the connection is then seen to be queued.
    pub fn try_dialogue(&self) -> Option<MutexGuard<'_, Dialogue>> {
        self.dialogue.try_lock()
    }

    /// As `Session::park`. A thread that claims the connection meanwhile waits for its end.
    pub fn park(&self, arm: &mut dyn FnMut(RawFd)) {
        self.dialogue.lock().park(arm);
    }

    /// The caller must pass the result to a scheduler.
    pub fn queue(
        self: &Arc<Self>,
        state: &mut State,
        task: Task,
        work: Work,
        now: Nanos,
    ) -> Request<Entry> {
        (state.phase, state.since, state.work) = (Phase::Queued(task), now, Some(work));
        self.request(state, work)
    }

    /// For a queued request that must go elsewhere. Its old entry is stale from now on.
    pub fn requeue(self: &Arc<Self>, state: &mut State, work: Work) -> Request<Entry> {
        self.advance();
        self.request(state, work)
    }

    fn request(self: &Arc<Self>, state: &mut State, work: Work) -> Request<Entry> {
        state.is_capped = false;
        Request {
            entry: self.entry(),
            connection: self.number,
            work,
            account: state.account,
            queued_at: state.since,
            is_in_line: false,
        }
    }
}

impl Entry {
    /// Exact under the connection's lock. Without it, it may be late to say so.
    pub fn is_stale(&self) -> bool {
        self.connection.generation.load(Relaxed) != self.generation
    }

    /// Queued to running, for the first entry of a generation only. The entry is then its owner's.
    pub fn claim<R>(&mut self, then: impl FnOnce(Task, &mut State) -> R) -> Option<R> {
        let mut state = self.connection.lock();
        match state.phase {
            Phase::Queued(task) if !self.is_stale() => {
                self.generation = self.connection.take_ownership(&mut state);
                Some(then(task, &mut state))
            }
            _ => None,
        }
    }
}
