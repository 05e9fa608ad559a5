//! An internal session that reads as the caller's would, and stops with its team.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::team::Team;
use super::{Call, Cell, Dialect, Interrupt, Result, Rights, Session, codes, quote};

/// The server cannot see that the caller waits for us, so a deadlock through the caller's own
/// locks ends only by this timeout.
const MAX_LOCK_WAIT_SECONDS: u64 = 10;

pub struct Link<'a> {
    session: Box<dyn Session + 'a>,
    lock_patience: Duration,
    pub team: &'a Team,
    pub dialect: Dialect,
}

impl<'a> Link<'a> {
    pub fn open(call: Call<'a>, team: &'a Team, rights: Rights) -> Result<Self> {
        let (session, dialect) = (call.server.open(rights)?, call.server.dialect());
        team.enlist(session.interrupter());
        let lock_wait_timeout = call.settings.lock_wait_timeout.min(MAX_LOCK_WAIT_SECONDS);
        let mut link = Self {
            session,
            lock_patience: Duration::from_secs(lock_wait_timeout),
            team,
            dialect,
        };
        // A session starts from the global values, which may be anything. The caller's own time
        // limit ends the call as a kill does.
        let time_limit = match dialect {
            Dialect::MariaDb => "max_statement_time",
            Dialect::MySql => "max_execution_time",
        };
        let settings = call.settings;
        link.execute(&format!(
            "SET NAMES utf8mb4, time_zone = {}, sql_mode = {}, lock_wait_timeout = {}, \
             {time_limit} = 0, autocommit = 1, completion_type = 0, sql_auto_is_null = 0, \
             sql_big_selects = 1, sql_select_limit = {}",
            quote::text(&settings.time_zone),
            quote::text(&settings.sql_mode),
            lock_wait_timeout,
            u64::MAX,
        ))?;
        link.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        Ok(link)
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.unless_stopped(|session| session.execute(sql))
    }

    /// For what describes a table or a plan. NULL reads as an empty string.
    pub fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let text = |cell: Cell| String::from_utf8_lossy(&cell.unwrap_or_default()).into_owned();
        let rows = self.unless_stopped(|session| session.rows(sql))?;
        let texts = |row: Vec<Cell>| row.into_iter().map(text).collect();
        Ok(rows.into_iter().map(texts).collect())
    }

    pub fn value(&mut self, select: &str) -> Result<Cell> {
        self.unless_stopped(|session| session.value(select))
    }

    pub fn interrupter(&self) -> Arc<dyn Interrupt> {
        self.session.interrupter()
    }

    /// Checks afterwards too: what an interrupted statement returns may be partial.
    fn unless_stopped<R>(&mut self, run: impl Fn(&mut dyn Session) -> Result<R>) -> Result<R> {
        let start = Instant::now();
        loop {
            self.team.check()?;
            let result = run(&mut *self.session);
            self.team.check()?;
            // MariaDB takes a session without a socket for one whose client has gone, and ends its
            // wait for a metadata lock after a second.
            let gave_up_early = self.dialect == Dialect::MariaDb
                && (result.as_ref()).is_err_and(|it| it.code == codes::LOCK_WAIT_TIMEOUT)
                && start.elapsed() < self.lock_patience;
            if !gave_up_early {
                return result;
            }
        }
    }
}
