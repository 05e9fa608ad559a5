//! The server-wide limit on the threads of split scans: first come, first served.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const MAX_THREADS: u32 = 256;

pub static BUDGET: Budget = Budget(AtomicUsize::new(0));

pub fn threads_in_use() -> usize {
    BUDGET.0.load(Relaxed)
}

pub struct Budget(AtomicUsize);

/// Returns its threads when dropped.
pub struct Lease<'a> {
    budget: &'a Budget,
    pub threads: usize,
}

impl Budget {
    /// As many of `wanted` as are left, unless that is too few to be parallel.
    pub fn lease(&self, wanted: usize, limit: usize) -> Option<Lease<'_>> {
        let grant = |used: usize| wanted.min(limit.saturating_sub(used));
        let take = |used| (grant(used) >= 2).then(|| used + grant(used));
        let used = self.0.fetch_update(Relaxed, Relaxed, take).ok()?;
        Some(Lease {
            budget: self,
            threads: grant(used),
        })
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.threads, Relaxed);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn latecomers_get_what_is_left() {
        let budget = Budget(AtomicUsize::new(0));
        let threads = |wanted, limit| budget.lease(wanted, limit).map(|lease| lease.threads);
        let first = budget.lease(250, 256);
        assert_eq!(threads(8, 256), Some(6));
        assert_eq!(threads(8, 251), None);
        assert_eq!(threads(8, 10), None);
        drop(first);
        assert_eq!(threads(300, 256), Some(256));
    }
}
