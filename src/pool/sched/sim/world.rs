//! The simulated server. It does for the schedulers what `runtime` does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use fastrand::Rng;

use super::cpus::Cpus;
use super::workload::{Clients, Record, Statement};
use crate::pool::config::Config;
use crate::pool::host::{Idle, Wait};
use crate::pool::sched::tuning::{NEIGHBOURS, QUANTUM, TICK};
use crate::pool::sched::*;
use crate::pool::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::shape::{Command, Opening, Scope, Shape, ShapeId, User};

const START: Nanos = 1000 * SECOND;
/// From a wake-up until the thread runs.
const WAKING: Nanos = 20 * MICROSECOND;

/// A group, and a worker's key in it.
type Thread = (usize, usize);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Send(usize),
    Unpark(Thread),
    Poll(Thread),
    Locked(Thread),
    Slept(Thread),
    Tick,
}

#[derive(Default)]
struct Client {
    set: usize,
    script: VecDeque<Statement>,
    account: Account,
    is_holder: bool,
    counts_as_open: bool,
    locks: Vec<u64>,
    /// While its statement has yet to start.
    waiting_since: Option<Nanos>,
    sent_at: Nanos,
    latency: Option<Nanos>,
}

#[derive(Default)]
struct Worker {
    cpu: Nanos,
    /// The CPUs' service when it began to compute.
    computing_since: Option<Nanos>,
    is_asleep: bool,
    /// The client, when it started, and whether its sleeps are counted.
    job: (usize, Nanos, bool),
}

#[derive(Default)]
struct Group {
    scheduler: Scheduler<usize>,
    epoll: Vec<usize>,
    readable: VecDeque<usize>,
    replies: VecDeque<usize>,
    sleepers: Vec<usize>,
    workers: BTreeMap<usize, Worker>,
    offers: Levels,
    wants: Levels,
    acquaintance: Option<usize>,
    engaged: usize,
}

pub struct World {
    pub records: Vec<Record>,
    pub most_engaged: usize,
    pub most_lock_waiters: usize,
    /// These two take system calls.
    pub sleep_counts: u64,
    pub samples: u64,
    /// The longest time in a row with an idle CPU, and a request that no row or setting held back.
    pub longest_idle: Nanos,
    config: Config,
    load: Load,
    now: Nanos,
    rng: Rng,
    events: BinaryHeap<Reverse<(Nanos, u64, Event)>>,
    serial: u64,
    cpus: Cpus<Thread>,
    groups: Vec<Group>,
    sets: Vec<Clients>,
    clients: Vec<Client>,
    /// The waiters for each row that is locked.
    locks: BTreeMap<u64, VecDeque<Thread>>,
    lock_waiters: usize,
    idle_since: Option<Nanos>,
    is_stopping: bool,
}

impl World {
    /// With a CPU for each group.
    pub fn new(config: Config, sets: Vec<Clients>, seed: u64) -> Self {
        let mut world = Self {
            records: sets.iter().map(|_| Record::default()).collect(),
            most_engaged: 0,
            most_lock_waiters: 0,
            sleep_counts: 0,
            samples: 0,
            longest_idle: 0,
            config,
            load: Load {
                open_groups: config.groups,
                ..Load::default()
            },
            now: START,
            rng: Rng::with_seed(seed),
            events: BinaryHeap::new(),
            serial: 0,
            cpus: Cpus::new(config.groups, START),
            groups: (0..config.groups).map(|_| Group::default()).collect(),
            sets: sets.clone(),
            clients: Vec::new(),
            locks: BTreeMap::new(),
            lock_waiters: 0,
            idle_since: None,
            is_stopping: false,
        };
        for (set, clients) in sets.iter().enumerate() {
            for _ in 0..clients.count {
                let (number, jitter) = (world.clients.len(), world.rng.u64(..MILLISECOND));
                world.clients.push(Client {
                    set,
                    ..Client::default()
                });
                world.clients[number].account = Account::after_login(&world.idle(number));
                world.after(clients.start_after + jitter, Event::Send(number));
            }
        }
        (0..config.groups).for_each(|group| world.change(group, |scheduler, _| scheduler.open()));
        world.after(0, Event::Tick);
        world
    }

    pub fn run(mut self, span: Nanos) -> Self {
        let end = self.now + span;
        while self.now < end {
            let event_at = self.events.peek().map_or(end, |Reverse((at, ..))| *at);
            self.now = event_at
                .min(self.cpus.next_done_at().unwrap_or(end))
                .min(end);
            self.cpus.advance(self.now);
            if let Some(thread) = self.cpus.take_done() {
                self.computed(thread);
            } else if event_at == self.now
                && let Some(Reverse((.., event))) = self.events.pop()
            {
                self.handle(event);
            }
        }
        for client in &self.clients {
            let record = &mut self.records[client.set];
            record.longest_wait = record
                .longest_wait
                .max(client.waiting_since.map_or(0, |since| end - since));
        }
        self
    }

    /// Runs on with fresh records.
    pub fn measure(mut self, span: Nanos) -> Self {
        self.records.fill_with(Record::default);
        (self.most_engaged, self.most_lock_waiters) = (0, 0);
        self.run(span)
    }

    /// Lets each client end its script, and checks that nothing is left.
    pub fn drain(mut self, patience: Nanos) {
        self.is_stopping = true;
        let end = self.now + patience;
        let is_at_rest = |world: &Self| {
            let is_done = |group: &Group| {
                group.engaged <= world.config.slots && group.scheduler.is_at_rest(&world.context())
            };
            world.groups.iter().all(is_done)
                && world.clients.iter().all(|client| client.script.is_empty())
        };
        while !is_at_rest(&self) {
            assert!(self.now < end, "it does not drain");
            self = self.run(100 * MILLISECOND);
        }
        assert_eq!(
            (self.load.transactions, self.lock_waiters, self.locks.len()),
            (0, 0, 0)
        );
        assert!(
            self.groups
                .iter()
                .all(|group| group.scheduler.workers().has_nothing_tied_up())
        );
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.groups
            .iter()
            .map(|group| group.scheduler.counters.get(counter))
            .sum()
    }

    fn context(&self) -> Context {
        Context {
            config: self.config,
            load: self.load,
            now: self.now,
        }
    }

    fn after(&mut self, span: Nanos, event: Event) {
        self.serial += 1;
        self.events
            .push(Reverse((self.now + span, self.serial, event)));
    }

    fn worker(&mut self, (group, key): Thread) -> &mut Worker {
        self.groups[group].workers.entry(key).or_default()
    }

    fn idle(&self, client: usize) -> Idle {
        let (client, mut scope) = (&self.clients[client], Scope::default());
        scope.user = User(self.sets[client.set].user.into());
        Idle {
            is_holder: client.is_holder,
            priority: self.sets[client.set].priority,
            tickets: u32::MAX,
            has_reply: client
                .script
                .front()
                .is_some_and(|it| it.command == Command::Read),
            scope,
            ..Idle::default()
        }
    }

    fn change<R>(
        &mut self,
        index: usize,
        edit: impl FnOnce(&mut Scheduler<usize>, &Context) -> R,
    ) -> R {
        let (cx, group) = (&self.context(), &mut self.groups[index]);
        let result = edit(&mut group.scheduler, cx);
        let wake = group.scheduler.wake(true, cx);
        let old = std::mem::replace(&mut group.offers, group.scheduler.offers(cx));
        let news = group.offers & (1 | !old);
        group.wants = group.scheduler.wants(cx);
        self.load.engaged -= std::mem::replace(
            &mut group.engaged,
            group.scheduler.workers().counts().engaged(),
        );
        self.load.engaged += group.engaged;
        self.most_engaged = self.most_engaged.max(self.load.engaged);
        match wake {
            Some(Wake::Interrupt) => _ = self.wake_sleeper(index),
            Some(Wake::Unpark(key) | Wake::Spawn(key)) => {
                self.after(WAKING, Event::Unpark((index, key)))
            }
            None => {}
        }
        self.call_thief(self.neighbours(index), news);
        result
    }

    fn neighbours(&self, group: usize) -> impl Iterator<Item = usize> + use<> {
        let (all, end) = (
            NEIGHBOURS.map(|step| group.wrapping_add_signed(step)),
            self.groups.len(),
        );
        all.into_iter().filter(move |&it| it < end)
    }

    fn call_thief(
        &mut self,
        mut among: impl Iterator<Item = usize>,
        offers: Levels,
    ) -> Option<usize> {
        among.find(|&thief| self.groups[thief].wants & offers != 0 && self.wake_sleeper(thief))
    }

    fn find_victim(&self, thief: usize) -> Option<(usize, Levels)> {
        let levels = |victim: usize| self.groups[victim].offers & self.groups[thief].wants;
        (self.groups[thief].acquaintance.into_iter())
            .chain(self.neighbours(thief))
            .map(|it| (it, levels(it)))
            .find(|&(_, levels)| levels != 0)
    }

    fn wake_sleeper(&mut self, group: usize) -> bool {
        let sleeper = self.groups[group].sleepers.pop();
        sleeper
            .map(|key| self.after(WAKING, Event::Poll((group, key))))
            .is_some()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Send(client) => self.send(client),
            Event::Unpark(thread) => self.work(thread),
            Event::Poll(thread) => {
                self.poll(thread);
                self.work(thread);
            }
            Event::Locked(thread) => {
                self.change(thread.0, |scheduler, cx| {
                    scheduler.end_wait(thread.1, cx.now)
                });
                self.compute(thread);
            }
            Event::Slept(thread) => self.finish(thread),
            Event::Tick => {
                let pause = (0..self.groups.len()).map(|group| self.tick(group)).min();
                self.after(pause.unwrap_or(TICK), Event::Tick);
                let waiting = |group: &Group| group.scheduler.backlog().queued();
                let is_waiting = |it: Queued| it.high + it.low + it.dear > it.held_for_rows;
                let is_idle = self.cpus.has_idle()
                    && !self.context().at_limit()
                    && self.groups.iter().map(waiting).any(is_waiting);
                self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(self.now));
                self.longest_idle = self
                    .longest_idle
                    .max(self.now - self.idle_since.unwrap_or(self.now));
            }
        }
    }

    fn tick(&mut self, group: usize) -> Nanos {
        let (orders, cx) = (self.change(group, Scheduler::sample_orders), self.context());
        let sample = |order: SampleOrder| {
            let (cpu, is_asleep) = (
                self.cpu((group, order.worker)),
                self.worker((group, order.worker)).is_asleep,
            );
            let is_runnable = order.needs_run_state(cpu, &cx).then_some(!is_asleep);
            Sample {
                order,
                cpu,
                is_runnable,
                is_resident: false,
            }
        };
        let samples: Vec<_> = orders.into_iter().map(sample).collect();
        self.samples += samples.len() as u64;
        let pause = self.change(group, |scheduler, cx| {
            scheduler.tick(&samples, |_| false, cx)
        });
        if self.groups[group].scheduler.has_surplus_poller(&cx) {
            self.wake_sleeper(group);
        }
        let others = (0..self.groups.len()).rev().filter(|&it| it != group);
        if let Some(thief) = self.call_thief(others, self.groups[group].offers) {
            self.groups[thief].acquaintance = Some(group);
        }
        pause
    }

    fn cpu(&mut self, thread: Thread) -> Nanos {
        let (service, worker) = (self.cpus.service(), self.worker(thread));
        worker.cpu + worker.computing_since.map_or(0, |since| service - since)
    }

    fn send(&mut self, number: usize) {
        let client = &mut self.clients[number];
        if client.script.is_empty() {
            if self.is_stopping {
                return;
            }
            client.script = (self.sets[client.set].script)(&mut self.rng).into();
            client.latency = client
                .script
                .iter()
                .all(|it| it.cost < QUANTUM)
                .then_some(0);
        }
        (client.sent_at, client.waiting_since) = (self.now, Some(self.now));
        let group = number % self.groups.len();
        self.groups[group].epoll.push(number);
        self.wake_sleeper(group);
    }

    fn poll(&mut self, (index, key): Thread) {
        let group = &mut self.groups[index];
        let found = group.epoll.len();
        group.readable.extend(group.epoll.drain(..));
        self.change(index, |scheduler, cx| {
            scheduler.polled(Some(key), found, cx.now)
        });
    }

    /// A worker's loop, until it has something to wait for.
    fn work(&mut self, thread @ (group, key): Thread) {
        loop {
            let cpu = self.cpu(thread);
            match self.change(group, |scheduler, cx| scheduler.next(key, cpu, cx)) {
                Step::Read { .. } => {
                    let client = self.groups[group].readable.pop_front().unwrap();
                    let request = self.request(client);
                    self.change(group, |scheduler, cx| scheduler.arrive(request, cx));
                }
                Step::SendReply => {
                    let client = self.groups[group].replies.pop_front().unwrap();
                    self.reply(client);
                }
                Step::Poll => self.poll(thread),
                Step::Sleep { .. } if !self.groups[group].epoll.is_empty() => self.poll(thread),
                Step::Sleep { .. } => {
                    let Some((victim, levels)) = self.find_victim(group) else {
                        return self.groups[group].sleepers.push(key);
                    };
                    self.poll(thread);
                    if let Some(request) =
                        self.change(victim, |scheduler, cx| scheduler.give(levels, cx))
                    {
                        self.change(group, |scheduler, cx| scheduler.adopt(request, cx));
                    }
                }
                Step::Run(start) => return self.start(thread, start),
                Step::Park => {
                    if self.find_victim(group).is_some() {
                        self.wake_sleeper(group);
                    }
                    return;
                }
            }
        }
    }

    fn request(&self, number: usize) -> Request<usize> {
        let Client {
            set,
            script,
            account,
            ..
        } = &self.clients[number];
        let (Statement { text, command, .. }, user) = (script[0], u64::from(self.sets[*set].user));
        let shape = |text| {
            Work::Statement(Shape {
                id: ShapeId(user << 48 | text),
                command,
                opening: Opening::Other,
            })
        };
        Request {
            entry: number,
            connection: number as u64,
            work: text
                .filter(|_| self.config.reads_ahead())
                .map_or(Work::Unreadable, shape),
            account: *account,
            queued_at: self.now,
            is_in_line: false,
        }
    }

    fn start(&mut self, thread: Thread, start: Start<usize>) {
        self.worker(thread).job = (start.entry, self.now, start.counts_sleeps);
        self.sleep_counts += u64::from(start.counts_sleeps);
        let client = &mut self.clients[start.entry];
        let waited = self.now - client.waiting_since.take().expect("a request runs once");
        self.records[client.set].longest_wait = self.records[client.set].longest_wait.max(waited);
        if start.opens_transaction && self.config.max_transactions > 0 {
            self.load.transactions +=
                usize::from(!std::mem::replace(&mut client.counts_as_open, true));
        }
        let Some(row) = client.script[0]
            .lock
            .filter(|row| !client.locks.contains(row))
        else {
            return self.compute(thread);
        };
        client.locks.push(row);
        let Some(waiters) = self.locks.get_mut(&row) else {
            self.locks.insert(row, VecDeque::new());
            return self.compute(thread);
        };
        waiters.push_back(thread);
        self.count_lock_waiters(1);
        self.change(thread.0, |scheduler, cx| {
            scheduler.begin_wait(thread.1, Wait::RowLock, cx.now)
        });
    }

    fn count_lock_waiters(&mut self, more: isize) {
        self.lock_waiters = self.lock_waiters.strict_add_signed(more);
        self.load.has_lock_waiters = self.lock_waiters > 0;
        self.most_lock_waiters = self.most_lock_waiters.max(self.lock_waiters);
    }

    fn statement(&mut self, thread: Thread) -> Statement {
        let client = self.worker(thread).job.0;
        self.clients[client].script[0]
    }

    fn compute(&mut self, thread: Thread) {
        self.worker(thread).computing_since = Some(self.cpus.service());
        let cost = self.statement(thread).cost;
        self.cpus.add(thread, cost);
    }

    fn computed(&mut self, thread: Thread) {
        let (cpu, sleep) = (self.cpu(thread), self.statement(thread).sleep);
        let worker = self.worker(thread);
        (worker.cpu, worker.computing_since, worker.is_asleep) = (cpu, None, sleep > 0);
        self.after(sleep, Event::Slept(thread));
    }

    fn finish(&mut self, thread: Thread) {
        let (statement, now, worker) = (self.statement(thread), self.now, self.worker(thread));
        let ((number, started_at, counts_sleeps), slept) =
            (worker.job, std::mem::take(&mut worker.is_asleep));
        let usage = Usage {
            started_at,
            cpu: (now - started_at >= QUANTUM).then_some(worker.cpu),
            slept: counts_sleeps.then_some(slept),
            refusal: None,
        };
        let client = &mut self.clients[number];
        self.records[client.set].cpu += statement.cost;
        client.is_holder = statement.leaves_holder.unwrap_or(client.is_holder);
        if !client.is_holder {
            self.load.transactions -= usize::from(std::mem::take(&mut client.counts_as_open));
            std::mem::take(&mut client.locks)
                .into_iter()
                .for_each(|row| self.unlock(row));
        }
        let idle = self.idle(number);
        let (account, holds_reply) = self.change(thread.0, |scheduler, cx| {
            scheduler.finish(thread.1, usage, Some(&idle), cx)
        });
        self.clients[number].account = match statement.command {
            Command::Goodbye => Account::after_login(&idle),
            _ => account,
        };
        if holds_reply {
            self.groups[thread.0].replies.push_back(number);
        } else {
            self.reply(number);
        }
        self.work(thread);
    }

    fn unlock(&mut self, row: u64) {
        match self.locks.get_mut(&row).and_then(VecDeque::pop_front) {
            Some(waiter) => {
                self.count_lock_waiters(-1);
                self.after(WAKING, Event::Locked(waiter));
            }
            None => _ = self.locks.remove(&row),
        }
    }

    fn reply(&mut self, number: usize) {
        let client = &mut self.clients[number];
        let statement = client
            .script
            .pop_front()
            .expect("a request is answered once");
        client.latency = client
            .latency
            .map(|so_far| so_far + self.now - client.sent_at);
        if client.script.is_empty() {
            self.records[client.set].scripts += 1;
            self.records[client.set].latencies.extend(client.latency);
        }
        self.after(statement.think, Event::Send(number));
    }
}
