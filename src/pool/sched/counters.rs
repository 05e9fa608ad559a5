//! What a group has done since it was made.

use crate::pool::host::{Refusal, Wait};
use crate::pool::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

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
    /// Requests that did not start in the poll that found them.
    Dequeues,
    QueueWaitMicroseconds,
    UnknownShapes,
    Overruns,
    DearStarts,
    SleeperStarts,
    Refiled,
    HeadStarts,
    Hurried,
    HeldForRows,
    HeldForFlush,
    LevelYields,
    CapWaits,
    DryCapWaits,
    DryRefusals,
    DryTimeouts,
    Interrupts,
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
    Parks,
    Unparks,
}

#[derive(Clone, Default)]
pub struct Counters {
    events: [u64; Counter::Unparks as usize + 1],
    /// The last bucket has no bound.
    queue_waits: [u64; QUEUE_WAIT_BOUNDS.len() + 1],
    waits: [u64; Wait::COUNT],
    refusals: [u64; Refusal::Abandoned as usize + 1],
}

impl Counters {
    pub fn add(&mut self, counter: Counter) {
        self.add_if(counter, true);
    }

    pub fn add_if(&mut self, counter: Counter, has_happened: bool) {
        self.events[counter as usize] += u64::from(has_happened);
    }

    pub fn add_request(&mut self, queue_wait: Nanos) {
        self.add(Counter::Requests);
        self.queue_waits[bucket(queue_wait)] += 1;
        self.events[Counter::QueueWaitMicroseconds as usize] += queue_wait / MICROSECOND;
    }

    pub fn add_wait(&mut self, wait: Wait) {
        self.waits[wait as usize] += 1;
    }

    pub fn add_refusal(&mut self, refusal: Refusal) {
        self.refusals[refusal as usize] += 1;
    }

    pub fn refusals(&self, refusal: Refusal) -> u64 {
        self.refusals[refusal as usize]
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.events[counter as usize]
    }

    pub fn waits(&self, wait: Wait) -> u64 {
        self.waits[wait as usize]
    }

    /// Requests that waited no longer than `bound`, which must be one of the histogram's.
    pub fn queue_waits_within(&self, bound: Nanos) -> u64 {
        self.queue_waits[..=bucket(bound)].iter().sum()
    }
}
