//! The thread pool. It knows no server: `host` says what it asks of one.
//!
//! **Nouns.** A *connection* belongs to a *group*, which has an epoll set, a scheduler and
//! *workers*. What a client sends is a *request*. Its *shape* is its user, schema and text without
//! literals, and a shape's *profile* is what it has lately cost. That puts the request in a *level*:
//! cheap, or one of four dear ones. A cheap request runs in one of the group's few *slots*.
//!
//! **One path.** A worker polls, reads each request ahead and hands it to the scheduler. It then
//! asks for the next request to run, runs it, and reports what that cost. A request that waits,
//! blocks or computes for long keeps its worker, and another worker takes the slot. The *monitor*
//! thread samples workers to notice that where the server does not say so.
//!
//! **The operator.** A request passes the operator's *caps* before it joins its group's queue. One
//! that has waited for a while is *reviewed*: shown to the server's tools, and *refused* if it is
//! cancelled or timed out. A refused statement still goes to the server, which fails it unrun.
//!
//! **Parts.** `sched` decides, and is pure. `runtime` acts: threads, epoll, the connections' states,
//! sleeping and waking. `metrics` reads both. Each imports only those before it.
//!
//! **Rejected.** Predicting from a connection's past fails when an application shares connections
//! among its statements. Feedback by CPU time alone misses a flood's first wave. Deadlines alone
//! become first come, first served under overload.
//!
//! `docs/scheduling.md` has the guarantees, and `docs/architecture.md` why no wake-up is lost.
#![forbid(unsafe_code)]

mod config;
mod host;
mod metrics;
mod runtime;
mod sched;
#[cfg(test)]
mod tests;
mod time;

use std::sync::Arc;

pub use config::Config;
pub use host::*;
pub use metrics::{
    ConnectionView, GroupView, Progress, RequestView, Totals, UsageView, WorkerView,
};
#[cfg(all(test, not(loom)))]
pub use runtime::effort::note_allocation;
pub use runtime::{Handle, MAX_GROUPS, Phase, begin_wait, end_wait, retire_this_thread};
pub use sched::{Capped, Counter, Limits, WorkerState};
pub use time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

use metrics::Reporter;
use runtime::Runtime;

#[derive(Clone)]
pub struct Pool(Arc<Runtime>);

impl Pool {
    /// Starts no thread and takes no connection until `set_serving`.
    pub fn new(host: Box<dyn Host>, system: Box<dyn System>) -> Self {
        let mut reporter = Reporter::starting_at(system.now());
        let report = Box::new(move |runtime: &Runtime| reporter.report_if_due(runtime));
        Self(Runtime::new(host, system, report))
    }

    /// A pool that is not serving keeps its connections, and its threads exit after the last.
    pub fn set_serving(&self, is_serving: bool) {
        self.0.set_serving(is_serving);
    }

    pub fn is_serving(&self) -> bool {
        self.0.is_serving()
    }

    pub fn takes_connections(&self) -> bool {
        self.0.takes_connections()
    }

    pub fn config(&self) -> Config {
        self.0.host.config()
    }

    /// Takes a new client and has it logged in. On `false` no session was made, and the client
    /// is still the caller's.
    #[must_use]
    pub fn admit(&self, session: impl FnOnce(Handle) -> Box<dyn Session>) -> bool {
        let connection = runtime::enrol(&self.0, session);
        connection
            .map(|connection| runtime::queue_login(&self.0, connection))
            .is_some()
    }

    /// Takes a session that is logged in and between two commands. `move_in` makes it ours, on the
    /// calling thread. On `false` neither function was called.
    #[must_use]
    pub fn adopt(
        &self,
        session: impl FnOnce(Handle) -> Box<dyn Session>,
        has_request: bool,
        move_in: impl FnOnce() -> Idle,
    ) -> bool {
        runtime::enrol(&self.0, session)
            .map(|connection| runtime::take_in(&self.0, &connection, has_request, move_in))
            .is_some()
    }

    /// Gives the idle sessions to the successor, if there is one.
    pub fn give_parked(&self) {
        runtime::give_parked(&self.0);
    }

    /// The server has marked the session killed: have a worker close it, ahead of any queue.
    pub fn kill(&self, handle: &Handle) {
        runtime::kill(&self.0, handle);
    }

    /// A suspended command can go on. Never blocks on the worker that is suspending it.
    pub fn resume(&self, handle: &Handle) {
        runtime::resume(&self.0, handle);
    }

    /// Takes effect at once, also on what is running or queued.
    pub fn set_limits(&self, limits: Limits) {
        runtime::set_limits(&self.0, limits);
    }

    /// Runs `body`, and on a panic logs it and stops taking connections.
    pub fn catch_panic<R>(&self, body: impl FnOnce() -> R) -> Option<R> {
        self.0.catch_panic(body)
    }

    pub fn connections(&self) -> usize {
        self.0.registry.len()
    }

    pub fn login_threads(&self) -> usize {
        self.0.logins.threads()
    }

    pub fn totals(&self) -> Totals<'_> {
        Totals(&self.0)
    }

    /// In order: the groups that take connections, and any that a resize has left over.
    pub fn group_views(&self) -> Vec<GroupView> {
        metrics::groups(&self.0)
    }

    /// In the order of their groups and numbers.
    pub fn worker_views(&self) -> Vec<WorkerView> {
        metrics::workers(&self.0)
    }

    /// In the order of their numbers.
    pub fn connection_views(&self) -> Vec<ConnectionView> {
        metrics::connections(&self.0)
    }

    pub fn request_views(&self) -> Vec<RequestView> {
        metrics::requests(&self.0)
    }

    pub fn shape_views(&self) -> Vec<UsageView> {
        metrics::shapes(&self.0)
    }

    pub fn user_views(&self) -> Vec<UsageView> {
        metrics::users(&self.0)
    }
}
