//! Finds the number of open transactions at run time.
//!
//! Under overload fewer open transactions finish more: their state stays in cache, and fewer
//! wait for each other's locks. So beyond a first burst, one starts only as another ends. The
//! monitor allows more for as long as that leaves the group with nothing better to do.
//!
//! Waiting for a queue to form would be too late: a thousand BEGINs cost next to nothing.

use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};

use super::recent::{Entry, Recent};
use super::time::{MILLISECOND, Nanos};

/// Starts that can be saved up. Any more are lost, which is how the number open comes down.
const BURST: isize = 32;

/// How many transactions a paced lane may start now.
pub struct Allowance(AtomicIsize);

impl Default for Allowance {
    fn default() -> Self {
        Self(BURST.into())
    }
}

impl Allowance {
    pub fn has_any(&self) -> bool {
        self.left() > 0
    }

    pub fn left(&self) -> usize {
        self.0.load(Relaxed).max(0) as usize
    }

    pub fn spend(&self) {
        self.0.update(Relaxed, Relaxed, |left| (left - 1).max(0));
    }

    /// Takes back a start that is yet to be earned.
    pub fn forfeit(&self) {
        self.0
            .update(Relaxed, Relaxed, |left| (left - 1).max(-BURST));
    }

    pub fn earn(&self) {
        self.0
            .update(Relaxed, Relaxed, |left| left + isize::from(left < BURST));
    }

    /// Grows by a quarter for each tick in a row, so that a client's hiccup lets few in, and
    /// clients that are slow by nature soon have all they need.
    pub fn grant(&self, ticks_in_a_row: u32) {
        self.0.fetch_max(
            1.25_f32.powi(ticks_in_a_row.min(32) as i32) as isize,
            Relaxed,
        );
    }
}

/// Waiters, beyond one for each group, that are enough to keep a few hot rows busy.
const CROWD: usize = 2;
/// More for each blocked worker: a commit that waits for the disk may keep its rows locked, and
/// only waiters that want other rows can use the CPU or share the next flush.
const CROWD_PER_BLOCKED: usize = 4;
/// Waits older than this are for a transaction that is not busy, so pacing would not shorten them.
const ROW_WAIT_WINDOW: Nanos = 200 * MILLISECOND;
/// With no lock granted for this long, those held back are no worse off waiting inside.
const STUCK_AFTER: Nanos = 50 * MILLISECOND;

/// The workers that wait for row locks, in the whole pool.
#[derive(Default)]
pub struct RowWaits {
    waiting: Recent,
    ended_at: AtomicU64,
}

impl RowWaits {
    pub fn begin(&self, now: Nanos) -> Entry {
        self.waiting.enter(now, ROW_WAIT_WINDOW)
    }

    pub fn end(&self, entry: Entry, now: Nanos) {
        self.waiting.leave(entry);
        self.ended_at.store(now, Relaxed);
    }

    pub fn any(&self, now: Nanos) -> bool {
        self.waiting.count(now, ROW_WAIT_WINDOW) > 0
    }

    /// Locks are changing hands, and enough already wait for them to keep them busy.
    pub fn is_crowded(&self, groups: usize, blocked: usize, now: Nanos) -> bool {
        now.saturating_sub(self.ended_at.load(Relaxed)) < STUCK_AFTER
            && self.waiting.count(now, ROW_WAIT_WINDOW)
                >= CROWD + groups + blocked * CROWD_PER_BLOCKED
    }
}
