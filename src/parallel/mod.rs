//! Parallel read: one aggregate over one table, computed by several internal sessions that share a
//! snapshot. It knows no server, only the traits below. `docs/parallel-read.md` is its manual.
//!
//! The caller's thread only watches for a kill. A *lead* thread plans the call, and runs the plain
//! statement unless a split is both exact and faster. Then it starts *helpers*, and a *locker* that
//! keeps writers out while they all begin their snapshots.
#![forbid(unsafe_code)]

mod board;
mod budget;
mod catalog;
mod counters;
mod error;
mod filter;
mod key;
mod link;
mod merge;
mod plan;
mod query;
mod quote;
mod range;
mod request;
mod scan;
mod snapshot;
mod team;
mod thread;
mod value;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use budget::{MAX_THREADS, threads_in_use};
pub use counters::Counter;
pub use error::{Error, Result, codes};
pub use request::{Aggregate, Request};
pub use value::{Argument, Coercibility, Kind, Text, Value};

use catalog::Table;
use link::Link;
use plan::Plan;
use query::Query;
use team::Team;

/// How soon a kill is noticed.
const POLL: Duration = Duration::from_millis(10);

/// A value as the server prints it, or NULL.
pub type Cell = Option<Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    MariaDb,
    MySql,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Callers,
    /// Only for LOCK TABLES, which the right to SELECT does not allow.
    All,
}

/// The server, as one call sees it.
pub trait Server: Sync {
    fn dialect(&self) -> Dialect;
    /// What a thread needs to run a session.
    fn stack_size(&self) -> usize;
    /// How many more sessions may be opened without crowding out clients.
    fn spare_sessions(&self) -> usize;
    /// The calling thread must be one of ours, and have no other session.
    fn open(&self, rights: Rights) -> Result<Box<dyn Session + '_>>;
}

/// Dropping it ends its transaction and releases its locks.
pub trait Session {
    /// For a statement that has no result set.
    fn execute(&mut self, sql: &str) -> Result<()>;
    /// For a statement that is soon over, unless it waits for a lock.
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Cell>>>;
    /// For a SELECT of one column and at most one row. No row gives NULL.
    fn value(&mut self, select: &str) -> Result<Cell>;
    fn interrupter(&self) -> Arc<dyn Interrupt>;
}

pub trait Interrupt: Send + Sync {
    /// Ends the statement that the session is running, if any. Harmless once it has closed.
    /// It may miss a statement that is just starting.
    fn interrupt(&self);
}

/// The caller's variables, and the server's, at the time of the call.
pub struct Settings {
    pub time_zone: String,
    pub sql_mode: String,
    /// The one in which text is returned.
    pub charset: String,
    pub lock_wait_timeout: u64,
    /// `max_join_size`, unless `sql_big_selects` lifts it.
    pub max_join_size: Option<u64>,
    pub cpus: usize,
    pub threads: usize,
    pub max_threads: usize,
    pub min_rows: u64,
    /// Zero forbids the write lock.
    pub write_lock_timeout: Duration,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub server: &'a dyn Server,
    pub request: &'a Request,
    pub settings: &'a Settings,
}

impl Call<'_> {
    /// Returns when every thread that it started has closed its session. `check` is polled on the
    /// calling thread, and its error ends the call.
    pub fn run(self, check: impl Fn() -> Result<()>) -> Result<Cell> {
        let (team, answer) = (Team::new(self.server.stack_size()), OnceLock::new());
        std::thread::scope(|scope| {
            team.spawn(scope, || _ = answer.set(self.lead(&team)))?;
            while !team.has_left_within(POLL) {
                if let Err(reason) = check() {
                    team.dismiss(reason);
                }
            }
            team.check()
        })?;
        let answer = answer.into_inner();
        answer.unwrap_or_else(|| Err(Error::internal("the scan gave no answer")))
    }

    fn lead(self, team: &Team) -> Result<Cell> {
        let link = &mut Link::open(self, team, Rights::Callers)?;
        let table = Table::describe(link, self.request)?;
        let query = Query::new(link, self.request, &table)?;
        // A bad call must fail here and not in EXPLAIN, where MariaDB would leak its result set.
        link.value(&query.probe(&[]))?;
        let (way, is_long) = match plan::choose(self, link, &table, &query) {
            Plan::Plain { is_long } => (Counter::Plain, is_long),
            Plan::Split(split) => match scan::run(self, link, &table, &query, &split)? {
                scan::Outcome::Answer(answer) => {
                    Counter::Parallel.add();
                    return Ok(answer);
                }
                scan::Outcome::Serial(why) => (why, true),
            },
        };
        if is_long {
            thread::give_way();
        }
        if self.server.dialect() == Dialect::MySql && self.request.is_bare_count() {
            let threads = self.settings.threads;
            link.execute(&format!("SET innodb_parallel_read_threads = {threads}"))?;
        }
        if let Some(rows) = self.settings.max_join_size {
            link.execute(&format!("SET max_join_size = {rows}, sql_big_selects = 0"))?;
        }
        let answer = link.value(&query.plain(&self.settings.charset))?;
        way.add();
        Ok(answer)
    }
}
