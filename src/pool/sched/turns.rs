//! The order within a level: start-time fair queueing of connections, in which a transaction is
//! one turn.
//!
//! A turn's tag is that of the connection's last, plus what that cost times the number of its
//! user's queued requests. So users get equal time, and so do one user's connections. A connection
//! that has used less than its share goes to the front. The statements of a transaction share its
//! tag, so the oldest open transaction goes first and few are open at once.

use rustc_hash::FxHashMap;

use super::account::{Account, Tag, Turn};
use super::tuning::{ASSUMED_COST, DEAREST_TURN, WEIGHT};
use crate::pool::host::Priority;
use crate::pool::time::Nanos;
use crate::shape::User;

/// Before every other tag.
pub const FIRST: Tag = 0;

pub struct Turns {
    /// No less than any tag that has started.
    clock: Tag,
    mean_cost: Nanos,
    queued: usize,
    queued_by_user: FxHashMap<User, u64>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            // Leaves room for tags before it.
            clock: 1 << 56,
            mean_cost: ASSUMED_COST,
            queued: 0,
            queued_by_user: FxHashMap::default(),
        }
    }
}

impl Turns {
    pub fn queued(&self) -> usize {
        self.queued
    }

    pub fn enter(&mut self, user: User) {
        self.queued += 1;
        *self.queued_by_user.entry(user).or_default() += 1;
    }

    pub fn leave(&mut self, user: User) {
        self.queued -= 1;
        match self.queued_by_user.get_mut(&user) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.queued_by_user.remove(&user),
        }
    }

    /// The clock also moves with the work done, since a round's tags can all be alike. Half of the
    /// fair pace keeps it behind those who use their share, however rough the costs are.
    pub fn note_start(&mut self, account: &Account, tag: Tag, cost: Nanos) {
        let users = self.queued_by_user.len().max(1) as u64;
        self.clock = (self.clock + weighted(account, cost).min(cost) / (2 * users)).max(tag);
    }

    pub fn clock(&self) -> Tag {
        self.clock
    }

    /// The earliest tag that a new turn can have: a round of the queue before the clock.
    pub fn front(&self) -> Tag {
        self.clock
            .saturating_sub(self.mean_cost * (self.queued as u64 + 1))
            .max(FIRST + 1)
    }

    /// `first_queued` is the least tag in the level.
    pub fn begin(
        &mut self,
        account: &mut Account,
        level: usize,
        cost: Nanos,
        first_queued: Option<Tag>,
    ) -> Tag {
        let has_rivals = self.queued_by_user.contains_key(&account.user);
        let due = match account.turns[level] {
            // With no past it follows its user's others, so that reconnecting gains nothing.
            Turn { tag: FIRST, .. } if has_rivals || account.priority == Priority::Low => {
                self.note_cost(cost);
                self.clock
                    .saturating_add(self.charge(account, self.mean_cost))
            }
            Turn { tag: FIRST, .. } => self.clock,
            last => {
                self.note_cost(last.cost);
                (last.charged_from).saturating_add(self.charge(account, last.cost))
            }
        };
        let tag = match account.priority {
            _ if due > self.clock => due,
            Priority::High | Priority::Admin => self.front(),
            _ => first_queued
                .unwrap_or(self.clock)
                .clamp(self.front(), self.clock),
        };
        let charged_from = due.max(self.clock);
        account.turns[level] = Turn {
            tag,
            charged_from,
            cost,
        };
        tag
    }

    /// A transaction stays just ahead of those that had its tag and have yet to begin, but never so
    /// early that it would outlast all others.
    pub fn go_on(&self, account: &mut Account, cost: Nanos) -> Tag {
        account.turns[0].cost += cost;
        (account.turns[0].tag - 1).max(self.front() + 1)
    }

    fn note_cost(&mut self, cost: Nanos) {
        self.mean_cost = (self.mean_cost * 15 + cost) / 16;
    }

    fn charge(&self, account: &Account, cost: Nanos) -> Tag {
        let rivals = self
            .queued_by_user
            .get(&account.user)
            .map_or(1, |count| count + 1);
        weighted(
            account,
            cost.min(DEAREST_TURN * self.mean_cost)
                .saturating_mul(rivals),
        )
    }
}

fn weighted(account: &Account, time: Nanos) -> Tag {
    match account.priority {
        Priority::High | Priority::Admin => time / WEIGHT,
        Priority::Auto => time,
        Priority::Low => time.saturating_mul(WEIGHT),
    }
}
