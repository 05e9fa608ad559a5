//! What the monitor sleeps on.

use std::io;
use std::sync::OnceLock;

use super::sync::Ordering::{Relaxed, SeqCst};
use super::sync::{AtomicBool, Mutex, fence};
use crate::pool::host::{System, Timer};
use crate::pool::time::Nanos;

#[derive(Default)]
pub struct Alarm {
    timer: OnceLock<Box<dyn Timer>>,
    has_rung: Mutex<bool>,
    /// The monitor will look at the groups within a tick, unasked.
    is_ticking: AtomicBool,
}

impl Alarm {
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
        let mut has_rung = self.has_rung.lock();
        if !std::mem::replace(&mut *has_rung, true)
            && let Some(timer) = self.timer.get()
        {
            timer.set(0);
        }
    }

    /// For a group that has just been marked as watched. Only an idle pool needs its timer set.
    pub fn ring_unless_ticking(&self) {
        // Pairs with the fence in `tick_if`: the monitor sees the mark, or we see that it stops.
        fence(SeqCst);
        if !self.is_ticking.load(Relaxed) {
            self.ring();
        }
    }

    /// For the monitor. Returns whether it must come back within a tick.
    pub fn tick_if(&self, is_any_watched: impl Fn() -> bool) -> bool {
        let is_ticking = is_any_watched() || {
            self.is_ticking.store(false, Relaxed);
            fence(SeqCst);
            is_any_watched()
        };
        self.is_ticking.store(is_ticking, Relaxed);
        is_ticking
    }

    pub fn sleep(&self, span: Nanos) {
        let mut has_rung = self.has_rung.lock();
        if let Some(timer) = self.timer.get().filter(|_| !*has_rung) {
            timer.set(span);
            drop(has_rung);
            timer.wait();
            has_rung = self.has_rung.lock();
        }
        *has_rung = false;
    }
}
