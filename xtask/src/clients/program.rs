//! Runs a client program, which may fail or hang.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use sluice_harness::{Server, process::spawn_tied};

const LONGEST_RUN: Duration = Duration::from_secs(300);

pub struct Ending {
    pub succeeded: bool,
    /// Such as `exit status: 1`.
    pub status: String,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` in `dir`. A client library's defaults lead to `server`, and its option files
/// in the home directory are out of reach.
pub fn run(mut command: Command, server: &Server, dir: &Path) -> Result<Ending> {
    let (stdout, stderr) = (dir.join("stdout"), dir.join("stderr"));
    command
        .current_dir(dir)
        .env("HOME", dir)
        .env("MYSQL_HOST", server.address().ip().to_string())
        .env("MYSQL_TCP_PORT", server.port().to_string())
        .env("MYSQL_UNIX_PORT", server.socket())
        .env_remove("MYSQL_PWD")
        .stdin(Stdio::null())
        .stdout(File::create(&stdout)?)
        .stderr(File::create(&stderr)?);
    let (mut child, started) = (spawn_tied(command)?, Instant::now());
    while child.try_wait()?.is_none() && started.elapsed() < LONGEST_RUN {
        thread::sleep(Duration::from_millis(5));
    }
    let status = child.try_wait()?;
    child.kill()?;
    child.wait()?;
    let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Ending {
        succeeded: status.is_some_and(|status| status.success()),
        status: status.map_or("hung".into(), |status| status.to_string()),
        stdout: text(stdout)?,
        stderr: text(stderr)?,
    })
}
