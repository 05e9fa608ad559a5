//! Connecting to a server, and reading its state by SQL.

use std::sync::{MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use mysql::{
    Conn, OptsBuilder,
    prelude::{FromRow, Queryable},
};

use super::Server;
use crate::{PATIENCE, wait_until};

pub const INSTALL_PLUGIN: &str = "INSTALL PLUGIN thread_pool SONAME 'sluice.so'";
pub const UNINSTALL_PLUGIN: &str = "UNINSTALL PLUGIN thread_pool";

impl Server {
    /// Options for `root` over TCP in the database `test`. A hung server gives an error.
    pub fn connect_options(&self) -> OptsBuilder {
        OptsBuilder::new()
            .ip_or_hostname(Some(self.address().ip().to_string()))
            .tcp_port(self.port())
            .prefer_socket(false)
            .user(Some("root"))
            .db_name(Some("test"))
            .read_timeout(Some(PATIENCE))
            .write_timeout(Some(PATIENCE))
    }

    pub fn connect(&self) -> Result<Conn> {
        Ok(Conn::new(self.connect_options())?)
    }

    pub fn connect_by_socket(&self) -> Result<Conn> {
        let socket = self.socket().to_string_lossy().into_owned();
        Ok(Conn::new(self.connect_options().socket(Some(socket)))?)
    }

    /// Connects to the port that no thread pool serves.
    pub fn connect_admin(&self) -> Result<Conn> {
        let port = self.admin_address().port();
        Ok(Conn::new(self.connect_options().tcp_port(port))?)
    }

    fn lock_monitor(&self) -> MutexGuard<'_, Option<Conn>> {
        self.monitor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn open_monitor(&self) -> Result<()> {
        let mut monitor = self.connect_admin()?;
        monitor.query_drop("SET SESSION wait_timeout = 86400")?;
        *self.lock_monitor() = Some(monitor);
        Ok(())
    }

    pub(super) fn close_monitor(&self) {
        self.lock_monitor().take();
    }

    /// Runs `sql` on the harness's own connection to the admin port, as do all methods below.
    pub fn rows<T: FromRow>(&self, sql: &str) -> Result<Vec<T>> {
        let mut monitor = self.lock_monitor();
        let monitor = monitor.as_mut().context("the server is stopped")?;
        monitor.query(sql).with_context(|| sql.to_owned())
    }

    /// The first row of the result.
    pub fn value<T: FromRow>(&self, sql: &str) -> Result<T> {
        let first = self.rows(sql)?.into_iter().next();
        first.with_context(|| format!("no row from {sql}"))
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.rows::<mysql::Row>(sql).map(drop)
    }

    pub fn install_plugin(&self) -> Result<()> {
        self.execute(INSTALL_PLUGIN)
    }

    pub fn uninstall_plugin(&self) -> Result<()> {
        self.execute(UNINSTALL_PLUGIN)
    }

    /// Gives the shim one of the orders that `examples/shim.rs` lists.
    pub fn shim(&self, order: &str, argument: i64) -> Result<()> {
        let outcome: i64 = self.value(&format!("SELECT shim('{order}', {argument})"))?;
        ensure!(outcome >= 0, "the shim cannot {order}");
        Ok(())
    }

    /// A global status variable, or `None` if the server has none of that name.
    pub fn status_text(&self, name: &str) -> Result<Option<String>> {
        let rows: Vec<(String, String)> =
            self.rows(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))?;
        Ok(rows.into_iter().next().map(|(_, value)| value))
    }

    /// A numeric global status variable.
    pub fn status(&self, name: &str) -> Result<u64> {
        let text = self.status_text(name)?;
        let text = text.with_context(|| format!("the server has no status {name}"))?;
        text.parse().with_context(|| format!("{name} is {text:?}"))
    }

    pub fn wait_for_status(&self, name: &str, expected: u64) -> Result<()> {
        let mut last = None;
        wait_until(&format!("{name} is {expected}"), || {
            Ok(*last.insert(self.status(name)?) == expected)
        })
        .with_context(|| format!("{name} was last {last:?}"))
    }

    /// A global system variable.
    pub fn variable<T: FromRow>(&self, name: &str) -> Result<T> {
        self.value(&format!("SELECT @@GLOBAL.{name}"))
    }

    /// `SET GLOBAL`; `value` is SQL.
    pub fn set_global(&self, name: &str, value: impl std::fmt::Display) -> Result<()> {
        self.execute(&format!("SET GLOBAL {name} = {value}"))
    }
}
