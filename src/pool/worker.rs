//! A worker thread: find a request, run it, and keep or give up the seat.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::Pool;
use super::crew::{Crew, Order, Role, Worker};
use super::group::Group;
use super::host::{Outcome, Patience, Probe, Task, Wait};
use super::lane::{Lane, Ticket};
use super::observer::LONG_AFTER;
use super::patrol::put_off_visit;
use super::policy::{Choice, Policy};
use super::recent::Entry;
use super::stats::Counter;
use super::sync::thread_local;
use super::time::{MICROSECOND, MILLISECOND, Nanos};

/// A busy worker compares queues with another group once in this many requests.
const BALANCE_EVERY: usize = 8;
/// A commit that is quicker is not worth waking another worker for.
const DISK_WAIT: Nanos = 150 * MICROSECOND;
/// By now other work has pushed a session out of the CPU's nearest caches.
const COLD_AFTER: Nanos = 3 * MILLISECOND;

/// A worker's place in the pool.
struct Post {
    pool: Arc<Pool>,
    group: Arc<Group>,
    key: usize,
    row_wait: Cell<Option<Entry>>,
}

impl Post {
    fn change<R>(&self, edit: impl FnOnce(&mut Crew, usize) -> R) -> R {
        self.group
            .change(&self.pool, |state| edit(&mut state.crew, self.key))
    }

    fn begin_row_wait(&self) {
        self.end_row_wait();
        let (row_waits, now) = (&self.pool.gauges.row_waits, self.pool.system.now());
        if self
            .pool
            .gauges
            .rows_are_crowded(self.pool.config().groups, now)
        {
            self.pool
                .queue(&self.group, Lane::Contended)
                .allowance
                .forfeit();
        }
        self.row_wait.set(Some(row_waits.begin(now)));
    }

    fn end_row_wait(&self) {
        if let Some(entry) = self.row_wait.take() {
            self.pool
                .gauges
                .row_waits
                .end(entry, self.pool.system.now());
        }
    }
}

thread_local! {
    static POST: RefCell<Option<Rc<Post>>> = const { RefCell::new(None) };
}

// Not the model's: no model sets it.
std::thread_local! {
    static MUST_RETIRE: Cell<bool> = const { Cell::new(false) };
}

/// The calling worker or login thread is unfit for other sessions, and ends before it takes one.
pub fn retire_this_thread() {
    MUST_RETIRE.set(true);
}

pub fn must_retire() -> bool {
    MUST_RETIRE.get()
}

fn if_worker(action: impl FnOnce(&Post)) {
    // The server's own threads may get here while their thread-locals are being destroyed.
    let _ = POST.try_with(|post| post.borrow().as_deref().map(action));
}

/// The calling thread is about to block: if it is a worker, its seat goes to another.
pub fn begin_wait(wait: Wait) {
    if_worker(|post| {
        if wait == Wait::RowLock {
            post.begin_row_wait();
        }
        post.group.counters.add_wait(wait);
        post.change(|crew, key| crew.begin_wait(key, wait));
    });
}

pub fn end_wait() {
    if_worker(|post| {
        post.end_row_wait();
        let now = post.pool.system.now();
        post.change(|crew, key| crew.end_wait(key, now));
    });
}

pub fn run(pool: Arc<Pool>, group: Arc<Group>, key: usize, worker: Arc<Worker>) {
    let post = Rc::new(Post {
        pool,
        group,
        key,
        row_wait: Cell::new(None),
    });
    POST.with(|own| own.replace(Some(post.clone())));
    post.group.counters.add(Counter::ThreadsStarted);
    let probe = worker
        .probe
        .get_or_init(|| post.pool.system.probe_this_thread());
    let mut shift = Shift {
        post: &post,
        probe: &**probe,
        tokens: Vec::new(),
        polled_at: 0,
        picks: 0,
    };
    let was_dismissed = post.pool.catch_panic(|| {
        loop {
            if !shift.work_while_seated() {
                return false;
            }
            post.group.counters.add(Counter::Rests);
            if worker.orders.receive() == Order::Exit {
                return true;
            }
        }
    });
    POST.with(RefCell::take);
    if was_dismissed != Some(true) {
        post.group.remove_worker(&post.pool, key);
    }
}

struct Shift<'a> {
    post: &'a Post,
    probe: &'a dyn Probe,
    tokens: Vec<u64>,
    polled_at: Nanos,
    picks: usize,
}

impl Shift<'_> {
    /// Returns false, still seated, if the thread must retire.
    fn work_while_seated(&mut self) -> bool {
        let Post { pool, group, .. } = self.post;
        let mut policy = pool.policy();
        let mut is_seated = true;
        while is_seated {
            if must_retire() {
                return false;
            }
            let ticket = match pool.choose(group, &policy) {
                Some(choice) if !self.must_poll_before(choice, &policy) => {
                    self.take(choice, &policy)
                }
                choice => {
                    let lone = self.poll(choice.is_some(), &mut policy);
                    if !self
                        .post
                        .change(|crew, key| crew.seat_or_rest(key, &policy))
                    {
                        lone.into_iter()
                            .for_each(|ticket| pool.enqueue(group, ticket));
                        break;
                    }
                    lone.or_else(|| self.take_any(&policy))
                }
            };
            if let Some(ticket) = ticket
                && let Some(task) = ticket.claim(&pool.gauges, &policy)
            {
                pool.share_backlog(group, &policy);
                is_seated = self.serve(task, ticket, &mut policy);
            }
        }
        // Our leaving may have lifted a limit, or used up a wake-up meant for a sleeper.
        pool.share_backlog(group, &pool.policy());
        true
    }

    /// What has arrived since the last poll may outrank the choice.
    fn must_poll_before(&self, choice: Choice, policy: &Policy) -> bool {
        let poll_interval = match choice.lane {
            _ if choice.is_kickup => return false,
            _ if choice.is_last_resort => 0,
            Lane::Urgent | Lane::Closing | Lane::High => return false,
            // Transactions that start together commit together, and share a flush.
            Lane::Opening => MILLISECOND,
            Lane::Normal | Lane::Low => MILLISECOND / 4,
            Lane::Contended | Lane::Long => 0,
        };
        policy.elapsed(self.polled_at) >= poll_interval
    }

    /// Queues what has arrived, after sleeping for it if there is nothing else to do. A request
    /// that has the group to itself is returned instead, and touches no queue.
    fn poll(&mut self, has_work: bool, policy: &mut Policy) -> Option<Ticket> {
        let Post { pool, group, .. } = self.post;
        if has_work || self.sees_victim(policy) {
            pool.poll(group, &mut self.tokens, Patience::None);
        } else {
            group.as_sleeper(|| {
                if self.may_steal(policy) {
                    pool.idle.insert(group.index);
                }
                let has_queued = pool.has_queued(group);
                if has_queued {
                    // A limit may hold it back, and only the monitor notices when that yields.
                    group.watch(pool);
                }
                let has_work = has_queued && pool.choose(group, policy).is_some();
                let patience = if has_work || self.sees_victim(policy) {
                    Patience::None
                } else {
                    // Another worker of the group may need the CPU, or be woken by the same request.
                    let may_spin = policy.config.adaptive && group.census().engaged() == 1;
                    Patience::Block {
                        spin: if may_spin { policy.config.spin_wait } else { 0 },
                    }
                };
                pool.poll(group, &mut self.tokens, patience);
            });
        }
        *policy = pool.policy();
        self.polled_at = policy.now;
        let is_alone = self.tokens.len() == 1
            && policy.spare_threads() > 1
            && !policy.at_limit()
            && !pool.has_queued(group);
        let mut lone = None;
        for ticket in pool.tickets(group, &mut self.tokens, policy) {
            let own_queue = group.lanes.get(ticket.lane as usize);
            if is_alone && own_queue.is_some_and(|queue| queue.allowance.has_any()) {
                // With nothing else to do, handing the seat on would be for nothing.
                lone = Some(Ticket {
                    will_block: false,
                    ..ticket
                });
            } else {
                pool.enqueue(group, ticket);
            }
        }
        lone
    }

    fn sees_victim(&self, policy: &Policy) -> bool {
        let Post { pool, group, .. } = self.post;
        self.may_steal(policy) && pool.victims(group).next().is_some()
    }

    /// A group that a resize has left over only serves the connections that it still has.
    fn may_steal(&self, policy: &Policy) -> bool {
        self.post.group.index < policy.config.groups
    }

    fn take_any(&mut self, policy: &Policy) -> Option<Ticket> {
        let Post { pool, group, .. } = self.post;
        match pool.choose(group, policy) {
            Some(choice) => self.take(choice, policy),
            None => self.may_steal(policy).then(|| pool.steal(group, policy))?,
        }
    }

    fn take(&mut self, choice: Choice, policy: &Policy) -> Option<Ticket> {
        let Post { pool, group, .. } = self.post;
        if !choice.lane.is_high() && self.may_steal(policy) {
            if self.picks.is_multiple_of(BALANCE_EVERY)
                && let Some(ticket) = pool.help_slower(group, self.picks / BALANCE_EVERY, policy)
            {
                return Some(ticket);
            }
            self.picks += 1;
        }
        pool.take(group, choice, policy)
    }

    /// Brings `policy` up to date, and returns whether the worker still has a seat.
    fn serve(&self, task: Task, ticket: Ticket, policy: &mut Policy) -> bool {
        let Post { pool, group, .. } = self.post;
        let Ticket {
            connection,
            lane,
            queued_at,
            idle_since,
            will_block,
            ..
        } = ticket;
        let is_long = lane == Lane::Long;
        let role = match (is_long, will_block) {
            (true, _) => Role::Long,
            (_, true) => Role::Blocked,
            _ => Role::Running,
        };
        if policy.elapsed(idle_since) >= COLD_AFTER {
            connection.session.prefetch();
        }
        let started_at = policy.now;
        group.counters.add_request(policy.elapsed(queued_at));
        self.post
            .change(|crew, key| crew.start(key, connection.clone(), role, policy.now));
        put_off_visit(pool, policy);
        let cpu_before = (role != Role::Running).then(|| self.probe.cpu_time());
        let outcome = pool.catch_panic(|| connection.session.serve(task));

        self.post.end_row_wait();
        *policy = pool.policy();
        let (mut conduct, is_seated) = self
            .post
            .change(|crew, key| (crew.finish(key), crew.seat_or_rest(key, policy)));
        let computed = cpu_before.map_or(conduct.ran_long, |before| {
            self.probe.cpu_time().saturating_sub(before) >= LONG_AFTER
        });
        let is_suspended = matches!(outcome, Some(Outcome::Suspended));
        conduct.was_slow = !computed && (is_suspended || policy.elapsed(started_at) >= DISK_WAIT);
        if is_long {
            conduct.ran_long = computed;
        } else if !computed {
            pool.gauges.spills.note_short();
        }
        pool.settle(&connection, outcome, Some(conduct), policy);
        if policy.at_limit() || is_long {
            // This request's end may have made room for the next.
            *policy = pool.policy();
        }
        is_seated
    }
}
