//! Clients for tests and benchmarks: a raw protocol client that can misbehave on purpose, and a
//! load generator that drives thousands of connections from one thread.

mod churn;
mod load;
mod replication;
pub mod trouble;
mod wire;
mod workload;

pub use churn::Churn;
pub use load::{
    Background, Cue, Fleet, Latencies, Load, Pace, Plan, Report, Script, Statement, Visitors,
    allow_many_sockets,
};
pub use replication::Replication;
pub use wire::{
    Client, DumpFrom, Endpoint, Prepared, Reply, Row, SecondHalf, ServerError, Transport,
    Unfinished,
};
pub use workload::Table;

/// The result of a joined thread. Its panic becomes the caller's.
fn joined<T>(outcome: std::thread::Result<T>) -> T {
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
