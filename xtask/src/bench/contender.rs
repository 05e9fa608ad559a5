//! The schedulers that are compared, and how a server is started with each.

use std::{env, fmt, process::Command};

use anyhow::{Context, Result, ensure};
use sluice_clients::Endpoint;
use sluice_harness::{Load, Server, ServerBuilder, ServerKind, workspace_root};

use super::{chosen_or_all, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// A thread for each connection
    Threads,
    /// The server's own pool, where it has one
    Vendor,
    Sluice,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(self))
    }
}

/// The options that both benchmarks share.
#[derive(Clone, clap::Args)]
pub struct Field {
    /// The servers to run
    #[arg(
        long = "server",
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "mariadb-10.11,mysql-9.7"
    )]
    pub servers: Vec<ServerKind>,

    /// The schedulers to compare [default: all]
    #[arg(long = "contender", value_name = "NAMES", value_delimiter = ',')]
    contenders: Vec<Contender>,

    /// A server option for Sluice alone, such as thread_pool_algorithm=0; may be repeated
    #[arg(long = "sluice-option", value_name = "NAME=VALUE")]
    pub sluice_options: Vec<String>,

    /// A server option for every contender, such as sync_binlog=0; may be repeated
    #[arg(long = "server-option", value_name = "NAME=VALUE")]
    pub server_options: Vec<String>,
}

impl Field {
    pub fn build_plugin_if_needed(&self) -> Result<()> {
        if chosen_or_all(&self.contenders).contains(&Contender::Sluice) {
            build_plugin()?;
        }
        Ok(())
    }

    pub fn contenders(&self, kind: ServerKind) -> Vec<Contender> {
        let mut contenders = chosen_or_all(&self.contenders);
        contenders.retain(|&contender| contender != Contender::Vendor || kind.has_vendor_pool());
        contenders.sort();
        contenders.dedup();
        contenders
    }

    /// Starts `server` under the contender's scheduler. The user's options override all others.
    pub fn start(&self, server: ServerBuilder, contender: Contender) -> Result<Server> {
        let (server, own_options) = match contender {
            Contender::Threads => (server, &[][..]),
            Contender::Vendor => (server.vendor_pool(), &[][..]),
            Contender::Sluice => (server.load(Load::AtStartup), &self.sluice_options[..]),
        };
        let options = self.server_options.iter().chain(own_options);
        let server = options
            .fold(server, |server, option| server.arg(format!("--{option}")))
            .start()?;
        if contender == Contender::Sluice {
            ensure_sluice_serves(&server)?;
        }
        Ok(server)
    }
}

/// A server with its stock settings, except for room for every connection.
pub fn roomy_server(kind: ServerKind) -> ServerBuilder {
    // The harness shrinks the redo log, which would make checkpoints the bottleneck of any writer.
    let redo_log = if kind.is_mariadb() {
        "innodb_log_file_size"
    } else {
        "innodb_redo_log_capacity"
    };
    Server::builder(kind)
        .option("max_connections", 10_000)
        .option(redo_log, "96M")
}

pub fn endpoint(server: &Server) -> Endpoint {
    Endpoint::local(server.port())
}

/// A server starts even if a plugin refuses to, and would then be measured under a false name.
pub fn ensure_sluice_serves(server: &Server) -> Result<()> {
    let serving = server.status_text("Threadpool_serving")?;
    ensure!(
        serving.as_deref() == Some("ON"),
        "Sluice is not serving:\n{}",
        server.error_log()
    );
    Ok(())
}

/// Builds the release library, unless `SLUICE_PLUGIN` names another.
pub fn build_plugin() -> Result<()> {
    if env::var_os("SLUICE_PLUGIN").is_none() {
        let status = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
            .args(["build", "--release", "--package", "sluice"])
            .current_dir(workspace_root())
            .status()
            .context("cannot run cargo")?;
        ensure!(status.success(), "the plugin did not build");
    }
    Ok(())
}
