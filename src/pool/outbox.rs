//! Holds the replies of a group with a backlog, to send several in a row.
//!
//! A statement and the kernel's network code each push the other out of the CPU's caches. Sending
//! is about a fifth of a short statement's cost when they alternate, and far less in a batch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::Pool;
use super::connection::Connection;
use super::group::Group;
use super::history::Conduct;
use super::host::{Idle, Outcome};
use super::policy::Policy;
use super::stats::Counter;
use super::sync::Mutex;
use super::time::{MILLISECOND, Nanos};

/// A batch is sent when the first of its requests started this long ago.
const LONGEST_BATCH: Nanos = MILLISECOND;
/// By then no worker is likely to come: one cannot be created, or the group has closed.
const ABANDONED_AFTER: Nanos = 20 * MILLISECOND;

/// A request that has ended. Its connection belongs to whoever takes it out.
pub struct Finished {
    pub connection: Arc<Connection>,
    pub idle: Idle,
    pub conduct: Conduct,
}

#[derive(Default)]
pub struct Outbox {
    finished: Mutex<VecDeque<Finished>>,
    /// These two are written under the lock.
    len: AtomicUsize,
    since: AtomicU64,
}

impl Outbox {
    /// For a seated worker, which must empty the outbox before it sleeps or leaves.
    pub fn hold(&self, request: Finished, started_at: Nanos) {
        let mut finished = self.finished.lock();
        if finished.is_empty() {
            self.since.store(started_at, Relaxed);
        }
        finished.push_back(request);
        self.len.store(finished.len(), Relaxed);
    }

    pub fn take(&self) -> Option<Finished> {
        let mut finished = (self.len() > 0).then(|| self.finished.lock())?;
        let request = finished.pop_front();
        self.len.store(finished.len(), Relaxed);
        request
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub fn is_ripe(&self, policy: &Policy) -> bool {
        self.len() >= policy.config.batch_size
            || self.age(policy) >= LONGEST_BATCH
            || policy.at_limit()
    }

    fn age(&self, policy: &Policy) -> Nanos {
        policy.elapsed(self.since.load(Relaxed))
    }
}

impl Pool {
    /// For the monitor, which would rather not wait for a session's mutex itself.
    pub(super) fn see_to_outbox(self: &Arc<Self>, group: &Group, policy: &Policy) {
        // The worker that held those replies may be blocked, beside one that sleeps.
        if group.outbox.len() > 0
            && !group.wake_sleeper()
            && group.outbox.age(policy) >= ABANDONED_AFTER
        {
            self.empty_outbox(group, policy);
        }
    }

    /// Returns how many it held.
    pub(super) fn empty_outbox(self: &Arc<Self>, group: &Group, policy: &Policy) -> usize {
        let count = group.outbox.len();
        for request in (0..count).map_while(|_| group.outbox.take()) {
            if count > 1 {
                group.counters.add(Counter::BatchedReplies);
            }
            let outcome = Some(Outcome::Idle(request.idle));
            self.settle(&request.connection, outcome, Some(request.conduct), policy);
        }
        count
    }
}
