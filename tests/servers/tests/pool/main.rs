//! The plugin in real servers: how it loads, what clients see, and what its variables do.

mod accounting;
mod commit;
mod harness;
mod kill;
mod loading;
mod protocol;
mod refusal;
mod scale;
mod scheduling;
mod session;
mod shutdown;
mod support;
mod timeouts;
mod uninstall;
mod variables;

use std::process::ExitCode;

fn main() -> ExitCode {
    if support::without_plugin() {
        eprintln!("SLUICE_WITHOUT_PLUGIN is set: this run says nothing about the plugin");
    }
    sluice_server_tests::run(&[
        // The longest come first, so that none of them runs alone at the end.
        scale::CASES,
        timeouts::CASES,
        commit::CASES,
        loading::CASES,
        uninstall::CASES,
        refusal::CASES,
        protocol::CASES,
        session::CASES,
        kill::CASES,
        accounting::CASES,
        variables::CASES,
        scheduling::CASES,
        shutdown::CASES,
        harness::CASES,
    ])
}
