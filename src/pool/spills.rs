//! Whether requests keep turning out long after they have started in the fast lane.
//!
//! The number of long statements running does not say: a few reports that take minutes would
//! make every queue look like a flood.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::policy::Policy;
use super::time::{MILLISECOND, Nanos};

/// A spill holds a seat for at least as long as this many short requests.
const WEIGHT: u32 = 16;
const MOST: u32 = 4 * WEIGHT;
const FORGET_AFTER: Nanos = 50 * MILLISECOND;
const CONVOY_MEMORY: Nanos = 100 * MILLISECOND;

#[derive(Default)]
pub struct Spills {
    score: AtomicU32,
    last_at: AtomicU64,
}

impl Spills {
    pub fn note_spill(&self, now: Nanos) {
        self.score
            .update(Relaxed, Relaxed, |score| (score + WEIGHT).min(MOST));
        self.last_at.store(now, Relaxed);
    }

    /// Writes nothing unless there has been a spill.
    pub fn note_short(&self) {
        let _ = self
            .score
            .fetch_update(Relaxed, Relaxed, |score| score.checked_sub(1));
    }

    /// Whether one has spilled, and few short requests have ended since.
    pub fn are_fresh(&self, now: Nanos) -> bool {
        self.score.load(Relaxed) > 0
            && now.saturating_sub(self.last_at.load(Relaxed)) < CONVOY_MEMORY
    }

    /// In a convoy the requests that would spill block first, so fewer spills say as much.
    pub fn are_flooding(&self, policy: &Policy) -> bool {
        let (least, memory) = if policy.has_convoy() {
            (WEIGHT, CONVOY_MEMORY)
        } else {
            (MOST - WEIGHT, FORGET_AFTER)
        };
        self.score.load(Relaxed) > least && policy.elapsed(self.last_at.load(Relaxed)) < memory
    }
}
