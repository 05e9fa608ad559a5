//! A worker's CPU clock, which takes a system call to read and so is mostly estimated.

use crate::pool::sched::tuning::{COST_OF_SLEEP, QUANTUM};
use crate::pool::time::Nanos;

#[derive(Default)]
pub struct CpuClock {
    /// The last reading, and its time plus all that the worker has slept since.
    reading: Option<(Nanos, Nanos)>,
}

impl CpuClock {
    pub fn note_reading(&mut self, cpu: Nanos, now: Nanos) {
        self.reading = Some((cpu, now));
    }

    /// For a sleep that took so long, and may have begun with a spin.
    pub fn note_sleep(&mut self, took: Nanos, spin: Nanos) {
        if let Some((_, at)) = &mut self.reading {
            *at += took.saturating_sub(spin + COST_OF_SLEEP);
        }
    }

    /// No less than the clock, and half a quantum more at most.
    pub fn bound(&mut self, now: Nanos, read: impl FnOnce() -> Nanos) -> Nanos {
        (self.reading).take_if(|(_, at)| now.saturating_sub(*at) >= QUANTUM / 2);
        let (cpu, at) = *self.reading.get_or_insert_with(|| (read(), now));
        cpu + now.saturating_sub(at)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::pool::time::SECOND;

    #[test]
    fn only_time_awake_calls_for_a_new_reading() {
        let mut clock = CpuClock::default();
        clock.note_reading(5, 0);
        clock.note_sleep(SECOND, 30);
        assert_eq!(clock.bound(SECOND + 100, || 0), 135 + COST_OF_SLEEP);
        assert_eq!(clock.bound(SECOND + QUANTUM / 2, || 7), 7);
    }
}
