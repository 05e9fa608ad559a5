//! Clients that pause before they go on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::OwnedFd;
use std::time::Instant;

use anyhow::Result;

use super::alarm::Alarm;

pub struct Thinkers<T> {
    by_time: BinaryHeap<Reverse<(Instant, T)>>,
    alarm: Alarm,
    set_for: Option<Instant>,
}

impl<T: Ord> Thinkers<T> {
    pub fn new(poller: &OwnedFd) -> Result<Self> {
        Ok(Self {
            by_time: BinaryHeap::new(),
            alarm: Alarm::new(poller)?,
            set_for: None,
        })
    }

    pub fn add(&mut self, until: Instant, thinker: T) {
        self.by_time.push(Reverse((until, thinker)));
    }

    /// Takes one whose pause is over. If there is none, the poller will be woken for the next.
    pub fn take_due(&mut self) -> Result<Option<T>> {
        let Some(&Reverse((due, _))) = self.by_time.peek() else {
            return Ok(None);
        };
        if due <= Instant::now() {
            return Ok(self.by_time.pop().map(|Reverse((_, thinker))| thinker));
        }
        if self.set_for.replace(due) != Some(due) {
            self.alarm.set(due)?;
        }
        Ok(None)
    }
}
