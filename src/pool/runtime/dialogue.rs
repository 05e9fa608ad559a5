//! A session, with what the pool has read of its requests.

use std::os::fd::RawFd;

use crate::pool::host::{Names, Outcome, Refusal, Session, Task, Timeouts};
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
            self.reader.awaits_id()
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
            self.reader.note_reply(idle.statement_id);
            if self.scope.replace(idle.scope) != self.scope {
                names = Some(self.session.names());
            }
        }
        Service {
            outcome,
            refusal,
            names,
        }
    }

    pub fn park(&mut self, arm: &mut dyn FnMut(RawFd)) {
        self.session.park(arm);
    }
}
