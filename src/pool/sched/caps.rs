//! The operator's caps on users and shapes. They count in the whole pool, so a request passes them
//! before it joins its group's queue, and keeps its place in them until it ends.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::account::Account;
use super::backlog;
use super::context::Context;
use super::request::{Request, Work};
use super::tuning::UNDELAYED_REQUESTS;
use crate::pool::host::{Priority, Refusal};
use crate::pool::time::Nanos;
use crate::shape::{Opening, ShapeId, User};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Capped {
    User(User),
    Shape(ShapeId),
}

/// How many statements of each may run at once.
#[derive(Clone, Debug, Default)]
pub struct Limits(pub FxHashMap<Capped, usize>);

/// The caps that one request counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place([Option<Capped>; 2]);

impl Place {
    fn caps(self) -> impl Iterator<Item = Capped> {
        self.0.into_iter().flatten()
    }
}

impl Limits {
    /// `None` if no cap applies.
    pub fn place_of(&self, work: Work, account: &Account) -> Option<Place> {
        let is_subject = match work {
            Work::Statement(shape) => shape.opening != Opening::Exempt,
            // It may be a COMMIT, or the operator's.
            Work::Unreadable => !account.is_holder && account.requests >= UNDELAYED_REQUESTS,
            Work::Continuation | Work::Refusal => false,
        };
        let candidates = [
            Some(Capped::User(account.user)),
            work.shape().map(Capped::Shape),
        ];
        let place = Place(candidates.map(|it| it.filter(|capped| self.0.contains_key(capped))));
        (is_subject && account.priority != Priority::Admin && place.caps().count() > 0)
            .then_some(place)
    }

    /// An unreadable request cannot be refused, so those take turns instead.
    pub fn refusal(&self, work: Work, place: Place) -> Option<Refusal> {
        work.shape()?;
        match place.caps().find(|capped| self.0[capped] == 0)? {
            Capped::User(_) => Some(Refusal::UserLimit),
            Capped::Shape(_) => Some(Refusal::StatementLimit),
        }
    }
}

pub struct Caps<T> {
    pub limits: Limits,
    taken: FxHashMap<Capped, usize>,
    /// None is empty.
    queues: Vec<(Place, VecDeque<Request<T>>)>,
    review_at: Nanos,
}

impl<T> Default for Caps<T> {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            taken: FxHashMap::default(),
            queues: Vec::new(),
            review_at: 0,
        }
    }
}

impl<T> Caps<T> {
    pub fn has_room(&self, place: Place) -> bool {
        place.caps().all(|capped| !self.is_full(capped))
    }

    fn is_full(&self, capped: Capped) -> bool {
        let limit = self.limits.0.get(&capped);
        limit.is_some_and(|&limit| self.taken(capped) >= limit.max(1))
    }

    fn taken(&self, capped: Capped) -> usize {
        self.taken.get(&capped).copied().unwrap_or(0)
    }

    /// Gives the request back if it has got its place, and otherwise keeps it for `grant`.
    pub fn arrive(
        &mut self,
        request: Request<T>,
        place: Place,
        cx: &Context,
    ) -> Option<Request<T>> {
        let found = self.queues.iter().position(|(other, _)| *other == place);
        if cx.config.is_dry_run || (found.is_none() && self.has_room(place)) {
            self.take(place);
            return Some(request);
        }
        let index = found.unwrap_or_else(|| {
            self.queues.push((place, VecDeque::new()));
            self.queues.len() - 1
        });
        // Locks are held for less long if their transaction ends before the next begins.
        if request.account.may_be_hurried() {
            self.queues[index].1.push_front(request);
        } else {
            self.queues[index].1.push_back(request);
        }
        None
    }

    /// Also for a request that was running when its cap was set.
    pub fn take(&mut self, place: Place) {
        (place.caps()).for_each(|capped| *self.taken.entry(capped).or_default() += 1);
    }

    pub fn release(&mut self, place: Place) {
        for capped in place.caps() {
            match self.taken.get_mut(&capped) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.taken.remove(&capped),
            }
        }
    }

    /// The oldest waiter for which there is room now. It has its place.
    pub fn grant(&mut self, cx: &Context) -> Option<(Request<T>, Place)> {
        let is_open = |place| cx.config.is_dry_run || self.has_room(place);
        let open = (0..self.queues.len()).filter(|&index| is_open(self.queues[index].0));
        let index = open.min_by_key(|&index| self.queues[index].1[0].queued_at)?;
        self.grant_at(index, 0)
    }

    /// A holder may pass a cap whose statements all wait for locks, since those may be its own.
    pub fn grant_holder(
        &mut self,
        lock_waiters: impl Fn(Capped) -> usize,
    ) -> Option<(Request<T>, Place)> {
        let is_open = |capped| !self.is_full(capped) || lock_waiters(capped) >= self.taken(capped);
        let (index, position) =
            self.queues
                .iter()
                .enumerate()
                .find_map(|(index, (place, queue))| {
                    place.caps().all(is_open).then_some(())?;
                    Some((index, queue.iter().position(|it| it.account.is_holder)?))
                })?;
        self.grant_at(index, position)
    }

    fn grant_at(&mut self, index: usize, position: usize) -> Option<(Request<T>, Place)> {
        let (place, queue) = &mut self.queues[index];
        let (place, request) = (*place, queue.remove(position)?);
        if queue.is_empty() {
            self.queues.swap_remove(index);
        }
        self.take(place);
        Some((request, place))
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Request<T>> {
        self.queues.iter().flat_map(|(_, queue)| queue)
    }

    pub fn len(&self) -> usize {
        self.queues.iter().map(|(_, queue)| queue.len()).sum()
    }

    #[cfg(test)]
    pub fn is_unused(&self) -> bool {
        self.taken.is_empty()
    }

    pub fn drop_stale(&mut self, is_stale: impl Fn(&T) -> bool) {
        self.queues.retain_mut(|(_, queue)| {
            queue.retain(|request| !is_stale(&request.entry));
            !queue.is_empty()
        });
    }

    /// As `Scheduler::take_review`.
    pub fn take_review(&mut self, cx: &Context) -> Vec<T>
    where
        T: Clone,
    {
        if cx.now < self.review_at {
            return Vec::new();
        }
        self.review_at = cx.now + backlog::pause_for(self.len());
        backlog::to_review(self.waiting(), cx).collect()
    }
}
