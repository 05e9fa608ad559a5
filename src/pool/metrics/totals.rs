//! Sums over all groups. Each takes one group's lock at a time, which is never held for long.

use crate::pool::host::Refusal;
use crate::pool::runtime::{Entry, Runtime};
use crate::pool::sched::{Counter, Queued, Scheduler, WorkerState, tuning};
use crate::pool::time::Nanos;

#[derive(Clone, Copy)]
pub struct Totals<'a>(pub(in crate::pool) &'a Runtime);

impl Totals<'_> {
    fn sum<N: std::iter::Sum>(self, read: impl Fn(&Scheduler<Entry>) -> N) -> N {
        let groups = self.0.groups();
        groups
            .map(|group| group.inspect(|state| read(&state.scheduler)))
            .sum()
    }

    pub fn count(self, counter: Counter) -> u64 {
        self.sum(|scheduler| scheduler.counters.get(counter))
    }

    /// Requests that waited no longer than `bound`, which must be one of the histogram's.
    pub fn queue_waits_within(self, bound: Nanos) -> u64 {
        self.sum(|scheduler| scheduler.counters.queue_waits_within(bound))
    }

    pub fn threads(self) -> usize {
        self.sum(|scheduler| scheduler.workers().counts().total())
    }

    pub fn workers(self, states: &[WorkerState]) -> usize {
        self.sum(|scheduler| scheduler.workers().count(states))
    }

    pub fn queued(self, part: fn(Queued) -> usize) -> usize {
        self.sum(|scheduler| part(scheduler.backlog().queued()))
    }

    pub fn refused(self, refusal: Refusal) -> u64 {
        self.sum(|scheduler| scheduler.counters.refusals(refusal))
    }

    pub fn capped(self) -> usize {
        self.0.capping.caps.lock().len()
    }

    /// For any reason.
    pub fn waiting(self) -> usize {
        self.capped() + self.queued(|it| it.high + it.low + it.dear + it.delayed)
    }

    pub fn oldest_wait(self) -> Nanos {
        let capped = (self.0.capping.caps.lock().waiting())
            .map(|it| it.queued_at)
            .min();
        let queued =
            (self.0.groups()).filter_map(|it| it.inspect(|it| it.scheduler.backlog().oldest()));
        let since = queued.chain(capped).min();
        since.map_or(0, |since| self.0.system.now().saturating_sub(since))
    }

    pub fn slots(self) -> usize {
        let cx = self.0.context();
        self.sum(|scheduler| scheduler.slots(&cx))
    }

    pub fn shapes(self) -> usize {
        self.sum(Scheduler::shapes)
    }

    /// The operator's limit on transactions, or else the waiters for rows that are let in while
    /// others are held back.
    pub fn admission_limit(self) -> usize {
        match self.0.host.config().max_transactions {
            0 => self.sum(|it| it.backlog().queued().held_for_rows.min(1) * tuning::ROW_WAITERS),
            limit => limit,
        }
    }
}
