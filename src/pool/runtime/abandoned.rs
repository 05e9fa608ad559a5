//! Interrupts running statements whose clients have hung up without a goodbye.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Runtime;
use super::connection::{Connection, Phase};
use super::warnings::Warning;
use crate::pool::host::ThreadKind;
use crate::pool::sched::{Context, Counter};
use crate::pool::time::{MILLISECOND, Nanos};
use crate::shape::Opening;

/// A younger statement is likely to end by itself, and is not worth a thread.
const WORTH_A_LOOK: Nanos = 100 * MILLISECOND;

/// Whether a sweep is in progress.
#[derive(Default)]
pub struct Sweep(AtomicBool);

/// On a thread of its own, since an interrupt waits for the server's mutexes.
pub fn sweep(runtime: &Arc<Runtime>, cx: &Context) {
    let mut numbers = Vec::new();
    for group in runtime
        .groups()
        .filter(|_| cx.config.cancels_abandoned && runtime.is_serving())
    {
        group.inspect(|state| {
            let jobs = state.scheduler.workers().iter().flat_map(|(_, it)| &it.job);
            let old = jobs.filter(|job| cx.elapsed(job.started_at) >= WORTH_A_LOOK);
            numbers.extend(old.map(|job| job.connection));
        });
    }
    if numbers.is_empty() || runtime.sweep.0.swap(true, Relaxed) {
        return;
    }
    let its_runtime = runtime.clone();
    let body = Box::new(move || {
        let connections = numbers.iter().flat_map(|&it| its_runtime.registry.get(it));
        its_runtime.catch_panic(|| connections.for_each(|it| look_at(&its_runtime, &it)));
        its_runtime.sweep.0.store(false, Relaxed);
    });
    if let Err(error) = runtime.host.spawn(ThreadKind::Sweep, body) {
        runtime.sweep.0.store(false, Relaxed);
        runtime.warn(Warning::Spawn, &error);
    }
}

fn look_at(runtime: &Arc<Runtime>, connection: &Connection) {
    // The socket first: whatever the client sent before it hung up has been seen by then.
    if !connection.view.has_hung_up() {
        return;
    }
    let mut state = connection.lock();
    let is_subject = state.work.is_some_and(|it| it.opening() != Opening::Exempt);
    if state.phase == Phase::Running && is_subject && std::mem::take(&mut state.is_last) {
        let group = state.home.group.clone();
        drop(state);
        connection.view.interrupt();
        group.change(runtime, &runtime.context(), |state| {
            state.scheduler.counters.add(Counter::Interrupts)
        });
    }
}
