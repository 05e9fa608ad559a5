//! Judges a worker from outside, by its CPU clock and run state, since the servers leave many
//! waits unreported and never say that a statement will be long.

use super::crew::Role;
use super::host::{Config, Probe};
use super::time::{MILLISECOND, Nanos};

/// CPU time after which a request leaves the fast lane.
pub const LONG_AFTER: Nanos = 2 * MILLISECOND;
/// Where the run state cannot be read, a clock that stands this long means blocked.
const SILENT_FOR: Nanos = 10 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fine,
    Blocked,
    Long,
    /// It has held its seat for the stall limit, for whatever reason.
    Stalled,
}

/// What earlier ticks saw of one request.
#[derive(Clone, Copy, Debug)]
pub struct Trace {
    first_cpu: Nanos,
    last_cpu: Nanos,
    seen_at: Nanos,
    advanced_at: Nanos,
}

impl Trace {
    pub fn new(probe: &dyn Probe, now: Nanos) -> Self {
        let cpu = probe.cpu_time();
        Self {
            first_cpu: cpu,
            last_cpu: cpu,
            seen_at: now,
            advanced_at: now,
        }
    }

    pub fn judge(
        &mut self,
        probe: &dyn Probe,
        role: Role,
        active_since: Nanos,
        config: &Config,
        now: Nanos,
    ) -> Verdict {
        let in_fast_lane = role != Role::Long;
        if config.adaptive {
            let cpu = probe.cpu_time();
            if in_fast_lane && cpu.saturating_sub(self.first_cpu) >= LONG_AFTER {
                return Verdict::Long;
            }
            if self.is_blocked(probe, cpu, in_fast_lane, now) {
                return Verdict::Blocked;
            }
        }
        if in_fast_lane && now.saturating_sub(active_since) >= config.stall_limit {
            return Verdict::Stalled;
        }
        Verdict::Fine
    }

    /// The clock is cheap to read but cannot tell blocked from preempted; the run state can.
    fn is_blocked(
        &mut self,
        probe: &dyn Probe,
        cpu: Nanos,
        in_fast_lane: bool,
        now: Nanos,
    ) -> bool {
        let used = cpu.saturating_sub(std::mem::replace(&mut self.last_cpu, cpu));
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.seen_at, now));
        if used > 0 {
            self.advanced_at = now;
        }
        let is_silent = now.saturating_sub(self.advanced_at) >= SILENT_FOR;
        // Long requests preempt each other all the time, and nothing short waits for them.
        let is_suspect = if in_fast_lane {
            used < elapsed / 2
        } else {
            is_silent
        };
        if !is_suspect {
            return false;
        }
        let is_runnable = probe.is_runnable();
        if is_runnable == Some(true) {
            self.advanced_at = now;
        }
        is_runnable.map_or(is_silent, |is_runnable| !is_runnable)
    }
}
