//! Whether a group's cheap work has lately kept it busy.

use super::tuning::TICK;
use crate::pool::time::Nanos;

#[derive(Default)]
pub struct Idleness {
    is_idle: bool,
    changed_at: Nanos,
    window_start: Nanos,
    idle_in_window: Nanos,
    is_busy: bool,
}

impl Idleness {
    pub fn note(&mut self, is_idle: bool, now: Nanos) {
        if std::mem::replace(&mut self.is_idle, is_idle) {
            self.idle_in_window += now.saturating_sub(self.changed_at);
        }
        self.changed_at = now;
        let window = now.saturating_sub(self.window_start);
        if window >= TICK {
            self.is_busy = std::mem::take(&mut self.idle_in_window) < window / 4;
            self.window_start = now;
        }
    }

    /// For three quarters of the last tick or so.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }
}
