//! A connection and its state machine. `docs/architecture.md` says who owns it in each state.

use std::os::fd::RawFd;
use std::sync::{Arc, Weak};

use super::gauges::Gauges;
use super::group::Group;
use super::history::History;
use super::host::{Session, SessionView, Task};
use super::lane::{Forecast, Lane, Ticket};
use super::policy::Policy;
use super::recent::Entry;
use super::stats::Counter;
use super::sync::{Mutex, MutexGuard};
use super::time::Nanos;

const TURN_BITS: u32 = 20;
const KEY_BITS: u32 = 24;

/// How a session names its connection to the pool. It does not keep the connection alive.
#[derive(Clone)]
pub struct Handle(pub(super) Weak<Connection>);

pub struct Connection {
    pub number: u64,
    /// Locked by the connection's owner, before the server's mutex and `state`.
    pub session: Mutex<Box<dyn Session>>,
    pub view: Arc<dyn SessionView>,
    state: Mutex<State>,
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
    turn: u32,
    pub home: Home,
    /// Keeps it from parking, if the command in hand ends before the server sees the kill.
    pub kill_pending: bool,
    /// A resume that overtook the worker that was suspending it.
    pub resume_pending: bool,
    /// Where its next request goes, or the one that is queued went.
    pub lane: Lane,
    /// When it connected, or was last queued or parked.
    pub since: Nanos,
    pub history: History,
    /// Its place among the open transactions, while those are limited.
    pub transaction: Option<Entry>,
    /// The paced lane that its transaction started from.
    pub paced_by: Option<Lane>,
    /// The first request of its transaction was taken for part of a flood.
    pub is_suspect: bool,
    pub deadline: Nanos,
    /// Its entry in the timeout index, which may be earlier than `deadline`.
    pub timer: Option<Nanos>,
}

impl Connection {
    /// Starts out running, owned by whoever will log it in.
    pub fn new(number: u64, session: Box<dyn Session>, home: Home, now: Nanos) -> Self {
        let state = State {
            phase: Phase::Running,
            turn: 0,
            home,
            kill_pending: false,
            resume_pending: false,
            lane: Lane::Normal,
            since: now,
            history: History::default(),
            transaction: None,
            paced_by: None,
            is_suspect: false,
            deadline: 0,
            timer: None,
        };
        Self {
            number,
            view: session.view(),
            session: Mutex::new(session),
            state: Mutex::new(state),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Names this connection in this turn: a later tenant of the same key has another number.
    pub fn token(&self, state: &State) -> u64 {
        let turn = u64::from(state.turn) % (1 << TURN_BITS);
        (self.number << TURN_BITS | turn) << KEY_BITS | state.home.key as u64
    }

    pub fn key_of(token: u64) -> usize {
        (token % (1 << KEY_BITS)) as usize
    }

    /// Parked to queued, unless the event is from an earlier turn or connection.
    pub fn on_readable(
        self: &Arc<Self>,
        token: u64,
        reads_ahead: bool,
        policy: &Policy,
    ) -> Option<Ticket> {
        let mut state = self.lock();
        if state.phase != Phase::Parked || self.token(&state) != token {
            return None;
        }
        let mut read = None;
        // A held reply would keep its worker from staying.
        if reads_ahead && !state.history.keeps_blocking() {
            // Only the owner may call the session, and not under our lock.
            state.phase = Phase::Running;
            drop(state);
            read = self.session.lock().read_ahead();
            state = self.lock();
            if state.kill_pending {
                return Some(self.queue(&mut state, Task::Request, Lane::Urgent, policy.now));
            }
        }
        let state = &mut *state;
        let size = || read.or_else(|| state.home.group.poller.unread_bytes(state.home.socket?));
        let forecast = if policy.config.adaptive {
            state
                .history
                .forecast(state.lane, &state.home.group.commit_size, size)
        } else {
            Forecast::None
        };
        // Others may soon want a contended connection's rows.
        let gathers = forecast == Forecast::SlowCommit && !state.history.is_contended();
        let lane = if gathers { Lane::Closing } else { state.lane };
        Some(Ticket {
            forecast,
            ..self.queue(state, Task::Request, lane, policy.now)
        })
    }

    pub fn queue(
        self: &Arc<Self>,
        state: &mut State,
        task: Task,
        lane: Lane,
        now: Nanos,
    ) -> Ticket {
        (state.phase, state.lane) = (Phase::Queued(task), lane);
        Ticket {
            connection: self.clone(),
            turn: state.turn,
            lane,
            queued_at: now,
            idle_since: std::mem::replace(&mut state.since, now),
            forecast: Forecast::None,
        }
    }
}

impl Ticket {
    pub fn is_current(&self, state: &State) -> bool {
        matches!(state.phase, Phase::Queued(_)) && state.turn == self.turn
    }

    /// Queued to running, for the first ticket of a turn only.
    pub fn claim(&self, gauges: &Gauges, policy: &Policy) -> Option<Task> {
        let mut state = self.connection.lock();
        match state.phase {
            Phase::Queued(task) if self.is_current(&state) => {
                state.phase = Phase::Running;
                state.turn = state.turn.wrapping_add(1);
                if self.lane.is_paced() {
                    state.paced_by = Some(self.lane);
                    state.home.group.lanes[self.lane as usize].allowance.spend();
                    state.home.group.counters.add(Counter::PacedStarts);
                }
                if !self.lane.passes_limits() && state.transaction.is_none() {
                    state.transaction = gauges.begin_transaction(&policy.config, policy.now);
                }
                Some(task)
            }
            _ => None,
        }
    }
}
