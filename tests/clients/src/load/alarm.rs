//! Wakes a poller at a given time. epoll's own timeout counts in milliseconds, which is longer
//! than a statement takes.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// The epoll token of every alarm. Connections use their index.
pub const TIMER: u64 = u64::MAX;

pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new(poller: &OwnedFd) -> Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(
            poller,
            &timer,
            EventData::new_u64(TIMER),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Self(timer))
    }

    pub fn set(&self, due: Instant) -> Result<()> {
        // A delay of zero would disarm the timer.
        let delay = due
            .saturating_duration_since(Instant::now())
            .max(Duration::from_nanos(1));
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: delay.try_into()?,
        };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }
}
