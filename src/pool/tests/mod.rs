//! The pool against a fake server: the runtime on a fake clock, and races under loom. The
//! simulator in `sched` tests what runs when under load.

#[cfg(not(loom))]
mod batches;
mod fake_server;
mod fake_system;
#[cfg(not(loom))]
mod faults;
#[cfg(not(loom))]
pub mod jitter;
#[cfg(not(loom))]
mod limits;
#[cfg(loom)]
mod models;
#[cfg(not(loom))]
mod moving;
#[cfg(not(loom))]
mod random;
#[cfg(not(loom))]
mod rig;
#[cfg(not(loom))]
mod scale;
#[cfg(not(loom))]
mod scheduling;
#[cfg(not(loom))]
mod settings;

#[cfg(not(loom))]
pub use fake_server::DEFAULTS;
