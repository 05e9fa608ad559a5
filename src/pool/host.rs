//! All that the pool knows of the server and the operating system around it.

use std::io;
use std::os::fd::RawFd;

use super::time::Nanos;

/// The server as a whole.
pub trait Host: Send + Sync {
    /// Read for every request, so a changed variable needs no notification.
    fn config(&self) -> Config;
    /// Runs `body` on a new thread that may call into the server.
    fn spawn(&self, kind: ThreadKind, body: Box<dyn FnOnce() + Send>) -> io::Result<()>;
    fn warn(&self, message: &str);
}

/// One client of the server.
pub trait Session: Send + Sync {
    /// Called by one thread at a time, `Task::Login` first, and never after `Outcome::Closed`.
    fn serve(&self, task: Task) -> Outcome;
    /// Calls `arm` while the socket cannot be closed, or not at all if the session is killed.
    /// Follows each `Outcome::Idle`; another thread may call `serve` before `arm` returns.
    fn with_socket(&self, arm: &mut dyn FnMut(RawFd));
    /// Whether the command in progress streams for ever. Called from any thread at any time.
    fn is_resident(&self) -> bool;
}

/// The operating system.
pub trait System: Send + Sync {
    /// A clock that never goes back.
    fn now(&self) -> Nanos;
    fn new_poller(&self) -> io::Result<Box<dyn Poller>>;
    fn probe_this_thread(&self) -> Box<dyn Probe>;
}

/// A set of sockets that report once each time they are armed.
pub trait Poller: Send + Sync {
    fn arm(&self, socket: RawFd, token: u64, is_member: bool) -> io::Result<()>;
    fn remove(&self, socket: RawFd);
    /// Appends the tokens of up to `most` ready sockets. May return none, also when told to block.
    fn poll(&self, tokens: &mut Vec<u64>, most: usize, block: bool) -> io::Result<()>;
    /// Makes one call of `poll`, present or future, return.
    fn interrupt(&self);
}

/// A view of one thread from another.
pub trait Probe: Send + Sync {
    fn cpu_time(&self) -> Nanos;
    /// Running or waiting for a CPU; `None` if the system does not say.
    fn is_runnable(&self) -> Option<bool>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadKind {
    Worker,
    Login,
    Monitor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Login,
    /// Run the next command, resume a suspended one, or close if killed.
    Request,
    /// Close for inactivity, unless a command has just arrived.
    Expire,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Idle(Idle),
    /// The command goes on when the server calls `Pool::resume`, which it may have done already.
    Suspended,
    Closed,
}

/// A session between two commands.
#[derive(Clone, Copy, Debug)]
pub struct Idle {
    pub timeout: Nanos,
    /// It has an open transaction or a lock, so others may be waiting for it.
    pub is_holder: bool,
    pub priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Auto,
    High,
    Low,
}

/// Why the server says that a worker is about to block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    RowLock,
    /// Any wait of a command that streams for ever.
    Resident,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// From 1 to `MAX_GROUPS`.
    pub groups: usize,
    pub adaptive: bool,
    pub oversubscribe: usize,
    pub max_threads: usize,
    pub stall_limit: Nanos,
    pub idle_timeout: Nanos,
    pub kickup_timer: Nanos,
    /// Zero leaves admission to the pool.
    pub max_transactions: usize,
    /// A transaction this old no longer counts against `max_transactions`.
    pub long_transaction: Nanos,
}
