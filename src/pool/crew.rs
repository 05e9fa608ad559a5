//! A group's workers and their roles, as a plain state machine that takes no lock and starts
//! no thread. `docs/architecture.md` describes the roles.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use slab::Slab;

use super::connection::Connection;
use super::history::Conduct;
use super::host::{Probe, Wait};
use super::policy::Policy;
use super::sync::Mailbox;
use super::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Idle,
    Seeking,
    Running,
    Guest,
    Waiting,
    Blocked,
    Long,
    Resident,
}

impl Role {
    pub const COUNT: usize = Role::Resident as usize + 1;

    /// In a request and believed to be using a CPU.
    fn is_active(self) -> bool {
        matches!(self, Role::Running | Role::Guest | Role::Long)
    }
}

/// How many workers have each role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census(pub [usize; Role::COUNT]);

impl Census {
    pub fn of(&self, role: Role) -> usize {
        self.0[role as usize]
    }

    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }

    pub fn seated(&self) -> usize {
        self.of(Role::Seeking) + self.of(Role::Running)
    }

    pub fn in_fast_lane(&self) -> usize {
        self.of(Role::Running) + self.of(Role::Guest)
    }

    /// Those that count against the thread limit.
    pub fn engaged(&self) -> usize {
        self.total() - self.of(Role::Idle) - self.of(Role::Resident)
    }
}

#[derive(PartialEq, Eq)]
pub enum Order {
    Work,
    Exit,
}

/// The part of a worker that other threads use without the group's lock.
pub struct Worker {
    pub orders: Mailbox<Order>,
    pub probe: OnceLock<Box<dyn Probe>>,
}

/// A request in progress.
#[derive(Clone)]
pub struct Job {
    /// Tells it from the worker's next request.
    pub serial: u64,
    pub connection: Arc<Connection>,
    /// When it started, or last came back from a wait.
    pub active_since: Nanos,
    /// It returns to `Role::Long` after a wait.
    pub is_long: bool,
    /// It started as `Role::Blocked` and returns to that, until the monitor takes an interest.
    pub is_unwatched: bool,
    pub conduct: Conduct,
    /// The last that the server reported.
    pub wait: Option<Wait>,
}

pub struct Member {
    role: Role,
    pub worker: Arc<Worker>,
    pub job: Option<Job>,
    pub jobs_started: u64,
}

impl Member {
    pub fn role(&self) -> Role {
        self.role
    }
}

/// A worker that has just been given a seat and must be told so.
pub enum Recruit {
    Wake(Arc<Worker>),
    Spawn(usize, Arc<Worker>),
}

#[derive(Default)]
pub struct Crew {
    members: Slab<Member>,
    /// Keys of the active members, so that the monitor never scans the blocked ones.
    active: Vec<usize>,
    /// Keys of the idle members and when they became so, the latest last.
    idle: VecDeque<(usize, Nanos)>,
    census: Census,
    /// Zero while the group is closed.
    pub seats: usize,
    /// What `seats` comes down to when the load ends.
    least_seats: usize,
    pub last_started_at: Nanos,
    jobs_started: u64,
}

impl Crew {
    pub fn census(&self) -> Census {
        self.census
    }

    pub fn active(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.active.iter().map(|&key| (key, &self.members[key]))
    }

    pub fn members(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter()
    }

    /// The idle member that would be woken next.
    pub fn consumer(&self) -> Option<usize> {
        self.idle.back().map(|&(key, _)| key)
    }

    pub fn set_least_seats(&mut self, seats: usize) {
        self.least_seats = seats;
        if self.seats > 0 {
            self.seats = self.seats.max(seats);
        }
    }

    /// As an idle group is: nothing in the fast lane, somebody polling, and no seat to take away.
    pub fn is_at_rest(&self) -> bool {
        self.census.in_fast_lane() == 0
            && (self.seats.min(1)..=self.seats).contains(&self.census.seated())
            && self.seats <= self.least_seats.max(1)
    }

    /// Guests count, because each takes an empty seat when it finishes. One seeker is enough: the
    /// next is recruited when that one starts a request.
    pub fn is_short_handed(&self) -> bool {
        self.census.of(Role::Seeking) == 0 && self.census.in_fast_lane() < self.seats
    }

    pub fn recruit(&mut self) -> Recruit {
        if let Some((key, _)) = self.idle.pop_back() {
            self.assign(key, Role::Seeking);
            return Recruit::Wake(self.members[key].worker.clone());
        }
        let worker = Arc::new(Worker {
            orders: Mailbox::new(),
            probe: OnceLock::new(),
        });
        let member = Member {
            role: Role::Seeking,
            worker: worker.clone(),
            job: None,
            jobs_started: 0,
        };
        self.census.0[Role::Seeking as usize] += 1;
        Recruit::Spawn(self.members.insert(member), worker)
    }

    /// Seats a worker that has no request, or makes it idle. Returns whether it has a seat.
    pub fn seat_or_rest(&mut self, key: usize, policy: &Policy) -> bool {
        self.assign(key, Role::Idle);
        // Where seats were added, most guests are blocked again like those in the seats.
        let is_seated = self.census.seated() < self.seats
            && self.census.of(Role::Guest) < self.seats + policy.config.oversubscribe;
        if is_seated {
            self.assign(key, Role::Seeking);
        } else {
            self.idle.push_back((key, policy.now));
        }
        is_seated
    }

    pub fn start(&mut self, key: usize, connection: Arc<Connection>, role: Role, now: Nanos) {
        self.jobs_started += 1;
        self.last_started_at = now;
        self.members[key].jobs_started += 1;
        self.members[key].job = Some(Job {
            serial: self.jobs_started,
            connection,
            active_since: now,
            is_long: role == Role::Long,
            is_unwatched: role == Role::Blocked,
            conduct: Conduct::default(),
            wait: None,
        });
        self.assign(key, role);
    }

    /// Gives up the seat to wait for one connection. `start` or `seat_or_rest` must follow.
    pub fn stay(&mut self, key: usize) {
        self.assign(key, Role::Blocked);
    }

    /// `seat_or_rest` or `stay` must follow.
    pub fn finish(&mut self, key: usize) -> Conduct {
        self.members[key]
            .job
            .take()
            .map(|job| job.conduct)
            .unwrap_or_default()
    }

    /// Repeating this or `end_wait`, or leaving one out, upsets no count.
    pub fn begin_wait(&mut self, key: usize, wait: Wait) {
        let member = &mut self.members[key];
        let Some(job) = &mut member.job else { return };
        job.wait = Some(wait);
        job.conduct.blocked = true;
        job.conduct.waited_for_other |= !wait.is_for_commit();
        job.conduct.waited_for_row |= wait == Wait::RowLock;
        let is_resident = wait == Wait::Resident || member.role == Role::Resident;
        self.assign(
            key,
            if is_resident {
                Role::Resident
            } else {
                Role::Waiting
            },
        );
    }

    pub fn end_wait(&mut self, key: usize, now: Nanos) {
        let member = &mut self.members[key];
        if let (Role::Waiting, Some(job)) = (member.role, &mut member.job) {
            job.active_since = now;
            let role = match (job.is_long, job.is_unwatched) {
                (true, _) => Role::Long,
                (_, true) => Role::Blocked,
                _ => Role::Guest,
            };
            self.assign(key, role);
        }
    }

    pub fn is_still(&self, key: usize, serial: u64, role: Role) -> bool {
        let member = self.members.get(key).filter(|member| member.role == role);
        member
            .and_then(|member| member.job.as_ref())
            .is_some_and(|job| job.serial == serial)
    }

    /// Applies what the monitor saw.
    pub fn reclassify(&mut self, key: usize, role: Role) {
        let Some(job) = &mut self.members[key].job else {
            return;
        };
        job.is_unwatched = false;
        if role == Role::Long {
            job.is_long = true;
            job.conduct.ran_long = true;
        } else {
            job.conduct.blocked = true;
        }
        self.assign(key, role);
    }

    /// Takes out the worker that has been idle longest, if that is since `idle_before` or earlier.
    pub fn dismiss(&mut self, idle_before: Nanos) -> Option<Arc<Worker>> {
        let (key, _) = self.idle.pop_front_if(|(_, since)| *since <= idle_before)?;
        Some(self.remove(key))
    }

    /// For a worker that is not on the idle stack.
    pub fn remove(&mut self, key: usize) -> Arc<Worker> {
        self.assign(key, Role::Idle);
        self.census.0[Role::Idle as usize] -= 1;
        self.members.remove(key).worker
    }

    fn assign(&mut self, key: usize, role: Role) {
        let old = std::mem::replace(&mut self.members[key].role, role);
        self.census.0[old as usize] -= 1;
        self.census.0[role as usize] += 1;
        match (old.is_active(), role.is_active()) {
            (false, true) => self.active.push(key),
            (true, false) => self.active.retain(|&other| other != key),
            _ => {}
        }
    }
}
