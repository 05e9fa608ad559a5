//! Which lane runs next: pure functions of the queues, the pool's load and the clock.

use super::host::Config;
use super::lane::{Head, Lane};
use super::time::{MILLISECOND, Nanos, SECOND};

/// An overdue lane gets one turn in this time while the high queue has work.
const KICKUP_INTERVAL: Nanos = 10 * MILLISECOND;
/// Scales how long the long lane may stand still before it lets one more in.
const LONG_PATIENCE: Nanos = 5 * MILLISECOND;
/// During a flood or a surge, a request that has waited this long is taken to be part of it.
const SUSPECT_AFTER: Nanos = 20 * MILLISECOND;
/// The same for a connection with a record of short statements.
const SUSPECT_TRUSTED_AFTER: Nanos = 250 * MILLISECOND;

/// The longest that a commit waits for others, while its group has other work.
const GATHER: Nanos = 4 * MILLISECOND;
/// The same while transactions queue to start, and so have waited far longer already.
const GATHER_UNDER_OVERLOAD: Nanos = 30 * MILLISECOND;

/// Each lane's head, in the order of `Lane::ALL`.
pub type Heads = [Option<Head>; Lane::ALL.len()];

/// The pool as a whole, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Workers that are neither idle nor resident.
    pub engaged: usize,
    pub open_groups: usize,
    pub long_running: usize,
    /// Workers that have just blocked amid long statements. That is often on a mutex whose holder
    /// is waiting for a CPU, and then they all wake up and compute.
    pub lately_blocked: usize,
    /// Open and not yet old; zero unless there is a limit on them.
    pub transactions: usize,
    /// When a request last took one of the final threads that the limit allows.
    pub admitted_at: Nanos,
    /// When the monitor last found work waiting at a limit.
    pub held_back_at: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub lane: Lane,
    /// It goes ahead of the high queue because it is overdue.
    pub is_kickup: bool,
    /// It would wait longer if there were anything else to do.
    pub is_last_resort: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub config: Config,
    pub load: Load,
    pub now: Nanos,
}

impl Policy {
    pub fn choose(&self, heads: &Heads) -> Option<Choice> {
        // The oldest of each kind, as when it was queued and its lane.
        let (mut high, mut low, mut overdue, mut gathering) = (None, None, None, None);
        for (lane, head) in Lane::ALL.into_iter().zip(heads) {
            let Some(head) = head.filter(|&head| self.admits(lane, head)) else {
                continue;
            };
            // Having waited for a row must not be a way round the queue of other transactions.
            let opening = heads[Lane::Opening as usize];
            if lane == Lane::Contended && opening.is_some_and(|other| other.since < head.since) {
                continue;
            }
            if lane == Lane::Closing && !self.has_gathered(head, opening.is_some()) {
                gathering = Some((head.since, lane));
                continue;
            }
            let compete = |oldest: &mut Option<(Nanos, Lane)>| {
                if oldest.is_none_or(|(since, _)| head.since < since) {
                    *oldest = Some((head.since, lane));
                }
            };
            compete(if lane.is_high() { &mut high } else { &mut low });
            // The high lanes come first, so `high` is settled by now.
            if high.is_some_and(|(since, _)| head.since <= since) && self.is_overdue(lane, head) {
                compete(&mut overdue);
            }
        }
        let (_, lane) = overdue.or(high).or(low).or(gathering)?;
        Some(Choice {
            lane,
            is_kickup: overdue.is_some(),
            is_last_resort: high.or(low).is_none(),
        })
    }

    /// Whether a request that blocked now would need a thread beyond the limit to replace it.
    pub fn at_thread_limit(&self) -> bool {
        self.spare_threads() == 0
    }

    /// Whether an operator's setting is holding new work back.
    pub fn at_limit(&self) -> bool {
        self.at_thread_limit() || self.at_transaction_limit()
    }

    /// Unlike `at_limit`, this does not flicker each time a thread comes free and is taken again.
    pub fn is_limited(&self) -> bool {
        self.at_limit()
            || self
                .load
                .held_back_at
                .is_some_and(|at| self.elapsed(at) < SECOND)
    }

    fn at_transaction_limit(&self) -> bool {
        (1..=self.load.transactions).contains(&self.config.max_transactions)
    }

    pub fn spare_threads(&self) -> usize {
        // Each group needs a thread to poll, and one more must be left to run anything.
        let limit = self.config.max_threads.max(self.load.open_groups + 1);
        limit.saturating_sub(self.load.engaged)
    }

    /// The operator's number, as far as seats that only poll leave room under the thread limit.
    pub fn least_seats(&self) -> usize {
        let Config {
            seats,
            max_threads,
            groups,
            ..
        } = self.config;
        seats.min(max_threads / (2 * groups)).max(1)
    }

    pub fn has_too_many_long(&self) -> bool {
        self.long_or_blocked() > self.long_limit() + self.config.groups
    }

    pub fn runs_too_many_long(&self) -> bool {
        self.load.long_running > self.long_limit() + self.config.groups
    }

    /// Whether a request that is queued amid a flood or a surge is taken for more of the same.
    pub fn suspects(&self, queued_at: Nanos, is_trusted: bool) -> bool {
        let waited = self.elapsed(queued_at);
        self.config.adaptive
            && waited >= SUSPECT_AFTER
            && (waited >= SUSPECT_TRUSTED_AFTER || !is_trusted)
    }

    fn long_or_blocked(&self) -> usize {
        self.load.long_running + self.load.lately_blocked
    }

    /// More have just blocked than long statements may run.
    pub fn has_convoy(&self) -> bool {
        self.load.lately_blocked > self.long_limit()
    }

    fn long_limit(&self) -> usize {
        self.config.groups * (1 + self.config.oversubscribe)
    }

    /// Every limit yields in the end, because the request that would release everyone
    /// may be the one that it holds back.
    fn admits(&self, lane: Lane, head: Head) -> bool {
        let has_thread = !self.at_thread_limit()
            || self.elapsed(head.since.max(self.load.admitted_at)) >= self.config.stall_limit;
        let has_room = has_thread && !self.at_transaction_limit();
        match lane {
            Lane::Urgent | Lane::Closing => true,
            Lane::Long => has_room && self.admits_long(head),
            Lane::Opening | Lane::Contended => has_room && !self.holds_back(head),
            Lane::High | Lane::Normal | Lane::Low => has_room,
        }
    }

    /// A batch that has begun to run is not interrupted.
    fn has_gathered(&self, commits: Head, is_overloaded: bool) -> bool {
        let longest = if is_overloaded {
            GATHER_UNDER_OVERLOAD
        } else {
            GATHER
        };
        commits.is_awaited
            || commits.since <= commits.served_at
            || self.elapsed(commits.since) >= longest
    }

    /// Whether a paced lane waits for an allowance. Pacing gives way to the operator's own limit.
    fn holds_back(&self, head: Head) -> bool {
        !head.has_allowance
            && self.config.max_transactions == 0
            && self.elapsed(head.served_at) < KICKUP_INTERVAL
    }

    /// Patience grows with the square of those running, so their number grows only with the
    /// square root of their length.
    fn admits_long(&self, head: Head) -> bool {
        let each_group = (self.long_or_blocked() / self.config.groups) as Nanos;
        // The first keeps the CPUs busy if the blocked ones are waiting for something else.
        self.load.long_running < self.long_limit() / 2
            || self.long_or_blocked() < self.long_limit()
            || self.elapsed(head.since.max(head.served_at)) >= LONG_PATIENCE * each_group.pow(2)
    }

    fn is_overdue(&self, lane: Lane, head: Head) -> bool {
        let patience = match lane {
            Lane::Urgent | Lane::Closing | Lane::High => return false,
            // These clients did not ask to wait, so our own preference must not stall them.
            _ if self.config.adaptive && Lane::AUTOMATIC.contains(&lane) => {
                self.config.kickup_timer.min(KICKUP_INTERVAL)
            }
            _ => self.config.kickup_timer,
        };
        self.elapsed(head.since) >= patience && self.elapsed(head.served_at) >= KICKUP_INTERVAL
    }

    pub fn elapsed(&self, since: Nanos) -> Nanos {
        self.now.saturating_sub(since)
    }
}
