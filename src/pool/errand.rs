//! A worker runs a request that it has claimed, and notes how that behaved.

use std::sync::Arc;

use super::connection::Connection;
use super::crew::Role;
use super::history::Conduct;
use super::host::{Outcome, Priority, Probe, Task};
use super::lane::{Forecast, Lane, Ticket};
use super::observer::LONG_AFTER;
use super::outbox::Finished;
use super::patrol::put_off_visit;
use super::policy::Policy;
use super::stay::has_room_to_block;
use super::time::{MICROSECOND, MILLISECOND, Nanos};
use super::worker::{Post, must_retire};

/// A request that is quicker is not worth waking another worker for.
const DISK_WAIT: Nanos = 150 * MICROSECOND;
/// By now other work has pushed a session out of the CPU's nearest caches.
const COLD_AFTER: Nanos = 3 * MILLISECOND;
/// Measuring takes four system calls, so a worker that stays does it for one request in this many.
const MEASURE_EVERY: u64 = 8;
/// Beside a longer request, staying saves nothing.
const LONGEST_FOR_STAY: Nanos = 50 * MILLISECOND;

/// Brings `policy` up to date, and returns whether the worker still has a seat.
pub fn run(
    post: &Post,
    probe: &dyn Probe,
    task: Task,
    ticket: Ticket,
    policy: &mut Policy,
) -> bool {
    let Post { pool, group, .. } = post;
    let connection = &ticket.connection;
    let mut errand = Errand {
        post,
        probe,
        connection,
        task,
        role: match (ticket.lane, ticket.forecast) {
            (Lane::Long, _) => Role::Long,
            (_, Forecast::SlowCommit) => Role::Blocked,
            (_, Forecast::Sleeps) if has_room_to_block(group) => Role::Blocked,
            _ => Role::Running,
        },
        sleeps: match ticket.forecast {
            Forecast::MaySleep | Forecast::Sleeps | Forecast::SlowCommit => Sleeps::Measure,
            Forecast::None => Sleeps::Unlikely,
        },
    };
    if policy.elapsed(ticket.idle_since) >= COLD_AFTER {
        connection.session.lock().prefetch();
    }
    group.counters.add_request(policy.elapsed(ticket.queued_at));
    let (started_at, mut stays) = (policy.now, 0);
    let (outcome, conduct, is_seated) = loop {
        let (outcome, conduct, is_seated) = errand.serve(policy);
        if let Some(is_seated) = is_seated {
            break (outcome, conduct, is_seated);
        }
        let has_come = pool.stay(group, connection, conduct);
        *policy = pool.policy();
        if !has_come {
            break (
                outcome,
                conduct,
                post.change(|crew, key| crew.seat_or_rest(key, policy)),
            );
        }
        group.counters.add_request(0);
        stays += 1;
        (errand.task, errand.role) = (Task::Request, Role::Blocked);
        errand.sleeps = if stays % MEASURE_EVERY == 0 {
            Sleeps::Measure
        } else {
            Sleeps::Assume
        };
    };
    let was_long = errand.role == Role::Long;
    match outcome {
        Some(Outcome::Idle(idle))
            if is_seated && idle.priority != Priority::High && idle.has_reply =>
        {
            let connection = ticket.connection;
            let request = Finished {
                connection,
                idle,
                conduct,
            };
            group.outbox.hold(request, started_at);
        }
        _ => pool.settle(connection, outcome, Some(conduct), policy),
    }
    if policy.at_limit() || was_long {
        // This request's end may have made room for the next.
        *policy = pool.policy();
    }
    is_seated
}

struct Errand<'a> {
    post: &'a Post,
    probe: &'a dyn Probe,
    connection: &'a Arc<Connection>,
    task: Task,
    role: Role,
    sleeps: Sleeps,
}

/// How to tell whether a slow request slept.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sleeps {
    Unlikely,
    Measure,
    Assume,
}

impl Errand<'_> {
    /// Also returns whether the worker has a seat, or `None` if it stays with the connection.
    fn serve(&self, policy: &mut Policy) -> (Option<Outcome>, Conduct, Option<bool>) {
        let Self {
            post,
            probe,
            connection,
            role,
            ..
        } = *self;
        let Post { pool, group, .. } = post;
        let started_at = policy.now;
        post.change(|crew, key| crew.start(key, connection.clone(), role, started_at));
        put_off_visit(pool, policy);
        post.is_blocked.set(role == Role::Blocked);
        // The monitor reads the clock only of those in a seat.
        let cpu_before =
            (role != Role::Running && self.sleeps != Sleeps::Assume).then(|| probe.cpu_time());
        let sleeps_before = (self.sleeps == Sleeps::Measure).then(|| probe.sleeps());
        let outcome = pool.catch_panic(|| connection.session.lock().serve(self.task));

        post.end_row_wait();
        *policy = pool.policy();
        let computed =
            cpu_before.is_some_and(|before| probe.cpu_time().saturating_sub(before) >= LONG_AFTER);
        let is_suspended = matches!(outcome, Some(Outcome::Suspended));
        let was_slow = !computed && (is_suspended || policy.elapsed(started_at) >= DISK_WAIT);
        let slept = was_slow
            && sleeps_before.map_or(self.sleeps == Sleeps::Assume, |before| {
                probe.sleeps() > before
            });
        let may_stay = slept
            && role != Role::Long
            && policy.elapsed(started_at) < LONGEST_FOR_STAY
            && !must_retire()
            && matches!(outcome, Some(Outcome::Idle(idle)) if pool.allows_stay(group, connection, idle, policy));
        let (mut conduct, is_seated) = post.change(|crew, key| {
            let conduct = crew.finish(key);
            if may_stay && !conduct.ran_long && !conduct.waited_for_other {
                crew.stay(key);
                return (conduct, None);
            }
            (conduct, Some(crew.seat_or_rest(key, policy)))
        });
        if role == Role::Long {
            conduct.ran_long = computed;
        } else if !conduct.ran_long && !computed {
            pool.gauges.spills.note_short();
        }
        // Handing the seat on can be what made it slow, and must not confirm the forecast.
        let only_lacked_cpu = self.sleeps == Sleeps::Measure && !slept && !is_suspended;
        conduct.was_slow = was_slow && !conduct.ran_long && !only_lacked_cpu;
        // Locks and reads come and go; a connection that commits does so every time.
        conduct.slept = slept && !conduct.ran_long && !conduct.waited_for_other;
        (outcome, conduct, is_seated)
    }
}
