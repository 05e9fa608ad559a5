//! Judges a worker from outside, by its CPU clock and run state, since the servers leave many
//! waits unreported and never say that a statement will be long.

use super::crew::Role;
use super::host::Probe;
use super::policy::Policy;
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
#[derive(Clone, Copy, Debug, Default)]
pub struct Trace {
    first_cpu: Option<Nanos>,
    last_cpu: Nanos,
    /// When it was last known to be runnable.
    alive_at: Nanos,
}

impl Trace {
    pub fn judge(
        &mut self,
        probe: &dyn Probe,
        role: Role,
        active_since: Nanos,
        policy: &Policy,
    ) -> Verdict {
        let in_fast_lane = role != Role::Long;
        if policy.config.adaptive {
            let cpu = probe.cpu_time();
            if in_fast_lane && cpu.saturating_sub(*self.first_cpu.get_or_insert(cpu)) >= LONG_AFTER
            {
                return Verdict::Long;
            }
            if std::mem::replace(&mut self.last_cpu, cpu) != cpu {
                self.alive_at = policy.now;
            }
            let is_silent = policy.elapsed(self.alive_at.max(active_since)) >= SILENT_FOR;
            // Long requests preempt each other all the time, and nothing short waits for them.
            if in_fast_lane || is_silent {
                // The clock cannot tell blocked from preempted; the run state can.
                match probe.is_runnable() {
                    Some(true) => self.alive_at = policy.now,
                    Some(false) => return Verdict::Blocked,
                    None if is_silent => return Verdict::Blocked,
                    None => {}
                }
            }
        }
        if in_fast_lane && policy.elapsed(active_since) >= policy.config.stall_limit {
            return Verdict::Stalled;
        }
        Verdict::Fine
    }
}
