//! The plugin in real servers.

mod harness;

use std::process::ExitCode;

fn main() -> ExitCode {
    sluice_server_tests::run(&[harness::CASES])
}
