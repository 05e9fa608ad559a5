//! What a scanning thread asks of the kernel about itself.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A third of a worker's share of a busy CPU. Much less, and a thread that is preempted with a
/// page latched would hold up the statements that it is meant to yield to.
const NICENESS: i32 = 5;

thread_local! {
    static HAS_GIVEN_WAY: Cell<bool> = const { Cell::new(false) };
}

/// Lowers the calling thread's priority for the rest of its life.
pub fn give_way() {
    if !HAS_GIVEN_WAY.replace(true) {
        // On Linux this affects one thread. If it is refused, the scan merely competes as an equal.
        let _ = rustix::process::nice(NICENESS);
    }
}

/// How a thread spent some time.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// On a CPU, or waiting for one.
    pub runnable: Duration,
    /// For a scan, that means waiting for the disk.
    pub blocked: Duration,
}

pub fn measure<R>(work: impl FnOnce() -> R) -> (R, Usage) {
    let (start, before) = (Instant::now(), time_runnable());
    let result = work();
    let (after, elapsed) = (time_runnable(), start.elapsed());
    let runnable = before.zip(after).map(|(from, to)| to.saturating_sub(from));
    let runnable = runnable.filter(|time| !time.is_zero()).unwrap_or(elapsed);
    let blocked = elapsed.saturating_sub(runnable);
    (result, Usage { runnable, blocked })
}

fn time_runnable() -> Option<Duration> {
    // The file's figure for CPU time lags by up to a tick, so only its run-queue delay is used.
    let schedstat = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    let delay = Duration::from_nanos(schedstat.split(' ').nth(1)?.parse().ok()?);
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Some(delay + Duration::try_from(cpu).ok()?)
}
