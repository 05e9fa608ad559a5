//! The pool against a fake server: policy on a fake clock, and races under loom.

#[cfg(not(loom))]
mod alarm;
#[cfg(not(loom))]
mod batches;
#[cfg(not(loom))]
mod commits;
mod fake_server;
mod fake_system;
#[cfg(not(loom))]
mod faults;
#[cfg(not(loom))]
mod floods;
#[cfg(loom)]
mod models;
#[cfg(not(loom))]
mod policy;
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
mod stays;
#[cfg(not(loom))]
mod surges;
