//! What the monitor sleeps on.

use std::io;
use std::sync::OnceLock;

use super::sync::Mutex;
use crate::pool::host::{System, Timer};
use crate::pool::time::Nanos;

#[derive(Default)]
pub struct Alarm {
    timer: OnceLock<Box<dyn Timer>>,
    has_rung: Mutex<bool>,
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
