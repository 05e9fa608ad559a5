//! The project's commands: `cargo xtask --help`.

mod fetch;
mod selection;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and demonstrates Sluice. Installs nothing and leaves system services alone.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Unpack the servers and tools that the tests use under target/servers
    Fetch(selection::Selection),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Fetch(selection) => fetch::run(&selection),
    }
}
