//! The pool-wide counts that each group's scheduler is told of.
//!
//! They change when a worker blocks or wakes, not for each request. They only inform policy,
//! so they are relaxed and loom need not explore them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use super::recent::{Entry, Recent};
use crate::pool::config::Config;
use crate::pool::sched::{Context, Load, Scheduler, WorkerState};
use crate::pool::time::Nanos;

/// What one group adds to each gauge.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Share {
    /// Other than residents.
    workers: usize,
    engaged: usize,
    is_open: bool,
    has_lock_waiters: bool,
}

impl Share {
    pub fn of<T>(scheduler: &Scheduler<T>) -> Self {
        let counts = scheduler.workers().counts();
        Self {
            workers: counts.total() - counts.of(&[WorkerState::Resident]),
            engaged: counts.engaged(),
            is_open: scheduler.is_open(),
            has_lock_waiters: scheduler.workers().lock_waiters() > 0,
        }
    }
}

#[derive(Default)]
pub struct Gauges {
    workers: AtomicUsize,
    engaged: AtomicUsize,
    open_groups: AtomicUsize,
    groups_with_lock_waiters: AtomicUsize,
    /// Kept only while there is a limit on them, since it changes with each one.
    transactions: CachePadded<Recent>,
}

impl Gauges {
    pub fn account(&self, share: &mut Share, new: Share) {
        let old = std::mem::replace(share, new);
        let adjust = |gauge: &AtomicUsize, part: fn(Share) -> usize| {
            if part(new) != part(old) {
                gauge.fetch_add(part(new).wrapping_sub(part(old)), Relaxed);
            }
        };
        adjust(&self.workers, |share| share.workers);
        adjust(&self.engaged, |share| share.engaged);
        adjust(&self.open_groups, |share| share.is_open.into());
        adjust(&self.groups_with_lock_waiters, |share| {
            share.has_lock_waiters.into()
        });
    }

    pub fn workers(&self) -> usize {
        self.workers.load(Relaxed)
    }

    pub fn begin_transaction(&self, cx: &Context) -> Option<Entry> {
        (cx.config.max_transactions > 0)
            .then(|| self.transactions.enter(cx.now, cx.config.long_transaction))
    }

    pub fn end_transaction(&self, entry: Option<Entry>) {
        if let Some(entry) = entry {
            self.transactions.leave(entry);
        }
    }

    pub fn load(&self, config: &Config, now: Nanos) -> Load {
        Load {
            transactions: match config.max_transactions {
                0 => 0,
                _ => self.transactions.count(now, config.long_transaction),
            },
            engaged: self.engaged.load(Relaxed),
            open_groups: self.open_groups.load(Relaxed),
            has_lock_waiters: self.groups_with_lock_waiters.load(Relaxed) > 0,
        }
    }
}
