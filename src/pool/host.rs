//! All that the pool knows of the server and the operating system around it.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::config::Config;
use super::time::Nanos;
use crate::shape::{Scope, Sought};

/// Is shown a request, and says what to note while it is served.
pub type Look<'a> = &'a mut dyn FnMut(&[u8]) -> Sought;

/// The server as a whole.
pub trait Host: Send + Sync {
    /// Read for every request, so a changed variable needs no notification.
    fn config(&self) -> Config;
    /// Runs `body` on a new thread that may call into the server.
    fn spawn(&self, kind: ThreadKind, body: Box<dyn FnOnce() + Send>) -> io::Result<()>;
    fn warn(&self, message: &str);
    fn note(&self, message: &str);
    /// Whether another release has been installed, and wants our sessions.
    fn has_successor(&self) -> bool;
}

/// The right to call the server for one client. There is one such value for each.
pub trait Session: Send {
    /// The first call logs the client in. After `Outcome::Closed` it does nothing.
    fn serve(&mut self, task: Task) -> Outcome;
    /// Takes the request off the readable socket for the next `serve`, and shows it to `look`: no
    /// bytes after a hang-up, and no call if it cannot be read. If `may_keep_reply`, that `serve`
    /// may keep its reply for `park`.
    fn read_ahead(&mut self, may_keep_reply: bool, look: Look);
    /// Follows each `Outcome::Idle`. Sends a kept reply without waiting, and calls `arm` while the
    /// socket cannot be closed. It makes no such call if the session is killed or a part of the
    /// reply is left; the next `serve` sees to that.
    fn park(&mut self, arm: &mut dyn FnMut(RawFd));
    /// Has the server's own tools show a request as waiting, until the next `serve`.
    fn show_waiting(&mut self, waited: Nanos) -> Timeouts;
    /// Whether KILL QUERY has come since `read_ahead`.
    fn is_cancelled(&mut self) -> bool;
    /// Has the next `serve` fail, unrun, the statement at this place in what was read ahead.
    /// Returns false if it cannot.
    fn refuse(&mut self, refusal: Refusal, statement_at: usize) -> bool;
    fn names(&mut self) -> Names;
    /// After a `serve` for which `Sought::Text` was asked: the start of the statement that ran.
    fn take_text(&mut self) -> Option<Box<[u8]>>;
    /// Offers the session to the successor, after a `park` that has not armed it. If this returns
    /// true, the session counts as closed.
    fn give(&mut self, idle: &Idle) -> bool;
    fn view(&self) -> Arc<dyn SessionView>;
}

/// Why a statement fails without having run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Cancelled,
    StatementTimeout,
    QueueTimeout,
    UserLimit,
    StatementLimit,
    Abandoned,
}

/// A session's. Zero is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    /// If it has set one, in place of the pool's.
    pub own_queue: Option<Nanos>,
    /// The server's limit on a statement's time.
    pub statement: Nanos,
    pub is_for_selects_only: bool,
}

#[derive(Debug, Default)]
pub struct Names {
    pub user: String,
    pub schema: String,
}

impl Names {
    pub fn new(user: &[u8], schema: &[u8]) -> Self {
        let [user, schema] = [user, schema].map(|name| String::from_utf8_lossy(name).into());
        Self { user, schema }
    }
}

/// What any thread may ask about a session at any time.
pub trait SessionView: Send + Sync {
    /// Whether the command in progress streams for ever.
    fn is_resident(&self) -> bool;
    /// The server's connection id, or 0 until it has one.
    fn id(&self) -> u64;
    /// Whether the client has closed its socket, and the server has read all that it sent.
    fn has_hung_up(&self) -> bool;
    /// As KILL QUERY does. It may wait for the server's mutexes.
    fn interrupt(&self);
    /// Where the server keeps its state, for `System::prefetch`.
    fn address(&self) -> usize {
        0
    }
}

/// The operating system.
pub trait System: Send + Sync {
    /// A clock that never goes back.
    fn now(&self) -> Nanos;
    /// A hint to the CPU's caches. Any address will do.
    fn prefetch(&self, _address: usize, _length: usize) {}
    fn new_poller(&self) -> io::Result<Box<dyn Poller>>;
    fn new_timer(&self) -> io::Result<Box<dyn Timer>>;
    fn probe_this_thread(&self) -> Box<dyn Probe>;
}

/// A set of sockets that report once each time they are armed.
pub trait Poller: Send + Sync {
    fn arm(&self, socket: RawFd, token: u64, is_member: bool) -> io::Result<()>;
    fn remove(&self, socket: RawFd);
    /// Appends the tokens of up to `most` ready sockets. May return none, also when told to block.
    fn poll(&self, tokens: &mut Vec<u64>, most: usize, patience: Patience) -> io::Result<()>;
    /// Makes one call of `poll`, present or future, return.
    fn interrupt(&self);
}

/// What a poll does while no socket is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    None,
    /// Sleeps, perhaps after spinning for up to this long.
    Block {
        spin: Nanos,
    },
}

pub trait Timer: Send + Sync {
    /// Replaces the time set before, and does not wake a waiter.
    fn set(&self, after: Nanos);
    /// May return early.
    fn wait(&self);
}

/// A view of one thread from another.
pub trait Probe: Send + Sync {
    fn cpu_time(&self) -> Nanos;
    /// How often it has gone to sleep. Only the thread itself may ask.
    fn sleeps(&self) -> u64;
    /// Running or waiting for a CPU.
    fn is_runnable(&self) -> io::Result<bool>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadKind {
    Worker,
    Login,
    Monitor,
    /// Looks for abandoned statements, once.
    Sweep,
    /// The host's own, which looks for sessions outside the pool.
    Census,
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
#[derive(Clone, Copy, Debug, Default)]
pub struct Idle {
    pub timeout: Nanos,
    /// It has an open transaction or a lock, so others may be waiting for it.
    pub is_holder: bool,
    pub priority: Priority,
    /// Turns in a row that being a holder earns it in the high queue.
    pub tickets: u32,
    /// It has kept its reply for `Session::park`.
    pub has_reply: bool,
    pub scope: Scope,
    /// The id in its reply, if the request was a prepare.
    pub statement_id: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    #[default]
    Auto,
    High,
    Low,
    /// High, and passes every limit.
    Admin,
}

/// Why the server says that a worker is about to block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Other,
    Sleep,
    DiskIo,
    RowLock,
    GlobalLock,
    MetadataLock,
    TableLock,
    UserLock,
    Binlog,
    GroupCommit,
    Sync,
    Network,
    /// Any wait of a command that streams for ever.
    Resident,
}

impl Wait {
    pub const COUNT: usize = Wait::Resident as usize + 1;

    pub fn is_for_lock(self) -> bool {
        use Wait::*;
        matches!(
            self,
            RowLock | GlobalLock | MetadataLock | TableLock | UserLock
        )
    }
}
