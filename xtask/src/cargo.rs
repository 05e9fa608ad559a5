//! Runs Cargo and other tools in the workspace, with their output shown.

use std::{env, process::Command};

use anyhow::{Result, ensure};
use sluice_harness::{process, workspace_root};

pub fn cargo_command(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments.split(' '));
    // `cargo run` describes xtask's package in these. Build scripts that watch them would be
    // rerun at every change between a build from here and one from a shell.
    for (name, _) in env::vars_os() {
        let describes_xtask = ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix));
        if describes_xtask {
            command.env_remove(name);
        }
    }
    command
}

pub fn cargo(arguments: &str) -> Result<()> {
    execute(cargo_command(arguments))
}

pub fn execute(mut command: Command) -> Result<()> {
    command.current_dir(workspace_root());
    let status = process::spawn_tied(command)?.wait()?;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}
