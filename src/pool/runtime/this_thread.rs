//! What the server's callbacks need to know of the thread that they are called on.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::Runtime;
use super::connection::Entry;
use super::group::Group;
use super::sync::thread_local;
use crate::pool::host::Wait;
use crate::pool::sched::Scheduler;
use crate::pool::time::Nanos;

/// A worker's place in the pool.
#[derive(Clone)]
pub struct WorkerContext {
    pub runtime: Arc<Runtime>,
    pub group: Arc<Group>,
    pub key: usize,
}

thread_local! {
    static WORKER: RefCell<Option<WorkerContext>> = const { RefCell::new(None) };
}

// Not the model's: no model sets it.
std::thread_local! {
    static MUST_RETIRE: Cell<bool> = const { Cell::new(false) };
}

pub fn set_worker(context: Option<WorkerContext>) {
    WORKER.with(|worker| worker.replace(context));
}

/// The calling worker or login thread is unfit for other sessions, and ends before it takes one.
pub fn retire_this_thread() {
    MUST_RETIRE.set(true);
}

pub fn must_retire() -> bool {
    MUST_RETIRE.get()
}

/// The calling thread is about to block: if it is a worker, its slot goes to another.
pub fn begin_wait(wait: Wait) {
    tell_scheduler(|scheduler, key, now| scheduler.begin_wait(key, wait, now));
}

pub fn end_wait() {
    tell_scheduler(Scheduler::end_wait);
}

fn tell_scheduler(event: impl FnOnce(&mut Scheduler<Entry>, usize, Nanos)) {
    if_worker(
        |WorkerContext {
             runtime,
             group,
             key,
         }| {
            let cx = runtime.context();
            group.change(runtime, &cx, |state| {
                event(&mut state.scheduler, *key, cx.now)
            });
        },
    );
}

pub fn if_worker(action: impl FnOnce(&WorkerContext)) {
    // The server's own threads may get here while their thread-locals are being destroyed.
    let _ = WORKER.try_with(|worker| worker.borrow().as_ref().map(action));
}
