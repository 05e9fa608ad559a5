//! How many seats a group has.
//!
//! Freeing one seat for each unreported block costs a millisecond and a hand-off. When most
//! requests block, as commits do with a binlog, spare seats cost neither.

use super::policy::Policy;
use super::time::{MILLISECOND, Nanos};

pub const MAX_SEATS: usize = 96;
/// Seats go an eighth at a time: quickly while they compete for the CPU, slowly while they are free.
const NARROW_WHEN_BUSY: Nanos = 20 * MILLISECOND;
const NARROW_WHEN_FREE: Nanos = 500 * MILLISECOND;
/// With many requests queued, a mutex whose holder is preempted must not bring them all in.
const WIDEN_FOR_MANY: Nanos = 5 * MILLISECOND;
/// So few cost little even when they compete, and let commits gather behind one that flushes.
const FEW_SEATS: usize = 8;

/// A group's requests at one tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    None,
    Met,
    /// Blocked workers have taken every seat.
    WaitsForSeats {
        is_few: bool,
    },
    WaitsForCpu,
}

#[derive(Default)]
pub struct Seating {
    changed_at: Nanos,
    met_at: Nanos,
}

impl Seating {
    pub fn next(&mut self, seats: usize, demand: Demand, policy: &Policy) -> usize {
        let held_for = policy.now.saturating_sub(self.changed_at);
        let busy_for = held_for.min(policy.now.saturating_sub(self.met_at));
        if demand == Demand::Met {
            self.met_at = policy.now;
        }
        // Seats that only poll must not use up the thread limit.
        let has_room = policy.spare_threads() > seats * policy.config.groups;
        let is_crowding = seats > FEW_SEATS && busy_for >= NARROW_WHEN_BUSY;
        let next = match demand {
            Demand::None => 1,
            Demand::WaitsForSeats { is_few: false } if held_for < WIDEN_FOR_MANY => return seats,
            Demand::WaitsForSeats { .. } if has_room => seats + seats.div_ceil(2),
            _ if !has_room || is_crowding || held_for >= NARROW_WHEN_FREE => {
                seats - seats.div_ceil(8)
            }
            _ => return seats.max(policy.least_seats()),
        };
        self.changed_at = policy.now;
        next.min(MAX_SEATS).max(policy.least_seats())
    }
}
