//! One turn on a server that others have used and will use: its accounts, its settings, and
//! clearing up after it.

use std::{cell::RefCell, fmt::Display, time::Duration};

use anyhow::{Result, ensure};
use sluice_clients::{Background, Client, Endpoint, Load, Script, Table};
use sluice_harness::wait_until;

use super::{Case, Options, stage::Stage};
use crate::bench::meters::wait_until_quiet;

/// How long an overload has to build up before it is measured.
pub const ONSET: Duration = Duration::from_millis(1500);
/// Longer than any turn.
pub const UNTIL_STOPPED: Duration = Duration::from_secs(3600);

pub struct Turn<'a> {
    pub options: &'a Options,
    pub case: Case,
    pub stage: &'a Stage<'a>,
    number: usize,
    /// Global variables that were set, with the SQL for their earlier values.
    changed: RefCell<Vec<(&'static str, String)>>,
}

impl<'a> Turn<'a> {
    pub fn begin(options: &'a Options, case: Case, stage: &'a Stage<'a>) -> Self {
        stage.turns.set(stage.turns.get() + 1);
        Self {
            options,
            case,
            stage,
            number: stage.turns.get(),
            changed: RefCell::default(),
        }
    }

    /// An application's account, with rights on the benchmark's schema only.
    pub fn account(&self, role: &str) -> Result<Endpoint> {
        let endpoint = self.account_with(role, &format!("ALL ON {}.*", Table::DATABASE))?;
        Ok(endpoint.with_database(Table::DATABASE))
    }

    /// Accounts are new in each turn, so that a scheduler cannot know their statements from an
    /// earlier one. The endpoint is patient, and selects no database.
    pub fn account_with(&self, role: &str, rights: &str) -> Result<Endpoint> {
        let user = format!("{role}{}", self.number);
        let server = &self.stage.server;
        server.execute(&format!("CREATE USER {user}@'127.0.0.1'"))?;
        server.execute(&format!("GRANT {rights} TO {user}@'127.0.0.1'"))?;
        Ok(Endpoint {
            user,
            database: None,
            ..self.stage.patient_endpoint()
        })
    }

    /// For a client whose wait is measured.
    pub fn impatient(&self, endpoint: &Endpoint) -> Endpoint {
        endpoint.with_timeout(self.options.patience)
    }

    /// Sets a global variable until the turn ends. `value` is SQL.
    pub fn set(&self, name: &'static str, value: impl Display) -> Result<()> {
        let server = &self.stage.server;
        let before: Option<String> = server.variable(name)?;
        let before = before.unwrap_or_default();
        let is_number = before.parse::<u64>().is_ok();
        let before = if is_number {
            before
        } else {
            format!("'{before}'")
        };
        self.changed.borrow_mut().push((name, before));
        server.set_global(name, value)
    }

    /// The same for a setting that the peers run without.
    pub fn set_for_sluice(&self, name: &'static str, value: impl Display) -> Result<()> {
        if self.stage.contender.is_sluice() {
            self.set(name, value)?;
        }
        Ok(())
    }

    pub fn restore_settings(&self) -> Result<()> {
        let mut changed = self.changed.take().into_iter().rev();
        changed.try_for_each(|(name, value)| self.stage.server.set_global(name, value))
    }

    /// Ends every session that the turn has left, and waits until the server is idle.
    pub fn end(self) -> Result<()> {
        self.restore_settings()?;
        let server = &self.stage.server;
        wait_until("the turn's sessions have ended", || {
            let sessions: Vec<u64> = server.rows(
                "SELECT id FROM information_schema.PROCESSLIST WHERE id <> CONNECTION_ID() \
                 AND user NOT IN ('system user', 'event_scheduler')",
            )?;
            for id in &sessions {
                // It may have ended by itself. One that survives is found again.
                let _ = server.execute(&format!("KILL {id}"));
            }
            Ok(sessions.is_empty())
        })?;
        wait_until_quiet(server);
        Ok(())
    }
}

/// Connections that repeat a script in the background.
pub fn crowd(endpoint: &Endpoint, connections: usize, script: Script) -> Result<Background> {
    Ok(Load::connect(endpoint, connections)?.spawn(script, UNTIL_STOPPED))
}

/// Connections with `autocommit=0`, as many drivers open them.
pub fn without_autocommit(endpoint: &Endpoint, connections: usize) -> Result<Load> {
    let mut load = Load::connect(endpoint, 0)?;
    for mut client in Client::connect_many(endpoint, connections)? {
        client.execute("SET autocommit = 0")?;
        load.adopt(client)?;
    }
    Ok(load)
}

/// Hangs up. Statements that fail are cheap, so a crowd with errors was not the trouble meant.
pub fn disperse(crowd: Background) -> Result<()> {
    let errors = crowd.hang_up()?.errors;
    ensure!(errors.is_empty(), "statements failed: {errors:?}");
    Ok(())
}
