//! Counts the pool's own work in tests, to show that it does not grow with the pool's size.
//! In the plugin it compiles to nothing.

#[cfg(all(test, not(loom)))]
pub use counted::*;
#[cfg(not(all(test, not(loom))))]
pub use uncounted::*;

#[derive(Clone, Copy, Debug)]
pub enum Effort {
    #[cfg_attr(loom, allow(dead_code))]
    Lock,
    StealAttempt,
    MonitorVisit,
    TimerOperation,
}

#[cfg(not(all(test, not(loom))))]
mod uncounted {
    pub fn note(_: super::Effort) {}
    pub fn note_write<T>(_: &T) {}
    pub fn note_change(_group: usize) {}
}

#[cfg(all(test, not(loom)))]
mod counted {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::Effort;
    use crate::pool::runtime::Runtime;
    use crate::pool::runtime::this_thread::if_worker;

    pub static TOTALS: [AtomicU64; Effort::TimerOperation as usize + 1] =
        [const { AtomicU64::new(0) }; _];

    /// What one pool's workers have done that would not scale to many cores.
    #[derive(Default)]
    pub struct Contention {
        pub allocations: AtomicU64,
        pub shared_writes: AtomicU64,
        pub foreign_locks: AtomicU64,
    }

    pub fn note(effort: Effort) {
        TOTALS[effort as usize].fetch_add(1, Relaxed);
    }

    /// For every mutex and hint. All that the groups share lies within the `Runtime`.
    pub fn note_write<T>(place: &T) {
        if_worker(|worker| {
            let start = (&raw const *worker.runtime).addr();
            if (start..start + size_of::<Runtime>()).contains(&(&raw const *place).addr()) {
                worker
                    .runtime
                    .contention
                    .shared_writes
                    .fetch_add(1, Relaxed);
            }
        });
    }

    pub fn note_change(group: usize) {
        if_worker(|worker| {
            if worker.group.index != group {
                worker
                    .runtime
                    .contention
                    .foreign_locks
                    .fetch_add(1, Relaxed);
            }
        });
    }

    pub fn note_allocation() {
        if_worker(|worker| _ = worker.runtime.contention.allocations.fetch_add(1, Relaxed));
    }
}
