//! Moves requests from a group that cannot start them to one that can.
//!
//! A worker deals only with its group's neighbours, so its work does not grow with the pool. The
//! monitor introduces groups that are further apart. All that they read of each other is a hint: a
//! stale one costs time, never a request.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::Runtime;
use super::connection::Entry;
use super::effort::{self, Effort};
use super::group::Group;
use super::sync::Hint;
use crate::pool::sched::tuning::NEIGHBOURS;
use crate::pool::sched::{Context, Levels, Request, Scheduler, needs_help};

const CHEAP: Levels = 1;

/// What a group tells the others.
#[derive(Default)]
pub struct Notice {
    offers: Hint,
    wants: Hint,
    /// Those who have tried to wake it since it last said what it wants.
    calls: Hint,
    /// One more than the index of the group that the monitor last introduced.
    acquaintance: Hint,
    /// Zero while no cheap request waits. Unlike the rest it changes with each request.
    waiting_since: CachePadded<Hint>,
}

impl Notice {
    fn offers(&self) -> Levels {
        self.offers.get() as Levels
    }

    fn wants(&self) -> Levels {
        self.wants.get() as Levels
    }
}

/// Under the group's lock. Returns the offers that are worth waking a thief for. A dear one lasts,
/// and the monitor repeats it.
pub fn publish(group: &Group, scheduler: &Scheduler<Entry>, cx: &Context) -> Levels {
    if cx.config.groups == 1 && cx.load.open_groups <= 1 {
        return 0;
    }
    let notice = &group.notice;
    let (old, offered) = (notice.offers(), scheduler.offers(cx));
    // A group that a resize has left over only serves the connections that it still has.
    let wanted = if group.index < cx.config.groups {
        scheduler.wants(cx)
    } else {
        0
    };
    notice.offers.set(offered.into());
    notice.wants.set(wanted.into());
    notice.calls.set(0);
    (notice.waiting_since).set(scheduler.backlog().ready_since().unwrap_or(0));
    offered & (CHEAP | !old)
}

fn neighbours<'a>(
    runtime: &'a Runtime,
    group: &Group,
) -> impl Iterator<Item = &'a Arc<Group>> + use<'a> {
    let own = group.index;
    (NEIGHBOURS.iter()).filter_map(move |&step| runtime.group(own.wrapping_add_signed(step)))
}

/// Returns whether it wants any of these, and was asleep.
fn call(thief: &Group, offers: Levels) -> bool {
    let notice = &thief.notice;
    notice.wants() & offers != 0
        && notice.calls.get() == 0
        && notice.calls.add(1) == 0
        && thief.wake_sleeper()
}

pub fn call_neighbour(runtime: &Runtime, victim: &Group, offers: Levels) {
    let _has_woken = offers != 0 && neighbours(runtime, victim).any(|thief| call(thief, offers));
}

/// For the monitor: wakes a thief, however far, for each group that offers anything.
pub fn pair_up(runtime: &Runtime) {
    let mut thieves = None;
    for victim in runtime.groups().filter(|it| it.notice.offers() != 0) {
        let thieves: &mut Vec<_> = thieves.get_or_insert_with(|| {
            runtime
                .groups()
                .filter(|it| it.notice.wants() != 0)
                .collect()
        });
        let offers = victim.notice.offers();
        let suits = |it: &&Arc<Group>| it.index != victim.index && it.notice.wants() & offers != 0;
        if let Some(place) = thieves.iter().rposition(suits) {
            let thief = thieves.remove(place);
            thief.notice.acquaintance.set(victim.index as u64 + 1);
            call(thief, offers);
        }
    }
}

/// A group that offers what this one wants, and what that is.
pub fn find_victim<'a>(runtime: &'a Runtime, thief: &Group) -> Option<(&'a Arc<Group>, Levels)> {
    let wants = thief.notice.wants();
    let acquaintance = runtime.group((thief.notice.acquaintance.get() as usize).wrapping_sub(1));
    (acquaintance.into_iter().chain(neighbours(runtime, thief)))
        .map(|victim| (victim, victim.notice.offers() & wants))
        .find(|&(_, levels)| levels != 0)
}

/// Evens out the wait between busy groups. `rotation` varies the group that is compared.
pub fn find_slower<'a>(
    runtime: &'a Runtime,
    thief: &Group,
    rotation: usize,
    cx: &Context,
) -> Option<(&'a Arc<Group>, Levels)> {
    let wait = |group: &Group| match group.notice.waiting_since.get() {
        0 => 0,
        since => cx.elapsed(since),
    };
    let victim = runtime.group(rotation % cx.config.groups)?;
    (thief.index < cx.config.groups && needs_help(wait(thief), wait(victim)))
        .then_some((victim, CHEAP))
}

pub fn steal(
    runtime: &Arc<Runtime>,
    (victim, levels): (&Arc<Group>, Levels),
    cx: &Context,
) -> Option<Request<Entry>> {
    effort::note(Effort::StealAttempt);
    victim.change(runtime, cx, |state| state.scheduler.give(levels, cx))
}
