//! A group's workers and their states. `docs/architecture.md` describes the states.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::caps::Capped;
use super::idleness::Idleness;
use super::job::Job;
use super::request::NO_SHAPE;
use super::tuning::LEVELS;
use crate::pool::host::Wait;
use crate::pool::time::Nanos;
use crate::shape::ShapeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerState {
    Parked,
    /// Asleep in the poller.
    Polling,
    /// Awake between requests.
    Searching,
    Running,
    Resumed,
    Waiting,
    Blocked,
    Long,
    Resident,
}

use WorkerState::*;

impl WorkerState {
    const COUNT: usize = Resident as usize + 1;

    /// Believed to be doing short work, so that the group counts on it.
    pub(super) fn is_active(self) -> bool {
        matches!(self, Searching | Running | Resumed)
    }

    fn is_tied_up(self) -> bool {
        matches!(self, Waiting | Blocked | Long)
    }
}

/// How many workers are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub [usize; WorkerState::COUNT]);

impl Counts {
    pub fn of(&self, states: &[WorkerState]) -> usize {
        states.iter().map(|&state| self.0[state as usize]).sum()
    }

    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }

    /// Those that count against the thread limit.
    pub fn engaged(&self) -> usize {
        self.total() - self.of(&[Parked, Resident])
    }
}

pub struct Worker {
    state: WorkerState,
    /// When it entered that state.
    pub since: Nanos,
    pub job: Option<Job>,
    pub requests: u64,
    /// Changes whenever the worker does, so that an old sample is not applied.
    pub(super) epoch: u64,
    /// Where it goes after a wait.
    pub(super) resumes_as: WorkerState,
    /// Its last request ended without a slot.
    pub(super) has_lost_slot: bool,
    /// Its CPU clock when that was last seen to move, and when that was.
    pub(super) last_move: (Nanos, Nanos),
    pub(super) sampled_at: Nanos,
}

impl Worker {
    pub fn state(&self) -> WorkerState {
        self.state
    }
}

/// The workers that one shape has waiting, blocked or long.
#[derive(Clone, Copy, Default)]
pub struct TiedUp {
    pub count: usize,
    /// When one of them last got on, or the first came.
    pub moved_at: Nanos,
    /// How many have got on since the last of that shape started.
    pub moved: usize,
}

#[derive(Default)]
pub struct Workers {
    all: Slab<Worker>,
    /// So that a tick need not visit the blocked ones.
    active: Vec<usize>,
    /// The latest last.
    parked: VecDeque<usize>,
    counts: Counts,
    /// The `Long` ones by level.
    long: [usize; LEVELS],
    tied_up: FxHashMap<ShapeId, TiedUp>,
    lock_waiters: usize,
    sleepers: usize,
    sleeper_moved_at: Nanos,
    epoch: u64,
    idleness: Idleness,
}

impl Workers {
    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn count(&self, states: &[WorkerState]) -> usize {
        self.counts.of(states)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Worker)> {
        self.all.iter()
    }

    pub fn get(&self, key: usize) -> Option<&Worker> {
        self.all.get(key)
    }

    /// The parked worker that would be woken next.
    pub fn consumer(&self) -> Option<usize> {
        self.parked.back().copied()
    }

    pub fn lock_waiters(&self) -> usize {
        self.lock_waiters
    }

    /// Those that started as sleepers, and are neither dear nor waiting for a lock; and when one
    /// last came or went.
    pub(super) fn sleepers(&self) -> (usize, Nanos) {
        (self.sleepers, self.sleeper_moved_at)
    }

    /// The user and the shape of each.
    pub fn lock_waiters_by_cap(&self) -> impl Iterator<Item = Capped> {
        let waiting = self.all.iter().filter(|(_, it)| it.state == Waiting);
        let jobs = waiting.filter_map(|(_, it)| it.job.as_ref());
        jobs.filter(|job| job.wait.is_some_and(Wait::is_for_lock))
            .flat_map(|job| {
                [
                    Some(Capped::User(job.account.user)),
                    job.work.shape().map(Capped::Shape),
                ]
            })
            .flatten()
    }

    pub(super) fn are_busy(&self) -> bool {
        self.idleness.is_busy()
    }

    pub fn is_tied_up_by(&self, shape: ShapeId) -> bool {
        self.tied_up.contains_key(&shape)
    }

    #[cfg(all(test, not(loom)))]
    pub(super) fn has_nothing_tied_up(&self) -> bool {
        self.tied_up.is_empty() && self.long == [0; _] && self.lock_waiters + self.sleepers == 0
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (usize, &Worker)> {
        self.active.iter().map(|&key| (key, &self.all[key]))
    }

    pub(super) fn long(&self) -> &[usize; LEVELS] {
        &self.long
    }

    pub(super) fn tied_up(&self, shape: ShapeId) -> TiedUp {
        self.tied_up.get(&shape).copied().unwrap_or_default()
    }

    /// For the fields that no count depends on.
    pub(super) fn get_mut(&mut self, key: usize) -> &mut Worker {
        &mut self.all[key]
    }

    pub(super) fn set(&mut self, key: usize, state: WorkerState, now: Nanos) {
        self.change(key, state, now, |_| {});
    }

    pub(super) fn start(&mut self, key: usize, job: Job, state: WorkerState, now: Nanos) {
        if let Some(tied_up) = self.tied_up.get_mut(&job.work.shape().unwrap_or(NO_SHAPE)) {
            tied_up.moved = 0;
        }
        self.change(key, state, now, |place| *place = Some(job));
        let worker = &mut self.all[key];
        worker.requests += 1;
        worker.resumes_as = if state == Running { Resumed } else { state };
    }

    /// Also returns the state that the job ended in.
    pub(super) fn finish(&mut self, key: usize, now: Nanos) -> (Job, WorkerState) {
        let (state, mut job) = (self.all[key].state, None);
        self.all[key].has_lost_slot = matches!(state, Resumed | Blocked);
        self.change(key, Searching, now, |place| job = place.take());
        (
            job.expect("a worker finishes only what it has started"),
            state,
        )
    }

    /// The only way to change a state or a job, so that every count is kept in one place.
    pub(super) fn change(
        &mut self,
        key: usize,
        state: WorkerState,
        now: Nanos,
        edit: impl FnOnce(&mut Option<Job>),
    ) {
        self.tally(key, false, now);
        self.epoch += 1;
        let worker = &mut self.all[key];
        edit(&mut worker.job);
        let old = std::mem::replace(&mut worker.state, state);
        (worker.since, worker.epoch) = (now, self.epoch);
        match (old.is_active(), state.is_active()) {
            (false, true) => self.active.push(key),
            (true, false) => self.active.retain(|&other| other != key),
            _ => {}
        }
        self.idleness.note(self.active.is_empty(), now);
        if old == Parked
            && let Some(index) = self.parked.iter().rposition(|&other| other == key)
        {
            self.parked.remove(index);
        }
        if state == Parked {
            self.parked.push_back(key);
        }
        self.tally(key, true, now);
    }

    /// A worker whose thread has yet to be started.
    pub(super) fn add(&mut self, now: Nanos) -> usize {
        let key = self.all.insert(Worker {
            state: Searching,
            since: now,
            job: None,
            requests: 0,
            epoch: 0,
            resumes_as: Resumed,
            has_lost_slot: false,
            last_move: (0, now),
            sampled_at: now,
        });
        self.active.push(key);
        self.idleness.note(false, now);
        self.tally(key, true, now);
        key
    }

    /// From any state.
    pub(super) fn remove(&mut self, key: usize, now: Nanos) {
        self.change(key, Resident, now, |job| *job = None);
        self.tally(key, false, now);
        self.all.remove(key);
    }

    /// Takes out the worker that has been parked longest, if that is since `before` or earlier.
    pub(super) fn retire(&mut self, before: Nanos) -> Option<usize> {
        let key = self
            .parked
            .pop_front_if(|key| self.all[*key].since <= before)?;
        self.tally(key, false, before);
        self.all.remove(key);
        Some(key)
    }

    fn tally(&mut self, key: usize, enters: bool, now: Nanos) {
        let Worker { state, ref job, .. } = self.all[key];
        let step = |count: &mut usize| *count = if enters { *count + 1 } else { *count - 1 };
        step(&mut self.counts.0[state as usize]);
        let Some(job) = job.as_ref().filter(|_| state.is_tied_up()) else {
            return;
        };
        match state {
            Long => step(&mut self.long[job.level]),
            Waiting if job.wait.is_some_and(Wait::is_for_lock) => step(&mut self.lock_waiters),
            _ if job.is_sleeper => {
                step(&mut self.sleepers);
                self.sleeper_moved_at = now;
            }
            _ => {}
        }
        let shape = job.work.shape().unwrap_or(NO_SHAPE);
        let tied_up = self.tied_up.entry(shape).or_insert(TiedUp {
            moved_at: now,
            ..TiedUp::default()
        });
        step(&mut tied_up.count);
        if !enters {
            (tied_up.moved_at, tied_up.moved) = (now, tied_up.moved + 1);
        }
        if tied_up.count == 0 {
            self.tied_up.remove(&shape);
        }
    }
}
