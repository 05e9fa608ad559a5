//! Copies of the pool's state, a row for each group, worker or connection.
//!
//! Each takes one lock at a time, briefly, so rows may disagree while requests run.

use super::Pool;
use super::connection::Phase;
use super::crew::{Census, Role};
use super::group::Group;
use super::host::Wait;
use super::lane::Lane;
use super::stats::Counters;
use super::time::Nanos;

pub struct GroupView<'a> {
    pub index: usize,
    pub connections: usize,
    pub census: Census,
    pub seats: usize,
    pub queued_high: usize,
    /// The long lane, which all groups share, counts in group 0.
    pub queued_low: usize,
    /// An upper bound on how long the oldest of those has waited.
    pub longest_wait: Option<Nanos>,
    /// How long ago a request last started.
    pub quiet_for: Nanos,
    pub counters: &'a Counters,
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
    pub connection_id: u64,
    /// How long ago it started, or last came back from a reported wait.
    pub age: Nanos,
    /// What the server says that it is waiting for now.
    pub wait: Option<Wait>,
}

pub struct ConnectionView {
    /// The server's id, or 0 early in the login.
    pub id: u64,
    pub group: usize,
    pub phase: Phase,
    /// Where its next request goes, or the one that is queued or running went.
    pub lane: Lane,
    /// How long ago it was last queued or parked.
    pub age: Nanos,
    /// While it is parked: how long until its timeout.
    pub expires_in: Option<Nanos>,
    pub is_killed: bool,
}

impl Pool {
    /// Every group that has ever had a connection.
    pub fn group_views(&self) -> Vec<GroupView<'_>> {
        self.groups().map(|group| self.group_view(group)).collect()
    }

    fn group_view<'a>(&'a self, group: &'a Group) -> GroupView<'a> {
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
        let longest_wait = heads.map(|head| now.saturating_sub(head.since)).max();
        let (queued_high, queued_low) = (queued(true), queued(false));
        group.inspect(|state| GroupView {
            index: group.index,
            connections: state.connections(),
            census: state.crew.census(),
            seats: state.crew.seats,
            queued_high,
            queued_low,
            longest_wait,
            quiet_for: now.saturating_sub(state.crew.last_started_at),
            counters: &group.counters,
        })
    }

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
                    job: member.job.as_ref().map(|job| {
                        JobView {
                            connection_id: job.connection.session.id(),
                            age: now.saturating_sub(job.active_since),
                            wait: job.wait.filter(|_| {
                                matches!(member.role(), Role::Waiting | Role::Resident)
                            }),
                        }
                    }),
                }));
            });
        }
        views
    }

    /// In the order in which they connected.
    pub fn connection_views(&self) -> Vec<ConnectionView> {
        let connections: Vec<_> = self.roster.lock().connections.values().cloned().collect();
        let now = self.system.now();
        let views = connections.iter().map(|connection| {
            let state = connection.lock();
            ConnectionView {
                id: connection.session.id(),
                group: state.home.group.index,
                phase: state.phase,
                lane: state.lane,
                age: now.saturating_sub(state.since),
                expires_in: (state.phase == Phase::Parked)
                    .then(|| state.deadline.saturating_sub(now)),
                is_killed: state.kill_pending,
            }
        });
        views.filter(|view| view.phase != Phase::Closed).collect()
    }
}
