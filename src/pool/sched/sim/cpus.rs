//! CPUs that all computing threads share evenly.

use std::collections::BTreeSet;

use crate::pool::time::Nanos;

pub struct Cpus<T> {
    count: usize,
    /// What a thread that had always been computing would have had by `at`.
    service: Nanos,
    at: Nanos,
    /// By the service at which each is done.
    computing: BTreeSet<(Nanos, T)>,
}

impl<T: Copy + Ord> Cpus<T> {
    pub fn new(count: usize, now: Nanos) -> Self {
        Self {
            count,
            service: 0,
            at: now,
            computing: BTreeSet::new(),
        }
    }

    pub fn service(&self) -> Nanos {
        self.service
    }

    pub fn has_idle(&self) -> bool {
        self.computing.len() < self.count
    }

    pub fn advance(&mut self, now: Nanos) {
        self.service += (now - self.at) * self.count as Nanos / self.sharers();
        self.at = now;
    }

    pub fn add(&mut self, thread: T, work: Nanos) {
        self.computing.insert((self.service + work, thread));
    }

    pub fn next_done_at(&self) -> Option<Nanos> {
        let left = self.computing.first()?.0.saturating_sub(self.service);
        Some(self.at + (left * self.sharers()).div_ceil(self.count as Nanos))
    }

    pub fn take_done(&mut self) -> Option<T> {
        let is_done = self.computing.first()?.0 <= self.service;
        is_done
            .then(|| self.computing.pop_first())?
            .map(|(_, thread)| thread)
    }

    fn sharers(&self) -> Nanos {
        self.computing.len().max(self.count) as Nanos
    }
}
