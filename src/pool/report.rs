//! The periodic summary of connections in the error log.

use super::Pool;
use super::policy::Policy;
use super::stats::Counter;
use super::time::{Nanos, SECOND};

/// The time and the totals of the last report.
#[derive(Default)]
pub struct Reporter {
    at: Nanos,
    opened: u64,
    closed: u64,
}

impl Pool {
    /// Says nothing of an interval in which no connection came or went.
    pub(super) fn report_if_due(&self, policy: &Policy) {
        let mut last = self.reporter.lock();
        let (interval, elapsed) = (policy.config.report_interval, policy.elapsed(last.at));
        if interval == 0 || elapsed < interval {
            return;
        }
        let now = Reporter {
            at: policy.now,
            opened: self.count(Counter::ConnectionsStarted),
            closed: self.count(Counter::ConnectionsClosed),
        };
        let (opened, closed) = (now.opened - last.opened, now.closed - last.closed);
        *last = now;
        if opened + closed > 0 {
            self.host.note(&format!(
                "{opened} connections opened and {closed} closed in {} s; {} are open, on {} workers",
                elapsed / SECOND,
                self.connections(),
                self.census().total(),
            ));
        }
    }
}

impl Reporter {
    pub fn starting_at(at: Nanos) -> Self {
        Self {
            at,
            ..Self::default()
        }
    }
}
