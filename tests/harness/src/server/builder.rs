//! What to start, and the scratch directory and option file that follow from it.

use std::{
    ffi::OsString,
    fmt::Display,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};

use super::{Server, datadir};
use crate::{
    Family, Scratch, ServerKind, examples,
    fetch::{self, Installation},
    plugin_library,
    port::Port,
    process, valgrind,
};

const SHIM: &str = "shim.so";

/// How the plugin gets into the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    /// It does not, until [`Server::install_plugin`].
    #[default]
    NotLoaded,
    /// By `INSTALL PLUGIN`, once the server is up.
    Live,
    /// By `--plugin-load-add`.
    AtStartup,
}

/// Describes a server to start; see [`Server::builder`].
#[derive(Clone, Debug)]
pub struct ServerBuilder {
    pub(super) kind: ServerKind,
    load: Load,
    library: Option<PathBuf>,
    pub(super) own_session: bool,
    vendor_pool: bool,
    tls: bool,
    shim: bool,
    without_sys_nice: bool,
    cpus: Vec<usize>,
    arguments: Vec<String>,
    environment: Vec<(String, OsString)>,
}

impl ServerBuilder {
    pub(super) fn new(kind: ServerKind) -> Self {
        Self {
            kind,
            load: Load::default(),
            library: None,
            own_session: false,
            vendor_pool: false,
            tls: false,
            shim: false,
            without_sys_nice: false,
            cpus: Vec::new(),
            arguments: Vec::new(),
            environment: Vec::new(),
        }
    }

    pub fn load(mut self, load: Load) -> Self {
        self.load = load;
        self
    }

    /// Uses this build of the plugin in place of [`plugin_library`].
    pub fn library(mut self, path: impl Into<PathBuf>) -> Self {
        self.library = Some(path.into());
        self
    }

    /// Starts the server in a process session of its own, as a daemon is. The kernel shares CPU
    /// time among sessions first, so that its runnable threads then cannot starve its clients.
    pub fn own_session(mut self) -> Self {
        self.own_session = true;
        self
    }

    /// Adds `--name=value`, which overrides the harness's own setting.
    pub fn option(self, name: &str, value: impl Display) -> Self {
        self.arg(format!("--{name}={value}"))
    }

    /// Adds a command-line argument, such as `--skip-log-bin`.
    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Sets an environment variable for the server.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Turns on the server's own thread pool; see [`ServerKind::has_vendor_pool`].
    pub fn vendor_pool(mut self) -> Self {
        self.vendor_pool = true;
        self
    }

    /// Offers TLS, with a self-signed certificate. MySQL does so in any case.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Loads the library that makes system calls fail; see [`Server::shim`].
    pub fn shim(mut self) -> Self {
        self.shim = true;
        self
    }

    /// Withholds `CAP_SYS_NICE` from a server that runs as root, as a container does.
    pub fn without_sys_nice(mut self) -> Self {
        self.without_sys_nice = true;
        self
    }

    /// Keeps the server on the given CPUs; see [`process::allowed_cpus`].
    pub fn pin_to_cpus(mut self, cpus: &[usize]) -> Self {
        self.cpus = cpus.to_vec();
        self
    }

    /// Fetches the server if need be, starts it, and waits until it answers.
    pub fn start(self) -> Result<Server> {
        ensure!(
            !self.vendor_pool || self.kind.has_vendor_pool(),
            "{} has no thread pool of its own",
            self.kind
        );
        process::raise_descriptor_limit()?;
        let installation = fetch::server(self.kind)?;
        let scratch = Scratch::new()?;
        let dir = scratch.path();
        let (port, admin_port) = (Port::reserve()?, Port::reserve()?);
        datadir::create(&installation, &dir.join("data"))?;
        self.fill_plugin_dir(&installation, &dir.join("plugin"))?;
        fs::create_dir(dir.join("tmp"))?;
        let options = self.option_file(&installation, dir, port.number, admin_port.number);
        fs::write(dir.join("my.cnf"), options)?;

        let (load, has_shim) = (self.load, self.shim);
        let server = Server::launch(self, installation, scratch, port, admin_port)?;
        if has_shim {
            server.execute(&format!(
                "CREATE FUNCTION shim RETURNS INTEGER SONAME '{SHIM}'"
            ))?;
        }
        if load == Load::Live {
            server.install_plugin()?;
        }
        Ok(server)
    }

    fn fill_plugin_dir(&self, installation: &Installation, dir: &Path) -> Result<()> {
        fs::create_dir(dir)?;
        match self.library.clone().map_or_else(plugin_library, Ok) {
            // A copy, because a rebuild must not change the file under a running server.
            Ok(library) => drop(fs::copy(library, dir.join("sluice.so"))?),
            Err(_) if self.load == Load::NotLoaded => {}
            Err(missing) => return Err(missing),
        }
        if self.shim {
            fs::copy(examples::shim()?, dir.join(SHIM))?;
        }
        if let Some(stock_plugins) = installation.plugin_dir() {
            for plugin in fs::read_dir(stock_plugins)? {
                let plugin = plugin?;
                if plugin.file_name() != "sluice.so" {
                    symlink(plugin.path(), dir.join(plugin.file_name()))?;
                }
            }
        }
        Ok(())
    }

    fn option_file(
        &self,
        installation: &Installation,
        dir: &Path,
        port: u16,
        admin_port: u16,
    ) -> String {
        let (basedir, dir) = (installation.basedir.display(), dir.display());
        let family = self.kind.family();
        let mut lines = vec![
            "[mysqld]".to_owned(),
            format!("basedir={basedir}"),
            format!("datadir={dir}/data"),
            format!("plugin_dir={dir}/plugin"),
            format!("tmpdir={dir}/tmp"),
            format!("secure_file_priv={dir}/tmp"),
            format!("socket={dir}/socket"),
            format!("pid_file={dir}/pid"),
            format!("log_error={dir}/error.log"),
            format!("port={port}"),
            "bind_address=127.0.0.1".into(),
            "skip_name_resolve".into(),
            datadir::redo_log_option(self.kind).into(),
            // The kernel's budget of AIO contexts is shared, and runs out with many servers.
            "innodb_use_native_aio=OFF".into(),
        ];
        match family {
            Family::MariaDb => {
                lines.push(format!("extra_port={admin_port}"));
                lines.push("extra_max_connections=20".into());
                if valgrind::is_on() {
                    // By default it reserves more address space than valgrind has.
                    lines.push("loose_innodb_buffer_pool_size_max=256M".into());
                }
                if self.tls {
                    lines.push(format!("ssl_cert={dir}/data/server-cert.pem"));
                    lines.push(format!("ssl_key={dir}/data/server-key.pem"));
                } else {
                    lines.push("skip_ssl".into());
                }
                if self.vendor_pool {
                    lines.push("thread_handling=pool-of-threads".into());
                }
            }
            Family::MySql => {
                if self.kind.has_admin_port() {
                    lines.push("admin_address=127.0.0.1".into());
                    lines.push(format!("admin_port={admin_port}"));
                }
                lines.push("loose_mysqlx=OFF".into());
                // Includes notes, as MariaDB's log does.
                lines.push("log_error_verbosity=3".into());
                if self.vendor_pool {
                    lines.push("plugin_load_add=thread_pool.so".into());
                }
            }
        }
        if self.load == Load::AtStartup {
            lines.push("plugin_load_add=sluice.so".into());
        }
        lines.join("\n") + "\n"
    }

    pub(super) fn command(&self, installation: &Installation, dir: &Path) -> Result<Command> {
        // The server reports bad options before it opens its log.
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(dir.join("error.log"))?;
        let mut command = valgrind::command(&installation.mysqld, dir)?;
        command
            .arg(format!("--defaults-file={}/my.cnf", dir.display()))
            .args(process::user_option())
            .args(&self.arguments)
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        if self.shim {
            command.env("LD_PRELOAD", dir.join("plugin").join(SHIM));
        }
        if self.without_sys_nice {
            process::withhold_sys_nice(&mut command);
        }
        if !self.cpus.is_empty() {
            process::pin(&mut command, &self.cpus);
        }
        Ok(command)
    }
}
