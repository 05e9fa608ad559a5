//! When a busy group sends the replies that it holds, and when it polls.
//!
//! A statement and the kernel's network code each push the other out of the CPU's caches. Sending
//! is about a fifth of a short statement's cost when they alternate, and far less in a row.

use super::context::Context;
use super::tuning::{ABANDONED_AFTER, LONGEST_BATCH};
use crate::pool::time::Nanos;

#[derive(Default)]
pub struct Batch {
    /// Sockets that have been reported readable, and that no worker has taken yet.
    pub unread: usize,
    pub replies: usize,
    /// When the first of their requests started.
    since: Nanos,
    /// How many there were when the sending began, or zero before that.
    sending: usize,
    /// Replies of the last batch, less the requests that have come since.
    awaited: usize,
    pub polled_at: Nanos,
    /// Nothing has started since.
    pub has_just_polled: bool,
}

impl Batch {
    pub fn hold(&mut self, started_at: Nanos) {
        if self.replies == 0 {
            self.since = started_at;
        }
        self.replies += 1;
    }

    /// While more than are held are `ready` or expected, the group stays busy as those clients answer.
    pub fn is_ripe(&self, ready: impl FnOnce() -> usize, cx: &Context) -> bool {
        self.sending > 0
            || self.replies >= cx.config.batch_size
            || cx.elapsed(self.since) >= LONGEST_BATCH
            || cx.at_limit()
            || self.replies >= ready() + self.awaited
    }

    pub fn is_abandoned(&self, cx: &Context) -> bool {
        self.replies > 0 && cx.elapsed(self.since) >= ABANDONED_AFTER
    }

    /// Returns whether the reply has company.
    pub fn take_reply(&mut self) -> bool {
        let size = self.sending.max(self.replies);
        self.replies -= 1;
        self.sending = if self.replies > 0 { size } else { 0 };
        self.awaited = size;
        size > 1
    }

    pub fn note_poll(&mut self, found: usize, now: Nanos) {
        self.unread += found;
        self.awaited = self.awaited.saturating_sub(found);
        (self.polled_at, self.has_just_polled) = (now, true);
    }

    /// What has arrived may come before what is queued.
    pub fn is_poll_due(&self, is_last_resort: bool, cx: &Context) -> bool {
        !self.has_just_polled && (is_last_resort || cx.elapsed(self.polled_at) >= LONGEST_BATCH)
    }
}
