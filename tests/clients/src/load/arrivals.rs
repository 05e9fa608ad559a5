//! The Poisson arrivals of an open loop.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// The epoll token of the timer. Connections use their index.
pub const TIMER: u64 = u64::MAX;

pub struct Arrivals {
    pub next_due: Instant,
    per_second: f64,
    random: Rng,
    /// epoll's own timeout counts in milliseconds, which is longer than a statement takes.
    timer: OwnedFd,
}

impl Arrivals {
    pub fn new(per_second: f64, poller: &OwnedFd, random: Rng) -> Result<Self> {
        ensure!(per_second > 0.0, "an open loop needs a positive rate");
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(
            poller,
            &timer,
            EventData::new_u64(TIMER),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Self {
            next_due: Instant::now(),
            per_second,
            random,
            timer,
        })
    }

    /// Takes the oldest arrival that is due, if any, and returns when it fell due.
    pub fn take(&mut self, now: Instant) -> Option<Instant> {
        let due = self.next_due;
        (due <= now).then(|| {
            let gap = -(1.0 - self.random.f64()).ln() / self.per_second;
            self.next_due += Duration::from_secs_f64(gap);
            due
        })
    }

    pub fn wake_when_due(&self) -> Result<()> {
        // A delay of zero would disarm the timer.
        let delay = self
            .next_due
            .saturating_duration_since(Instant::now())
            .max(Duration::from_nanos(1));
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: delay.try_into()?,
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }
}
