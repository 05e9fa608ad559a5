//! The pool-wide counts that each group's scheduler is told of.
//!
//! Every worker reads them, so in a steady load, even of statements that block, none writes them.

use crossbeam_utils::CachePadded;

use super::recent::{Entry, Recent};
use super::sync::Hint;
use crate::pool::config::Config;
use crate::pool::sched::tuning::MOST_SLOTS;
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

#[derive(Default)]
pub struct Gauges {
    workers: Hint,
    engaged: Hint,
    open_groups: Hint,
    groups_with_lock_waiters: Hint,
    /// Kept only while there is a limit on them, since it changes with each one.
    transactions: CachePadded<Recent>,
}

impl Gauges {
    /// After each event in a group.
    pub fn account<T>(&self, share: &mut Share, scheduler: &Scheduler<T>, config: &Config) {
        let (counts, is_open) = (scheduler.workers().counts(), scheduler.is_open());
        let workers = counts.total() - counts.of(&[WorkerState::Resident]);
        let is_exact = self.is_near_thread_limit(config);
        let new = Share {
            workers,
            engaged: if is_exact { counts.engaged() } else { workers },
            is_open,
            has_lock_waiters: scheduler.workers().lock_waiters() > 0
                || (share.has_lock_waiters && is_open),
        };
        if new != *share {
            self.replace(share, new);
        }
    }

    /// For the monitor. A group counts as having lock waiters until its next tick without any.
    pub fn forget_lock_waiters<T>(&self, share: &mut Share, scheduler: &Scheduler<T>) {
        let has_lock_waiters = scheduler.workers().lock_waiters() > 0;
        self.replace(
            share,
            Share {
                has_lock_waiters,
                ..*share
            },
        );
    }

    fn replace(&self, share: &mut Share, new: Share) {
        let old = std::mem::replace(share, new);
        let adjust = |gauge: &Hint, part: fn(Share) -> usize| {
            if part(new) != part(old) {
                gauge.add(part(new).wrapping_sub(part(old)) as u64);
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
        self.workers.get() as usize
    }

    /// Otherwise it makes no difference who is parked, and all count as engaged.
    pub fn is_near_thread_limit(&self, config: &Config) -> bool {
        2 * self.workers() + MOST_SLOTS * config.groups > config.max_threads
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
            engaged: self.engaged.get() as usize,
            open_groups: self.open_groups.get() as usize,
            has_lock_waiters: self.groups_with_lock_waiters.get() > 0,
        }
    }
}
