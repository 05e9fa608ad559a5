//! The schedulers that are compared, and how a server is started with each.

use std::{env, fmt, path::PathBuf, process::Command, str::FromStr};

use anyhow::{Context, Result, ensure};
use sluice_clients::Endpoint;
use sluice_harness::{Load, Server, ServerBuilder, ServerKind, workspace_root};

use super::chosen_or_all;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Scheduler {
    /// A thread for each connection
    Threads,
    /// The server's own pool, where it has one
    Vendor,
    /// Every --library, or without one this workspace's build
    Sluice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Threads,
    Vendor,
    /// A build of the plugin, and its place among the `--library` options.
    Sluice {
        place: usize,
        name: &'static str,
    },
}

impl Contender {
    /// The only build in a run without `--library`.
    pub const SLUICE: Self = Self::Sluice {
        place: 0,
        name: "sluice",
    };

    pub fn is_sluice(self) -> bool {
        matches!(self, Self::Sluice { .. })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Threads => "threads",
            Self::Vendor => "vendor",
            Self::Sluice { name, .. } => name,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl serde::Serialize for Contender {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Library {
    name: &'static str,
    /// `None` for this workspace's build.
    path: Option<PathBuf>,
}

impl FromStr for Library {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, path) = match text.split_once('=') {
            Some((name, path)) => (name, Some(PathBuf::from(path))),
            None => (text, None),
        };
        // Otherwise a bare path would be taken for a name, and another build measured under it.
        ensure!(
            !name.is_empty() && !name.contains('/') && !name.ends_with(".so"),
            "give the library a name, as in old=/path/to/sluice.so"
        );
        ensure!(
            path.as_ref().is_none_or(|path| path.is_file()),
            "no such file"
        );
        // Leaked, so that a contender stays a plain value that knows its name.
        Ok(Self {
            name: name.to_owned().leak(),
            path,
        })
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
    schedulers: Vec<Scheduler>,

    /// A build of Sluice to enter under a name of its own; may be repeated. A name without a path
    /// is this workspace's build
    #[arg(long = "library", value_name = "NAME[=PATH]")]
    pub libraries: Vec<Library>,

    /// A server option for Sluice alone, such as thread_pool_algorithm=0; may be repeated
    #[arg(long = "sluice-option", value_name = "NAME=VALUE")]
    pub sluice_options: Vec<String>,

    /// A server option for every contender, such as sync_binlog=0; may be repeated
    #[arg(long = "server-option", value_name = "NAME=VALUE")]
    pub server_options: Vec<String>,
}

impl Field {
    /// Checks the libraries' names, and builds the plugin if a contender needs it.
    pub fn prepare(&self) -> Result<()> {
        let mut names = vec![Contender::Threads.name(), Contender::Vendor.name()];
        for Library { name, .. } in &self.libraries {
            ensure!(!names.contains(name), "two contenders are named {name}");
            names.push(name);
        }
        let has_own_build =
            self.libraries.is_empty() || self.libraries.iter().any(|it| it.path.is_none());
        if has_own_build && self.includes(Scheduler::Sluice) {
            build_plugin()?;
        }
        Ok(())
    }

    fn includes(&self, scheduler: Scheduler) -> bool {
        chosen_or_all(&self.schedulers).contains(&scheduler)
    }

    pub fn contenders(&self, kind: ServerKind) -> Vec<Contender> {
        let mut contenders = Vec::new();
        if self.includes(Scheduler::Threads) {
            contenders.push(Contender::Threads);
        }
        if self.includes(Scheduler::Vendor) && kind.has_vendor_pool() {
            contenders.push(Contender::Vendor);
        }
        if self.includes(Scheduler::Sluice) {
            let builds = self.libraries.iter().enumerate();
            contenders.extend(builds.map(|(place, it)| Contender::Sluice {
                place,
                name: it.name,
            }));
            contenders.extend(self.libraries.is_empty().then_some(Contender::SLUICE));
        }
        contenders
    }

    /// Starts `server` under the contender's scheduler. The user's options override all others.
    pub fn start(&self, server: ServerBuilder, contender: Contender) -> Result<Server> {
        let (server, own_options) = match contender {
            Contender::Threads => (server, &[][..]),
            Contender::Vendor => (server.vendor_pool(), &[][..]),
            Contender::Sluice { place, .. } => {
                let server = match self.libraries.get(place).and_then(|it| it.path.as_ref()) {
                    Some(path) => server.library(path),
                    None => server,
                };
                (server.load(Load::AtStartup), &self.sluice_options[..])
            }
        };
        let options = self.server_options.iter().chain(own_options);
        let server = options
            .fold(server, |server, option| server.arg(format!("--{option}")))
            .start()?;
        if contender.is_sluice() {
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
