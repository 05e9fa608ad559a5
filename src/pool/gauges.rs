//! The pool-wide counts that limits apply to.
//!
//! They change when a worker blocks or wakes, not for each request. They only inform policy,
//! so they are relaxed and loom need not explore them.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use super::crew::{Census, Role};
use super::host::Config;
use super::pacing::RowWaits;
use super::policy::Load;
use super::recent::{Entry, Recent};
use super::siding::Suspects;
use super::spills::Spills;
use super::surge::Surge;
use super::time::{MILLISECOND, Nanos};

/// A worker that is blocked for longer waits for something other than a CPU.
const BLOCK_WINDOW: Nanos = 400 * MILLISECOND;

#[derive(Default)]
pub struct Gauges {
    /// Workers other than residents.
    workers: AtomicUsize,
    engaged: AtomicUsize,
    open_groups: AtomicUsize,
    long_running: AtomicUsize,
    admitted_at: AtomicU64,
    held_back_at: AtomicU64,
    /// Kept only while there is a limit on them, since it changes with each one.
    transactions: CachePadded<Recent>,
    pub row_waits: CachePadded<RowWaits>,
    pub spills: CachePadded<Spills>,
    pub suspects: CachePadded<Suspects>,
    pub surge: CachePadded<Surge>,
    lately_blocked: Recent,
    blocked: CachePadded<AtomicUsize>,
}

/// A group's workers, and whether it is open.
type Share<'a> = (&'a Census, bool);

impl Gauges {
    pub fn account(&self, before: Share, after: Share) {
        let adjust = |gauge: &AtomicUsize, count: fn(Share) -> usize| {
            let difference = count(after).wrapping_sub(count(before));
            if difference != 0 {
                gauge.fetch_add(difference, Relaxed);
            }
        };
        adjust(&self.workers, |(census, _)| {
            census.total() - census.of(Role::Resident)
        });
        adjust(&self.engaged, |(census, _)| census.engaged());
        adjust(&self.long_running, |(census, _)| census.of(Role::Long));
        adjust(&self.blocked, |(census, _)| census.of(Role::Blocked));
        adjust(&self.open_groups, |(_, is_open)| usize::from(is_open));
    }

    pub fn note_admission(&self, now: Nanos) {
        self.admitted_at.store(now, Relaxed);
    }

    pub fn note_holding_back(&self, now: Nanos) {
        self.held_back_at.store(now, Relaxed);
    }

    pub fn workers(&self) -> usize {
        self.workers.load(Relaxed)
    }

    pub fn begin_transaction(&self, config: &Config, now: Nanos) -> Option<Entry> {
        (config.max_transactions > 0).then(|| self.transactions.enter(now, config.long_transaction))
    }

    pub fn end_transaction(&self, entry: Option<Entry>) {
        if let Some(entry) = entry {
            self.transactions.leave(entry);
        }
    }

    pub fn begin_block(&self, now: Nanos) -> Entry {
        self.lately_blocked.enter(now, BLOCK_WINDOW)
    }

    pub fn end_block(&self, entry: Option<Entry>) {
        if let Some(entry) = entry {
            self.lately_blocked.leave(entry);
        }
    }

    /// Whether enough wait for row locks to keep those busy.
    pub fn rows_are_crowded(&self, groups: usize, now: Nanos) -> bool {
        self.row_waits
            .is_crowded(groups, self.blocked.load(Relaxed), now)
    }

    pub fn load(&self, config: &Config, now: Nanos) -> Load {
        Load {
            transactions: match config.max_transactions {
                0 => 0,
                _ => self.transactions.count(now, config.long_transaction),
            },
            engaged: self.engaged.load(Relaxed),
            open_groups: self.open_groups.load(Relaxed),
            long_running: self.long_running.load(Relaxed),
            lately_blocked: self.lately_blocked.count(now, BLOCK_WINDOW),
            admitted_at: self.admitted_at.load(Relaxed),
            held_back_at: Some(self.held_back_at.load(Relaxed)).filter(|&at| at > 0),
        }
    }
}
