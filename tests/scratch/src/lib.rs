//! Child processes and directories that never outlive this process. `sluice-check` ships with them.

pub mod process;
mod scratch;

pub use scratch::Scratch;
