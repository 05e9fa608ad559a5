//! How many cheap requests a group may run side by side.

use super::context::Context;
use super::tuning::{MOST_SLOTS, SHRINK_EVERY, SPARE_POLLERS};
use super::workers::{WorkerState::*, Workers};
use crate::pool::time::Nanos;

#[derive(Default)]
pub struct Slots {
    pub is_open: bool,
    /// What unforeseen blocking has called for.
    grown: usize,
    changed_at: Nanos,
}

impl Slots {
    pub fn count(&self, workers: &Workers, cx: &Context) -> usize {
        let config = &cx.config;
        // Workers that only poll must not use up the thread limit.
        let least = match config.slots {
            1 => 1,
            // Always some to spare, but not so many that idle workers never park.
            _ if config.is_bypassed() => workers.count(&[Running, Resumed]) + SPARE_POLLERS,
            slots => slots.min(config.max_threads / (2 * config.groups)).max(1),
        };
        // The kernel shares the CPUs by threads, so cheap work needs as many as the dear has.
        let wanted = self.grown.max(workers.count(&[Long]));
        match self.is_open {
            false => 0,
            true if config.adaptive && wanted > least => {
                wanted.min(cx.spare_threads() / config.groups).max(least)
            }
            true => least,
        }
    }

    pub fn has_grown(&self) -> bool {
        self.grown > 1
    }

    /// Freeing a slot takes a tick and a hand-off each time. Spare slots take neither.
    pub fn tick(&mut self, was_held_up_by_block: bool, cx: &Context) {
        self.grown = if was_held_up_by_block {
            (self.grown + self.grown.div_ceil(2)).clamp(2, MOST_SLOTS)
        } else if cx.elapsed(self.changed_at) >= SHRINK_EVERY {
            self.grown - self.grown.div_ceil(8)
        } else {
            return;
        };
        self.changed_at = cx.now;
    }
}
