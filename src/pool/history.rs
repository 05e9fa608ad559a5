//! What a connection's past says about the lane for its next request.

use super::host::{Idle, Priority};
use super::lane::Lane;

/// Short transactions in a row that earn a connection the benefit of the doubt.
const TRUSTED: i8 = 4;

/// What the pool saw of one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conduct {
    pub ran_long: bool,
    pub blocked: bool,
}

#[derive(Debug, Default)]
pub struct History {
    /// Short transactions in a row, up to `TRUSTED`; negative once it is known to run long.
    credit: i8,
    transaction_ran_long: bool,
    /// Logged in while the pool was at a limit, and has not blocked since: perhaps the operator.
    is_newcomer: bool,
}

impl History {
    pub fn logged_in(&mut self) {
        self.is_newcomer = true;
    }

    /// A statement outside a transaction counts as a transaction.
    pub fn record(&mut self, conduct: Conduct, transaction_goes_on: bool) {
        self.is_newcomer &= !conduct.blocked;
        self.transaction_ran_long |= conduct.ran_long;
        if transaction_goes_on {
            return;
        }
        self.credit = match (std::mem::take(&mut self.transaction_ran_long), self.credit) {
            (true, TRUSTED) => 0,
            (true, _) => -1,
            (false, credit) => (credit + 1).min(TRUSTED),
        };
    }

    pub fn is_trusted(&self) -> bool {
        self.credit == TRUSTED
    }

    pub fn next_lane(&mut self, idle: Idle, adaptive: bool, at_limit: bool) -> Lane {
        self.is_newcomer &= at_limit;
        match idle.priority {
            _ if self.is_newcomer => Lane::Urgent,
            Priority::Low if idle.is_holder && !at_limit => Lane::Low,
            _ if idle.is_holder => Lane::Urgent,
            Priority::High => Lane::High,
            _ if adaptive && self.credit < 0 => Lane::Long,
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
            (Priority::Low, false, true, Lane::Low),
            (Priority::Low, true, false, Lane::Low),
            (Priority::Low, true, true, Lane::Urgent),
        ] {
            let chosen = History::default().next_lane(idle(priority, is_holder), true, at_limit);
            assert_eq!(chosen, lane, "{priority:?} {is_holder} {at_limit}");
        }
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
