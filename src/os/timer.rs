//! A timer that one thread sleeps on and others can move without waking it.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::pool::{Nanos, SECOND, Timer};

pub struct TimerFd(OwnedFd);

impl TimerFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC,
        )?))
    }
}

impl Timer for TimerFd {
    fn set(&self, after: Nanos) {
        let span = |nanos: Nanos| Timespec {
            tv_sec: (nanos / SECOND) as _,
            tv_nsec: (nanos % SECOND) as _,
        };
        // Zero would disarm it. It repeats so that a wait ends even if a later call fails.
        let times = Itimerspec {
            it_value: span(after.max(1)),
            it_interval: span(SECOND),
        };
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &times);
    }

    fn wait(&self) {
        if rustix::io::read(&self.0, &mut [0; 8]).is_err_and(|error| error != Errno::INTR) {
            // The monitor then polls, and must not spin.
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::time::Instant;

    #[test]
    fn setting_it_again_replaces_the_time_even_if_that_has_passed() {
        let timer = TimerFd::new().unwrap();
        timer.set(0);
        let start = Instant::now();
        timer.set(SECOND / 100);
        timer.wait();
        assert!(start.elapsed() >= Duration::from_millis(10));

        timer.set(1000 * SECOND);
        std::thread::scope(|scope| {
            scope.spawn(|| timer.wait());
            timer.set(0);
        });
    }
}
