//! Counts the pool's own work in tests, to show that it does not grow with the pool's size.
//! In the plugin it compiles to nothing.

#[derive(Clone, Copy, Debug)]
#[cfg_attr(loom, allow(dead_code))]
pub enum Effort {
    Lock,
    StealAttempt,
    MonitorVisit,
    TimerOperation,
}

#[cfg(test)]
pub static TOTALS: [std::sync::atomic::AtomicU64; Effort::TimerOperation as usize + 1] =
    [const { std::sync::atomic::AtomicU64::new(0) }; _];

pub fn note(_effort: Effort) {
    #[cfg(test)]
    TOTALS[_effort as usize].fetch_add(1, std::sync::atomic::Ordering::Relaxed);
}
