//! What a server uses, as the kernel sees it.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::{time::clock_getcpuclockid, unistd::Pid};
use sluice_harness::Server;

/// The CPU time of the whole server so far, with that of threads that have ended. Zero once the
/// server itself has ended, which its clients notice and report.
pub fn cpu_time(server: &Server) -> Duration {
    let clock = clock_getcpuclockid(Pid::from_raw(server.pid() as i32));
    clock
        .and_then(|clock| clock.now())
        .map_or(Duration::ZERO, Duration::from)
}

/// Waits, for a second at most, until the server has done its purging and flushing, which would
/// otherwise take CPU time from the next contender's turn.
pub fn wait_until_quiet(server: &Server) {
    const GLANCE: Duration = Duration::from_millis(10);
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(1) {
        let before = cpu_time(server);
        thread::sleep(GLANCE);
        if cpu_time(server).saturating_sub(before) < GLANCE / 10 {
            return;
        }
    }
}

/// Runs `work`, and returns beside its result the highest `count` seen meanwhile.
pub fn with_peak<T>(
    interval: Duration,
    count: impl Fn() -> Result<usize> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, usize)> {
    thread::scope(|scope| {
        let (working, done) = mpsc::channel::<()>();
        let watcher = scope.spawn(move || -> Result<usize> {
            let mut peak = count()?;
            while done.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(count()?);
            }
            Ok(peak)
        });
        let outcome = work();
        drop(working);
        Ok((outcome?, watcher.join().expect("counting does not panic")?))
    })
}

/// Runs `work`, and `step` beside it after a delay.
pub fn interrupted<T>(
    delay: Duration,
    step: impl FnOnce() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    thread::scope(|scope| {
        let stepper = scope.spawn(move || {
            thread::sleep(delay);
            step()
        });
        let outcome = work();
        stepper.join().expect("the step does not panic")?;
        outcome
    })
}
