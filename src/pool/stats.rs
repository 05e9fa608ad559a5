//! Counters, and a view of the pool that is read without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Pool;
use super::crew::Census;
use super::lane::Lane;

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    Requests,
    Steals,
    Stalls,
    UnreportedBlocks,
    Kickups,
    ThreadLimitHits,
}

/// One set for each group, so that counting shares no cache line between groups.
#[derive(Default)]
pub struct Counters([AtomicU64; Counter::ThreadLimitHits as usize + 1]);

impl Counters {
    pub fn add(&self, counter: Counter) {
        self.0[counter as usize].fetch_add(1, Relaxed);
    }
}

impl Pool {
    pub fn count(&self, counter: Counter) -> u64 {
        self.groups()
            .map(|group| group.counters.0[counter as usize].load(Relaxed))
            .sum()
    }

    pub fn census(&self) -> Census {
        self.groups().fold(Census::default(), |sum, group| {
            let census = group.census();
            Census(std::array::from_fn(|role| sum.0[role] + census.0[role]))
        })
    }

    pub fn queued(&self, lane: Lane) -> usize {
        match (lane as usize).checked_sub(Lane::PER_GROUP) {
            Some(shared) => self.shared_lanes[shared].len(),
            None => self
                .groups()
                .map(|group| group.lanes[lane as usize].len())
                .sum(),
        }
    }

    pub fn connections(&self) -> usize {
        self.connection_count.load(Relaxed)
    }

    pub fn login_threads(&self) -> usize {
        self.logins.threads()
    }
}
