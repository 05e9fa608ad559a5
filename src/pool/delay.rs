//! Holds back the first request of each transaction for `transaction_delay`, without a thread.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Pool;
use super::lane::Ticket;
use super::policy::Policy;
use super::sync::Mutex;
use super::time::Nanos;

/// In the order of arrival. Used only while an operator has set a delay.
#[derive(Default)]
pub struct Delayed {
    tickets: Mutex<VecDeque<Ticket>>,
    /// A copy for readers.
    len: AtomicUsize,
}

impl Pool {
    /// Keeps a request that has just arrived if it must wait, and otherwise returns it.
    pub(super) fn unless_delayed(&self, ticket: Ticket, policy: &Policy) -> Option<Ticket> {
        if policy.config.transaction_delay == 0
            || ticket.lane.is_high()
            || !ticket.connection.lock().history.may_be_delayed()
        {
            return Some(ticket);
        }
        let mut tickets = self.delayed.tickets.lock();
        tickets.push_back(ticket);
        self.delayed.len.store(tickets.len(), Relaxed);
        if tickets.len() == 1 {
            self.wake_monitor();
        }
        None
    }

    /// Queues those that have waited for `delay`, and returns when the next will have.
    pub(super) fn release_delayed(&self, delay: Nanos, now: Nanos) -> Option<Nanos> {
        let due = |ticket: &Ticket| ticket.queued_at + delay;
        loop {
            let mut tickets = self.delayed.tickets.lock();
            let Some(mut ticket) = tickets.pop_front_if(|ticket| due(ticket) <= now) else {
                return tickets.front().map(due);
            };
            self.delayed.len.store(tickets.len(), Relaxed);
            drop(tickets);
            ticket.queued_at = now;
            self.requeue_if_current(ticket);
        }
    }

    pub fn delayed(&self) -> usize {
        self.delayed.len.load(Relaxed)
    }
}
