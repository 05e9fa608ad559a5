//! The scratch server.

use std::{
    fs,
    os::unix::{fs::symlink, net::SocketAddr},
    path::Path,
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use sluice_clients::{Client, Endpoint};
use sluice_scratch::Scratch;

use crate::{
    datadir,
    program::{Process, Program, read_log, tail, wait_until},
    tls,
};

/// Dropping it kills the server, and then removes its directory.
pub struct Server {
    process: Process,
    scratch: Scratch,
    pub endpoint: Endpoint,
    pub is_mariadb: bool,
    /// The names of the variables that the user has set.
    pub settings: Vec<String>,
}

impl Server {
    /// Starts it without the plugin, and waits until it answers.
    pub fn start(
        program: &Program,
        library: &Path,
        settings: &[(String, String)],
        patience: Duration,
    ) -> Result<Self> {
        let scratch = Scratch::new()?;
        let dir = &scratch.path().canonicalize()?;
        SocketAddr::from_pathname(dir.join("socket"))
            .context("TMPDIR is too long for the path of a socket")?;
        datadir::create(program, dir, patience)?;
        // Not a copy, since TMPDIR is often mounted noexec.
        symlink(library, dir.join("plugin/sluice.so"))?;
        fs::write(dir.join("log"), "")?;

        let mut command = program.command(dir)?;
        command.arg("--max-connections=500");
        if tls::is_available() {
            tls::set_up(dir)?;
            command.arg(format!("--ssl-cert={}/cert.pem", dir.display()));
            command.arg(format!("--ssl-key={}/key.pem", dir.display()));
        }
        for (name, value) in settings {
            command.arg(format!("--loose-{name}={value}"));
        }
        let mut server = Self {
            process: Process::spawn(command)?,
            endpoint: Endpoint {
                socket: Some(dir.join("socket")),
                timeout: patience,
                ..Endpoint::local(0)
            },
            is_mariadb: program.is_mariadb(),
            settings: settings.iter().map(|(name, _)| name.clone()).collect(),
            scratch,
        };
        let ready = wait_until("it answers", patience, || match server.exit_status() {
            Some(status) => bail!("it ended with {status}"),
            None => Ok(Client::connect(&server.endpoint)
                .and_then(Client::quit)
                .is_ok()),
        });
        match ready {
            Ok(()) => Ok(server),
            Err(error) => bail!("{error:#}\n{}", tail(&server.log())),
        }
    }

    pub fn log(&self) -> String {
        read_log(self.scratch.path())
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.0.try_wait().ok().flatten()
    }

    pub fn wait_for_exit(&mut self, patience: Duration) -> Result<ExitStatus> {
        self.process.wait(patience)
    }

    /// Asks it to shut down, as a service manager would.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        // Once it has been waited for, its id may be another's.
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.process.0), Signal::TERM)?;
        }
        self.wait_for_exit(self.endpoint.timeout)
    }
}
