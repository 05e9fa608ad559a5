//! What the monitor sleeps on. Busy workers put it off while a tick would find nothing to do,
//! since on a small machine each tick takes the CPU from a request.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::host::{System, Timer};
use super::sync::Mutex;
use super::time::{MILLISECOND, Nanos};

/// It can be put off from this long before it is due.
const NOTICE: Nanos = MILLISECOND * 3 / 4;
const NEVER: Nanos = Nanos::MAX;

/// When the monitor wants to wake, and how far that may be put off.
#[derive(Clone, Copy, Debug)]
pub struct Nap {
    pub until: Nanos,
    pub latest: Nanos,
}

pub struct Alarm {
    timer: OnceLock<Box<dyn Timer>>,
    state: Mutex<State>,
    /// Read for every request, and written under the lock.
    snooze_from: AtomicU64,
}

#[derive(Default)]
struct State {
    has_rung: bool,
    latest: Nanos,
}

impl Alarm {
    pub fn new() -> Self {
        Self {
            timer: OnceLock::new(),
            state: Mutex::default(),
            snooze_from: AtomicU64::new(NEVER),
        }
    }

    /// Must succeed before the monitor starts.
    pub fn prepare(&self, system: &dyn System) -> io::Result<()> {
        if self.timer.get().is_none() {
            let timer = system.new_timer()?;
            self.timer.get_or_init(|| timer);
        }
        Ok(())
    }

    /// Ends the monitor's present sleep, or its next.
    pub fn ring(&self) {
        let mut state = self.state.lock();
        self.snooze_from.store(NEVER, Relaxed);
        if !std::mem::replace(&mut state.has_rung, true)
            && let Some(timer) = self.timer.get()
        {
            timer.set(0);
        }
    }

    pub fn sleep(&self, nap: Nap, now: Nanos) {
        let mut state = self.state.lock();
        if !state.has_rung {
            state.latest = nap.latest;
            self.set(nap, now);
            drop(state);
            self.timer().wait();
            state = self.state.lock();
            self.snooze_from.store(NEVER, Relaxed);
        }
        state.has_rung = false;
    }

    /// Puts it off until `span` from now, if it is about to ring and `is_safe` agrees.
    pub fn snooze(&self, now: Nanos, span: Nanos, is_safe: impl FnOnce() -> bool) {
        // Outside the lock, because a group rings while it holds its own.
        if now < self.snooze_from.load(Relaxed) || !is_safe() {
            return;
        }
        let state = self.state.lock();
        if now >= self.snooze_from.load(Relaxed) {
            let until = state.latest.min(now + span);
            self.set(
                Nap {
                    until,
                    latest: state.latest,
                },
                now,
            );
        }
    }

    fn set(&self, nap: Nap, now: Nanos) {
        let from = if nap.until < nap.latest {
            nap.until.saturating_sub(NOTICE)
        } else {
            NEVER
        };
        self.snooze_from.store(from, Relaxed);
        self.timer().set(nap.until.saturating_sub(now));
    }

    fn timer(&self) -> &dyn Timer {
        &**self
            .timer
            .get()
            .expect("the alarm is prepared before the monitor starts")
    }
}
