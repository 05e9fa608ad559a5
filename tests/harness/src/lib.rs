//! Fetches stock MySQL and MariaDB builds and runs them in scratch directories.
//!
//! ```no_run
//! use sluice_harness::{Load, Server, ServerKind};
//!
//! # fn main() -> anyhow::Result<()> {
//! let server = Server::builder(ServerKind::MariaDb1011)
//!     .load(Load::Live)
//!     .option("max_connections", 2000)
//!     .start()?;
//! let _client = server.connect()?;
//! server.wait_for_status("Threadpool_connections", 1)?;
//! server.shutdown()
//! # }
//! ```

mod examples;
pub mod fetch;
mod kind;
mod paths;
mod port;
mod server;
mod valgrind;
mod wait;

pub use examples::galera_state_transfer;
pub use kind::{Family, ServerKind};
pub use mysql;
pub use paths::{plugin_library, target_dir, workspace_root};
pub use port::Port;
pub use server::{
    INSTALL_PLUGIN, Load, Server, ServerBuilder, Signal, UNINSTALL_PLUGIN, patched, take_error_logs,
};
pub use sluice_scratch::{Scratch, process};
pub use wait::{PATIENCE, wait_until};
