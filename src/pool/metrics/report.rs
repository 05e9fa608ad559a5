//! The periodic summary of connections in the error log.

use super::Totals;
use crate::pool::runtime::Runtime;
use crate::pool::sched::Counter;
use crate::pool::time::{Nanos, SECOND};

/// The time and the totals of the last report.
#[derive(Default)]
pub struct Reporter {
    at: Nanos,
    opened: u64,
    closed: u64,
}

impl Reporter {
    pub fn starting_at(at: Nanos) -> Self {
        Self {
            at,
            ..Self::default()
        }
    }

    /// Says nothing of an interval in which no connection came or went.
    pub fn report_if_due(&mut self, runtime: &Runtime) {
        let (cx, totals) = (runtime.context(), Totals(runtime));
        let (interval, elapsed) = (cx.config.report_interval, cx.elapsed(self.at));
        if interval == 0 || elapsed < interval {
            return;
        }
        let now = Reporter {
            at: cx.now,
            opened: totals.count(Counter::ConnectionsStarted),
            closed: totals.count(Counter::ConnectionsClosed),
        };
        let (opened, closed) = (now.opened - self.opened, now.closed - self.closed);
        *self = now;
        if opened + closed > 0 {
            runtime.host.note(&format!(
                "{opened} connections opened and {closed} closed in {} s; {} are open, on {} workers",
                elapsed / SECOND,
                runtime.registry.len(),
                totals.threads(),
            ));
        }
    }
}
