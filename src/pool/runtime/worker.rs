//! A worker thread: asks its group's scheduler what to do, and does it.

use std::sync::Arc;
use std::time::Duration;

use super::Runtime;
use super::connection::{Connection, Entry};
use super::cpu_clock::CpuClock;
use super::group::{BACKOFF, Group, State, Thread};
use super::ledger::Tally;
use super::lifecycle::{self, Arrival, Served};
use super::sync::Order;
use super::this_thread::{self, WorkerContext};
use super::{review, stealing};
use crate::pool::host::{Outcome, Probe};
use crate::pool::sched::tuning::{COMPARE_EVERY, QUANTUM, SHORTEST_SLEEP};
use crate::pool::sched::{Context, Request, Start, Step, Usage, Work};
use crate::pool::time::Nanos;
use crate::shape::Scratch;

/// Enough for any server's state of a session. With hundreds of them, that has left the CPU's caches
/// by the next statement, which would then miss them line by line.
const SESSION_SIZE: usize = 28 * 1024;

pub fn run(runtime: Arc<Runtime>, group: Arc<Group>, key: usize, thread: Arc<Thread>) {
    let context = WorkerContext {
        runtime,
        group,
        key,
    };
    this_thread::set_worker(Some(context.clone()));
    let runtime = &context.runtime;
    let mut worker = Worker {
        context: &context,
        thread: &thread,
        probe: &**thread
            .probe
            .get_or_init(|| runtime.system.probe_this_thread()),
        cpu_clock: CpuClock::default(),
        requests: 0,
        scratch: Scratch::default(),
        due: Vec::new(),
        owned: None,
        has_polled: false,
        tokens: Vec::new(),
        arrival: None,
        stolen: None,
    };
    while runtime.catch_panic(|| worker.work()).is_none() {
        while runtime.catch_panic(|| worker.recover()).is_none() {
            std::thread::sleep(Duration::from_nanos(BACKOFF));
        }
    }
    this_thread::set_worker(None);
}

/// Whatever a panic must not lose is in here, and not on the stack.
struct Worker<'a> {
    context: &'a WorkerContext,
    thread: &'a Thread,
    probe: &'a dyn Probe,
    cpu_clock: CpuClock,
    requests: u64,
    scratch: Scratch,
    /// Room for the requests that it reviews.
    due: Vec<Entry>,
    /// The connection that it last became the owner of.
    owned: Option<Entry>,
    /// The rest is what it has yet to tell the scheduler.
    has_polled: bool,
    tokens: Vec<u64>,
    arrival: Option<Arrival>,
    stolen: Option<Request<Entry>>,
}

/// A `Step`, with what the group has kept for it.
enum Action {
    Read(Option<(Arc<Connection>, u64)>, bool),
    Send(Option<Served>),
    /// With the address of the session that is likely to follow.
    Run(Start<Entry>, Option<usize>),
    Other(Step<Entry>),
}

impl Worker<'_> {
    /// Returns when the thread is to end.
    fn work(&mut self) {
        let WorkerContext {
            runtime,
            group,
            key,
        } = self.context;
        let mut cx = runtime.context();
        loop {
            if this_thread::must_retire() {
                group.change(runtime, &cx, |state| self.report(state, &cx));
                return group.remove_worker(runtime, *key, &cx);
            }
            let cpu = self.cpu_clock.bound(cx.now, || self.probe.cpu_time());
            let action = group.change(runtime, &cx, |state| {
                self.report(state, &cx);
                match state.scheduler.next(*key, cpu, &cx) {
                    Step::Read { may_keep_reply } => {
                        Action::Read(state.take_readable(), may_keep_reply)
                    }
                    Step::SendReply => Action::Send(state.replies.pop_front()),
                    Step::Run(start) => {
                        let next = state.scheduler.backlog().next_up();
                        Action::Run(start, next.map(|it| it.address))
                    }
                    step => Action::Other(step),
                }
            });
            // A read or a send takes too little time to be worth a look at the clock.
            let mut is_current = matches!(action, Action::Read(..) | Action::Send(_));
            match action {
                Action::Read(Some((connection, token)), may_keep_reply) => {
                    self.owned = connection.on_readable(token);
                    self.arrival = (self.owned.as_ref()).map(|entry| {
                        lifecycle::receive(runtime, entry, may_keep_reply, &mut self.scratch, &cx)
                    });
                }
                Action::Send(Some(served)) => {
                    self.owned = Some(served.entry.clone());
                    lifecycle::settle(runtime, &served, &cx);
                }
                Action::Run(start, next) => {
                    next.inspect(|&address| runtime.system.prefetch(address, SESSION_SIZE));
                    (cx, is_current) = (self.run(start, cpu, &cx), true)
                }
                Action::Other(Step::Poll) => {
                    self.has_polled = true;
                    group.poll(runtime, &mut self.tokens);
                }
                Action::Other(Step::Sleep { may_spin }) => {
                    (cx, is_current) = (self.sleep(may_spin, &cx), true)
                }
                Action::Other(Step::Park) => {
                    // Our request's end may have made room for another group's.
                    if stealing::find_victim(runtime, group).is_some() {
                        group.wake_sleeper();
                    }
                    if self.thread.orders.receive() == Order::Exit {
                        return;
                    }
                }
                _ => {}
            }
            self.owned = None;
            // A send can end a transaction, and so make room.
            if !is_current || cx.config.max_transactions > 0 {
                cx = runtime.context();
            }
        }
    }

    fn report(&mut self, state: &mut State, cx: &Context) {
        if std::mem::take(&mut self.has_polled) {
            state.note_poll(Some(self.context.key), &mut self.tokens, cx.now);
        }
        if let Some(arrival) = self.arrival.take() {
            state.arrive(arrival, &self.scratch, cx);
        }
        if let Some(request) = self.stolen.take() {
            state.scheduler.adopt(request, cx);
        }
    }

    /// Returns the context at its end.
    fn sleep(&mut self, may_spin: bool, cx: &Context) -> Context {
        let WorkerContext { runtime, group, .. } = self.context;
        let (spin, mut victim) = (if may_spin { cx.config.spin_wait } else { 0 }, None);
        self.has_polled = true;
        let asleep_at = runtime.system.now();
        group.sleep(runtime, &mut self.tokens, spin, || {
            victim = stealing::find_victim(runtime, group);
            victim.is_some()
        });
        let cx = runtime.context();
        self.cpu_clock.note_sleep(cx.elapsed(asleep_at), spin);
        if let Some(victim) = victim.filter(|_| self.tokens.is_empty()) {
            self.stolen = stealing::steal(runtime, victim, &cx);
        }
        cx
    }

    /// Returns the context at its end.
    fn run(&mut self, start: Start<Entry>, cpu: Nanos, cx: &Context) -> Context {
        let WorkerContext {
            runtime,
            group,
            key,
        } = self.context;
        let Start {
            entry,
            opens_transaction,
            counts_sleeps,
        } = start;
        let entry = self.owned.insert(entry);
        let claimed = entry.claim(|task, state| {
            if opens_transaction && state.transaction.is_none() {
                state.transaction = runtime.gauges.begin_transaction(cx);
            }
            let statement = (state.work).filter(|&work| match work {
                Work::Statement(_) => state.is_statement,
                work => work == Work::Unreadable,
            });
            (task, state.refusal, statement, cx.elapsed(state.since))
        });
        let Some((task, refusal, statement, queue_wait)) = claimed else {
            group.change(runtime, cx, |state| state.scheduler.abandon(*key, cx.now));
            return *cx;
        };
        let (started_at, sleeps) = (
            runtime.system.now(),
            counts_sleeps.then(|| self.probe.sleeps()),
        );
        let (outcome, refusal) = entry.connection.serve(task, refusal);

        let cx = &runtime.context();
        lifecycle::end_request(runtime, &entry.connection, cx);
        let took = cx.elapsed(started_at);
        let has_slept = |before| {
            matches!(outcome, Outcome::Suspended)
                || (took >= SHORTEST_SLEEP && self.probe.sleeps() > before)
        };
        let usage = Usage {
            started_at,
            cpu: (took >= QUANTUM).then(|| self.probe.cpu_time()),
            slept: sleeps.map(has_slept),
            refusal,
        };
        (usage.cpu).inspect(|&cpu| self.cpu_clock.note_reading(cpu, cx.now));
        let tally = Tally {
            executions: refusal.is_none().into(),
            // A short statement's time by the clock is close enough, and takes no system call.
            cpu: usage.cpu.map_or(took, |now| now.saturating_sub(cpu)),
            queue_wait,
            refused: refusal.is_some().into(),
        };
        let idle = match &outcome {
            Outcome::Idle(idle) => Some(idle),
            _ => None,
        };
        let entry = entry.clone();
        let unheld = group.change(runtime, cx, |state| {
            let (account, holds_reply) = state.scheduler.finish(*key, usage, idle, cx);
            statement.inspect(|work| state.charge(account.user(), work.shape(), tally));
            state.scheduler.take_review(false, &mut self.due, cx);
            let served = Served {
                entry,
                outcome,
                account,
            };
            if !holds_reply {
                return Some(served);
            }
            self.owned = None;
            state.replies.push_back(served);
            None
        });
        unheld.inspect(|served| lifecycle::settle(runtime, served, cx));
        review::all(runtime, &self.due, cx);
        self.due.clear();

        self.requests += 1;
        if self.requests.is_multiple_of(COMPARE_EVERY) {
            let slower =
                stealing::find_slower(runtime, group, (self.requests / COMPARE_EVERY) as usize, cx);
            self.stolen = slower.and_then(|victim| stealing::steal(runtime, victim, cx));
        }
        *cx
    }

    fn recover(&mut self) {
        let WorkerContext {
            runtime,
            group,
            key,
        } = self.context;
        let cx = runtime.context();
        if let Some(entry) = self.owned.take() {
            lifecycle::recover(runtime, &entry);
        }
        group.change(runtime, &cx, |state| state.scheduler.abandon(*key, cx.now));
        std::thread::sleep(Duration::from_nanos(BACKOFF));
    }
}
