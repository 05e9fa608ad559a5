//! One group's scheduler: takes each event, and says what a worker does next.

use super::account::Account;
use super::backlog::{self, Backlog, Choice, Levels};
use super::batch::Batch;
use super::context::Context;
use super::counters::{Counter, Counters};
use super::gate::{Gate, Prediction};
use super::job::{Job, Usage};
use super::profile::Profiles;
use super::request::Request;
use super::sampling::{self, Sample, SampleOrder};
use super::slots::Slots;
use super::tuning::{
    ALERT_TICK, IMBALANCE, LEVELS, MOST_SLEEPERS, MOST_SLOTS, RECHECK_EVERY, SHRINK_EVERY, TICK,
};
use super::workers::{WorkerState, WorkerState::*, Workers};
use crate::pool::host::{Idle, Priority, Wait};
use crate::pool::time::Nanos;

/// What a worker is to do. It asks again afterwards.
pub enum Step<T> {
    /// Take a socket that was reported readable, and bring its request to `arrive`.
    Read { may_keep_reply: bool },
    /// Send the oldest held reply.
    SendReply,
    /// Poll without waiting, and call `polled`.
    Poll,
    /// The same, but wait.
    Sleep { may_spin: bool },
    /// Serve it, and call `finish`.
    Run(Start<T>),
    /// Wait for `Wake::Unpark`, or to be retired.
    Park,
}

pub struct Start<T> {
    pub entry: T,
    pub opens_transaction: bool,
    /// Whether `Usage::slept` is wanted, which takes two system calls.
    pub counts_sleeps: bool,
}

/// What a group needs done after an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Interrupt,
    Unpark(usize),
    Spawn(usize),
}

/// Whether a busy group takes a request from another, given how long their cheap queues have waited.
pub fn needs_help(own_wait: Nanos, other_wait: Nanos) -> bool {
    other_wait > 2 * own_wait + IMBALANCE
}

pub struct Scheduler<T> {
    pub counters: Counters,
    backlog: Backlog<T>,
    workers: Workers,
    profiles: Profiles,
    slots: Slots,
    batch: Batch,
    /// An interrupt is on its way to a poller.
    is_interrupted: bool,
    started_at: Nanos,
    slow_tick_at: Nanos,
    surprised_at: Nanos,
    review_at: Nanos,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self {
            counters: Counters::default(),
            backlog: Backlog::default(),
            workers: Workers::default(),
            profiles: Profiles::default(),
            slots: Slots::default(),
            batch: Batch::default(),
            is_interrupted: false,
            started_at: 0,
            slow_tick_at: 0,
            surprised_at: 0,
            review_at: 0,
        }
    }
}

impl<T> Scheduler<T> {
    // Requests come in.

    pub fn polled(&mut self, worker: Option<usize>, found: usize, now: Nanos) {
        worker.inspect(|&worker| self.workers.set(worker, Searching, now));
        self.is_interrupted = false;
        self.batch.note_poll(found, now);
        self.counters.add(Counter::Polls);
    }

    /// Whether there is a readable socket, which the caller must then take.
    pub fn take_unread(&mut self) -> bool {
        let has_any = self.batch.unread > 0;
        self.batch.unread -= usize::from(has_any);
        has_any
    }

    pub fn arrive(&mut self, request: Request<T>, cx: &Context) {
        let gate = Gate::new(&self.workers, &self.profiles, cx);
        self.backlog.arrive(request, gate, &mut self.counters);
        // A kill may have overtaken it on its way here, and so let the group close.
        self.open();
    }

    // Workers ask what to do.

    /// `cpu` is the worker's CPU clock, to within a `QUANTUM`.
    pub fn next(&mut self, worker: usize, cpu: Nanos, cx: &Context) -> Step<T> {
        self.workers.set(worker, Searching, cx.now);
        if self.take_unread() {
            let has_company = self.batch.unread + self.batch.replies + self.backlog.ready() > 0;
            let may_keep_reply = has_company && cx.config.adaptive;
            return Step::Read { may_keep_reply };
        }
        let has_slot = self.has_free_slot(cx);
        let has_replies = has_slot && self.batch.replies > 0;
        if has_replies && self.batch.is_ripe(|| self.backlog.ready(), cx) {
            return self.send_reply();
        }
        while let Some((choice, prediction, state)) = self.choose(cx) {
            if has_replies && state != Running {
                break;
            } else if has_slot && self.batch.is_poll_due(choice.is_last_resort, cx) {
                return Step::Poll;
            } else if state == Running && !has_slot {
                break;
            } else if prediction.class == choice.class {
                return Step::Run(self.start(worker, cpu, (choice, prediction, state), cx));
            }
            let (filed, gate) = (
                self.backlog.remove(choice, cx.now),
                Gate::new(&self.workers, &self.profiles, cx),
            );
            self.backlog.refile(filed, gate, &mut self.counters);
        }
        if has_replies {
            self.send_reply()
        } else {
            self.sleep_or_park(worker, cx)
        }
    }

    /// Also returns what is known of the request now, and the state that its worker would have.
    fn choose(&self, cx: &Context) -> Option<(Choice, Prediction, WorkerState)> {
        let choice = self.backlog.choose(self.gate(cx))?;
        let request = self.backlog.request(choice);
        let prediction = self.gate(cx).classify(request);
        let state = if choice.class.level > 0 {
            Long
        } else if prediction.profile.sleeps()
            && request.may_commit()
            && self.workers.sleepers().0 < MOST_SLEEPERS
        {
            Blocked
        } else {
            Running
        };
        Some((choice, prediction, state))
    }

    fn start(
        &mut self,
        worker: usize,
        cpu: Nanos,
        (choice, prediction, state): (Choice, Prediction, WorkerState),
        cx: &Context,
    ) -> Start<T> {
        let gate = Gate::new(&self.workers, &self.profiles, cx);
        let request =
            self.backlog
                .admit(choice, prediction.profile.cost(), gate, &mut self.counters);
        let is_taken_to_sleep = state == Blocked
            && prediction.profile.always_sleeps()
            && !(self.counters.get(Counter::SleeperStarts)).is_multiple_of(RECHECK_EVERY);
        let counts_sleeps = cx.config.adaptive && request.may_commit() && !is_taken_to_sleep;
        let mut job = Job {
            connection: request.connection,
            started_at: cx.now,
            active_since: cx.now,
            wait: None,
            work: request.work,
            account: request.account,
            cpu_at_start: cpu,
            is_known: prediction.is_known,
            level: choice.class.level,
            noted_level: 0,
            is_sleeper: state == Blocked,
            is_taken_to_sleep,
            has_blocked: false,
            has_waited_for_row: false,
        };
        if cx.config.adaptive && job.work.is_clients() {
            job.note_start(prediction.profile.cost());
            self.counters.add_if(Counter::UnknownShapes, !job.is_known);
        }
        self.workers.start(worker, job, state, cx.now);
        self.counters
            .add_if(Counter::Dequeues, !self.batch.has_just_polled);
        self.counters.add_if(Counter::DearStarts, state == Long);
        self.counters
            .add_if(Counter::SleeperStarts, state == Blocked);
        (self.started_at, self.batch.has_just_polled) = (cx.now, false);
        Start {
            entry: request.entry,
            opens_transaction: choice.class.opens_transaction,
            counts_sleeps,
        }
    }

    fn send_reply(&mut self) -> Step<T> {
        let has_company = self.batch.take_reply();
        self.counters.add_if(Counter::BatchedReplies, has_company);
        Step::SendReply
    }

    fn sleep_or_park(&mut self, worker: usize, cx: &Context) -> Step<T> {
        let others = self.workers.count(&[Polling, Searching, Running]) - 1;
        // If the next request blocks as this one did, the kernel then wakes a worker for the one
        // after it, which spares a hand-off.
        let is_spare = std::mem::take(&mut self.workers.get_mut(worker).has_lost_slot)
            && cx.config.adaptive
            && self.workers.count(&[Running]) + self.backlog.ready() == 0
            && others < MOST_SLOTS.min(cx.spare_threads() / cx.config.groups);
        if self.has_free_slot(cx) && (is_spare || others < self.slots(cx)) {
            self.workers.set(worker, Polling, cx.now);
            // Another worker may need the CPU, or be woken by the same request.
            let may_spin = cx.config.adaptive && self.workers.counts().engaged() == 1;
            Step::Sleep { may_spin }
        } else {
            self.workers.set(worker, Parked, cx.now);
            self.counters.add(Counter::Parks);
            Step::Park
        }
    }

    /// Call after every event, and do as it says. So a group is never unattended.
    pub fn wake(&mut self, may_spawn: bool, cx: &Context) -> Option<Wake> {
        if self.workers.count(&[Searching]) > 0 {
            None
        } else if self.workers.count(&[Polling]) > 0 {
            let is_needed = !self.is_interrupted && !self.is_empty() && self.has_work(cx);
            self.is_interrupted |= is_needed;
            is_needed.then_some(Wake::Interrupt)
        } else if self.workers.count(&[Running, Resumed]) >= self.slots(cx) {
            // A resumed worker takes a free slot when it finishes.
            None
        } else if let Some(worker) = self.workers.consumer() {
            self.workers.set(worker, Searching, cx.now);
            self.counters.add(Counter::Unparks);
            Some(Wake::Unpark(worker))
        } else {
            self.counters.add_if(Counter::ThreadsStarted, may_spawn);
            may_spawn.then(|| Wake::Spawn(self.workers.add(cx.now)))
        }
    }

    /// Whether `next` would have a worker do anything.
    fn has_work(&self, cx: &Context) -> bool {
        let has_slot = self.has_free_slot(cx);
        self.batch.unread > 0
            || (has_slot && self.batch.replies > 0)
            || self
                .choose(cx)
                .is_some_and(|(.., state)| has_slot || state != Running)
    }

    // Requests run.

    /// Repeating this or `end_wait`, or leaving one out, upsets no count.
    pub fn begin_wait(&mut self, worker: usize, wait: Wait, now: Nanos) {
        self.counters.add_wait(wait);
        let own = self.workers.get_mut(worker);
        if own.job.is_some() {
            let is_resident = wait == Wait::Resident || own.state() == Resident;
            let note = |job: &mut Option<Job>| {
                job.iter_mut()
                    .for_each(|job| job.note_wait(wait, &mut self.profiles))
            };
            self.workers.change(
                worker,
                if is_resident { Resident } else { Waiting },
                now,
                note,
            );
        }
    }

    pub fn end_wait(&mut self, worker: usize, now: Nanos) {
        let own = self.workers.get_mut(worker);
        if let (Waiting, Some(job)) = (own.state(), &mut own.job) {
            job.active_since = now;
            let state = own.resumes_as;
            self.workers.set(worker, state, now);
        }
    }

    /// For a request that a kill has overtaken, or a worker that has panicked.
    pub fn abandon(&mut self, worker: usize, now: Nanos) {
        self.workers
            .change(worker, Searching, now, |job| *job = None);
    }

    /// Charges the request. Returns the connection's account, and whether the reply is to be held
    /// for `Step::SendReply`.
    pub fn finish(
        &mut self,
        worker: usize,
        usage: Usage,
        idle: Option<&Idle>,
        cx: &Context,
    ) -> (Account, bool) {
        let (mut job, state) = self.workers.finish(worker, cx.now);
        if let Some(refusal) = usage.refusal {
            self.counters.add_refusal(refusal);
        } else if cx.config.adaptive && job.work.is_clients() {
            let has_overrun = job.note_end(usage, cx.now, &mut self.profiles);
            self.counters.add_if(Counter::Overruns, has_overrun);
        }
        let (mut account, gate) = (job.account, self.gate(cx));
        account.is_newcomer &= !job.has_blocked && self.backlog.is_limited(gate);
        idle.inspect(|idle| account.note_idle(idle));
        let holds_reply = idle.is_some_and(|idle| {
            idle.has_reply && matches!(idle.priority, Priority::Auto | Priority::Low)
        }) && state == Running
            && self.is_open()
            && !(account.has_locks && gate.has_lock_waiters());
        if holds_reply {
            self.batch.hold(usage.started_at);
        }
        (account, holds_reply)
    }

    /// Adds the requests that are due for a review. A busy group's workers see to that, so the monitor,
    /// which all groups share, waits a tick longer.
    pub fn take_review(&mut self, is_monitor: bool, due: &mut Vec<T>, cx: &Context)
    where
        T: Clone,
    {
        let is_busy = cx.elapsed(self.started_at) < ALERT_TICK;
        if cx.now < self.review_at + TICK * Nanos::from(is_monitor && is_busy) {
            return;
        }
        self.review_at = cx.now + backlog::pause_for(self.backlog.len());
        due.extend(backlog::to_review(self.backlog.requests(), cx));
    }

    // The monitor ticks.

    pub fn sample_orders(&mut self, cx: &Context) -> Vec<SampleOrder> {
        let is_slow_tick = cx.now >= self.slow_tick_at;
        if is_slow_tick {
            self.slow_tick_at = cx.now + TICK;
        }
        sampling::orders(&self.workers, is_slow_tick, cx)
    }

    /// Returns how soon it wants the next tick. `is_stale` tells entries that a kill has overtaken.
    pub fn tick(
        &mut self,
        samples: &[Sample],
        is_stale: impl Fn(&T) -> bool,
        cx: &Context,
    ) -> Nanos {
        let (was_held_up, has_backlog) = (self.is_held_up(cx), self.backlog.len() > 0);
        let mut has_found_block = false;
        for sample in samples {
            let lost_to = sampling::apply(
                sample,
                &mut self.workers,
                &mut self.profiles,
                &mut self.counters,
                has_backlog,
                cx,
            );
            has_found_block |= lost_to == Some(Blocked);
            self.surprised_at = lost_to.map_or(self.surprised_at, |_| cx.now);
        }
        self.slots.tick(has_found_block && was_held_up, cx);
        let gate = Gate::new(&self.workers, &self.profiles, cx);
        self.backlog.tick(is_stale, gate, &mut self.counters);
        let is_alert = was_held_up || cx.elapsed(self.surprised_at) < SHRINK_EVERY;
        if cx.config.adaptive && is_alert {
            ALERT_TICK
        } else {
            TICK
        }
    }

    /// Whether there is a held reply that no worker has come for, which the caller must then send.
    pub fn take_abandoned_reply(&mut self, cx: &Context) -> bool {
        self.batch.is_abandoned(cx) && matches!(self.send_reply(), Step::SendReply)
    }

    // Groups help each other.

    pub fn offers(&self, cx: &Context) -> Levels {
        self.backlog
            .offers(self.workers.count(&[Polling, Searching]) > 0, self.gate(cx))
    }

    /// The levels in which a worker that now sleeps could start a request.
    pub fn wants(&self, cx: &Context) -> Levels {
        if self.workers.count(&[Polling]) == 0 || !self.has_free_slot(cx) {
            return 0;
        }
        let with_room = (1..LEVELS).filter(|&level| self.gate(cx).has_room(level));
        with_room.fold(1, |levels, level| levels | 1 << level)
    }

    pub fn give(&mut self, wanted: Levels, cx: &Context) -> Option<Request<T>> {
        self.backlog
            .give(wanted, Gate::new(&self.workers, &self.profiles, cx))
    }

    pub fn adopt(&mut self, request: Request<T>, cx: &Context) {
        self.backlog
            .adopt(request, Gate::new(&self.workers, &self.profiles, cx));
        self.counters.add(Counter::Steals);
        // A resize may have closed it meanwhile.
        self.open();
    }

    // The group opens, closes and sheds workers.

    pub fn open(&mut self) {
        self.slots.is_open = true;
    }

    /// Once a second. It does not close while it has any request.
    pub fn tidy(&mut self, may_close: bool) {
        self.slots.is_open &= !(may_close && self.is_empty());
        self.backlog.shrink();
    }

    /// For a worker whose thread did not start or cannot go on.
    pub fn remove_worker(&mut self, worker: usize, now: Nanos) {
        self.workers.remove(worker, now);
    }

    /// Takes out the worker that has been parked longest, if that is since `before` or earlier.
    pub fn retire_worker(&mut self, before: Nanos) -> Option<usize> {
        self.workers.retire(before)
    }

    // Others look.

    pub fn workers(&self) -> &Workers {
        &self.workers
    }

    pub fn backlog(&self) -> &Backlog<T> {
        &self.backlog
    }

    pub fn shapes(&self) -> usize {
        self.profiles.len()
    }

    pub fn is_open(&self) -> bool {
        self.slots.is_open
    }

    pub fn slots(&self, cx: &Context) -> usize {
        self.slots.count(&self.workers, cx)
    }

    pub fn is_held_up(&self, cx: &Context) -> bool {
        self.is_open() && sampling::is_held_up(&self.workers, cx)
    }

    /// A tick would find nothing to do.
    pub fn is_at_rest(&self, cx: &Context) -> bool {
        self.is_empty()
            && self.workers.active().next().is_none()
            && (self.is_open().into()..=self.slots(cx)).contains(&self.workers.count(&[Polling]))
            && !self.slots.has_grown()
    }

    /// Nothing has started for a while.
    pub fn is_quiet(&self, cx: &Context) -> bool {
        cx.elapsed(self.started_at) >= TICK
    }

    pub fn has_surplus_poller(&self, cx: &Context) -> bool {
        (self.is_quiet(cx) || !self.is_open()) && self.workers.count(&[Polling]) > self.slots(cx)
    }

    fn is_empty(&self) -> bool {
        self.backlog.len() + self.batch.unread + self.batch.replies == 0
    }

    fn gate<'a>(&'a self, cx: &'a Context) -> Gate<'a> {
        Gate::new(&self.workers, &self.profiles, cx)
    }

    fn has_free_slot(&self, cx: &Context) -> bool {
        let slots = self.slots(cx);
        self.workers.count(&[Running]) < slots
            && self.workers.count(&[Resumed]) < slots + cx.config.oversubscribe
    }
}
