//! A request as the scheduler sees it.

use super::account::Account;
use crate::pool::host::Priority;
use crate::pool::time::Nanos;
use crate::shape::{Command, Opening, Shape, ShapeId};

/// Stands for every request without a shape where blocked workers are counted.
pub const NO_SHAPE: ShapeId = ShapeId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Statement(Shape),
    /// Compressed with zstd, encrypted by a library that we cannot call, or not read ahead.
    Unreadable,
    /// Closing a killed or timed-out session, or finishing what an earlier request began.
    Continuation,
    /// Failing a statement, which costs little whatever its shape.
    Refusal,
}

impl Work {
    pub fn shape(self) -> Option<ShapeId> {
        match self {
            Work::Statement(shape) => Some(shape.id),
            _ => None,
        }
    }

    pub fn opening(self) -> Opening {
        match self {
            Work::Statement(shape) => shape.opening,
            _ => Opening::Exempt,
        }
    }

    /// Whether it runs what the client sent, and so has a cost to predict.
    pub(super) fn is_clients(self) -> bool {
        !matches!(self, Work::Continuation | Work::Refusal)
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
    /// It has joined a line for its shape's rows, and stays in it while their contention wavers.
    pub is_in_line: bool,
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
            || self.work == Work::Refusal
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
