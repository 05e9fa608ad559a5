//! What a connection's past says about the lane for its next request.

use super::commit_guess::{CommitGuess, CommonSize};
use super::host::{Idle, Priority};
use super::lane::{Forecast, Lane};

/// Short transactions in a row that earn a connection the benefit of the doubt.
const TRUSTED: i8 = 4;
const KEEPS_BLOCKING: i8 = 2;
const STAY_BACKOFF: i8 = 16;
const CONTENTION_MEMORY: u8 = 64;
/// Enough for a client's own opening statements, and for an operator to undo a delay.
const UNDELAYED_REQUESTS: u8 = 4;

/// What the pool saw of one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conduct {
    pub ran_long: bool,
    pub blocked: bool,
    /// The server reported a wait that is no part of a commit.
    pub waited_for_other: bool,
    pub waited_for_row: bool,
    /// It took long enough to have waited for the disk, and did not spend that time computing.
    pub was_slow: bool,
    /// It was slow, and is known to have slept rather than waited for a CPU.
    pub slept: bool,
}

#[derive(Debug, Default)]
pub struct History {
    /// Short transactions in a row, up to `TRUSTED`; negative once it is known to run long.
    credit: i8,
    transaction_ran_long: bool,
    /// Transactions without a wait for a row that it takes to leave the contended lane.
    contention: u8,
    is_in_transaction: bool,
    last_was_transaction: bool,
    /// Logged in while the pool was at a limit, and has not blocked since: perhaps the operator.
    is_newcomer: bool,
    /// Stops counting at its maximum.
    requests: u8,
    /// Turns in a row that it has had in the high queue as a holder.
    tickets_used: u32,
    request_was_slow: bool,
    last_was_slow: bool,
    /// Statements in a row that slept, up to `KEEPS_BLOCKING`; negative after two stays in vain.
    sleeps: i8,
    kept_worker_waiting: bool,
    pub commit: CommitGuess,
}

impl History {
    pub fn logged_in(&mut self) {
        self.is_newcomer = true;
    }

    /// For a request that is not over yet.
    pub fn note(&mut self, conduct: Conduct) {
        self.is_newcomer &= !conduct.blocked;
        self.transaction_ran_long |= conduct.ran_long;
        self.request_was_slow |= conduct.was_slow;
        if conduct.waited_for_row {
            self.contention = CONTENTION_MEMORY;
        }
    }

    /// A statement outside a transaction counts as a transaction.
    pub fn record(&mut self, conduct: Conduct, transaction_goes_on: bool) {
        self.note(conduct);
        self.requests = self.requests.saturating_add(1);
        self.last_was_transaction =
            std::mem::replace(&mut self.is_in_transaction, transaction_goes_on);
        let was_slow = std::mem::take(&mut self.request_was_slow);
        let is_alone = !transaction_goes_on && !self.last_was_transaction;
        self.last_was_slow = was_slow && is_alone && !conduct.waited_for_other;
        self.sleeps = if conduct.slept && is_alone {
            (self.sleeps + 1).min(KEEPS_BLOCKING)
        } else {
            self.sleeps.min(0)
        };
        if transaction_goes_on {
            return;
        }
        if self.last_was_transaction {
            self.commit.transaction_ended(was_slow);
        }
        self.contention = self.contention.saturating_sub(1);
        self.credit = match (std::mem::take(&mut self.transaction_ran_long), self.credit) {
            (true, TRUSTED) => 0,
            (true, _) => -1,
            (false, credit) => (credit + 1).min(TRUSTED),
        };
    }

    /// For the request that has just arrived.
    pub fn forecast(
        &mut self,
        lane: Lane,
        common: &CommonSize,
        size: impl FnOnce() -> Option<u32>,
    ) -> Forecast {
        if self.is_in_transaction
            && lane == Lane::Urgent
            && self.commit.is_slow_commit(common, size)
        {
            Forecast::SlowCommit
        } else if self.keeps_blocking() {
            Forecast::Sleeps
        } else if self.last_was_slow {
            Forecast::MaySleep
        } else {
            Forecast::None
        }
    }

    pub fn keeps_blocking(&self) -> bool {
        self.sleeps == KEEPS_BLOCKING && !self.is_contended()
    }

    /// One pause is forgiven.
    pub fn note_stay(&mut self, has_come: bool) {
        if std::mem::replace(&mut self.kept_worker_waiting, !has_come) && !has_come {
            self.sleeps = -STAY_BACKOFF;
        }
    }

    pub fn is_contended(&self) -> bool {
        self.contention > 0
    }

    pub fn is_trusted(&self) -> bool {
        self.credit == TRUSTED
    }

    pub fn last_was_short(&self) -> bool {
        self.credit > 0
    }

    pub fn may_be_delayed(&self) -> bool {
        !self.is_in_transaction && self.requests >= UNDELAYED_REQUESTS
    }

    pub fn next_lane(&mut self, idle: Idle, adaptive: bool, at_limit: bool) -> Lane {
        self.is_newcomer &= at_limit;
        let has_ticket = idle.is_holder && self.tickets_used < idle.tickets;
        self.tickets_used = if has_ticket { self.tickets_used + 1 } else { 0 };
        match idle.priority {
            Priority::Admin => Lane::Urgent,
            _ if self.is_newcomer => Lane::Urgent,
            Priority::Low if idle.is_holder && !at_limit => Lane::Low,
            Priority::Auto if idle.is_holder && !at_limit && !has_ticket => Lane::Normal,
            _ if idle.is_holder => Lane::Urgent,
            Priority::High => Lane::High,
            _ if adaptive && self.credit < 0 => Lane::Long,
            Priority::Auto if adaptive && self.is_contended() => Lane::Contended,
            Priority::Auto if adaptive && self.last_was_transaction => Lane::Opening,
            Priority::Auto => Lane::Normal,
            Priority::Low => Lane::Low,
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const SHORT: Conduct = Conduct {
        ran_long: false,
        blocked: false,
        waited_for_other: false,
        waited_for_row: false,
        was_slow: false,
        slept: false,
    };
    const LONG: Conduct = Conduct {
        ran_long: true,
        ..SHORT
    };

    fn idle(priority: Priority, is_holder: bool) -> Idle {
        Idle {
            timeout: 0,
            is_holder,
            priority,
            tickets: u32::MAX,
            has_reply: false,
        }
    }

    fn lane_after(transactions: &[Conduct]) -> Lane {
        let mut history = History::default();
        for &conduct in transactions {
            history.record(conduct, false);
        }
        history.next_lane(idle(Priority::Auto, false), true, false)
    }

    #[test]
    fn priority_and_locks_choose_the_lane() {
        for (priority, is_holder, at_limit, lane) in [
            (Priority::Auto, false, false, Lane::Normal),
            (Priority::Auto, true, false, Lane::Urgent),
            (Priority::High, false, true, Lane::High),
            (Priority::High, true, true, Lane::Urgent),
            (Priority::Admin, false, true, Lane::Urgent),
            (Priority::Low, false, true, Lane::Low),
            (Priority::Low, true, false, Lane::Low),
            (Priority::Low, true, true, Lane::Urgent),
        ] {
            let chosen = History::default().next_lane(idle(priority, is_holder), true, at_limit);
            assert_eq!(chosen, lane, "{priority:?} {is_holder} {at_limit}");
        }
    }

    #[test]
    fn a_holder_without_a_ticket_takes_one_low_turn_unless_a_limit_is_in_force() {
        let lanes = |tickets, at_limit| {
            let mut history = History::default();
            let holder = Idle {
                tickets,
                ..idle(Priority::Auto, true)
            };
            [(); 4].map(|()| history.next_lane(holder, true, at_limit))
        };
        let (high, low) = (Lane::Urgent, Lane::Normal);
        assert_eq!(lanes(2, false), [high, high, low, high]);
        assert_eq!(lanes(0, false), [low; 4]);
        assert_eq!(lanes(0, true), [high; 4]);
    }

    #[test]
    fn one_long_statement_is_forgiven_only_after_a_short_record() {
        assert_eq!(lane_after(&[LONG]), Lane::Long);
        assert_eq!(lane_after(&[LONG, SHORT]), Lane::Normal);
        assert_eq!(
            lane_after(&[SHORT, SHORT, SHORT, SHORT, LONG]),
            Lane::Normal
        );
        assert_eq!(
            lane_after(&[SHORT, SHORT, SHORT, SHORT, LONG, LONG]),
            Lane::Long
        );
    }

    #[test]
    fn a_short_commit_does_not_hide_a_long_transaction() {
        let mut history = History::default();
        history.record(LONG, true);
        assert_eq!(
            history.next_lane(idle(Priority::Auto, true), true, false),
            Lane::Urgent
        );
        history.record(SHORT, false);
        assert_eq!(
            history.next_lane(idle(Priority::Auto, false), true, false),
            Lane::Long
        );
        assert_eq!(
            history.next_lane(idle(Priority::Auto, false), false, false),
            Lane::Normal
        );
    }

    #[test]
    fn transactions_and_row_waits_lead_to_the_paced_lanes() {
        let mut history = History::default();
        let mut lane_after = |conduct, statements| {
            (1..=statements).for_each(|step| history.record(conduct, step < statements));
            history.next_lane(idle(Priority::Auto, false), true, false)
        };
        assert_eq!(lane_after(SHORT, 3), Lane::Opening);
        assert_eq!(lane_after(SHORT, 1), Lane::Normal);
        assert_eq!(
            lane_after(
                Conduct {
                    waited_for_row: true,
                    ..SHORT
                },
                1
            ),
            Lane::Contended
        );
        (2..CONTENTION_MEMORY).for_each(|_| assert_eq!(lane_after(SHORT, 3), Lane::Contended));
        assert_eq!(lane_after(SHORT, 3), Lane::Opening);
    }

    #[test]
    fn a_newcomer_passes_the_limit_until_it_blocks() {
        let mut history = History::default();
        history.logged_in();
        history.record(SHORT, false);
        assert_eq!(
            history.next_lane(idle(Priority::Auto, false), true, true),
            Lane::Urgent
        );
        history.record(
            Conduct {
                blocked: true,
                ..SHORT
            },
            false,
        );
        assert_eq!(
            history.next_lane(idle(Priority::Auto, false), true, true),
            Lane::Normal
        );
    }
}
