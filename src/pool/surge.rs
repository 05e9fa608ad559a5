//! Whether requests are piling up in waits of any kind, seen as a quick rise in the workers engaged.
//!
//! Each such request needs another thread, and starting hundreds takes a while.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::policy::Policy;
use super::time::{MILLISECOND, Nanos};

const PERIOD: Nanos = 100 * MILLISECOND;
const RISE_PER_GROUP: usize = 8;

/// The fewest workers engaged in this period, and since the one before began. Only the monitor writes.
#[derive(Default)]
pub struct Surge {
    period: AtomicU64,
    fewest_now: AtomicUsize,
    fewest_lately: AtomicUsize,
}

impl Surge {
    pub fn observe(&self, policy: &Policy) {
        let (period, engaged) = (policy.now / PERIOD, policy.load.engaged);
        let (now, lately) = match period.wrapping_sub(self.period.swap(period, Relaxed)) {
            0 => (
                self.fewest_now.load(Relaxed),
                self.fewest_lately.load(Relaxed),
            ),
            1 => (engaged, self.fewest_now.load(Relaxed)),
            _ => (engaged, engaged),
        };
        self.fewest_now.store(now.min(engaged), Relaxed);
        self.fewest_lately.store(lately.min(engaged), Relaxed);
    }

    pub fn is_on(&self, policy: &Policy) -> bool {
        let rise = RISE_PER_GROUP * policy.config.groups;
        // The first test spares a calm pool a cache line that the monitor keeps writing.
        policy.load.engaged > rise && policy.load.engaged > self.fewest_lately.load(Relaxed) + rise
    }
}
