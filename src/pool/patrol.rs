//! The monitor's visit to one group: frees seats that are not doing short work, adjusts their
//! number and the pacing, and gets queued work moving.

use std::sync::Arc;

use super::Pool;
use super::crew::{Job, Role};
use super::effort::{self, Effort};
use super::follow_up::FollowUps;
use super::group::Group;
use super::host::Patience;
use super::lane::Lane;
use super::observer::{Trace, Verdict};
use super::policy::Policy;
use super::seating::{Demand, Seating};
use super::sighting::Sighting;
use super::stats::Counter;
use super::time::{MILLISECOND, Nanos, SECOND};
use super::warnings::Warning;

const ALERT_TICK: Nanos = MILLISECOND;
/// While requests flow. Each tick takes the CPU from one of them.
const CALM_TICK: Nanos = 2 * MILLISECOND;
/// While several more requests could block without holding the group up.
const ROOMY_TICK: Nanos = 8 * MILLISECOND;
/// While workers keep putting the visit off.
const LONGEST_TICK: Nanos = 16 * MILLISECOND;
/// A shorter stay at the thread limit is only counted.
const WARN_OF_LIMIT_AFTER: Nanos = 5 * SECOND;
/// With more, ticks take a negligible share of the CPUs, and checking every group would not.
const FEW_GROUPS: usize = 8;
const SPARE_SEATS: usize = 4;
/// A group is held up when every seat is taken and nothing has started for this long.
const HELD_UP_AFTER: Nanos = MILLISECOND / 2;
/// In a group that is not held up, a request is left alone for this long.
const GRACE: Nanos = 40 * MILLISECOND;
/// Reading a run state costs about 1% of a tick, so busy groups and long requests are sampled less often.
const SAMPLE_BUSY_EVERY: Nanos = 16 * MILLISECOND;
/// A group stays watched this long after a request, to save waking the monitor for each one.
const LINGER: Nanos = 5 * MILLISECOND;
/// So few waiting requests can each have a seat without crowding the CPU.
const SHORT_BACKLOG: usize = 32;

/// How soon a group needs another visit, and how far `put_off_visit` may stretch that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revisit {
    pub after: Nanos,
    pub within: Nanos,
}

impl Revisit {
    pub fn exactly(after: Nanos) -> Self {
        Self {
            after,
            within: after,
        }
    }
}

/// For a worker that has just started a request: spares the monitor a tick that would find every
/// group moving.
pub fn put_off_visit(pool: &Pool, policy: &Policy) {
    let is_moving = |group: &Arc<Group>| {
        let started_at = || group.inspect(|state| state.crew.last_started_at);
        (group.has_sleeper() || policy.elapsed(started_at()) < HELD_UP_AFTER)
            && !Lane::PACED
                .into_iter()
                .any(|lane| wants_allowance(pool, group, lane))
    };
    pool.monitor_alarm.snooze(policy.now, CALM_TICK, || {
        policy.config.groups <= FEW_GROUPS
            && !policy.at_limit()
            && pool
                .watched
                .iter_from(0)
                .filter_map(|index| pool.group(index))
                .all(is_moving)
    });
}

/// Whether a paced lane is held back although no open transaction is ready to run, is back from a
/// wait, or has yet to get its reply.
fn wants_allowance(pool: &Pool, group: &Group, lane: Lane) -> bool {
    let is_empty = |lane| pool.queue(group, lane).len() == 0;
    pool.queue(group, lane)
        .head()
        .is_some_and(|head| !head.has_allowance)
        && is_empty(Lane::Urgent)
        && is_empty(Lane::Closing)
        && group.outbox.len() == 0
        && group.census().of(Role::Guest) == 0
}

/// What the monitor remembers of a group between ticks.
#[derive(Default)]
pub struct Patrol {
    /// By worker, with the serial of the job traced. A trace outlasts the job's waits.
    traces: Vec<Option<(u64, Trace)>>,
    pub follow_ups: FollowUps,
    seating: Seating,
    sample_after: Nanos,
    sample_long_after: Nanos,
    at_limit_since: Option<Nanos>,
    /// For each paced lane, the ticks in a row at which it was held back for nothing.
    held_ticks: [u32; Lane::PACED.len()],
}

impl Patrol {
    pub fn visit(&mut self, pool: &Arc<Pool>, group: &Arc<Group>, policy: &Policy) -> Revisit {
        effort::note(Effort::MonitorVisit);
        let has_free_seat = group.has_sleeper();
        let (seats, quiet_for) =
            group.inspect(|state| (state.crew.seats, policy.elapsed(state.crew.last_started_at)));
        let census = group.census();
        let is_held_up = census.of(Role::Seeking) == 0 && quiet_for >= HELD_UP_AFTER;
        if is_held_up {
            // Nobody else is looking at the epoll set, and an idle group could take its work.
            let mut tokens = Vec::new();
            pool.poll(group, &mut tokens, Patience::None);
            pool.tickets(group, &mut tokens, false, policy)
                .for_each(|ticket| pool.enqueue(group, ticket));
        }
        let has_work = pool.choose(group, policy).is_some();
        let is_short = pool.backlog(group) <= SHORT_BACKLOG;

        let is_long_due = policy.now >= self.sample_long_after;
        if is_long_due {
            self.sample_long_after = policy.now + SAMPLE_BUSY_EVERY;
        }
        let suspects = sight(group, |role, job| {
            let is_old = policy.elapsed(job.active_since) >= GRACE;
            match role {
                Role::Long => is_old && is_long_due,
                _ => is_old || is_held_up,
            }
        });
        let blocked = self.judge(pool, group, &suspects, has_work, policy);
        self.follow_ups.check_due(pool, policy.now);

        // Long statements keep the CPUs busy whatever the fast lane does.
        let may_widen = policy.config.adaptive
            && policy.load.long_running < policy.config.groups
            && !pool.gauges.spills.are_flooding(policy);
        let is_waiting = has_work && !has_free_seat;
        let lacks_seats = match blocked {
            _ if !may_widen || has_free_seat => false,
            0 => has_work && self.all_off_cpu(group, policy),
            _ => is_short || blocked == suspects.iter().filter(|it| it.role != Role::Long).count(),
        };
        let demand = if lacks_seats {
            Demand::WaitsForSeats { is_few: is_short }
        } else if is_waiting && !is_short {
            Demand::WaitsForCpu
        } else if is_waiting || quiet_for < GRACE {
            Demand::Met
        } else {
            Demand::None
        };
        set_seats(pool, group, self.seating.next(seats, demand, policy));
        self.note_limit(pool, group, policy);
        let has_granted = self.pace(pool, group, policy);

        pool.share_backlog(group, policy);
        pool.see_to_outbox(group, policy);
        if quiet_for >= LINGER {
            group.unwatch_if_quiet(pool);
        }
        if is_held_up || has_granted {
            Revisit::exactly(ALERT_TICK)
        } else if lacks_seats {
            Revisit::exactly(CALM_TICK)
        } else {
            let is_roomy = seats >= census.in_fast_lane() + SPARE_SEATS;
            Revisit {
                after: if is_roomy { ROOMY_TICK } else { CALM_TICK },
                within: LONGEST_TICK,
            }
        }
    }

    /// Returns how many in the fast lane it found blocked.
    fn judge(
        &mut self,
        pool: &Arc<Pool>,
        group: &Arc<Group>,
        sightings: &[Sighting],
        has_work: bool,
        policy: &Policy,
    ) -> usize {
        let mut blocked = 0;
        for sighting in sightings {
            let Sighting { role, ref job, .. } = *sighting;
            let verdict =
                self.trace(sighting)
                    .judge(sighting.probe(), role, job.active_since, policy);
            let (new_role, counter) = match verdict {
                Verdict::Fine => continue,
                _ if job.connection.view.is_resident() => (Role::Resident, None),
                Verdict::Blocked => (Role::Blocked, Some(Counter::UnreportedBlocks)),
                Verdict::Long => (Role::Long, None),
                Verdict::Stalled => (Role::Long, has_work.then_some(Counter::Stalls)),
            };
            if sighting.reclassify(pool, group, new_role) {
                counter
                    .into_iter()
                    .for_each(|counter| group.counters.add(counter));
                if new_role == Role::Blocked {
                    self.follow_ups.add(pool, group, sighting, policy.now);
                    blocked += usize::from(role != Role::Long);
                }
            }
        }
        blocked
    }

    fn trace(&mut self, sighting: &Sighting) -> &mut Trace {
        if self.traces.len() <= sighting.key {
            self.traces.resize(sighting.key + 1, None);
        }
        let trace = &mut self.traces[sighting.key];
        trace.take_if(|(serial, _)| *serial != sighting.job.serial);
        &mut trace
            .get_or_insert((sighting.job.serial, Trace::default()))
            .1
    }

    /// Waits too short to hold the group up can still leave a CPU mostly idle.
    fn all_off_cpu(&mut self, group: &Group, policy: &Policy) -> bool {
        if policy.now < self.sample_after {
            return false;
        }
        let fast = sight(group, |role, _| role != Role::Long);
        let is_off_cpu = |worker: &Sighting| worker.probe().is_runnable() == Some(false);
        let all_off_cpu = !fast.is_empty() && fast.iter().rev().all(is_off_cpu);
        if !all_off_cpu {
            self.sample_after = policy.now + SAMPLE_BUSY_EVERY;
        }
        all_off_cpu
    }

    /// Returns whether it let more transactions start.
    fn pace(&mut self, pool: &Pool, group: &Group, policy: &Policy) -> bool {
        for (lane, ticks) in Lane::PACED.into_iter().zip(&mut self.held_ticks) {
            let queue = pool.queue(group, lane);
            let is_crowded = || {
                lane == Lane::Contended
                    && pool
                        .gauges
                        .rows_are_crowded(policy.config.groups, policy.now)
            };
            if wants_allowance(pool, group, lane) && !is_crowded() {
                queue.allowance.grant(*ticks);
                *ticks += 1;
            } else {
                *ticks = 0;
            }
        }
        self.held_ticks != [0; Lane::PACED.len()]
    }

    fn note_limit(&mut self, pool: &Pool, group: &Group, policy: &Policy) {
        let is_holding_back = policy.at_limit() && pool.has_queued(group);
        if is_holding_back {
            pool.gauges.note_holding_back(policy.now);
        }
        let at_limit = is_holding_back && policy.at_thread_limit();
        if at_limit && self.at_limit_since.is_none() {
            group.counters.add(Counter::ThreadLimitHits);
        }
        self.at_limit_since = at_limit.then(|| self.at_limit_since.unwrap_or(policy.now));
        let has_lasted = |since| policy.now.saturating_sub(since) >= WARN_OF_LIMIT_AFTER;
        if self.at_limit_since.is_some_and(has_lasted) {
            pool.warn(
                Warning::ThreadLimit,
                &format_args!("{} threads", policy.load.engaged),
            );
        }
    }
}

/// The wanted among the workers that are believed to be using a CPU, the latest last.
fn sight(group: &Group, wanted: impl Fn(Role, &Job) -> bool) -> Vec<Sighting> {
    group.inspect(|state| {
        let active = state.crew.active();
        let members =
            active.filter(|(_, it)| it.job.as_ref().is_some_and(|job| wanted(it.role(), job)));
        members.filter_map(Sighting::of).collect()
    })
}

/// Even with no change, this retries a seat whose thread could not be created.
fn set_seats(pool: &Arc<Pool>, group: &Arc<Group>, seats: usize) {
    let has_surplus = group.change(pool, |state| {
        if state.crew.seats > 0 {
            state.crew.seats = seats;
        }
        state.crew.census().seated() > state.crew.seats
    });
    if has_surplus {
        group.wake_sleeper();
    }
}
