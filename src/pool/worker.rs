//! A worker thread: find a request, run it, and keep or give up the seat.

use std::cell::RefCell;
use std::sync::Arc;

use super::Pool;
use super::crew::{Crew, Order, Worker};
use super::group::Group;
use super::host::{Probe, Task, Wait};
use super::lane::{Lane, Ticket};
use super::observer::LONG_AFTER;
use super::policy::Policy;
use super::stats::Counter;
use super::sync::thread_local;

/// A busy worker compares queues with another group once in this many requests.
const BALANCE_EVERY: usize = 8;

/// A worker's place in the pool.
#[derive(Clone)]
struct Post {
    pool: Arc<Pool>,
    group: Arc<Group>,
    key: usize,
}

impl Post {
    fn change<R>(&self, edit: impl FnOnce(&mut Crew, usize) -> R) -> R {
        self.group
            .change(&self.pool, |state| edit(&mut state.crew, self.key))
    }
}

thread_local! {
    static POST: RefCell<Option<Post>> = const { RefCell::new(None) };
}

fn if_worker(action: impl FnOnce(&Post)) {
    // The server's own threads may get here while their thread-locals are being destroyed.
    let _ = POST.try_with(|post| post.borrow().as_ref().map(action));
}

/// The calling thread is about to block: if it is a worker, its seat goes to another.
pub fn begin_wait(wait: Wait) {
    if_worker(|post| post.change(|crew, key| crew.begin_wait(key, wait == Wait::Resident)));
}

pub fn end_wait() {
    if_worker(|post| {
        let now = post.pool.system.now();
        post.change(|crew, key| crew.end_wait(key, now));
    });
}

pub fn run(pool: Arc<Pool>, group: Arc<Group>, key: usize, worker: Arc<Worker>) {
    let post = Post { pool, group, key };
    POST.with(|own| own.replace(Some(post.clone())));
    let probe = worker
        .probe
        .get_or_init(|| post.pool.system.probe_this_thread());
    let mut shift = Shift {
        post: &post,
        probe: &**probe,
        tokens: Vec::new(),
        picks: 0,
    };
    let finished = post.pool.catch_panic(|| {
        loop {
            shift.work_while_seated();
            if worker.orders.receive() == Order::Exit {
                break;
            }
        }
    });
    POST.with(RefCell::take);
    if finished.is_none() {
        post.group.remove_worker(&post.pool, key);
    }
}

struct Shift<'a> {
    post: &'a Post,
    probe: &'a dyn Probe,
    tokens: Vec<u64>,
    picks: usize,
}

impl Shift<'_> {
    fn work_while_seated(&mut self) {
        let Post { pool, group, .. } = self.post;
        let mut policy = pool.policy();
        loop {
            let ticket = match self.take_pressing(&policy) {
                Some(ticket) => Some(ticket),
                None => {
                    let lone = self.poll(&mut policy);
                    if !self.keeps_seat(&policy) {
                        lone.into_iter()
                            .for_each(|ticket| pool.enqueue(group, ticket));
                        break;
                    }
                    lone.or_else(|| self.take_any(&policy))
                }
            };
            let Some((task, ticket)) =
                ticket.and_then(|ticket| Some((ticket.claim(&pool.gauges, &policy)?, ticket)))
            else {
                continue;
            };
            pool.share_backlog(group, &policy);
            policy = self.serve(task, ticket, &policy);
            if !self.keeps_seat(&policy) {
                break;
            }
        }
        // Our leaving may have lifted a limit, or used up a wake-up meant for a sleeper.
        pool.share_backlog(group, &pool.policy());
    }

    fn keeps_seat(&self, policy: &Policy) -> bool {
        self.post
            .change(|crew, key| crew.seat_or_rest(key, policy.config.oversubscribe, policy.now))
    }

    /// Work that nothing in the epoll set could outrank.
    fn take_pressing(&self, policy: &Policy) -> Option<Ticket> {
        let Post { pool, group, .. } = self.post;
        let choice = pool
            .choose(group, policy)
            .filter(|it| it.lane.is_high() || it.is_kickup)?;
        pool.take(group, choice, policy)
    }

    /// Queues what has arrived, after sleeping for it if there is nothing else to do. A request
    /// that has the group to itself is returned instead, and touches no queue.
    fn poll(&mut self, policy: &mut Policy) -> Option<Ticket> {
        let Post { pool, group, .. } = self.post;
        if self.sees_work(policy) {
            pool.poll(group, &mut self.tokens, false);
        } else {
            group.as_sleeper(|| {
                if self.may_steal(policy) {
                    pool.idle.insert(group.index);
                }
                if pool.has_queued(group) {
                    // A limit holds it back, and only the monitor notices when that yields.
                    group.watch(pool);
                }
                let block = !self.sees_work(policy);
                pool.poll(group, &mut self.tokens, block);
            });
        }
        *policy = pool.policy();
        let is_alone = self.tokens.len() == 1
            && policy.spare_threads() > 1
            && !policy.at_limit()
            && !pool.has_queued(group);
        let mut lone = None;
        for ticket in Pool::tickets(group, &mut self.tokens, policy.now) {
            if is_alone && (ticket.lane as usize) < Lane::PER_GROUP {
                lone = Some(ticket);
            } else {
                pool.enqueue(group, ticket);
            }
        }
        lone
    }

    fn sees_work(&self, policy: &Policy) -> bool {
        let Post { pool, group, .. } = self.post;
        pool.choose(group, policy).is_some()
            || (self.may_steal(policy) && pool.victims(group).next().is_some())
    }

    /// A group that a resize has left over only serves the connections that it still has.
    fn may_steal(&self, policy: &Policy) -> bool {
        self.post.group.index < policy.config.groups
    }

    fn take_any(&mut self, policy: &Policy) -> Option<Ticket> {
        let Post { pool, group, .. } = self.post;
        let Some(choice) = pool.choose(group, policy) else {
            return self.may_steal(policy).then(|| pool.steal(group, policy))?;
        };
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

    /// Returns the policy as it is afterwards.
    fn serve(&self, task: Task, ticket: Ticket, policy: &Policy) -> Policy {
        let Post { pool, group, .. } = self.post;
        let Ticket {
            connection, lane, ..
        } = ticket;
        let is_long = lane == Lane::Long;
        group.counters.add(Counter::Requests);
        self.post
            .change(|crew, key| crew.start(key, connection.clone(), is_long, policy.now));
        let cpu_before = is_long.then(|| self.probe.cpu_time());
        let outcome = pool.catch_panic(|| connection.session.serve(task));
        let mut conduct = self.post.change(Crew::finish);
        if let Some(before) = cpu_before {
            conduct.ran_long = self.probe.cpu_time().saturating_sub(before) >= LONG_AFTER;
        }
        let policy = pool.policy();
        pool.settle(&connection, outcome, Some(conduct), &policy);
        // Ending a transaction may have made room for the next.
        if policy.at_limit() {
            pool.policy()
        } else {
            policy
        }
    }
}
