//! The ways in which thread pools stall, none of which may happen to this one.
//!
//! The tests check answers and counts, and leave timing to `cargo xtask bench stalls`. With
//! `SLUICE_FULL_SIZE=1` the repetitive ones run at full size, which takes many minutes.

mod classic;
mod cpus;
mod fixture;
mod limits;
mod logins;
mod long_statements;
mod network;
mod priority;
mod replication;
mod shutdown;
mod waits;

use std::process::ExitCode;

fn main() -> ExitCode {
    sluice_server_tests::run(&[
        long_statements::CASES,
        replication::CASES,
        shutdown::CASES,
        logins::CASES,
        network::CASES,
        waits::CASES,
        limits::CASES,
        priority::CASES,
        classic::CASES,
        cpus::CASES,
    ])
}
