//! Decides what runs when. Events and a time go in, decisions come out, and nothing here waits,
//! reads a clock or calls the system. So the simulator in `sim` runs the same code as a server.
//!
//! The pool has one set of `caps`, which a request passes first. Each group has one [`Scheduler`], and every request takes one path through it:
//!
//! 1. **Classify.** `profile` predicts its cost from its shape, which gives its level. `gate` says
//!    what else may hold it back. `turns` gives it a place in the order, and `backlog` keeps it.
//! 2. **Admit.** The next to start is the first in the order whose gates are open.
//! 3. **Run.** A cheap request takes a slot, and loses it when it waits, is seen blocked or uses
//!    its quantum: see `workers`, `sampling` and `slots`. Dear and sleeping ones start without.
//! 4. **Charge.** What its `job` did goes into its shape's profile and its connection's `account`.

mod account;
mod backlog;
mod batch;
mod caps;
mod context;
mod counters;
mod gate;
mod idleness;
mod job;
mod patience;
mod profile;
mod queue;
mod request;
mod sampling;
mod scheduler;
#[cfg(all(test, not(loom)))]
mod sim;
mod slots;
pub mod tuning;
mod turns;
mod workers;

pub use account::Account;
pub use backlog::{Levels, Queued};
pub use caps::{Capped, Caps, Limits, Place};
pub use context::{Context, Load};
pub use counters::{Counter, Counters};
pub use job::Usage;
pub use patience::timeout;
pub use request::{Request, Work};
pub use sampling::{Sample, SampleOrder};
pub use scheduler::{Scheduler, Start, Step, Wake, needs_help};
pub use workers::{Counts, WorkerState};
