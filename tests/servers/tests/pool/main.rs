//! The plugin in real servers: how it loads, what clients see, and what its variables do.

mod accounting;
mod accounts;
mod acknowledgements;
mod adoption;
mod batches;
mod caps;
mod check;
mod clusters;
mod commit;
mod counters;
mod faults;
mod harness;
mod instruments;
mod isolation;
mod kill;
mod loading;
mod monitoring;
mod packaging;
mod parallel;
mod promises;
mod protocol;
mod queue;
mod refusal;
mod scale;
mod scheduling;
mod session;
mod settings;
mod shapes;
mod shipped;
mod shutdown;
mod support;
mod tables;
mod timeouts;
mod toolkit;
mod uninstall;
mod upgrade;
mod variables;

use std::process::ExitCode;

fn main() -> ExitCode {
    if support::without_plugin() {
        eprintln!("SLUICE_WITHOUT_PLUGIN is set: this run says nothing about the plugin");
    }
    sluice_server_tests::run(&[
        // The longest come first, so that none of them runs alone at the end.
        shipped::CASES,
        packaging::CASES,
        check::CASES,
        clusters::CASES,
        scale::CASES,
        parallel::CASES,
        adoption::CASES,
        upgrade::CASES,
        faults::CASES,
        toolkit::CASES,
        queue::CASES,
        caps::CASES,
        timeouts::CASES,
        commit::CASES,
        loading::CASES,
        uninstall::CASES,
        refusal::CASES,
        protocol::CASES,
        batches::CASES,
        acknowledgements::CASES,
        session::CASES,
        kill::CASES,
        accounting::CASES,
        instruments::CASES,
        variables::CASES,
        settings::CASES,
        accounts::CASES,
        promises::CASES,
        counters::CASES,
        tables::CASES,
        monitoring::CASES,
        isolation::CASES,
        scheduling::CASES,
        shapes::CASES,
        shutdown::CASES,
        harness::CASES,
    ])
}
