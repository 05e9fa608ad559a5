//! A request in progress, and what it teaches its shape's profile and its connection's account.

use super::account::Account;
use super::profile::{Profile, Profiles, level_of};
use super::request::Work;
use super::tuning::QUANTUM;
use crate::pool::host::{Refusal, Wait};
use crate::pool::time::Nanos;
use crate::shape::Command;

/// What a worker has measured of a request.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub started_at: Nanos,
    /// The worker's CPU clock. Needed only after a `QUANTUM` or more.
    pub cpu: Option<Nanos>,
    pub slept: Option<bool>,
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub connection: u64,
    pub started_at: Nanos,
    /// When it started, or last came back from a wait.
    pub active_since: Nanos,
    /// The last that the server reported.
    pub wait: Option<Wait>,
    pub(super) work: Work,
    pub(super) account: Account,
    pub(super) cpu_at_start: Nanos,
    pub(super) is_known: bool,
    /// Zero for one that started as cheap, whatever it has cost since.
    pub(super) level: usize,
    /// The dearest level that its profile has been told of.
    pub(super) noted_level: usize,
    /// It started without a slot, because its shape sleeps.
    pub(super) is_sleeper: bool,
    /// On its shape's word, in place of `Usage::slept`.
    pub(super) is_taken_to_sleep: bool,
    pub(super) has_blocked: bool,
    pub(super) has_waited_for_row: bool,
}

impl Job {
    /// Given its worker's CPU clock.
    pub fn cpu_used(&self, cpu: Nanos) -> Nanos {
        cpu.saturating_sub(self.cpu_at_start)
    }

    /// Charges its transaction before it runs, since what it takes by the clock is too noisy.
    pub(super) fn note_start(&mut self, predicted_cost: Nanos) {
        if self.work.is(Command::Release) {
            self.account.spent = 0;
        } else {
            self.account.spent = self.account.spent.saturating_add(predicted_cost);
            self.account.has_locks |= self.work.may_lock();
        }
    }

    pub(super) fn note_wait(&mut self, wait: Wait, profiles: &mut Profiles) {
        (self.wait, self.has_blocked) = (Some(wait), true);
        if wait == Wait::RowLock && !std::mem::replace(&mut self.has_waited_for_row, true) {
            self.account.has_locks = true;
            self.teach_shape(profiles, |profile| profile.note_row_wait(true));
        }
    }

    /// Tells its profile at once, before the rest of a flood starts. Returns whether it is a surprise.
    pub(super) fn note_dear(&mut self, used: Nanos, profiles: &mut Profiles) -> bool {
        let is_news = self.noted_level == 0;
        self.teach(profiles, |profile| {
            if is_news {
                profile.note_run(true);
            }
            if profile.level() == 0 || used > profile.cost() {
                profile.note_cost(used);
            }
        });
        self.noted_level = level_of(used);
        if self.level > 0 {
            self.level = self.level.max(self.noted_level);
        }
        is_news && self.level == 0
    }

    /// Returns whether it was dear, and nobody knew.
    pub(super) fn note_end(&mut self, usage: Usage, now: Nanos, profiles: &mut Profiles) -> bool {
        let measured = usage.cpu.map(|cpu| self.cpu_used(cpu));
        let has_slept = self.has_blocked || self.is_taken_to_sleep || usage.slept == Some(true);
        let cost = measured.or((!has_slept).then(|| now.saturating_sub(usage.started_at)));
        let is_dear = cost.is_some_and(|cost| cost >= QUANTUM);
        let (is_news, has_waited_for_row) = (self.noted_level == 0, self.has_waited_for_row);
        self.teach(profiles, |profile| {
            if is_news {
                profile.note_run(is_dear);
            }
            cost.inspect(|&cost| profile.note_cost(cost));
            if !has_waited_for_row {
                profile.note_row_wait(false);
                // Locks come and go, and a shape that commits does so every time.
                usage.slept.inspect(|&slept| profile.note_sleep(slept));
            }
        });
        is_dear && is_news && self.level == 0
    }

    fn teach(&mut self, profiles: &mut Profiles, lesson: impl Fn(&mut Profile)) {
        if !self.is_known {
            lesson(&mut self.account.fallback);
        }
        self.teach_shape(profiles, lesson);
    }

    fn teach_shape(&self, profiles: &mut Profiles, lesson: impl Fn(&mut Profile)) {
        if let Some(shape) = self.work.shape() {
            profiles.update(shape, self.is_known, lesson);
        }
    }
}
