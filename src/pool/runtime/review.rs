//! Looks after requests that have waited for a while: shows them to the server's tools, and has
//! those refused that are cancelled, timed out or abandoned.

use std::sync::Arc;

use super::Runtime;
use super::connection::{Entry, Phase};
use crate::pool::host::{Refusal, Task};
use crate::pool::sched::{Context, Counter, Work, timeout};
use crate::shape::{Command, Opening};

pub fn all(runtime: &Arc<Runtime>, entries: &[Entry], cx: &Context) {
    for entry in entries {
        one(runtime, entry, cx);
    }
}

fn one(runtime: &Arc<Runtime>, entry: &Entry, cx: &Context) -> Option<()> {
    let connection = &entry.connection;
    // While we have it, a worker that claims the request cannot begin to serve it.
    let mut dialogue = connection.try_dialogue()?;
    let still_waiting = || {
        let state = connection.lock();
        let is_waiting = state.phase == Phase::Queued(Task::Request) && state.refusal.is_none();
        (is_waiting && !entry.is_stale() && state.work != Some(Work::Continuation)).then_some(state)
    };
    let (work, account, since, is_last) =
        still_waiting().and_then(|it| Some((it.work?, it.account, it.since, it.is_last)))?;
    if work.is(Command::Goodbye) {
        return None;
    }
    let (waited, opening) = (cx.elapsed(since), work.opening());
    let timeouts = dialogue.show_waiting(waited);
    let refusal = if opening == Opening::Exempt {
        return None;
    } else if dialogue.is_cancelled() {
        Refusal::Cancelled
    } else if cx.config.cancels_abandoned && is_last && connection.view.has_hung_up() {
        Refusal::Abandoned
    } else {
        timeout(opening, &account, timeouts, waited, cx)?
    };
    // After UNINSTALL our variables are gone, so nobody could turn these two off.
    let is_ours = matches!(refusal, Refusal::QueueTimeout | Refusal::Abandoned);
    let mut state = still_waiting().filter(|_| !is_ours || runtime.is_serving())?;
    if refusal != Refusal::QueueTimeout || !cx.config.is_dry_run {
        let request = connection.requeue(&mut state, Work::Refusal);
        state.refusal = Some(refusal);
        state.home.group.post(request);
    } else if !std::mem::replace(&mut dialogue.has_timed_out, true) {
        let group = &state.home.group;
        group.change(runtime, cx, |it| {
            it.scheduler.counters.add(Counter::DryTimeouts)
        });
    }
    Some(())
}
