//! The Poisson arrivals of an open loop.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::alarm::Alarm;

pub struct Arrivals {
    pub next_due: Instant,
    per_second: f64,
    random: Rng,
    alarm: Alarm,
}

impl Arrivals {
    pub fn new(per_second: f64, poller: &OwnedFd, random: Rng) -> Result<Self> {
        ensure!(per_second > 0.0, "an open loop needs a positive rate");
        Ok(Self {
            next_due: Instant::now(),
            per_second,
            random,
            alarm: Alarm::new(poller)?,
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
        self.alarm.set(self.next_due)
    }
}
