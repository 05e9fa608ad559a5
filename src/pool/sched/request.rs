//! A request as the scheduler sees it.

use super::account::Account;
use crate::pool::host::Priority;
use crate::pool::time::Nanos;
use crate::shape::{Command, Shape, ShapeId};

/// Stands for every request without a shape where blocked workers are counted.
pub const NO_SHAPE: ShapeId = ShapeId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Statement(Shape),
    /// Compressed, encrypted by a library that we cannot call, or not read ahead.
    Unreadable,
    /// Closing a killed or timed-out session, or finishing what an earlier request began.
    Continuation,
}

impl Work {
    pub fn shape(self) -> Option<ShapeId> {
        match self {
            Work::Statement(shape) => Some(shape.id),
            Work::Unreadable | Work::Continuation => None,
        }
    }

    pub fn is(self, command: Command) -> bool {
        matches!(self, Work::Statement(shape) if shape.command == command)
    }

    pub fn may_lock(self) -> bool {
        self == Work::Unreadable || self.is(Command::Locking)
    }
}

pub struct Request<T> {
    /// The runtime's.
    pub entry: T,
    /// The pool's number for its connection.
    pub connection: u64,
    pub work: Work,
    pub account: Account,
    pub queued_at: Nanos,
}

impl<T> Request<T> {
    /// It ends something that has had its turn, so it can go first without starving anyone.
    pub(super) fn goes_first(&self) -> bool {
        self.work == Work::Continuation
            || self.work.is(Command::Goodbye)
            || (self.work.is(Command::Release) && self.account.spent > 0)
    }

    /// No level or limit holds it back, whatever it costs.
    pub(super) fn is_exempt(&self) -> bool {
        self.goes_first()
            || self.work.is(Command::Release)
            || self.account.priority == Priority::Admin
    }

    pub(super) fn may_commit(&self) -> bool {
        if self.account.is_holder {
            self.account.has_locks && self.work.is(Command::Release)
        } else {
            self.work.may_lock()
        }
    }
}
