//! What the scheduler keeps for a connection. It travels with the connection's requests.

use super::profile::Profile;
use super::tuning::{HEAD_START, LEVELS, LONGEST_HURRY, UNDELAYED_REQUESTS};
use crate::pool::host::{Idle, Priority};
use crate::pool::time::Nanos;
use crate::shape::User;

/// A place in a level's order; the least goes first.
pub type Tag = u64;

/// A statement, or a transaction for as long as it keeps its place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turn {
    /// Zero until it has had one.
    pub tag: Tag,
    /// Later than its tag if it went to the front: a share that was not used is not saved up.
    pub charged_from: Tag,
    pub cost: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    pub(super) user: User,
    pub(super) priority: Priority,
    /// It has an open transaction or a lock.
    pub(super) is_holder: bool,
    /// It is a holder that has run something that may take locks.
    pub(super) has_locks: bool,
    /// It has been at a limit since it logged in, and has not blocked: perhaps the operator.
    pub(super) is_newcomer: bool,
    /// Predicted slot time of its transaction so far.
    pub(super) spent: Nanos,
    /// Its last in each level.
    pub(super) turns: [Turn; LEVELS],
    /// Of its requests whose shapes were unknown.
    pub(super) fallback: Profile,
    /// Requests in a row for which being a holder has counted.
    tickets_used: u32,
    /// Stops counting at its maximum.
    pub(super) requests: u8,
}

impl Account {
    pub fn after_login(idle: &Idle) -> Self {
        let mut account = Self {
            is_newcomer: true,
            ..Self::default()
        };
        account.note_idle(idle);
        Self {
            requests: 0,
            ..account
        }
    }

    /// We have not seen its transaction's statements, so any may have taken a lock.
    pub fn after_move(idle: &Idle) -> Self {
        Self {
            is_newcomer: false,
            has_locks: idle.is_holder,
            ..Self::after_login(idle)
        }
    }

    pub fn as_idle(&self, timeout: Nanos) -> Idle {
        Idle {
            timeout,
            is_holder: self.is_holder,
            priority: self.priority,
            ..Idle::default()
        }
    }

    pub(super) fn note_idle(&mut self, idle: &Idle) {
        (self.user, self.priority) = (idle.scope.user, idle.priority);
        self.requests = self.requests.saturating_add(1);
        self.is_holder = idle.is_holder;
        if !idle.is_holder {
            (self.has_locks, self.spent) = (false, 0);
        }
        let has_ticket = idle.is_holder && self.tickets_used < idle.tickets;
        self.tickets_used = if has_ticket { self.tickets_used + 1 } else { 0 };
    }

    pub fn user(&self) -> User {
        self.user
    }

    /// Tags mean nothing in another group.
    pub fn forget_turns(&mut self) {
        (self.turns, self.spent) = Default::default();
    }

    /// Whether its next request goes to what the vendors' pools call the high queue.
    pub fn is_high(&self) -> bool {
        match self.priority {
            Priority::High | Priority::Admin => true,
            Priority::Auto => self.tickets_used > 0 && self.spent < HEAD_START,
            Priority::Low => false,
        }
    }

    pub(super) fn has_head_start(&self) -> bool {
        self.is_high() && (1..HEAD_START).contains(&self.spent) && self.turns[0].tag != 0
    }

    pub(super) fn may_be_hurried(&self) -> bool {
        self.has_locks && self.spent < LONGEST_HURRY
    }

    pub(super) fn may_be_delayed(&self) -> bool {
        !self.is_holder && !self.is_high() && self.requests >= UNDELAYED_REQUESTS
    }
}
