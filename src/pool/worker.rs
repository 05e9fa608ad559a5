//! A worker thread: find a request, run it, and keep or give up the seat.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::crew::{Crew, Order, Worker};
use super::group::Group;
use super::host::{Patience, Probe, Wait};
use super::lane::{Forecast, Lane, Ticket};
use super::policy::{Choice, Policy};
use super::recent::Entry;
use super::solo::Solo;
use super::stats::Counter;
use super::sync::thread_local;
use super::time::{MILLISECOND, Nanos};
use super::{Pool, errand};

/// A busy worker compares queues with another group once in this many requests.
const BALANCE_EVERY: usize = 8;
/// For this long after a request from the high queue, a busy worker polls more often for the next.
const HIGH_MEMORY: Nanos = 100 * MILLISECOND;

/// A worker's place in the pool.
pub struct Post {
    pub pool: Arc<Pool>,
    pub group: Arc<Group>,
    key: usize,
    row_wait: Cell<Option<Entry>>,
    /// Its request started as `Role::Blocked`, and has reported only the waits that were expected.
    pub is_blocked: Cell<bool>,
    solo: Solo,
    /// It is in a reported wait for which it has not given up its seat.
    is_waiting_seated: Cell<bool>,
}

impl Post {
    pub fn change<R>(&self, edit: impl FnOnce(&mut Crew, usize) -> R) -> R {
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

    pub fn end_row_wait(&self) {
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
        post.is_blocked
            .set(post.is_blocked.get() && wait.is_for_commit());
        post.is_waiting_seated.set(post.solo.keeps_seat_for(wait));
        if !post.is_blocked.get() && !post.is_waiting_seated.get() {
            post.change(|crew, key| crew.begin_wait(key, wait));
        }
    });
}

pub fn end_wait() {
    if_worker(|post| {
        if post.is_waiting_seated.take() || post.is_blocked.get() {
            return;
        }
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
        is_blocked: Cell::new(false),
        solo: Solo::default(),
        is_waiting_seated: Cell::new(false),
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
        awaited: 0,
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
    /// Replies of its last batch, less the requests that have come since.
    awaited: usize,
}

impl Shift<'_> {
    /// Returns false, still seated, if the thread must retire.
    fn work_while_seated(&mut self) -> bool {
        let Post { pool, group, .. } = self.post;
        let mut policy = pool.policy();
        let mut is_seated = true;
        while is_seated {
            if must_retire() {
                pool.empty_outbox(group, &policy);
                return false;
            }
            let choice = pool.choose(group, &policy);
            if self.is_batch_due(choice, &policy) {
                self.awaited = pool.empty_outbox(group, &policy);
                policy = pool.policy();
                continue;
            }
            let mut is_lone = false;
            let ticket = match choice {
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
                    is_lone = lone.is_some();
                    lone.or_else(|| self.take_any(&policy))
                }
            };
            if let Some(ticket) = ticket
                && let Some(task) = ticket.claim(&pool.gauges, &policy)
            {
                pool.share_backlog(group, &policy);
                let may_be_solo = is_lone && policy.config.adaptive;
                self.post
                    .solo
                    .note(may_be_solo.then_some(ticket.connection.number));
                is_seated = errand::run(self.post, self.probe, task, ticket, &mut policy);
            }
        }
        pool.empty_outbox(group, &policy);
        // Our leaving may have lifted a limit, or used up a wake-up meant for a sleeper.
        pool.share_backlog(group, &pool.policy());
        true
    }

    fn is_batch_due(&self, choice: Option<Choice>, policy: &Policy) -> bool {
        let group = &self.post.group;
        let held = group.outbox.len();
        // With more than this still to do, the group stays busy while those clients answer.
        let ahead = || group.ready_requests() + self.awaited;
        held > 0 && (choice.is_none() || group.outbox.is_ripe(policy) || held >= ahead())
    }

    /// What has arrived since the last poll may outrank the choice.
    fn must_poll_before(&self, choice: Choice, policy: &Policy) -> bool {
        let poll_interval = match choice.lane {
            _ if choice.is_kickup => return false,
            _ if choice.is_last_resort => 0,
            Lane::Urgent | Lane::Closing | Lane::High => return false,
            // Transactions that start together commit together, and share a flush.
            Lane::Opening => MILLISECOND,
            Lane::Normal | Lane::Low if self.expects_high(policy) => MILLISECOND / 4,
            Lane::Normal | Lane::Low => MILLISECOND,
            Lane::Contended | Lane::Long => 0,
        };
        policy.elapsed(self.polled_at) >= poll_interval
    }

    fn expects_high(&self, policy: &Policy) -> bool {
        let Post { pool, group, .. } = self.post;
        [Lane::Urgent, Lane::High]
            .into_iter()
            .any(|lane| policy.elapsed(pool.queue(group, lane).served_at()) < HIGH_MEMORY)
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
        self.awaited = self.awaited.saturating_sub(self.tokens.len());
        let is_alone = self.tokens.len() == 1
            && policy.spare_threads() > 1
            && !policy.at_limit()
            && !pool.has_queued(group);
        let reads_ahead = !is_alone && policy.config.adaptive && policy.config.batch_size > 1;
        let mut lone = None;
        for ticket in pool.tickets(group, &mut self.tokens, reads_ahead, policy) {
            let own_queue = group.lanes.get(ticket.lane as usize);
            if is_alone && own_queue.is_some_and(|queue| queue.allowance.has_any()) {
                // With nothing else to do, handing the seat on would be for nothing.
                let forecast = ticket.forecast.min(Forecast::MaySleep);
                lone = Some(Ticket { forecast, ..ticket });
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
}
