//! What simulated clients send, and what they measure.

use std::rc::Rc;

use fastrand::Rng;

use crate::pool::host::Priority;
use crate::pool::time::{MICROSECOND, MILLISECOND, Nanos};
use crate::shape::Command;

/// A statement first waits for its lock, then computes, then sleeps unreported.
#[derive(Clone, Copy, Debug)]
pub struct Statement {
    /// `None` cannot be read.
    pub text: Option<u64>,
    pub command: Command,
    pub cost: Nanos,
    /// Kept until the session is no holder.
    pub lock: Option<u64>,
    pub sleep: Nanos,
    /// `None` leaves it as it is.
    pub leaves_holder: Option<bool>,
    /// Between its reply and whatever comes next.
    pub think: Nanos,
}

pub const POINT: Statement = Statement {
    text: Some(1),
    command: Command::Read,
    cost: 100 * MICROSECOND,
    lock: None,
    sleep: 0,
    leaves_holder: None,
    think: MILLISECOND / 2,
};
pub const SCAN: Statement = read(2, 25 * MILLISECOND);
pub const BEGIN: Statement = Statement {
    leaves_holder: Some(true),
    ..read(3, 20 * MICROSECOND)
};
pub const COMMIT: Statement = Statement {
    command: Command::Release,
    leaves_holder: Some(false),
    ..read(4, 20 * MICROSECOND)
};
pub const QUIT: Statement = Statement {
    command: Command::Goodbye,
    ..read(5, 20 * MICROSECOND)
};

pub const fn read(text: u64, cost: Nanos) -> Statement {
    Statement {
        text: Some(text),
        cost,
        ..POINT
    }
}

pub const fn update(row: u64) -> Statement {
    Statement {
        text: Some(6),
        command: Command::Locking,
        lock: Some(row),
        ..POINT
    }
}

impl Statement {
    pub const fn think(self, think: Nanos) -> Self {
        Self { think, ..self }
    }

    /// As with `autocommit=0`.
    pub const fn holding(self) -> Self {
        Self {
            leaves_holder: Some(true),
            ..self
        }
    }
}

pub type Script = Rc<dyn Fn(&mut Rng) -> Vec<Statement>>;

/// Clients that each repeat a script. After `QUIT` a client connects anew.
#[derive(Clone)]
pub struct Clients {
    pub count: usize,
    pub user: u16,
    pub priority: Priority,
    pub start_after: Nanos,
    pub script: Script,
}

pub fn clients(count: usize, script: impl Fn(&mut Rng) -> Vec<Statement> + 'static) -> Clients {
    Clients {
        count,
        user: 0,
        priority: Priority::Auto,
        start_after: 0,
        script: Rc::new(script),
    }
}

pub fn repeating(count: usize, statements: &[Statement]) -> Clients {
    let statements = statements.to_vec();
    clients(count, move |_| statements.clone())
}

impl Clients {
    pub fn after(self, start_after: Nanos) -> Self {
        Self {
            start_after,
            ..self
        }
    }

    pub fn of(self, user: u16, priority: Priority) -> Self {
        Self {
            user,
            priority,
            ..self
        }
    }
}

/// What one set of clients has seen.
#[derive(Debug, Default)]
pub struct Record {
    pub scripts: usize,
    pub cpu: Nanos,
    /// Of the scripts without a dear statement, less their thinking.
    pub latencies: Vec<Nanos>,
    /// Of any statement for its start, also of those that still wait.
    pub longest_wait: Nanos,
}

impl Record {
    pub fn percentile(&self, percent: usize) -> Nanos {
        let mut sorted = self.latencies.clone();
        sorted.sort_unstable();
        sorted[(sorted.len() - 1) * percent / 100]
    }
}
