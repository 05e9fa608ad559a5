//! Takes requests through the operator's caps.
//!
//! A connection's place changes only under its own lock, which comes before that of the caps. A
//! request that no cap applies to takes neither lock for this.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::connection::{Connection, Entry, Phase, State};
use super::sync::Mutex;
use super::{Runtime, review};
use crate::pool::host::Task;
use crate::pool::sched::{Capped, Caps, Context, Counter, Limits, Place, Request, Work};

#[derive(Default)]
pub struct Capping {
    pub caps: Mutex<Caps<Entry>>,
    /// What a new connection starts with. Held while the others are told of a change.
    current: Mutex<Option<Arc<Limits>>>,
    /// Keeps the monitor ticking.
    has_waiters: AtomicBool,
}

impl Capping {
    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    /// For a connection that is in the registry, and has sent nothing yet.
    pub fn introduce(&self, connection: &Connection) {
        let current = self.current.lock();
        if current.is_some() {
            connection.lock().limits = current.clone();
        }
    }
}

/// Returns the request if it may go on to its group, and the counter for what was done to it.
pub fn admit(
    runtime: &Runtime,
    state: &mut State,
    request: Request<Entry>,
    cx: &Context,
) -> (Option<Request<Entry>>, Option<Counter>) {
    let Some((limits, place)) = (state.limits.as_ref())
        .and_then(|limits| Some((limits, limits.place_of(request.work, &request.account)?)))
    else {
        return (Some(request), None);
    };
    match limits.refusal(request.work, place) {
        Some(_) if cx.config.is_dry_run => return (Some(request), Some(Counter::DryRefusals)),
        Some(refusal) => {
            state.refusal = Some(refusal);
            let work = Work::Refusal;
            return (Some(Request { work, ..request }), None);
        }
        None => {}
    }
    let mut caps = runtime.capping.caps.lock();
    let would_wait = !caps.has_room(place);
    let admitted = caps.arrive(request, place, cx);
    if admitted.is_some() {
        state.place = Some(place);
        return (admitted, would_wait.then_some(Counter::DryCapWaits));
    }
    state.is_capped = true;
    if !runtime.capping.has_waiters.swap(true, Relaxed) {
        runtime.alarm.ring();
    }
    (None, Some(Counter::CapWaits))
}

/// The caller must hold no connection's lock.
pub fn release(runtime: &Runtime, place: Place, cx: &Context) {
    runtime.capping.caps.lock().release(place);
    grant_all(runtime, |caps| caps.grant(cx));
}

fn grant_all(
    runtime: &Runtime,
    mut grant: impl FnMut(&mut Caps<Entry>) -> Option<(Request<Entry>, Place)>,
) {
    let mut next = || grant(&mut runtime.capping.caps.lock());
    while let Some((request, place)) = next() {
        let connection = request.entry.connection.clone();
        let mut state = connection.lock();
        if !request.entry.is_stale() && std::mem::take(&mut state.is_capped) {
            state.place = Some(place);
            state.home.group.post(request);
        } else {
            runtime.capping.caps.lock().release(place);
        }
    }
}

/// Those that are running count at once, and those that are queued pass the new caps in their order.
pub fn set_limits(runtime: &Arc<Runtime>, limits: Limits) {
    let mut current = runtime.capping.current.lock();
    *current = (!limits.0.is_empty()).then(|| Arc::new(limits.clone()));
    let (cx, mut queued) = (&runtime.context(), Vec::new());
    runtime.capping.caps.lock().limits = limits;
    for connection in runtime.registry.all() {
        let mut state = connection.lock();
        state.limits = current.clone();
        if state.phase == Phase::Running {
            recap(runtime, &connection, &mut state, cx);
        } else if state.work.is_some() {
            queued.push((state.since, connection.clone()));
        }
    }
    queued.sort_by_key(|(since, _)| *since);
    for (_, connection) in queued {
        let mut state = connection.lock();
        if let Some(counter) = recap(runtime, &connection, &mut state, cx) {
            (state.home.group).change(runtime, cx, |it| it.scheduler.counters.add(counter));
        }
    }
    runtime.capping.caps.lock().drop_stale(Entry::is_stale);
    grant_all(runtime, |caps| caps.grant(cx));
}

fn recap(
    runtime: &Runtime,
    connection: &Arc<Connection>,
    state: &mut State,
    cx: &Context,
) -> Option<Counter> {
    let work = state.work.filter(|_| state.refusal.is_none())?;
    let place = (state.limits.as_ref()).and_then(|limits| limits.place_of(work, &state.account));
    if let Some(old) = state.place.take() {
        runtime.capping.caps.lock().release(old);
    }
    if state.phase == Phase::Running {
        state.place = place.inspect(|&place| runtime.capping.caps.lock().take(place));
        return None;
    }
    let was_capped = state.is_capped;
    if state.phase != Phase::Queued(Task::Request) || (place.is_none() && !was_capped) {
        return None;
    }
    let request = connection.requeue(state, work);
    let (admitted, counter) = admit(runtime, state, request, cx);
    admitted
        .into_iter()
        .for_each(|it| state.home.group.post(it));
    counter.filter(|_| !was_capped)
}

/// For the monitor.
pub fn tick(runtime: &Arc<Runtime>, cx: &Context) {
    let capping = &runtime.capping;
    if !capping.has_waiters() {
        return;
    }
    let due = capping.caps.lock().take_review(cx);
    if !due.is_empty() {
        review::all(runtime, &due, cx);
        capping.caps.lock().drop_stale(Entry::is_stale);
    }
    // A dry run may have begun.
    grant_all(runtime, |caps| caps.grant(cx));
    if cx.load.has_lock_waiters {
        let waiters = lock_waiters(runtime);
        let count = |capped| waiters.get(&capped).copied().unwrap_or(0);
        grant_all(runtime, |caps| caps.grant_holder(count));
    }
    let caps = capping.caps.lock();
    capping.has_waiters.store(caps.len() > 0, Relaxed);
}

fn lock_waiters(runtime: &Runtime) -> FxHashMap<Capped, usize> {
    let mut counts = FxHashMap::default();
    for group in runtime.groups() {
        group.inspect(|state| {
            let waiters = state.scheduler.workers().lock_waiters_by_cap();
            waiters.for_each(|capped| *counts.entry(capped).or_default() += 1);
        });
    }
    counts
}
