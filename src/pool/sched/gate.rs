//! All that can hold a request back: its level, the operator's limits, busy rows, and flushes.
//!
//! Each yields in the end, because the request that would release everyone may be the one held.

use super::context::Context;
use super::profile::{Profile, Profiles};
use super::queue::{Band, Class, Head, Hold};
use super::request::{NO_SHAPE, Request, Work};
use super::tuning::{
    CONTENDED, GATHER, LEVEL_PATIENCE, LEVELS, MOST_SLEEPERS, ROW_WAITERS, SATURATED, SLOW_FLUSH,
    STUCK_AFTER,
};
use super::workers::Workers;
use crate::pool::host::Priority;
use crate::pool::time::Nanos;
use crate::shape::Command;

/// When a request last passed each hold.
#[derive(Default)]
pub struct Passages {
    pub level: [Nanos; LEVELS],
    pub threads: Nanos,
    pub commits: Nanos,
}

/// What the gate makes of a request.
#[derive(Clone, Copy)]
pub struct Prediction {
    /// Its shape's, or else its connection's.
    pub profile: Profile,
    pub is_known: bool,
    pub class: Class,
}

/// A group at one moment, for deciding and not for changing.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    pub workers: &'a Workers,
    profiles: &'a Profiles,
    pub cx: &'a Context,
}

impl<'a> Gate<'a> {
    pub fn new(workers: &'a Workers, profiles: &'a Profiles, cx: &'a Context) -> Self {
        Self {
            workers,
            profiles,
            cx,
        }
    }

    pub fn classify<T>(self, request: &Request<T>) -> Prediction {
        let Request { account, work, .. } = request;
        let known = work.shape().and_then(|id| self.profiles.get(id));
        let profile = match self.cx.config.adaptive && work.is_clients() {
            true => known.unwrap_or(account.fallback),
            false => Profile::default(),
        };
        // Without the text we cannot tell the operator's statements from others.
        let passes_limits = request.is_exempt()
            || account.is_holder
            || (account.is_newcomer && *work == Work::Unreadable);
        let shape = work.shape().unwrap_or(NO_SHAPE);
        let hold =
            if !passes_limits && self.cx.at_thread_limit() && self.workers.tied_up(shape).count > 0
            {
                Hold::Threads(shape)
            } else if work.is(Command::Release) && request.may_commit() && profile.sleeps() {
                Hold::Gathering
            } else if (request.is_in_line || self.lacks_rows(profile))
                && !account.has_locks
                && !request.is_exempt()
            {
                Hold::Rows(shape)
            } else if profile.sleeps()
                && profile.level() == 0
                && request.may_commit()
                && !request.is_exempt()
            {
                Hold::Sleepers
            } else {
                Hold::Nothing
            };
        let band = if request.goes_first()
            || *work == Work::Refusal
            || account.is_high()
            || self.is_hurried(request)
        {
            Band::High
        } else if account.priority == Priority::Low || !self.cx.config.adaptive {
            Band::Low
        } else {
            Band::Normal
        };
        let class = Class {
            level: if request.is_exempt() {
                0
            } else {
                profile.level()
            },
            band,
            hold,
            opens_transaction: !passes_limits && !work.is(Command::Control),
        };
        Prediction {
            profile,
            is_known: known.is_some(),
            class,
        }
    }

    pub fn has_lock_waiters(self) -> bool {
        self.cx.load.has_lock_waiters || self.workers.lock_waiters() > 0
    }

    /// The server does not say whose lock is awaited, so this goes for all who may have one.
    pub fn is_hurried<T>(self, request: &Request<T>) -> bool {
        self.cx.config.adaptive && request.account.may_be_hurried() && self.has_lock_waiters()
    }

    /// A dear level runs one request, or as many as are dearer or unplanned, and so gets as much of
    /// the CPU as those.
    pub fn has_room(self, level: usize) -> bool {
        let long = self.workers.long();
        long[level] < (long[0] + long[level + 1..].iter().sum::<usize>()).max(1)
    }

    pub fn level_admits<T>(self, head: &Head<T>, passages: &Passages) -> bool {
        let level = head.class.level;
        let patience = LEVEL_PATIENCE * (self.workers.long()[level] as Nanos).pow(2);
        self.has_room(level)
            || self.cx.config.is_bypassed()
            || self
                .cx
                .elapsed(head.request.queued_at.max(passages.level[level]))
                >= patience
    }

    pub fn admits<T>(self, head: &Head<T>, passages: &Passages) -> bool {
        let (cx, since) = (self.cx, head.request.queued_at);
        let is_open = match head.class.hold {
            Hold::Nothing => true,
            _ if cx.config.is_bypassed() => true,
            Hold::Threads(shape) => {
                !cx.at_thread_limit()
                    || self.workers.tied_up(shape).count == 0
                    || cx.elapsed(since.max(passages.threads)) >= cx.config.stall_limit
            }
            Hold::Rows(shape) => {
                let waiters = self.workers.tied_up(shape);
                // With CPU to spare, one starts for each two that get on, and may prove us wrong.
                waiters.count < ROW_WAITERS
                    || (waiters.moved >= 2 && !self.workers.are_busy())
                    || cx.elapsed(waiters.moved_at) >= STUCK_AFTER
                    || !self
                        .profiles
                        .get(shape)
                        .is_some_and(|it| self.lacks_rows(it))
            }
            Hold::Sleepers => {
                let (count, moved_at) = self.workers.sleepers();
                count < MOST_SLEEPERS || cx.elapsed(moved_at) >= SLOW_FLUSH
            }
            // Those that were queued when the first of them started go with it.
            Hold::Gathering => {
                self.has_lock_waiters() || since <= passages.commits || cx.elapsed(since) >= GATHER
            }
        };
        is_open && !self.lacks_transaction(head.class)
    }

    /// Whether a write that starts now takes the last place, or has none.
    pub fn fills_flush(self) -> bool {
        self.workers.sleepers().0 + 1 >= MOST_SLEEPERS
    }

    fn lacks_rows(self, profile: Profile) -> bool {
        profile.row_waits()
            >= if self.workers.are_busy() {
                CONTENDED
            } else {
                SATURATED
            }
    }

    pub fn lacks_transaction(self, class: Class) -> bool {
        class.opens_transaction && self.cx.at_transaction_limit()
    }

    /// Whether another group could start it at once.
    pub fn is_free_to_go(self, class: Class) -> bool {
        class.hold == Hold::Nothing && !self.lacks_transaction(class)
    }
}
