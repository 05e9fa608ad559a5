//! A running server: its start, restart and end.

mod builder;
mod datadir;
mod descriptors;
mod releases;
mod sql;
mod threads;

use std::{
    cell::RefCell,
    fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ExitStatus},
    sync::Mutex,
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, kill_process};

pub use builder::{Load, ServerBuilder};
pub use releases::patched;
pub use rustix::process::Signal;
pub use sql::{INSTALL_PLUGIN, UNINSTALL_PLUGIN};

use crate::{Family, Scratch, ServerKind, fetch::Installation, port::Port, process, wait_until};

/// Enough for a crash report with its stack trace.
const LOG_LINES_REPORTED: usize = 80;

thread_local! {
    static ERROR_LOGS: RefCell<String> = const { RefCell::new(String::new()) };
}

/// The ends of the error logs of the servers dropped on this thread since the last call, for a
/// test runner to add to a failure. A server dropped by a panic prints its log instead.
pub fn take_error_logs() -> String {
    ERROR_LOGS.take()
}

/// A server on the loopback interface, in a scratch directory. Dropping it kills it and removes
/// the directory; [`Server::shutdown`] ends it in good order first.
pub struct Server {
    config: ServerBuilder,
    installation: Installation,
    process: Child,
    /// Reads status through the admin port, so looking neither waits for the pool nor counts in it.
    monitor: Mutex<Option<mysql::Conn>>,
    port: Port,
    admin_port: Port,
    scratch: Scratch,
}

impl Server {
    pub fn builder(kind: ServerKind) -> ServerBuilder {
        ServerBuilder::new(kind)
    }

    fn launch(
        config: ServerBuilder,
        installation: Installation,
        scratch: Scratch,
        port: Port,
        admin_port: Port,
    ) -> Result<Self> {
        let mut server = Self {
            process: spawn(&config, &installation, scratch.path())?,
            config,
            installation,
            monitor: Mutex::new(None),
            port,
            admin_port,
            scratch,
        };
        server.wait_until_ready()?;
        Ok(server)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        wait_until("the server answers", || {
            if let Some(status) = self.process.try_wait()? {
                bail!("it ended with {status}");
            }
            // Only a server that holds its ports writes this file, so it is ours that answers.
            Ok(self.dir().join("pid").exists() && self.open_monitor().is_ok())
        })
        .with_context(|| self.error_log_tail())
    }

    pub fn kind(&self) -> ServerKind {
        self.config.kind
    }

    pub fn family(&self) -> Family {
        self.kind().family()
    }

    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Where clients connect, as `root` without a password. There is an empty database `test`.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port()).into()
    }

    /// MySQL's `admin_port` or MariaDB's `extra_port`. A server with neither has its usual one.
    pub fn admin_address(&self) -> SocketAddr {
        if !self.kind().has_admin_port() {
            return self.address();
        }
        (Ipv4Addr::LOCALHOST, self.admin_port.number).into()
    }

    pub fn socket(&self) -> PathBuf {
        self.dir().join("socket")
    }

    /// The scratch directory: `my.cnf`, `error.log`, `data/`, `plugin/` and `tmp/`.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// All that the server has logged, over all its restarts.
    pub fn error_log(&self) -> String {
        let log = fs::read(self.dir().join("error.log")).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    fn error_log_tail(&self) -> String {
        let log = self.error_log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_REPORTED)..].join("\n");
        format!("---- error log of {} ----\n{tail}\n", self.kind())
    }

    /// Asks the server to shut down, as a service manager would, and checks for exit code 0.
    pub fn shutdown(mut self) -> Result<()> {
        self.stop()
    }

    /// As [`Server::shutdown`], but keeps the directory, for [`Server::start_again`].
    pub fn stop(&mut self) -> Result<()> {
        self.close_monitor();
        if let Some(status) = self.process.try_wait()? {
            bail!("the server had already ended, with {status}");
        }
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        self.wait_for_exit()
    }

    /// Waits for the end of a server that was sent `SHUTDOWN`, and checks for exit code 0.
    pub fn wait_for_exit(&mut self) -> Result<()> {
        wait_until("the server exits", || Ok(self.exit_status()?.is_some()))?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the server ended with {status}");
        crate::valgrind::check_report(self.dir())
    }

    /// Sends a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }

    /// `None` while the server runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.process.try_wait()?)
    }

    /// Starts a stopped server with the same data, options and ports.
    pub fn start_again(&mut self) -> Result<()> {
        ensure!(self.exit_status()?.is_some(), "the server still runs");
        self.process = spawn(&self.config, &self.installation, self.dir())?;
        self.wait_until_ready()
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start_again()
    }
}

fn spawn(config: &ServerBuilder, installation: &Installation, dir: &Path) -> Result<Child> {
    let mut command = config.command(installation, dir)?;
    // Ctrl-C is for us alone; the server then ends because we do.
    if config.own_session {
        process::start_session(&mut command);
    } else {
        command.process_group(0);
    }
    process::spawn_tied(command)
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.error_log_tail();
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            eprintln!("{log}");
        } else {
            ERROR_LOGS.with_borrow_mut(|logs| logs.push_str(&log));
        }
    }
}
