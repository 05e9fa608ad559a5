//! Copies of the pool's state, a row for each group, worker or connection.
//!
//! Each takes one lock at a time, briefly, so rows may disagree while requests run.

use crate::pool::host::Wait;
use crate::pool::runtime::{MAX_GROUPS, Phase, Runtime};
use crate::pool::sched::{Counter, Counters, Counts, WorkerState};
use crate::pool::time::Nanos;

#[derive(Default)]
pub struct GroupView {
    pub index: usize,
    pub connections: usize,
    pub workers: Counts,
    pub queued_high: usize,
    /// With the dear requests.
    pub queued_low: usize,
    pub longest_wait: Option<Nanos>,
    counters: Counters,
}

impl GroupView {
    pub fn count(&self, counter: Counter) -> u64 {
        self.counters.get(counter)
    }

    pub fn waits(&self, wait: Wait) -> u64 {
        self.counters.waits(wait)
    }

    /// Workers that are in a request and not blocked.
    pub fn active_workers(&self) -> usize {
        use WorkerState::*;
        self.workers.of(&[Running, Resumed, Long])
    }
}

pub struct WorkerView {
    pub group: usize,
    /// Unique in its group at any one time.
    pub number: usize,
    pub state: WorkerState,
    /// The group's next parked worker to be woken; the other parked ones are reserves.
    pub is_consumer: bool,
    pub requests: u64,
    pub job: Option<JobView>,
}

pub struct JobView {
    /// As in `ConnectionView::number`.
    pub connection: u64,
    /// How long ago it started, or last came back from a reported wait.
    pub age: Nanos,
    /// The last wait that the server reported, which may be over.
    pub wait: Option<Wait>,
}

pub struct ConnectionView {
    /// The pool's own, which is never used again.
    pub number: u64,
    /// The server's id, or 0 early in the login.
    pub id: u64,
    pub group: usize,
    pub phase: Phase,
    /// Whether its next request, or the one that is queued or running, has high priority.
    pub is_high: bool,
    /// How long ago it connected, or was last queued or parked.
    pub age: Nanos,
    /// While it is parked: how long until its timeout.
    pub expires_in: Option<Nanos>,
    pub is_logging_in: bool,
    pub is_killed: bool,
}

pub fn groups(runtime: &Runtime) -> Vec<GroupView> {
    let cx = runtime.context();
    let view = |index| {
        let Some(group) = runtime.group(index) else {
            return (index < cx.config.groups).then(|| GroupView {
                index,
                ..GroupView::default()
            });
        };
        Some(group.inspect(|state| {
            let (scheduler, queued) = (&state.scheduler, state.scheduler.backlog().queued());
            GroupView {
                index,
                connections: state.connections(),
                workers: scheduler.workers().counts(),
                queued_high: queued.high,
                queued_low: queued.low + queued.dear,
                longest_wait: scheduler.backlog().oldest().map(|since| cx.elapsed(since)),
                counters: scheduler.counters.clone(),
            }
        }))
    };
    (0..MAX_GROUPS).filter_map(view).collect()
}

pub fn workers(runtime: &Runtime) -> Vec<WorkerView> {
    let (now, mut views) = (runtime.system.now(), Vec::new());
    for group in runtime.groups() {
        group.inspect(|state| {
            let workers = state.scheduler.workers();
            views.extend(workers.iter().map(|(number, worker)| WorkerView {
                group: group.index,
                number,
                state: worker.state(),
                is_consumer: workers.consumer() == Some(number),
                requests: worker.requests,
                job: worker.job.as_ref().map(|job| JobView {
                    connection: job.connection,
                    age: now.saturating_sub(job.active_since),
                    wait: job.wait,
                }),
            }));
        });
    }
    views
}

pub fn connections(runtime: &Runtime) -> Vec<ConnectionView> {
    let (connections, now) = (runtime.registry.all(), runtime.system.now());
    let views = connections.iter().map(|connection| {
        let state = connection.lock();
        ConnectionView {
            number: connection.number,
            id: connection.view.id(),
            group: state.home.group.index,
            phase: state.phase,
            is_high: state.kill_pending || state.account.is_high(),
            age: now.saturating_sub(state.since),
            expires_in: (state.phase == Phase::Parked).then(|| state.deadline.saturating_sub(now)),
            // It gets its first deadline when it is first parked.
            is_logging_in: state.deadline == 0,
            is_killed: state.kill_pending,
        }
    });
    views.filter(|view| view.phase != Phase::Closed).collect()
}
