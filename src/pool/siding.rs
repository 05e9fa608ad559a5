//! Moves queued requests aside when they are probably part of a flood or a surge, and back when
//! those that ran have shown that they were not.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::Pool;
use super::lane::{Lane, Ticket};
use super::policy::Policy;
use super::time::{Nanos, SECOND};

const CLEARED_FROM: u32 = 8;
/// Leaves room for a whole burst of transactions to meet one slow moment.
const MOST: u32 = CLEARED_FROM + 32;
/// With so many long statements a group, it no longer matters that most others are short.
const MOST_LONG: usize = 32;
const FORGET_AFTER: Nanos = SECOND;

/// What has become of the requests that were taken for a flood.
#[derive(Default)]
pub struct Suspects {
    /// Rises with each whose transaction was short, and falls with each sign of a flood.
    score: AtomicU32,
    last_short_at: AtomicU64,
    are_in_long_lane: AtomicBool,
}

impl Suspects {
    pub fn note_short(&self, now: Nanos) {
        self.score
            .update(Relaxed, Relaxed, |score| (score + 1).min(MOST));
        self.last_short_at.store(now, Relaxed);
    }

    pub fn note_long(&self) {
        let _ = self
            .score
            .fetch_update(Relaxed, Relaxed, |score| score.checked_sub(1));
    }

    fn are_cleared(&self, policy: &Policy) -> bool {
        self.score.load(Relaxed) >= CLEARED_FROM
            && policy.elapsed(self.last_short_at.load(Relaxed)) < FORGET_AFTER
            && policy.load.long_running < MOST_LONG * policy.config.groups
    }

    fn note_siding(&self) {
        self.score.store(0, Relaxed);
        self.are_in_long_lane.store(true, Relaxed);
    }
}

impl Pool {
    /// Where a request goes that is probably part of some trouble, so that others can pass it.
    pub(super) fn siding_for(&self, ticket: &Ticket, policy: &Policy) -> Option<Lane> {
        let lane = if Lane::AUTOMATIC.contains(&ticket.lane)
            && policy.has_too_many_long()
            && self.gauges.spills.are_flooding(policy)
            && !self.gauges.suspects.are_cleared(policy)
        {
            Lane::Long
        } else if ticket.lane == Lane::Normal && self.gauges.surge.is_on(policy) {
            Lane::Contended
        } else {
            return None;
        };
        let mut state = ticket.connection.lock();
        let is_suspect = policy.suspects(ticket.queued_at, state.history.is_trusted());
        if is_suspect && lane == Lane::Long {
            state.is_suspect = true;
            self.gauges.suspects.note_siding();
        }
        is_suspect.then_some(lane)
    }

    /// Under overload a few slow statements look like a flood. Left in the long lane, the whole
    /// queue would be passed, again and again, by the few connections that happened to be running.
    pub(super) fn release_suspects_if_cleared(&self, policy: &Policy) {
        let suspects = &self.gauges.suspects;
        if suspects.are_cleared(policy)
            && !policy.runs_too_many_long()
            && suspects.are_in_long_lane.swap(false, Relaxed)
        {
            self.sweep(&self.shared_lanes);
        }
    }
}
