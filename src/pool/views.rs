//! Copies of the pool's state, a row for each group, worker or connection.
//!
//! Each takes one lock at a time, briefly, so rows may disagree while requests run.

use std::sync::Arc;

use super::Pool;
use super::connection::Phase;
use super::crew::{Census, Role};
use super::group::Group;
use super::host::Wait;
use super::lane::Lane;
use super::stats::Counter;
use super::time::Nanos;

#[derive(Default)]
pub struct GroupView {
    pub index: usize,
    pub connections: usize,
    pub census: Census,
    pub queued_high: usize,
    /// The long lane, which all groups share, counts in group 0.
    pub queued_low: usize,
    /// An upper bound on how long the oldest of those has waited.
    pub longest_wait: Option<Nanos>,
    /// None until it has had a connection.
    group: Option<Arc<Group>>,
}

impl GroupView {
    pub fn count(&self, counter: Counter) -> u64 {
        (self.group.as_ref()).map_or(0, |group| group.counters.get(counter))
    }

    pub fn waits(&self, wait: Wait) -> u64 {
        (self.group.as_ref()).map_or(0, |group| group.counters.waits(wait))
    }

    /// Workers that are in a request and not blocked.
    pub fn active_workers(&self) -> usize {
        self.census.in_fast_lane() + self.census.of(Role::Long)
    }
}

pub struct WorkerView {
    pub group: usize,
    /// Unique in its group at any one time.
    pub number: usize,
    pub role: Role,
    /// The group's next idle worker to be woken; the other idle ones are reserves.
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
    /// Where its next request goes, or the one that is queued or running went.
    pub lane: Lane,
    /// How long ago it connected, or was last queued or parked.
    pub age: Nanos,
    /// While it is parked: how long until its timeout.
    pub expires_in: Option<Nanos>,
    pub is_logging_in: bool,
    pub is_killed: bool,
}

impl Pool {
    /// In order: the groups that take connections, and any that a resize has left over.
    pub fn group_views(&self) -> Vec<GroupView> {
        let size = self.config().groups;
        let view = |index| match self.group(index) {
            Some(group) => Some(self.group_view(group)),
            None => (index < size).then(|| GroupView {
                index,
                ..GroupView::default()
            }),
        };
        (0..self.groups.len()).filter_map(view).collect()
    }

    fn group_view(&self, group: &Arc<Group>) -> GroupView {
        let now = self.system.now();
        let lanes = if group.index == 0 {
            &Lane::ALL[..]
        } else {
            &Lane::ALL[..Lane::PER_GROUP]
        };
        let queued = |is_high| {
            let lanes = lanes.iter().filter(|lane| lane.is_high() == is_high);
            lanes.map(|&lane| self.queue(group, lane).len()).sum()
        };
        let heads = lanes
            .iter()
            .filter_map(|&lane| self.queue(group, lane).head());
        let (connections, census) =
            group.inspect(|state| (state.connections(), state.crew.census()));
        GroupView {
            index: group.index,
            connections,
            census,
            queued_high: queued(true),
            queued_low: queued(false),
            longest_wait: heads.map(|head| now.saturating_sub(head.since)).max(),
            group: Some(group.clone()),
        }
    }

    /// In the order of their groups and numbers.
    pub fn worker_views(&self) -> Vec<WorkerView> {
        let (now, mut views) = (self.system.now(), Vec::new());
        for group in self.groups() {
            group.inspect(|state| {
                views.extend(state.crew.members().map(|(number, member)| WorkerView {
                    group: group.index,
                    number,
                    role: member.role(),
                    is_consumer: state.crew.consumer() == Some(number),
                    requests: member.jobs_started,
                    job: member.job.as_ref().map(|job| JobView {
                        connection: job.connection.number,
                        age: now.saturating_sub(job.active_since),
                        wait: job.wait,
                    }),
                }));
            });
        }
        views
    }

    /// In the order of their numbers.
    pub fn connection_views(&self) -> Vec<ConnectionView> {
        let connections: Vec<_> = self.roster.lock().connections.values().cloned().collect();
        let now = self.system.now();
        let views = connections.iter().map(|connection| {
            let state = connection.lock();
            ConnectionView {
                number: connection.number,
                id: connection.view.id(),
                group: state.home.group.index,
                phase: state.phase,
                lane: state.lane,
                age: now.saturating_sub(state.since),
                expires_in: (state.phase == Phase::Parked)
                    .then(|| state.deadline.saturating_sub(now)),
                // It gets its first deadline when it is first parked.
                is_logging_in: state.deadline == 0,
                is_killed: state.kill_pending,
            }
        });
        views.filter(|view| view.phase != Phase::Closed).collect()
    }
}
