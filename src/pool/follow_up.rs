//! Looks again at workers that were found blocked, ever less often. Nothing tells us when one
//! wakes, and a scan that only met a mutex must still count as long.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Pool;
use super::crew::{Job, Role};
use super::group::Group;
use super::observer::LONG_AFTER;
use super::recent::Entry;
use super::sighting::Sighting;
use super::time::{MILLISECOND, Nanos, SECOND};

const FIRST_INTERVAL: Nanos = 2 * MILLISECOND;
const LAST_INTERVAL: Nanos = SECOND;
const OVERDUE_AFTER: Nanos = 100 * MILLISECOND;

struct Case {
    group: Arc<Group>,
    sighting: Sighting,
    cpu_when_blocked: Nanos,
    interval: Nanos,
    /// Its place among those that blocked amid long statements, other than for a slow client.
    entry: Option<Entry>,
}

/// By due time, group and job serial.
#[derive(Default)]
pub struct FollowUps(BTreeMap<(Nanos, usize, u64), Case>);

impl FollowUps {
    pub fn add(&mut self, pool: &Pool, group: &Arc<Group>, sighting: &Sighting, now: Nanos) {
        let mut sighting = sighting.clone();
        sighting.role = Role::Blocked;
        let is_amid_long = (sighting.job.is_long || pool.gauges.spills.are_fresh(now))
            && !sighting.job.connection.view.is_at_socket();
        let cpu_when_blocked = sighting.probe().cpu_time();
        self.schedule(
            Case {
                group: group.clone(),
                sighting,
                cpu_when_blocked,
                interval: FIRST_INTERVAL,
                entry: is_amid_long.then(|| pool.gauges.begin_block(now)),
            },
            now,
        );
    }

    /// Takes on the requests that started without a seat, and have lasted longer than expected.
    pub fn adopt_overdue(&mut self, pool: &Arc<Pool>, group: &Arc<Group>, now: Nanos) {
        if group.census().of(Role::Blocked) == 0 {
            return;
        }
        let is_overdue = |job: &Job| job.is_unwatched && now >= job.active_since + OVERDUE_AFTER;
        let overdue: Vec<_> = group.inspect(|state| {
            let members = state.crew.members();
            let wanted = members.filter(|(_, it)| {
                it.role() == Role::Blocked && it.job.as_ref().is_some_and(is_overdue)
            });
            wanted.filter_map(Sighting::of).collect()
        });
        for sighting in overdue {
            if sighting.reclassify(pool, group, Role::Blocked) {
                self.add(pool, group, &sighting, now);
            }
        }
    }

    pub fn check_due(&mut self, pool: &Arc<Pool>, now: Nanos) {
        while let Some(entry) = self.0.first_entry().filter(|entry| entry.key().0 <= now) {
            let mut case = entry.remove();
            let Case {
                group, sighting, ..
            } = &case;
            if !sighting.is_current(group) {
                // It has finished, or begun a wait that the server reports.
            } else if sighting.job.connection.view.is_resident() {
                sighting.reclassify(pool, group, Role::Resident);
            } else if sighting
                .probe()
                .cpu_time()
                .saturating_sub(case.cpu_when_blocked)
                >= LONG_AFTER
            {
                sighting.reclassify(pool, group, Role::Long);
            } else {
                case.interval = (case.interval + case.interval / 2).min(LAST_INTERVAL);
                self.schedule(case, now);
                continue;
            }
            pool.gauges.end_block(case.entry);
        }
    }

    fn schedule(&mut self, case: Case, now: Nanos) {
        self.0.insert(
            (
                now + case.interval,
                case.group.index,
                case.sighting.job.serial,
            ),
            case,
        );
    }
}
