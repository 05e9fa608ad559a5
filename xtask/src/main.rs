//! The project's commands: `cargo xtask --help`.

mod bench;
mod cargo;
mod clients;
mod demo;
mod error_log;
mod fetch;
mod mtr;
mod package;
mod selection;
mod soak;
mod supply;
mod test;
mod upstream;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and demonstrates Sluice. Installs nothing and leaves system services alone.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the plugin into a drowning scratch server, then name the bad query and cap it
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
    /// Run real client libraries under a backlog, and list what the last release build changes
    Clients(clients::Options),
    /// Run money transfers on the last release build amid kills, bad clients, changes and crashes
    Soak(soak::Options),
    /// Build a .deb, an .rpm and a .tar.gz that need only glibc 2.28, for x86-64 and arm64
    Package(package::Options),
    /// Install the last built packages and a clone in scratch directories, and run servers on them
    TestPackages(package::TestOptions),
    /// Check the licences and sources of all crates with cargo-deny
    Deny,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::Bench(args) => bench::run(&args),
        Task::Fetch(selection) => fetch::run(&selection),
        Task::Test(options) => test::run(&options),
        Task::Mtr(options) => mtr::run(&options),
        Task::Upstream(options) => upstream::run(&options),
        Task::Clients(options) => clients::run(&options),
        Task::Soak(options) => soak::run(&options),
        Task::Package(options) => package::run(&options),
        Task::TestPackages(options) => package::test(&options),
        Task::Deny => supply::check(),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_promised_command_and_flag_is_still_there() {
        let list = include_str!("../../tests/servers/promises/commands.txt");
        let mut root = Task::command();
        root.build();
        for line in list.lines().filter(|line| !line.starts_with('#')) {
            let mut command = &root;
            for word in line.split(' ') {
                let Some(flag) = word.strip_prefix("--") else {
                    command = command.find_subcommand(word).expect(line);
                    continue;
                };
                let is_known = command.get_arguments().any(|argument| {
                    let aliases = argument.get_all_aliases().unwrap_or_default();
                    argument.get_long() == Some(flag) || aliases.contains(&flag)
                });
                assert!(is_known, "{} has lost {word}", command.get_name());
            }
        }
    }
}
