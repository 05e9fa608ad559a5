//! A group's requests from their arrival to their start: gives each its place, and says which is next.

use std::collections::VecDeque;

use super::account::Tag;
use super::context::Context;
use super::counters::{Counter, Counters};
use super::gate::{Gate, Passages};
use super::queue::{Band, Class, Filed, Head, Hold, Queues};
use super::request::{Request, Work};
use super::tuning::{KICKUP_INTERVAL, LEVELS, LIMIT_MEMORY, PASS_PAUSE, REVIEW_AFTER, TICK};
use super::turns::FIRST;
use super::workers::WorkerState::Running;
use crate::pool::time::Nanos;

/// A set of levels, as bits.
pub type Levels = u8;

/// The request that would start next. Good until the backlog changes.
#[derive(Clone, Copy)]
pub struct Choice {
    queue: usize,
    pub class: Class,
    /// It goes ahead of its turn because it is overdue.
    is_kickup: bool,
    /// It would wait longer if there were anything else to do.
    pub is_last_resort: bool,
}

/// How many requests wait, as status shows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queued {
    pub high: usize,
    pub low: usize,
    pub dear: usize,
    /// These are also in one of the three above.
    pub held_for_rows: usize,
    pub delayed: usize,
}

/// Between two passes over so many requests.
pub(super) fn pause_for(requests: usize) -> Nanos {
    TICK.max(PASS_PAUSE * requests as Nanos)
}

pub(super) fn to_review<'a, T: Clone + 'a>(
    requests: impl Iterator<Item = &'a Request<T>>,
    cx: &Context,
) -> impl Iterator<Item = T> {
    let old = requests.filter(|request| cx.elapsed(request.queued_at) >= REVIEW_AFTER);
    old.map(|request| request.entry.clone())
}

pub struct Backlog<T> {
    queues: Queues<T>,
    /// Waiting out `transaction_delay`, in the order of arrival.
    delayed: VecDeque<Request<T>>,
    passages: Passages,
    kicked_up_at: Nanos,
    refile_at: Nanos,
    /// When an operator's limit last held a request back.
    limited_at: Option<Nanos>,
    at_thread_limit_since: Option<Nanos>,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self {
            queues: Queues::default(),
            delayed: VecDeque::new(),
            passages: Passages::default(),
            kicked_up_at: 0,
            refile_at: 0,
            limited_at: None,
            at_thread_limit_since: None,
        }
    }
}

impl<T> Backlog<T> {
    pub(super) fn arrive(&mut self, request: Request<T>, gate: Gate, counters: &mut Counters) {
        if gate.cx.config.transaction_delay > 0
            && request.account.may_be_delayed()
            && !request.is_exempt()
        {
            self.delayed.push_back(request);
        } else {
            self.enqueue(request, gate, counters);
        }
    }

    fn enqueue(&mut self, mut request: Request<T>, gate: Gate, counters: &mut Counters) {
        request.is_in_line = (request.work.shape()).is_some_and(|shape| {
            (self.queues.classes()).any(|(it, _)| it.hold == Hold::Rows(shape))
        });
        let prediction = gate.classify(&request);
        let (level, cost) = (prediction.class.level, prediction.profile.cost());
        let tag = if request.goes_first() {
            FIRST
        } else if request.work == Work::Refusal
            && gate.cx.elapsed(request.queued_at) >= REVIEW_AFTER
        {
            // It has had its wait. Others take their turns, or clients that retry would starve all.
            self.queues.turns[0].front()
        } else if !gate.cx.config.adaptive {
            self.queues.turns[0].clock()
        } else if level == 0 && request.account.has_head_start() {
            counters.add(Counter::HeadStarts);
            self.queues.turns[0].go_on(&mut request.account, cost)
        } else {
            self.begin_turn(&mut request, level, cost)
        };
        // A line is one user's. By turns, those who have just left it would go to its front.
        let tag = match prediction.class.hold {
            Hold::Rows(_) => self.queues.turns[level].clock(),
            _ => tag,
        };
        self.file(request, prediction.class, tag, gate);
    }

    fn begin_turn(&mut self, request: &mut Request<T>, level: usize, cost: Nanos) -> Tag {
        let first_queued = self.queues.first_tag(level);
        self.queues.turns[level].begin(&mut request.account, level, cost, first_queued)
    }

    fn file(&mut self, mut request: Request<T>, class: Class, mut tag: Tag, gate: Gate) {
        request.is_in_line = matches!(class.hold, Hold::Rows(_));
        if gate.is_hurried(&request) {
            tag = tag.min(self.queues.turns[class.level].front());
        }
        self.queues.push(Filed {
            request,
            class,
            tag,
        });
    }

    /// For a request whose class has changed while it waited.
    pub(super) fn refile(
        &mut self,
        Filed {
            mut request,
            class,
            mut tag,
        }: Filed<T>,
        gate: Gate,
        counters: &mut Counters,
    ) {
        let new = gate.classify(&request);
        if new.class.level != class.level {
            counters.add(Counter::Refiled);
            tag = self.begin_turn(&mut request, new.class.level, new.profile.cost());
        }
        self.file(request, new.class, tag, gate);
    }

    /// Takes what another group has given. It has had its wait, and goes to the front.
    pub(super) fn adopt(&mut self, request: Request<T>, gate: Gate) {
        let class = gate.classify(&request).class;
        self.file(request, class, self.queues.turns[class.level].front(), gate);
    }

    /// Dear requests come first, since they take no slot and their levels are seldom open.
    pub(super) fn choose(&self, gate: Gate) -> Option<Choice> {
        let admits = |head: &Head<T>| gate.admits(head, &self.passages);
        let dear = |level| {
            self.first_of(level, gate, |head| {
                admits(head) && gate.level_admits(head, &self.passages)
            })
        };
        let last_resort = || {
            let is_idle = gate.workers.count(&[Running]) == 0;
            let commit = self.first_of(0, gate, |head| {
                is_idle && head.class.hold == Hold::Gathering
            })?;
            Some(Choice {
                is_last_resort: true,
                ..commit
            })
        };
        (1..LEVELS)
            .find_map(dear)
            .or_else(|| self.first_of(0, gate, admits))
            .or_else(last_resort)
    }

    /// The least tag, except that low waits for high until it is overdue.
    fn first_of(
        &self,
        level: usize,
        gate: Gate,
        is_wanted: impl Fn(&Head<T>) -> bool,
    ) -> Option<Choice> {
        if self.queues.turns[level].queued() == 0 {
            return None;
        }
        let (mut low, mut other, mut has_high) = (None::<Head<T>>, None, false);
        for head in self
            .queues
            .heads()
            .filter(|head| head.class.level == level && is_wanted(head))
        {
            has_high |= head.class.band == Band::High;
            let first = if head.class.band == Band::Low {
                &mut low
            } else {
                &mut other
            };
            if first.as_ref().is_none_or(|first| head.order < first.order) {
                *first = Some(head);
            }
        }
        let is_overdue = |head: &Head<T>| {
            gate.cx.elapsed(head.request.queued_at) >= gate.cx.config.kickup_timer
                && gate.cx.elapsed(self.kicked_up_at) >= KICKUP_INTERVAL
        };
        let (Head { queue, class, .. }, is_kickup) = match (low, other) {
            (Some(low), Some(other)) if !has_high && low.order < other.order => (low, false),
            (Some(low), Some(_)) if is_overdue(&low) => (low, true),
            (low, other) => (other.or(low)?, false),
        };
        Some(Choice {
            queue,
            class,
            is_kickup,
            is_last_resort: false,
        })
    }

    pub(super) fn request(&self, choice: Choice) -> &Request<T> {
        self.queues.first(choice.queue)
    }

    /// Takes it out, to be filed again or started.
    pub(super) fn remove(&mut self, choice: Choice, now: Nanos) -> Filed<T> {
        if matches!(choice.class.hold, Hold::Threads(_)) {
            self.passages.threads = now;
        }
        self.queues.pop(choice.queue)
    }

    /// Takes it out to be started.
    pub(super) fn admit(
        &mut self,
        choice: Choice,
        cost: Nanos,
        gate: Gate,
        counters: &mut Counters,
    ) -> Request<T> {
        let (now, class) = (gate.cx.now, choice.class);
        let request = self.take_turn(choice, cost, now);
        self.passages.level[class.level] = now;
        if class.hold == Hold::Gathering && request.queued_at > self.passages.commits {
            self.passages.commits = now;
        }
        counters.add_request(gate.cx.elapsed(request.queued_at));
        counters.add_if(Counter::Kickups, choice.is_kickup);
        counters.add_if(
            Counter::LevelYields,
            class.level > 0 && !gate.has_room(class.level),
        );
        counters.add_if(Counter::Hurried, gate.is_hurried(&request));
        counters.add_if(Counter::GatheredCommits, class.hold == Hold::Gathering);
        counters.add_if(Counter::HeldForRows, matches!(class.hold, Hold::Rows(_)));
        counters.add_if(
            Counter::HeldForFlush,
            class.hold == Hold::Sleepers && gate.fills_flush(),
        );
        request
    }

    fn take_turn(&mut self, choice: Choice, cost: Nanos, now: Nanos) -> Request<T> {
        let Filed {
            request,
            class,
            tag,
        } = self.remove(choice, now);
        if choice.is_kickup {
            self.kicked_up_at = now;
        } else {
            self.queues.turns[class.level].note_start(&request.account, tag, cost);
        }
        request
    }

    /// The levels in which another group could start a request sooner than this one.
    pub(super) fn offers(&self, is_attended: bool, gate: Gate) -> Levels {
        let is_full = |level| match level {
            0 => self.queues.turns[0].queued() > 1,
            _ => !gate.has_room(level),
        };
        let classes = self.queues.classes().map(|(class, _)| class);
        let offered = classes
            .filter(|&class| gate.is_free_to_go(class) && (!is_attended || is_full(class.level)));
        offered.fold(0, |levels, class| levels | 1 << class.level)
    }

    pub(super) fn give(&mut self, wanted: Levels, gate: Gate) -> Option<Request<T>> {
        let mut levels = (0..LEVELS).filter(|level| wanted >> level & 1 == 1);
        let choice = levels
            .find_map(|level| self.first_of(level, gate, |head| gate.is_free_to_go(head.class)))?;
        let cost = gate.classify(self.request(choice)).profile.cost();
        Some(self.take_turn(choice, cost, gate.cx.now))
    }

    pub(super) fn tick(
        &mut self,
        is_stale: impl Fn(&T) -> bool,
        gate: Gate,
        counters: &mut Counters,
    ) {
        let cx = gate.cx;
        let is_due =
            |request: &mut Request<T>| cx.elapsed(request.queued_at) >= cx.config.transaction_delay;
        while let Some(request) = self.delayed.pop_front_if(is_due) {
            self.enqueue(
                Request {
                    queued_at: cx.now,
                    ..request
                },
                gate,
                counters,
            );
        }
        // Profiles, limits and waiters also change under requests that are far from the front.
        if cx.now >= self.refile_at {
            self.refile_at = cx.now + pause_for(self.len());
            self.delayed.retain(|request| !is_stale(&request.entry));
            let misfiled = self.queues.extract(|request, class| {
                is_stale(&request.entry) || gate.classify(request).class != class
            });
            for filed in misfiled
                .into_iter()
                .filter(|filed| !is_stale(&filed.request.entry))
            {
                self.refile(filed, gate, counters);
            }
        }
        let classes = || self.queues.classes().map(|(class, _)| class);
        let lacks_threads =
            cx.at_thread_limit() && classes().any(|class| matches!(class.hold, Hold::Threads(_)));
        if lacks_threads || classes().any(|class| gate.lacks_transaction(class)) {
            self.limited_at = Some(cx.now);
        }
        counters.add_if(
            Counter::ThreadLimitHits,
            lacks_threads && self.at_thread_limit_since.is_none(),
        );
        self.at_thread_limit_since =
            lacks_threads.then(|| self.at_thread_limit_since.unwrap_or(cx.now));
    }

    pub(super) fn is_limited(&self, gate: Gate) -> bool {
        gate.cx.at_limit()
            || self
                .limited_at
                .is_some_and(|at| gate.cx.elapsed(at) < LIMIT_MEMORY)
    }

    /// Gives back the memory of a backlog that has gone.
    pub(super) fn shrink(&mut self) {
        self.queues.shrink();
        self.delayed.shrink_to_fit();
    }

    pub(super) fn len(&self) -> usize {
        self.queues.len() + self.delayed.len()
    }

    /// Cheap requests that nothing holds back.
    pub(super) fn ready(&self) -> usize {
        let ready = self.queues.classes().filter(|(class, _)| class.is_ready());
        ready.map(|(_, count)| count).sum()
    }

    fn ready_heads(&self) -> impl Iterator<Item = Head<'_, T>> {
        self.queues.heads().filter(|head| head.class.is_ready())
    }

    /// The cheap request that is likely to start next.
    pub fn next_up(&self) -> Option<&T> {
        let next = self.ready_heads().min_by_key(|head| head.order)?;
        Some(&next.request.entry)
    }

    /// When the earliest of those that are next arrived.
    pub fn ready_since(&self) -> Option<Nanos> {
        self.ready_heads().map(|head| head.request.queued_at).min()
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = &Request<T>> {
        self.queues.requests().chain(&self.delayed)
    }

    pub fn oldest(&self) -> Option<Nanos> {
        self.requests().map(|request| request.queued_at).min()
    }

    pub fn at_thread_limit_since(&self) -> Option<Nanos> {
        self.at_thread_limit_since
    }

    pub fn queued(&self) -> Queued {
        let mut queued = Queued {
            delayed: self.delayed.len(),
            ..Queued::default()
        };
        for (class, count) in self.queues.classes() {
            *match (class.level, class.band) {
                (0, Band::High) => &mut queued.high,
                (0, _) => &mut queued.low,
                _ => &mut queued.dear,
            } += count;
            queued.held_for_rows += count * usize::from(matches!(class.hold, Hold::Rows(_)));
        }
        queued
    }
}
