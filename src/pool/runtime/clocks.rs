//! Notices when time has jumped, so that the log explains the timeouts that follow.

use std::time::{Duration, Instant, SystemTime};

use super::Runtime;
use super::warnings::Warning;

/// The monitor wakes at least once a second.
const LONGEST_GAP: Duration = Duration::from_secs(3);

pub struct Clocks {
    steady: Instant,
    wall: SystemTime,
}

impl Clocks {
    pub fn read() -> Self {
        Self {
            steady: Instant::now(),
            wall: SystemTime::now(),
        }
    }

    pub fn check(&mut self, runtime: &Runtime) {
        let before = std::mem::replace(self, Self::read());
        let gap = self.steady - before.steady;
        let jump = self
            .wall
            .duration_since(before.wall + gap)
            .unwrap_or_else(|back| back.duration());
        if gap > LONGEST_GAP {
            runtime.warn(Warning::Pause, &format_args!("{} s", gap.as_secs()));
        } else if jump > LONGEST_GAP {
            runtime.warn(Warning::ClockJump, &format_args!("{} s", jump.as_secs()));
        }
    }
}
