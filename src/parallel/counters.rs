//! What the status variables count.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each call that answers adds to one of the first five.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Parallel,
    Plain,
    NoThreads,
    NoSnapshot,
    Restarted,
    WriteLocks,
    Ranges,
    Steals,
    ReadAheads,
}

static COUNTS: [AtomicU64; Counter::ReadAheads as usize + 1] = [const { AtomicU64::new(0) }; _];

impl Counter {
    pub(super) fn add(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }

    pub fn get(self) -> u64 {
        COUNTS[self as usize].load(Relaxed)
    }
}
