//! The monitor thread: ticks the watched groups' schedulers, and once a second tidies up the pool.

use std::io;
use std::sync::Arc;

use super::clocks::Clocks;
use super::effort::{self, Effort};
use super::group::{BACKOFF, Group};
use super::warnings::Warning;
use super::{Entry, Runtime, abandoned, capping, lifecycle, login, review, stealing};
use crate::pool::host::Probe;
use crate::pool::sched::tuning::TICK;
use crate::pool::sched::{Context, Sample, SampleOrder, WorkerState};
use crate::pool::time::{Nanos, SECOND};
use crate::shape::Scratch;

/// No timeout is shorter, so a new one never needs to wake the monitor.
const TIDY_EVERY: Nanos = SECOND;
/// Workers beyond `max_unused_threads` stay for this long, or each burst of writes would have to
/// create a thread for each of its first statements.
const UNUSED_AFTER: Nanos = 5 * SECOND;
/// A shorter stay at the thread limit is only counted.
const WARN_OF_LIMIT_AFTER: Nanos = 5 * SECOND;

pub fn run(runtime: &Arc<Runtime>) {
    let (mut monitor, mut clocks) = (Monitor::default(), None);
    loop {
        let step = || {
            clocks.get_or_insert_with(Clocks::read).check(runtime);
            monitor.step(runtime)
        };
        match runtime.catch_panic(step) {
            Some(None) => return,
            Some(Some(pause)) => runtime.alarm.sleep(pause),
            None => runtime.alarm.sleep(BACKOFF),
        }
    }
}

#[derive(Default)]
pub struct Monitor {
    tick_at: Nanos,
    tidy_at: Nanos,
    expiry_at: Nanos,
    is_near_thread_limit: bool,
    /// A security profile forbids it, and would log every further attempt.
    is_run_state_denied: bool,
    scratch: Scratch,
}

impl Monitor {
    /// Returns how long to sleep, or `None` when the pool has drained.
    pub fn step(&mut self, runtime: &Arc<Runtime>) -> Option<Nanos> {
        let cx = &runtime.context();
        if cx.now >= self.tick_at {
            let watched = runtime.groups().filter(|group| group.is_watched());
            let soonest = watched.map(|group| self.tick(runtime, group, cx)).min();
            self.tick_at = cx.now + soonest.unwrap_or(0);
            stealing::pair_up(runtime);
            capping::tick(runtime, cx);
            login::retry_thread(runtime);
        }
        let is_draining = runtime.is_drained();
        // Every group must then count its threads the other way.
        let is_near = runtime.gauges.is_near_thread_limit(&cx.config);
        let must_recount = std::mem::replace(&mut self.is_near_thread_limit, is_near) != is_near;
        if cx.now >= self.tidy_at || is_draining || must_recount {
            for group in runtime.groups() {
                // Its long and blocked workers are all that an unwatched group has to be sampled.
                if !group.is_watched() {
                    self.tick(runtime, group, cx);
                }
                tidy(runtime, group, is_draining, cx);
            }
            runtime.logins.retire_idle(idle_before(is_draining, cx));
            abandoned::sweep(runtime, cx);
            runtime.chore.lock()(runtime);
            (self.tidy_at, self.expiry_at) = (cx.now + TIDY_EVERY, cx.now);
        }
        if cx.now >= self.expiry_at {
            lifecycle::expire_idle(runtime, cx.now);
            self.expiry_at = runtime.timers.next_due().unwrap_or(Nanos::MAX);
        }
        let has_threads = || {
            let has_workers = |group: &Arc<Group>| {
                group.inspect(|state| state.scheduler.workers().counts().total() > 0)
            };
            runtime.logins.threads() > 0 || runtime.groups().any(has_workers)
        };
        if is_draining
            && runtime
                .registry
                .retire_monitor(|| runtime.is_drained() && !has_threads())
        {
            return None;
        }
        let is_any_watched = || runtime.groups().any(|group| group.is_watched());
        let tick_at = match () {
            () if runtime.alarm.tick_if(is_any_watched) => self.tick_at.max(cx.now + 1),
            () if is_draining || runtime.logins.lack_threads() || runtime.capping.has_waiters() => {
                cx.now + TICK
            }
            () => Nanos::MAX,
        };
        Some(
            tick_at
                .min(self.tidy_at)
                .min(self.expiry_at)
                .saturating_sub(cx.now),
        )
    }

    /// Returns how soon the group wants the next.
    fn tick(&mut self, runtime: &Arc<Runtime>, group: &Arc<Group>, cx: &Context) -> Nanos {
        effort::note(Effort::MonitorVisit);
        let (orders, threads, is_held_up) = group.change(runtime, cx, |state| {
            let orders = state.scheduler.sample_orders(cx);
            let threads: Vec<_> = orders
                .iter()
                .map(|order| state.thread(order.worker))
                .collect();
            (orders, threads, state.scheduler.is_held_up(cx))
        });
        if is_held_up && !cx.config.predicts() {
            poll_for(runtime, group, &mut self.scratch, cx);
        }
        let samples = orders.iter().zip(threads);
        let samples: Vec<_> = samples
            .filter_map(|(order, thread)| {
                Some(self.sample(runtime, *order, &**thread?.probe.get()?, cx))
            })
            .collect();
        let mut due = Vec::new();
        let (pause, has_surplus, limited_since) = group.change(runtime, cx, |state| {
            let scheduler = &mut state.scheduler;
            let pause = scheduler.tick(&samples, Entry::is_stale, cx);
            scheduler.take_review(true, &mut due, cx);
            (
                pause,
                scheduler.has_surplus_poller(cx),
                scheduler.backlog().at_thread_limit_since(),
            )
        });
        review::all(runtime, &due, cx);
        if has_surplus {
            group.wake_sleeper();
        }
        if limited_since.is_some_and(|since| cx.elapsed(since) >= WARN_OF_LIMIT_AFTER) {
            runtime.warn(
                Warning::ThreadLimit,
                &format_args!("{} threads", cx.load.engaged),
            );
        }
        // It would rather not wait for a session's mutex itself.
        while let Some(served) = group.change(runtime, cx, |state| {
            state
                .scheduler
                .take_abandoned_reply(cx)
                .then(|| state.replies.pop_front())?
        }) {
            if runtime
                .catch_panic(|| lifecycle::settle(runtime, &served, cx))
                .is_none()
            {
                lifecycle::recover(runtime, &served.entry);
            }
        }
        group.end_tick(runtime, cx);
        pause
    }

    fn sample(
        &mut self,
        runtime: &Runtime,
        order: SampleOrder,
        probe: &dyn Probe,
        cx: &Context,
    ) -> Sample {
        let cpu = probe.cpu_time();
        let is_wanted = !self.is_run_state_denied && order.needs_run_state(cpu, cx);
        let is_runnable = is_wanted.then(|| probe.is_runnable()).and_then(|state| {
            if let Err(error) = &state
                && error.kind() == io::ErrorKind::PermissionDenied
            {
                self.is_run_state_denied = true;
                runtime.warn(Warning::RunState, error);
            }
            state.ok()
        });
        let is_resident = is_runnable != Some(true)
            && (order
                .connection
                .and_then(|number| runtime.registry.get(number)))
            .is_some_and(|it| it.view.is_resident());
        Sample {
            order,
            cpu,
            is_runnable,
            is_resident,
        }
    }
}

/// Nobody else is looking at the epoll set until the stall limit, and another group could take its work.
fn poll_for(runtime: &Arc<Runtime>, group: &Arc<Group>, scratch: &mut Scratch, cx: &Context) {
    let mut tokens = Vec::new();
    group.poll(runtime, &mut tokens);
    group.change(runtime, cx, |state| {
        state.note_poll(None, &mut tokens, cx.now)
    });
    while let Some(readable) = group.change(runtime, cx, |state| {
        state.scheduler.take_unread().then(|| state.take_readable())
    }) {
        if let Some(entry) = readable.and_then(|(connection, token)| connection.on_readable(token))
        {
            let arrival = lifecycle::receive(runtime, &entry, false, scratch, cx);
            group.change(runtime, cx, |state| state.arrive(arrival, scratch, cx));
        }
    }
}

fn idle_before(retires_all: bool, cx: &Context) -> Option<Nanos> {
    if retires_all {
        Some(Nanos::MAX)
    } else {
        cx.now.checked_sub(cx.config.idle_timeout)
    }
}

/// Closes a group that is not needed, and ends threads that have been parked too long.
fn tidy(runtime: &Arc<Runtime>, group: &Arc<Group>, is_draining: bool, cx: &Context) {
    let is_spare = is_draining || group.index >= cx.config.groups;
    let is_closed = group.change(runtime, cx, |state| {
        state.scheduler.tidy(is_spare && state.connections() == 0);
        !state.scheduler.is_open()
    });
    let retire = |before| group.retire_parked(runtime, before, cx);
    while idle_before(is_closed, cx).is_some_and(retire) {}
    let parked = || group.inspect(|state| state.scheduler.workers().count(&[WorkerState::Parked]));
    while parked() > cx.config.max_unused_threads && retire(cx.now.saturating_sub(UNUSED_AFTER)) {}
    while runtime.gauges.workers() > cx.config.max_threads && retire(Nanos::MAX) {}
}
