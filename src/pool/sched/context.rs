//! What a group's scheduler is told of the world with each event.

use crate::pool::config::Config;
use crate::pool::time::Nanos;

/// The pool as a whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Workers that are neither parked nor resident. Far from the limit, it may include the parked.
    pub engaged: usize,
    pub open_groups: usize,
    /// Open and not yet old; zero unless there is a limit on them.
    pub transactions: usize,
    pub has_lock_waiters: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub config: Config,
    pub load: Load,
    pub now: Nanos,
}

impl Context {
    pub fn elapsed(&self, since: Nanos) -> Nanos {
        self.now.saturating_sub(since)
    }

    pub fn spare_threads(&self) -> usize {
        // Each group needs a thread to poll, and one more must be left to run anything.
        let limit = self.config.max_threads.max(self.load.open_groups + 1);
        limit.saturating_sub(self.load.engaged)
    }

    /// Whether a request that blocked now would need a thread beyond the limit to replace it.
    pub fn at_thread_limit(&self) -> bool {
        self.spare_threads() == 0
    }

    pub fn at_transaction_limit(&self) -> bool {
        (1..=self.load.transactions).contains(&self.config.max_transactions)
    }

    pub fn at_limit(&self) -> bool {
        self.at_thread_limit() || self.at_transaction_limit()
    }
}
