//! The queues of requests that are ready to run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::connection::Connection;
use super::sync::Fifo;
use super::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Others may be waiting for these, so no limit holds them back.
    Urgent,
    /// Sessions that asked for high priority.
    High,
    Normal,
    /// Sessions that asked for low priority.
    Low,
    /// Connections that have been running long statements. All groups share this lane.
    Long,
}

impl Lane {
    pub const ALL: [Lane; 5] = [
        Lane::Urgent,
        Lane::High,
        Lane::Normal,
        Lane::Low,
        Lane::Long,
    ];
    /// How many lanes, from the first, each group has for itself.
    pub const PER_GROUP: usize = 4;
    pub const SHARED: usize = Self::ALL.len() - Self::PER_GROUP;

    /// Whether it belongs to the high queue, which runs before the low one.
    pub fn is_high(self) -> bool {
        matches!(self, Lane::Urgent | Lane::High)
    }
}

/// The right to run a connection's request, if nobody has used that turn yet.
pub struct Ticket {
    pub connection: Arc<Connection>,
    pub turn: u32,
    pub lane: Lane,
    pub queued_at: Nanos,
}

/// What policy needs to know of a lane that is not empty.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The first ticket was queued no earlier than this.
    pub since: Nanos,
    pub served_at: Nanos,
}

pub struct Queue {
    tickets: Fifo<Ticket>,
    /// The queue cannot be peeked at, so the last ticket out stands in for the next.
    since: AtomicU64,
    served_at: AtomicU64,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            tickets: Fifo::new(),
            since: AtomicU64::new(0),
            served_at: AtomicU64::new(0),
        }
    }

    pub fn push(&self, ticket: Ticket) {
        if self.tickets.is_empty() {
            self.since.store(ticket.queued_at, Relaxed);
        }
        self.tickets.push(ticket);
    }

    pub fn pop(&self, now: Nanos) -> Option<Ticket> {
        let ticket = self.tickets.pop()?;
        self.since.fetch_max(ticket.queued_at, Relaxed);
        self.served_at.store(now, Relaxed);
        Some(ticket)
    }

    pub fn head(&self) -> Option<Head> {
        (!self.tickets.is_empty()).then(|| Head {
            since: self.since.load(Relaxed),
            served_at: self.served_at.load(Relaxed),
        })
    }

    pub fn len(&self) -> usize {
        self.tickets.len()
    }
}
