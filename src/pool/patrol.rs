//! The monitor's visit to one group: frees seats that are not doing short work, adds seats
//! while workers keep blocking, and gets queued work moving.

use std::sync::Arc;

use super::Pool;
use super::crew::Role;
use super::follow_up::FollowUps;
use super::group::Group;
use super::observer::{Trace, Verdict};
use super::policy::Policy;
use super::sighting::Sighting;
use super::stats::Counter;
use super::time::{MILLISECOND, Nanos};
use super::warnings::Warning;

const MAX_SEATS: usize = 64;
/// Added seats go again, an eighth at a time, after this long without an idle CPU.
const NARROW_AFTER: Nanos = 20 * MILLISECOND;
/// Reading run states costs about 1% of a tick each, so a busy group is sampled less often.
const SAMPLE_BUSY_EVERY: Nanos = 8 * MILLISECOND;
/// A group stays watched this long after a request, to save waking the monitor for each one.
const LINGER: Nanos = 5 * MILLISECOND;

/// What the monitor remembers of a group between ticks.
#[derive(Default)]
pub struct Patrol {
    /// By worker, with the serial of the job traced. A trace outlasts the job's waits.
    traces: Vec<Option<(u64, Trace)>>,
    pub follow_ups: FollowUps,
    jobs_started: u64,
    busy_at: Nanos,
    resized_at: Nanos,
    sample_after: Nanos,
    was_at_limit: bool,
}

impl Patrol {
    pub fn visit(&mut self, pool: &Arc<Pool>, group: &Arc<Group>, policy: &Policy) {
        let (mut sightings, jobs_started, seats) = group.inspect(|state| {
            let sightings: Vec<_> = state.crew.active().filter_map(Sighting::of).collect();
            (sightings, state.crew.jobs_started, state.crew.seats)
        });
        let has_moved = std::mem::replace(&mut self.jobs_started, jobs_started) != jobs_started;
        if has_moved {
            self.busy_at = policy.now;
        } else if !group.has_sleeper() {
            // Nobody else is looking at the epoll set, and an idle group could take its work.
            let mut tokens = Vec::new();
            pool.poll(group, &mut tokens, false);
            Pool::tickets(group, &mut tokens, policy.now)
                .for_each(|ticket| pool.enqueue(group, ticket));
        }
        let has_work = pool.choose(group, policy).is_some();
        self.follow_ups.check_due(pool, policy.now);

        let blocked = self.judge(pool, group, &sightings, has_work, policy);
        sightings.retain(|sighting| sighting.role != Role::Long);
        let is_starved =
            has_work && !group.has_sleeper() && self.all_off_cpu(&sightings, blocked, policy);
        self.resize(pool, group, seats, is_starved, policy);
        self.note_limit(pool, group, policy);

        pool.share_backlog(group, policy);
        if policy.now.saturating_sub(self.busy_at) >= LINGER {
            group.unwatch_if_quiet(pool);
        }
    }

    /// Returns how many it found blocked.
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
            let Sighting {
                key, role, ref job, ..
            } = *sighting;
            if self.traces.len() <= key {
                self.traces.resize(key + 1, None);
            }
            let verdict = match &mut self.traces[key] {
                Some((serial, trace)) if *serial == job.serial => trace.judge(
                    sighting.probe(),
                    role,
                    job.active_since,
                    &policy.config,
                    policy.now,
                ),
                other => {
                    *other = Some((job.serial, Trace::new(sighting.probe(), policy.now)));
                    Verdict::Fine
                }
            };
            let (new_role, counter) = match verdict {
                Verdict::Fine => continue,
                _ if job.connection.session.is_resident() => (Role::Resident, None),
                Verdict::Blocked => (Role::Blocked, Some(Counter::UnreportedBlocks)),
                Verdict::Long => (Role::Long, None),
                Verdict::Stalled => (Role::Long, has_work.then_some(Counter::Stalls)),
            };
            if sighting.reclassify(pool, group, new_role) {
                counter
                    .into_iter()
                    .for_each(|counter| group.counters.add(counter));
                if new_role == Role::Blocked {
                    self.follow_ups.add(group, sighting, policy.now);
                    blocked += usize::from(role != Role::Long);
                }
            }
        }
        blocked
    }

    /// Also catches waits too short to span two ticks, which would leave a CPU mostly idle.
    fn all_off_cpu(&mut self, fast: &[Sighting], blocked: usize, policy: &Policy) -> bool {
        // Long statements keep the CPUs busy whatever the fast lane does.
        let may_be_idle = policy.load.long_running < policy.config.groups;
        if !policy.config.adaptive
            || !may_be_idle
            || fast.is_empty()
            || (blocked == 0 && policy.now < self.sample_after)
        {
            return false;
        }
        let all_off_cpu = blocked == fast.len()
            || fast
                .iter()
                .all(|it| it.probe().is_runnable() == Some(false));
        if !all_off_cpu {
            self.sample_after = policy.now + SAMPLE_BUSY_EVERY;
        }
        all_off_cpu
    }

    fn resize(
        &mut self,
        pool: &Arc<Pool>,
        group: &Arc<Group>,
        seats: usize,
        is_starved: bool,
        policy: &Policy,
    ) {
        // Seats that only poll must not use up the thread limit.
        let has_room = policy.spare_threads() > seats * policy.config.groups;
        let wanted = if is_starved && has_room {
            self.resized_at = policy.now;
            (seats + seats.div_ceil(2)).min(MAX_SEATS)
        } else if seats > 1
            && (!has_room || policy.now.saturating_sub(self.resized_at) >= NARROW_AFTER)
        {
            self.resized_at = policy.now;
            seats - seats.div_ceil(8)
        } else {
            seats
        };
        // Even with no change, this retries a seat whose thread could not be created.
        let has_surplus = group.change(pool, |state| {
            if state.crew.seats > 0 {
                state.crew.seats = wanted.max(1);
            }
            state.crew.census().seated() > state.crew.seats
        });
        if has_surplus {
            group.wake_sleeper();
        }
    }

    fn note_limit(&mut self, pool: &Pool, group: &Group, policy: &Policy) {
        let is_holding_back = policy.at_limit() && pool.has_queued(group);
        if is_holding_back {
            pool.gauges.note_holding_back(policy.now);
        }
        let at_limit = is_holding_back && policy.at_thread_limit();
        if at_limit && !self.was_at_limit {
            group.counters.add(Counter::ThreadLimitHits);
            pool.warn(
                Warning::ThreadLimit,
                &format_args!("{} threads", policy.load.engaged),
            );
        }
        self.was_at_limit = at_limit;
    }
}
