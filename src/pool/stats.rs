//! Counters, and a view of the pool that is read without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Pool;
use super::crew::Census;
use super::host::Wait;
use super::lane::Lane;
use super::time::{MILLISECOND, Nanos, SECOND};

/// The upper bounds of the histogram of queue waits.
const QUEUE_WAIT_BOUNDS: [Nanos; 6] = [
    MILLISECOND / 10,
    MILLISECOND,
    10 * MILLISECOND,
    100 * MILLISECOND,
    SECOND,
    10 * SECOND,
];

fn bucket(wait: Nanos) -> usize {
    QUEUE_WAIT_BOUNDS.partition_point(|&bound| bound < wait)
}

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    Requests,
    /// Requests that went through a queue, counted in the group whose queue it was.
    Dequeues,
    QueueWaitMicroseconds,
    Polls,
    Steals,
    Stalls,
    UnreportedBlocks,
    Kickups,
    GatheredCommits,
    BatchedReplies,
    ThreadLimitHits,
    ConnectionsStarted,
    ConnectionsClosed,
    ThreadsStarted,
    /// A worker went to sleep for want of a seat.
    Rests,
    /// A sleeping worker was given a seat.
    Wakes,
    PacedStarts,
    PacedEnds,
}

/// One set for each group, so that counting shares no cache line between groups.
#[derive(Default)]
pub struct Counters {
    events: [AtomicU64; Counter::PacedEnds as usize + 1],
    /// The last bucket has no bound.
    queue_waits: [AtomicU64; QUEUE_WAIT_BOUNDS.len() + 1],
    waits: [AtomicU64; Wait::COUNT],
}

impl Counters {
    pub fn add(&self, counter: Counter) {
        self.events[counter as usize].fetch_add(1, Relaxed);
    }

    pub fn add_request(&self, queue_wait: Nanos) {
        self.add(Counter::Requests);
        self.queue_waits[bucket(queue_wait)].fetch_add(1, Relaxed);
        if queue_wait > 0 {
            self.events[Counter::QueueWaitMicroseconds as usize]
                .fetch_add(queue_wait / 1000, Relaxed);
        }
    }

    pub fn add_wait(&self, wait: Wait) {
        self.waits[wait as usize].fetch_add(1, Relaxed);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.events[counter as usize].load(Relaxed)
    }

    pub fn waits(&self, wait: Wait) -> u64 {
        self.waits[wait as usize].load(Relaxed)
    }
}

impl Pool {
    pub fn count(&self, counter: Counter) -> u64 {
        self.groups().map(|group| group.counters.get(counter)).sum()
    }

    /// Requests that waited no longer than `bound`, which must be one of the histogram's.
    pub fn queue_waits_within(&self, bound: Nanos) -> u64 {
        self.groups()
            .flat_map(|group| &group.counters.queue_waits[..=bucket(bound)])
            .map(|count| count.load(Relaxed))
            .sum()
    }

    /// How many transactions may be open now; zero while none is being held back.
    pub fn admission_limit(&self) -> usize {
        let limit = self.config().max_transactions;
        let paced = || {
            self.groups()
                .flat_map(|group| Lane::PACED.map(|lane| self.queue(group, lane)))
        };
        if limit > 0 || paced().all(|queue| queue.len() == 0) {
            return limit;
        }
        let ends = self.count(Counter::PacedEnds);
        let open = self.count(Counter::PacedStarts).saturating_sub(ends) as usize;
        let waited_for = paced().filter(|queue| queue.len() > 0);
        (open
            + waited_for
                .map(|queue| queue.allowance.left())
                .sum::<usize>())
        .max(1)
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
