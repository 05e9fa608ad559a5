//! When a request has waited for too long.

use super::account::Account;
use super::context::Context;
use crate::pool::host::{Priority, Refusal, Timeouts};
use crate::pool::time::Nanos;
use crate::shape::Opening;

/// Which of its timeouts a statement has reached, the server's first.
pub fn timeout(
    opening: Opening,
    account: &Account,
    timeouts: Timeouts,
    waited: Nanos,
    cx: &Context,
) -> Option<Refusal> {
    let has_reached = |limit| (1..=waited).contains(&limit);
    let is_timed = opening == Opening::Select || !timeouts.is_for_selects_only;
    if is_timed && has_reached(timeouts.statement) {
        Some(Refusal::StatementTimeout)
    } else {
        let limit = timeouts.own_queue.unwrap_or(cx.config.queue_timeout);
        (account.priority != Priority::Admin && has_reached(limit)).then_some(Refusal::QueueTimeout)
    }
}
