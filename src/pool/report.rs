//! The periodic summary of connections in the error log.

use super::Pool;
use super::policy::Policy;
use super::stats::Counter;
use super::time::{Nanos, SECOND};

/// The totals at the last report.
pub struct Reporter {
    at: Nanos,
    opened: u64,
    closed: u64,
}

impl Reporter {
    pub fn starting_now(pool: &Pool) -> Self {
        Self {
            at: pool.system.now(),
            opened: pool.count(Counter::ConnectionsStarted),
            closed: pool.count(Counter::ConnectionsClosed),
        }
    }

    /// Says nothing of an interval in which no connection came or went.
    pub fn report_if_due(&mut self, pool: &Pool, policy: &Policy) {
        let (interval, elapsed) = (policy.config.report_interval, policy.elapsed(self.at));
        if interval == 0 || elapsed < interval {
            return;
        }
        let now = Self::starting_now(pool);
        let (opened, closed) = (now.opened - self.opened, now.closed - self.closed);
        if opened + closed > 0 {
            pool.host.note(&format!(
                "{opened} connections opened and {closed} closed in {} s; {} are open, on {} workers",
                elapsed / SECOND,
                pool.connections(),
                pool.census().total(),
            ));
        }
        *self = now;
    }
}
