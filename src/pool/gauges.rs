//! The pool-wide counts that limits apply to.
//!
//! They change when a worker blocks or wakes, not for each request. They only inform policy,
//! so they are relaxed and loom need not explore them.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::crew::{Census, Role};
use super::policy::Load;
use super::time::Nanos;

#[derive(Default)]
pub struct Gauges {
    /// Workers other than residents.
    workers: AtomicUsize,
    engaged: AtomicUsize,
    open_groups: AtomicUsize,
    long_running: AtomicUsize,
    admitted_at: AtomicU64,
}

/// A group's workers, and whether it is open.
type Share<'a> = (&'a Census, bool);

impl Gauges {
    pub fn account(&self, before: Share, after: Share) {
        let adjust = |gauge: &AtomicUsize, count: fn(Share) -> usize| {
            let difference = count(after).wrapping_sub(count(before));
            if difference != 0 {
                gauge.fetch_add(difference, Relaxed);
            }
        };
        adjust(&self.workers, |(census, _)| {
            census.total() - census.of(Role::Resident)
        });
        adjust(&self.engaged, |(census, _)| census.engaged());
        adjust(&self.long_running, |(census, _)| census.of(Role::Long));
        adjust(&self.open_groups, |(_, is_open)| usize::from(is_open));
    }

    pub fn note_admission(&self, now: Nanos) {
        self.admitted_at.store(now, Relaxed);
    }

    pub fn workers(&self) -> usize {
        self.workers.load(Relaxed)
    }

    pub fn load(&self) -> Load {
        Load {
            engaged: self.engaged.load(Relaxed),
            open_groups: self.open_groups.load(Relaxed),
            long_running: self.long_running.load(Relaxed),
            admitted_at: self.admitted_at.load(Relaxed),
        }
    }
}
