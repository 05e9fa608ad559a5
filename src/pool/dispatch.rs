//! Moves tickets: from a group's epoll set to the lanes, and from the lanes to any worker.

use super::Pool;
use super::effort::{self, Effort};
use super::group::Group;
use super::host::Patience;
use super::lane::{Lane, Queue, Ticket};
use super::policy::{Choice, Heads, Policy};
use super::stats::Counter;
use super::time::{MILLISECOND, Nanos};
use super::warnings::Warning;

/// A group whose queue is this much older than twice our own is helped even while we have work.
const IMBALANCE: Nanos = 2 * MILLISECOND;
/// Keeps a failing `epoll_wait` from spinning.
const POLL_BACKOFF: std::time::Duration = std::time::Duration::from_millis(10);

impl Pool {
    pub(super) fn queue<'a>(&'a self, group: &'a Group, lane: Lane) -> &'a Queue {
        let own = group.lanes.get(lane as usize);
        own.unwrap_or_else(|| &self.shared_lanes[lane as usize - Lane::PER_GROUP])
    }

    fn heads(&self, group: &Group, policy: &Policy) -> Heads {
        let mut heads = Lane::ALL.map(|lane| self.queue(group, lane).head());
        if let Some(commits) = &mut heads[Lane::Closing as usize] {
            commits.is_awaited = self.gauges.row_waits.any(policy.now);
        }
        if !policy.config.adaptive {
            // Both then go by the kick-up timer, and so share the group's rate of kick-ups.
            let lanes = [Lane::Normal, Lane::Low];
            let [normal, low] = lanes.map(|lane| self.queue(group, lane).served_at());
            for lane in lanes {
                if let Some(head) = &mut heads[lane as usize] {
                    head.served_at = normal.max(low);
                }
            }
        }
        heads
    }

    /// The caller must see to it that a worker looks at the lanes afterwards.
    pub(super) fn enqueue(&self, group: &Group, ticket: Ticket) {
        self.queue(group, ticket.lane).push(ticket);
    }

    /// A ticket that a kill has overtaken is dropped, since its group may have closed.
    pub(super) fn requeue_if_current(&self, ticket: Ticket) {
        let state = ticket.connection.lock();
        let home = ticket.is_current(&state).then(|| state.home.group.clone());
        drop(state);
        if let Some(home) = home {
            self.enqueue(&home, ticket);
            home.wake_sleeper();
        }
    }

    /// Sends tickets to their connections' own groups and lanes, and drops those that kills have
    /// overtaken.
    pub(super) fn sweep(&self, queues: &[Queue]) {
        for queue in queues {
            for ticket in (0..queue.len()).map_while(|_| queue.pop(self.system.now())) {
                let lane = ticket.connection.lock().lane;
                self.requeue_if_current(Ticket { lane, ..ticket });
            }
        }
    }

    pub(super) fn backlog(&self, group: &Group) -> usize {
        group
            .lanes
            .iter()
            .chain(&self.shared_lanes)
            .map(Queue::len)
            .sum()
    }

    pub(super) fn has_queued(&self, group: &Group) -> bool {
        self.backlog(group) > 0
    }

    pub(super) fn choose(&self, group: &Group, policy: &Policy) -> Option<Choice> {
        policy.choose(&self.heads(group, policy))
    }

    pub(super) fn poll(&self, group: &Group, tokens: &mut Vec<u64>, patience: Patience) {
        let block = patience != Patience::None;
        // The kernel wakes other sleepers for the other events, more cheaply than we could.
        let most = if block && group.sleepers() > 1 {
            1
        } else {
            usize::MAX
        };
        group.counters.add(Counter::Polls);
        if let Err(error) = group.poller.poll(tokens, most, patience) {
            self.warn(Warning::Poll, &error);
            if block {
                std::thread::sleep(POLL_BACKOFF);
            }
        }
    }

    /// Turns polled tokens into tickets, without the stale and the delayed ones.
    pub(super) fn tickets<'a>(
        &'a self,
        group: &'a Group,
        tokens: &'a mut Vec<u64>,
        reads_ahead: bool,
        policy: &'a Policy,
    ) -> impl Iterator<Item = Ticket> + 'a {
        tokens
            .drain(..)
            .filter_map(move |token| {
                group
                    .connection(token)?
                    .on_readable(token, reads_ahead, policy)
            })
            .filter_map(|ticket| self.unless_delayed(ticket, policy))
    }

    pub(super) fn take(&self, group: &Group, choice: Choice, policy: &Policy) -> Option<Ticket> {
        let ticket = self.queue(group, choice.lane).pop(policy.now)?;
        if let Some(lane) = self.siding_for(&ticket, policy) {
            self.enqueue(group, Ticket { lane, ..ticket });
            return None;
        }
        group.counters.add(Counter::Dequeues);
        if ticket.lane == Lane::Closing {
            group.counters.add(Counter::GatheredCommits);
        }
        if choice.is_kickup {
            group.counters.add(Counter::Kickups);
        }
        if !ticket.lane.passes_limits() {
            self.note_admission(policy);
        }
        Some(ticket)
    }

    /// Restarts the wait after which the thread limit yields.
    fn note_admission(&self, policy: &Policy) {
        if policy.spare_threads() <= 1 {
            self.gauges.note_admission(policy.now);
        }
    }

    /// Takes the next ticket of some group that has a backlog.
    pub(super) fn steal(&self, thief: &Group, policy: &Policy) -> Option<Ticket> {
        self.victims(thief).find_map(|victim| {
            effort::note(Effort::StealAttempt);
            let Some(choice) = self.choose(victim, policy) else {
                self.backlogged.remove(victim.index);
                return None;
            };
            self.take_from(victim, thief, choice, policy)
        })
    }

    /// Evens out the wait between busy groups. `rotation` varies the group that is compared.
    pub(super) fn help_slower(
        &self,
        thief: &Group,
        rotation: usize,
        policy: &Policy,
    ) -> Option<Ticket> {
        let wait = |group: &Group| {
            let heads = Lane::AUTOMATIC
                .into_iter()
                .filter_map(|lane| self.queue(group, lane).head());
            heads
                .map(|head| policy.elapsed(head.since))
                .max()
                .unwrap_or(0)
        };
        effort::note(Effort::StealAttempt);
        let victim = self.group(rotation % policy.config.groups)?;
        if wait(victim) <= 2 * wait(thief) + IMBALANCE {
            return None;
        }
        self.take_from(victim, thief, self.choose(victim, policy)?, policy)
    }

    fn take_from(
        &self,
        victim: &Group,
        thief: &Group,
        choice: Choice,
        policy: &Policy,
    ) -> Option<Ticket> {
        let ticket = self.take(victim, choice, policy)?;
        thief.counters.add(Counter::Steals);
        self.share_backlog(victim, policy);
        Some(ticket)
    }

    pub(super) fn victims<'a>(&'a self, thief: &'a Group) -> impl Iterator<Item = &'a Group> {
        let others = self
            .backlogged
            .iter_from(thief.index)
            .filter(|&index| index != thief.index);
        others.filter_map(|index| self.group(index).map(|group| &**group))
    }

    /// Call when leaving work behind: wakes a sleeper of this group, or else one that will steal.
    pub(super) fn share_backlog(&self, group: &Group, policy: &Policy) {
        let has_sleeper = group.has_sleeper_to_wake();
        let is_known = self.backlogged.contains(group.index) && self.idle.is_empty();
        if (is_known && !has_sleeper) || self.choose(group, policy).is_none() {
            return;
        }
        if has_sleeper {
            return group.poller.interrupt();
        }
        self.backlogged.insert(group.index);
        // A bit outlives its group's sleep, so that light load writes nothing here.
        let _woke_one = self.idle.iter_from(group.index).any(|index| {
            index != group.index
                && self.idle.remove(index)
                && self.group(index).is_some_and(|thief| thief.wake_sleeper())
        });
    }
}
