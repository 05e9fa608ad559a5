//! The project's commands: `cargo xtask --help`.

mod bench;
mod demo;
mod error_log;
mod fetch;
mod mtr;
mod selection;
mod soak;
mod test;
mod upstream;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and demonstrates Sluice. Installs nothing and leaves system services alone.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the plugin into a loaded scratch server, and compare before and after
    Demo(demo::Options),
    /// Compare Sluice with a thread per connection and with the server's own pool
    Bench(Box<bench::Args>),
    /// Unpack the servers and tools that the tests use under target/servers
    Fetch(selection::Selection),
    /// Run every check: format, lints, unit, loom, ABI and real-server tests, mysql-test-run, a soak
    Test(test::Options),
    /// Run only the suite in mysql-test/, against the last release build
    Mtr(mtr::Options),
    /// Run the servers' own test suites with the last release build, and list what it changes
    Upstream(upstream::Options),
    /// Run money transfers on the last release build amid kills, bad clients, changes and crashes
    Soak(soak::Options),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::Bench(args) => bench::run(&args),
        Task::Fetch(selection) => fetch::run(&selection),
        Task::Test(options) => test::run(&options),
        Task::Mtr(options) => mtr::run(&options),
        Task::Upstream(options) => upstream::run(&options),
        Task::Soak(options) => soak::run(&options),
    }
}
