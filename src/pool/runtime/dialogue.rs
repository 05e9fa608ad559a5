//! A session, with what the pool has read of its requests.

use std::os::fd::RawFd;

use crate::pool::host::{Idle, Names, Outcome, Refusal, Session, Task, Timeouts};
use crate::pool::time::Nanos;
use crate::shape::{Opening, Reader, Reading, Scope, Scratch};

pub struct Dialogue {
    session: Box<dyn Session>,
    reader: Reader,
    scope: Option<Scope>,
    /// The rest is of the request in hand.
    refusable_at: Option<usize>,
    /// Once it has been shown as waiting.
    timeouts: Option<Timeouts>,
    /// In a dry run.
    pub has_timed_out: bool,
}

/// What `Dialogue::serve` has done.
pub struct Service {
    pub outcome: Outcome,
    pub refusal: Option<Refusal>,
    /// If they have changed.
    pub names: Option<Names>,
}

impl Dialogue {
    pub fn new(session: Box<dyn Session>) -> Self {
        Self {
            session,
            reader: Reader::default(),
            scope: None,
            refusable_at: None,
            timeouts: None,
            has_timed_out: false,
        }
    }

    pub fn read_ahead(&mut self, may_keep_reply: bool, scratch: &mut Scratch) -> Option<Reading> {
        let (scope, mut reading) = (self.scope.unwrap_or_default(), None);
        let look = &mut |bytes: &[u8]| {
            reading = self.reader.read(bytes, scope, scratch);
            self.reader.sought()
        };
        self.session.read_ahead(may_keep_reply, look);
        let refusable = reading.filter(|it| it.shape.opening != Opening::Exempt);
        self.refusable_at = refusable.and_then(|it| it.statement_at);
        reading
    }

    pub fn show_waiting(&mut self, waited: Nanos) -> Timeouts {
        *(self.timeouts).get_or_insert_with(|| self.session.show_waiting(waited))
    }

    pub fn is_cancelled(&mut self) -> bool {
        self.session.is_cancelled()
    }

    pub fn serve(&mut self, task: Task, refusal: Option<Refusal>) -> Service {
        (self.timeouts, self.has_timed_out) = (None, false);
        let refusal = self.refusable_at.take().and_then(|at| {
            let refusal = refusal.or_else(|| self.is_cancelled().then_some(Refusal::Cancelled))?;
            self.session.refuse(refusal, at).then_some(refusal)
        });
        let (outcome, mut names) = (self.session.serve(task), None);
        if let Outcome::Idle(idle) = &outcome {
            let text = || self.session.take_text();
            self.reader.note_reply(idle.statement_id, text, idle.scope);
            names = self.note_scope(idle.scope);
        }
        Service {
            outcome,
            refusal,
            names,
        }
    }

    /// Returns the names if they have changed.
    pub fn note_scope(&mut self, scope: Scope) -> Option<Names> {
        (self.scope.replace(scope) != self.scope).then(|| self.session.names())
    }

    pub fn give(&mut self, idle: &Idle) -> bool {
        self.session.give(idle)
    }

    pub fn park(&mut self, arm: &mut dyn FnMut(RawFd)) {
        self.session.park(arm);
    }
}
