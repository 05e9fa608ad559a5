//! The queues of requests that are ready to run.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

use super::connection::Connection;
use super::pacing::Allowance;
use super::sync::{self, Fifo};
use super::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Others may be waiting for these, so no limit holds them back.
    Urgent,
    /// Commits that gather for a moment, to share a flush. No limit holds them back either.
    Closing,
    /// Sessions that asked for high priority.
    High,
    Normal,
    /// Sessions that asked for low priority.
    Low,
    /// Connections that tend to open a transaction. This and the next are paced.
    Opening,
    /// Connections that have lately waited for row locks, and requests queued amid a surge.
    Contended,
    /// Connections that have been running long statements. All groups share this lane.
    Long,
}

impl Lane {
    pub const ALL: [Lane; 8] = [
        Lane::Urgent,
        Lane::Closing,
        Lane::High,
        Lane::Normal,
        Lane::Low,
        Lane::Opening,
        Lane::Contended,
        Lane::Long,
    ];
    /// Where short requests go whose sessions have asked for no priority.
    pub const AUTOMATIC: [Lane; 3] = [Lane::Normal, Lane::Opening, Lane::Contended];
    pub const PACED: [Lane; 2] = [Lane::Opening, Lane::Contended];
    /// How many lanes, from the first, each group has for itself.
    pub const PER_GROUP: usize = 7;
    pub const SHARED: usize = Self::ALL.len() - Self::PER_GROUP;

    pub fn is_paced(self) -> bool {
        Self::PACED.contains(&self)
    }

    /// Whether it belongs to the high queue, which runs before the low one.
    pub fn is_high(self) -> bool {
        self.passes_limits() || self == Lane::High
    }

    pub fn passes_limits(self) -> bool {
        matches!(self, Lane::Urgent | Lane::Closing)
    }
}

/// The right to run a connection's request, if nobody has used that turn yet.
pub struct Ticket {
    pub connection: Arc<Connection>,
    pub turn: u32,
    pub lane: Lane,
    pub queued_at: Nanos,
    /// When the connection's last request ended.
    pub idle_since: Nanos,
    pub forecast: Forecast,
}

/// What a connection's past says of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Forecast {
    None,
    /// Worth measuring whether it does.
    MaySleep,
    /// Its last statements all did. This and the next use little CPU, and so need no seat.
    Sleeps,
    SlowCommit,
}

/// What policy needs to know of a lane that is not empty.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The first ticket was queued no earlier than this.
    pub since: Nanos,
    pub served_at: Nanos,
    pub has_allowance: bool,
    /// Others may be waiting for its locks.
    pub is_awaited: bool,
}

/// The fields that every choice reads lie together, and apart from the tickets.
pub struct Queue {
    /// Raised after a push and lowered before a pop, so that nobody spins on a ticket that a
    /// preempted thread has yet to put in, or has already taken.
    len: sync::AtomicUsize,
    /// The tickets cannot be peeked at, so the last one out stands in for the next.
    since: AtomicU64,
    served_at: AtomicU64,
    /// Only the paced lanes spend it.
    pub allowance: Allowance,
    tickets: Box<Fifo<Ticket>>,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            len: sync::AtomicUsize::new(0),
            since: AtomicU64::new(0),
            served_at: AtomicU64::new(0),
            allowance: Allowance::default(),
            tickets: Box::new(Fifo::new()),
        }
    }

    pub fn push(&self, ticket: Ticket) {
        if self.len() == 0 {
            self.since.store(ticket.queued_at, Relaxed);
        }
        self.tickets.push(ticket);
        // Pairs with the acquire in `pop`.
        self.len.fetch_add(1, Release);
    }

    pub fn pop(&self, now: Nanos) -> Option<Ticket> {
        self.len
            .fetch_update(Acquire, Relaxed, |len| len.checked_sub(1))
            .ok()?;
        let ticket = self.tickets.pop()?;
        self.since.store(ticket.queued_at, Relaxed);
        // A batch of commits is those that were queued when its first was served.
        if ticket.lane != Lane::Closing || ticket.queued_at > self.served_at() {
            self.served_at.store(now, Relaxed);
        }
        Some(ticket)
    }

    pub fn head(&self) -> Option<Head> {
        (self.len() > 0).then(|| Head {
            since: self.since.load(Relaxed),
            served_at: self.served_at(),
            has_allowance: self.allowance.has_any(),
            is_awaited: false,
        })
    }

    pub fn served_at(&self) -> Nanos {
        self.served_at.load(Relaxed)
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }
}
