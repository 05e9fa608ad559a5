//! The monitor thread: ticks over the watched groups, and once a second tidies up the pool.

use std::sync::Arc;

use super::Pool;
use super::alarm::Nap;
use super::clocks::Clocks;
use super::crew::Role;
use super::patrol::{Patrol, Revisit};
use super::policy::Policy;
use super::time::{MILLISECOND, Nanos, SECOND};

/// The classic algorithm only needs to notice the stall limit.
const CLASSIC_TICK: Nanos = 10 * MILLISECOND;
/// No timeout is shorter, so a new one never needs to wake the monitor.
const TIDY_EVERY: Nanos = SECOND;

pub fn run(pool: &Arc<Pool>) {
    let (mut monitor, mut clocks) = (Monitor::default(), Clocks::read());
    loop {
        let step = || {
            clocks.check(pool);
            monitor.step(pool)
        };
        let nap = match pool.catch_panic(step) {
            Some(None) => return,
            Some(Some(nap)) => nap,
            None => {
                monitor = Monitor::default();
                let until = pool.system.now() + CLASSIC_TICK;
                Nap {
                    until,
                    latest: until,
                }
            }
        };
        pool.monitor_alarm.sleep(nap, pool.system.now());
    }
}

#[derive(Default)]
pub struct Monitor {
    patrols: Vec<Patrol>,
    tick_at: Nanos,
    /// How far workers may put that off.
    tick_by: Nanos,
    tidy_at: Nanos,
    expiry_at: Nanos,
}

impl Monitor {
    /// Returns `None` when the pool has drained.
    pub fn step(&mut self, pool: &Arc<Pool>) -> Option<Nap> {
        let policy = pool.policy();
        let now = policy.now;
        if now >= self.tick_at {
            let revisit = self.tick(pool, &policy);
            (self.tick_at, self.tick_by) = (now + revisit.after, now + revisit.within);
        }
        let is_draining = pool.is_drained();
        if now >= self.tidy_at || is_draining {
            // Also for groups that are no longer watched.
            for group in pool.groups() {
                let follow_ups = &mut self.patrol(group.index).follow_ups;
                follow_ups.check_due(pool, now);
                follow_ups.adopt_overdue(pool, group, now);
            }
            tidy(pool, &policy, is_draining);
            pool.report_if_due(&policy);
            self.tidy_at = now + TIDY_EVERY;
            self.expiry_at = now;
        }
        if now >= self.expiry_at {
            pool.expire_idle(now);
            self.expiry_at = pool.timers.next_due().unwrap_or(Nanos::MAX);
        }
        let delay = if is_draining {
            0
        } else {
            policy.config.transaction_delay
        };
        let release_at = pool.release_delayed(delay, now).unwrap_or(Nanos::MAX);
        if is_draining && pool.retire_monitor() {
            for group in pool.groups() {
                pool.sweep(&group.lanes);
            }
            pool.sweep(&pool.shared_lanes);
            return None;
        }
        let is_needed = is_draining || !pool.watched.is_empty() || pool.logins.lack_threads();
        let chore_at = self.tidy_at.min(self.expiry_at).min(release_at);
        let or_chore = |tick: Nanos| {
            if is_needed {
                tick.min(chore_at)
            } else {
                chore_at
            }
        };
        Some(Nap {
            until: or_chore(self.tick_at),
            latest: or_chore(self.tick_by),
        })
    }

    fn patrol(&mut self, group: usize) -> &mut Patrol {
        if self.patrols.len() <= group {
            self.patrols.resize_with(group + 1, Patrol::default);
        }
        &mut self.patrols[group]
    }

    fn tick(&mut self, pool: &Arc<Pool>, policy: &Policy) -> Revisit {
        pool.gauges.surge.observe(policy);
        pool.release_suspects_if_cleared(policy);
        let mut soonest = None;
        for group in pool
            .watched
            .iter_from(0)
            .filter_map(|index| pool.group(index))
        {
            let wanted = self.patrol(group.index).visit(pool, group, policy);
            soonest = Some(wanted.min(soonest.unwrap_or(wanted)));
        }
        if pool.logins.lack_threads() {
            pool.start_login_thread();
        }
        if policy.config.adaptive {
            soonest.unwrap_or(Revisit::exactly(MILLISECOND))
        } else {
            Revisit::exactly(CLASSIC_TICK)
        }
    }
}

/// Closes groups that are not needed and ends threads that have been idle too long.
fn tidy(pool: &Arc<Pool>, policy: &Policy, is_draining: bool) {
    let timed_out = policy.now.checked_sub(policy.config.idle_timeout);
    pool.logins.dismiss_idle(if is_draining {
        Some(Nanos::MAX)
    } else {
        timed_out
    });
    for group in pool.groups() {
        let is_spare = is_draining || group.index >= policy.config.groups;
        let is_closed = group.change(pool, |state| {
            if is_spare && state.connections() == 0 {
                state.crew.seats = 0;
            }
            state.crew.set_least_seats(policy.least_seats());
            state.crew.seats == 0
        });
        if is_closed {
            pool.sweep(&group.lanes);
            group.wake_sleeper();
        }
        let idle_before = if is_closed {
            Some(Nanos::MAX)
        } else {
            timed_out
        };
        while idle_before.is_some_and(|before| group.dismiss_idle(pool, before)) {}
        // Not at once, or a load whose workers come and go would create one for each request.
        while group.census().of(Role::Idle) > policy.config.max_unused_threads
            && group.dismiss_idle(pool, policy.now.saturating_sub(TIDY_EVERY))
        {}
        while pool.has_too_many_threads(policy) && group.dismiss_idle(pool, Nanos::MAX) {}
    }
}
