//! Judges workers from outside, by their CPU clocks and run states, since the servers leave many
//! waits unreported and a shape can surprise.

use super::context::Context;
use super::counters::{Counter, Counters};
use super::profile::{Profiles, level_of};
use super::tuning::{HELD_UP_AFTER, QUANTUM, SILENT_FOR, TICK};
use super::workers::{Worker, WorkerState, WorkerState::*, Workers};
use crate::pool::time::{Nanos, SECOND};

/// Asks for a look at a worker's thread.
#[derive(Clone, Copy, Debug)]
pub struct SampleOrder {
    pub worker: usize,
    pub connection: Option<u64>,
    epoch: u64,
    state: WorkerState,
    last_cpu: Nanos,
}

impl SampleOrder {
    /// Reading the run state costs as much as some thirty clocks.
    pub fn needs_run_state(&self, cpu: Nanos, cx: &Context) -> bool {
        cx.config.adaptive
            && (self.state.is_active() || (self.state == Long && cpu == self.last_cpu))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub order: SampleOrder,
    pub cpu: Nanos,
    /// `None` if it was not needed, or the system does not say.
    pub is_runnable: Option<bool>,
    pub is_resident: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Blocked,
    /// With the CPU time that it has used.
    Dear(Nanos),
    /// It has had its slot for the stall limit, for whatever reason.
    Stalled,
}

/// Nobody polls, and no worker that the group counts on has got on lately.
pub fn is_held_up(workers: &Workers, cx: &Context) -> bool {
    let is_slow = |(_, worker): (_, &Worker)| cx.elapsed(worker.since) >= HELD_UP_AFTER;
    workers.count(&[Polling]) == 0 && workers.active().all(is_slow)
}

/// `is_slow_tick` adds the workers that have no slot.
pub fn orders(workers: &Workers, is_slow_tick: bool, cx: &Context) -> Vec<SampleOrder> {
    let least_age = match cx.config.adaptive {
        false => cx.config.stall_limit,
        true if is_held_up(workers, cx) => HELD_UP_AFTER,
        true => TICK,
    };
    let active = workers
        .active()
        .filter(|(_, worker)| cx.elapsed(worker.since) >= least_age);
    let others = is_slow_tick.then(|| workers.iter()).into_iter().flatten();
    let others = others.filter(|(_, worker)| {
        let interval = match worker.state() {
            // The more there are, the less one of them matters.
            Long => TICK * workers.count(&[Long]) as Nanos,
            // So many cannot all use a quantum any sooner, and most will have ended by then.
            Blocked if worker.resumes_as == Blocked => (cx.elapsed(worker.since) / 4)
                .max(QUANTUM * workers.count(&[Blocked]) as Nanos)
                .clamp(TICK, SECOND),
            Blocked => (cx.elapsed(worker.since) / 4).clamp(TICK, SECOND),
            _ => return false,
        };
        cx.elapsed(worker.since.max(worker.sampled_at)) >= interval
    });
    let orders = active.chain(others).map(|(key, worker)| SampleOrder {
        worker: key,
        connection: worker.job.as_ref().map(|job| job.connection),
        epoch: worker.epoch,
        state: worker.state(),
        last_cpu: worker.last_move.0,
    });
    orders.collect()
}

/// Returns the worker's new state, if that has cost it a slot.
pub fn apply(
    sample: &Sample,
    workers: &mut Workers,
    profiles: &mut Profiles,
    counters: &mut Counters,
    has_backlog: bool,
    cx: &Context,
) -> Option<WorkerState> {
    let key = sample.order.worker;
    workers
        .get(key)
        .filter(|worker| worker.epoch == sample.order.epoch)?;
    let worker = workers.get_mut(key);
    let (was_active, mut job) = (worker.state().is_active(), worker.job);
    let state = match judge(worker, sample, cx) {
        _ if sample.is_resident => Resident,
        None => return None,
        Some(Verdict::Blocked) => {
            counters.add(Counter::UnreportedBlocks);
            job.iter_mut().for_each(|job| job.has_blocked = true);
            Blocked
        }
        Some(Verdict::Stalled) => {
            // Where the pool predicts, nobody has looked for waiting work.
            counters.add_if(Counter::Stalls, has_backlog || cx.config.predicts());
            Long
        }
        Some(Verdict::Dear(used)) => {
            counters.add_if(
                Counter::Overruns,
                job.as_mut()
                    .is_some_and(|job| job.note_dear(used, profiles)),
            );
            Long
        }
    };
    if state == Long {
        worker.resumes_as = Long;
    }
    workers.change(key, state, cx.now, |place| *place = job);
    was_active.then_some(state)
}

fn judge(worker: &mut Worker, sample: &Sample, cx: &Context) -> Option<Verdict> {
    let state = worker.state();
    let progress = sample.cpu.saturating_sub(worker.last_move.0);
    worker.sampled_at = cx.now;
    if progress > 0 || sample.is_runnable == Some(true) {
        worker.last_move = (sample.cpu, cx.now);
    }
    let is_silent = cx.elapsed(worker.last_move.1.max(worker.since)) >= SILENT_FOR;
    let is_blocked = sample
        .is_runnable
        .map_or(is_silent, |is_runnable| !is_runnable);
    let used = (worker.job.as_ref()).map_or(0, |job| job.cpu_used(sample.cpu));
    let noted_level = worker.job.as_ref().map_or(0, |job| job.noted_level);
    let is_dear = match state {
        // Nothing tells us when one wakes, and a scan that only met a mutex is still a scan.
        Blocked => progress > 0 && used >= QUANTUM,
        Long => level_of(used) > noted_level,
        _ => used >= QUANTUM,
    };
    if cx.config.adaptive && is_dear {
        Some(Verdict::Dear(used))
    } else if cx.config.adaptive && is_blocked && state != Blocked {
        Some(Verdict::Blocked)
    } else {
        (state.is_active() && cx.elapsed(worker.since) >= cx.config.stall_limit)
            .then_some(Verdict::Stalled)
    }
}
