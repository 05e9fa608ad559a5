//! The operator's settings, in the pool's units.

use super::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether to take new connections.
    pub is_enabled: bool,
    /// Whether that, and `Pool::set_serving`, reach open connections too.
    pub switches_all: bool,
    /// From 1 to `MAX_GROUPS`.
    pub groups: usize,
    pub adaptive: bool,
    /// The fewest slots that an open group has; from 1.
    pub slots: usize,
    pub oversubscribe: usize,
    pub max_threads: usize,
    /// Idle workers that a group keeps until `idle_timeout`.
    pub max_unused_threads: usize,
    pub stall_limit: Nanos,
    pub idle_timeout: Nanos,
    pub kickup_timer: Nanos,
    /// Zero for no limit.
    pub max_transactions: usize,
    /// A transaction this old no longer counts against `max_transactions`.
    pub long_transaction: Nanos,
    pub transaction_delay: Nanos,
    /// Zero for none. A session may have its own.
    pub queue_timeout: Nanos,
    /// That timeout and the caps only count what they would do.
    pub is_dry_run: bool,
    pub cancels_abandoned: bool,
    pub spin_wait: Nanos,
    /// The most replies that are sent together; 1 leaves all reading and writing to the server.
    pub batch_size: usize,
    /// Zero for no reports.
    pub report_interval: Nanos,
}

impl Config {
    /// As with a thread for each connection: nothing is read ahead, queued, held or refused.
    pub fn bypassed(self) -> Self {
        Self {
            adaptive: false,
            slots: usize::MAX,
            max_threads: usize::MAX,
            max_transactions: 0,
            transaction_delay: 0,
            queue_timeout: 0,
            is_dry_run: true,
            cancels_abandoned: false,
            batch_size: 1,
            ..self
        }
    }

    pub fn is_bypassed(&self) -> bool {
        self.slots == usize::MAX
    }

    /// Whether the pool reads requests before the server does, and so knows their shapes.
    pub fn reads_ahead(&self) -> bool {
        self.batch_size > 1
    }

    /// Whether shapes foretell what would hold a group up.
    pub fn predicts(&self) -> bool {
        self.adaptive && self.reads_ahead()
    }
}
