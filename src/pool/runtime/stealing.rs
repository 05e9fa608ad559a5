//! Moves requests from a group that cannot start them to one that can.
//!
//! All that groups read of each other here is a hint: a stale one costs time, never a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use super::Runtime;
use super::connection::Entry;
use super::effort::{self, Effort};
use super::group::Group;
use super::group_set::GroupSet;
use crate::pool::sched::{Context, Levels, Request, Scheduler, needs_help};

const CHEAP: Levels = 1;

/// Spares a search through all groups. A bit is cleared only by another group that finds it
/// stale, so that a steady load writes nothing here.
#[derive(Default)]
pub struct Candidates {
    thieves: CachePadded<GroupSet>,
    victims: CachePadded<GroupSet>,
}

/// What a group tells the others. Written under its lock.
#[derive(Default)]
pub struct Notice {
    offers: AtomicU8,
    wants: AtomicU8,
    /// Zero while no cheap request waits.
    waiting_since: AtomicU64,
}

/// Returns the offers that are worth waking a thief for. A dear one lasts, and the monitor repeats it.
pub fn publish(
    runtime: &Runtime,
    group: &Group,
    scheduler: &Scheduler<Entry>,
    cx: &Context,
) -> Levels {
    if cx.config.groups == 1 && cx.load.open_groups <= 1 {
        return 0;
    }
    let Notice {
        offers,
        wants,
        waiting_since,
    } = &*group.notice;
    let (old, offered) = (offers.load(Relaxed), scheduler.offers(cx));
    // A group that a resize has left over only serves the connections that it still has.
    let wanted = if group.index < cx.config.groups {
        scheduler.wants(cx)
    } else {
        0
    };
    offers.store(offered, Relaxed);
    wants.store(wanted, Relaxed);
    waiting_since.store(scheduler.backlog().ready_since().unwrap_or(0), Relaxed);
    if offered != 0 {
        runtime.candidates.victims.insert(group.index);
    }
    if wanted != 0 {
        runtime.candidates.thieves.insert(group.index);
    }
    offered & (CHEAP | !old)
}

fn others<'a>(
    runtime: &'a Runtime,
    set: &'a GroupSet,
    group: &Group,
) -> impl Iterator<Item = &'a Arc<Group>> + use<'a> {
    let own = group.index;
    let others = set.iter_from(own).filter(move |&index| index != own);
    others.filter_map(|index| runtime.group(index))
}

/// Wakes one sleeping group that wants any of these.
pub fn call_thief(runtime: &Runtime, victim: &Group, offers: Levels) {
    let thieves = &runtime.candidates.thieves;
    let _has_woken = offers != 0
        && others(runtime, thieves, victim).any(|thief| {
            let wants = thief.notice.wants.load(Relaxed);
            if wants == 0 {
                thieves.remove(thief.index);
            }
            wants & offers != 0 && thieves.remove(thief.index) && thief.wake_sleeper()
        });
}

pub fn repeat_offers(runtime: &Runtime, victim: &Group) {
    call_thief(runtime, victim, victim.notice.offers.load(Relaxed));
}

/// A group that offers what this one wants, and what that is.
pub fn find_victim<'a>(runtime: &'a Runtime, thief: &Group) -> Option<(&'a Arc<Group>, Levels)> {
    let (victims, wants) = (
        &runtime.candidates.victims,
        thief.notice.wants.load(Relaxed),
    );
    others(runtime, victims, thief).find_map(|victim| {
        let offers = victim.notice.offers.load(Relaxed);
        if offers == 0 {
            victims.remove(victim.index);
        }
        (offers & wants != 0).then_some((victim, offers & wants))
    })
}

/// Evens out the wait between busy groups. `rotation` varies the group that is compared.
pub fn find_slower<'a>(
    runtime: &'a Runtime,
    thief: &Group,
    rotation: usize,
    cx: &Context,
) -> Option<(&'a Arc<Group>, Levels)> {
    let wait = |group: &Group| match group.notice.waiting_since.load(Relaxed) {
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
