//! Unpacks servers and tools under `target/servers`, once, without root and without installing
//! anything. Every function returns at once when an earlier call has done the work.

mod cache;
pub mod conda;
pub mod debian;
mod launcher;
pub mod packaging;

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

pub use cache::cached;
use debian::Suite;

use crate::{ServerKind, process::output_of};

/// Names a `mysqld` to use in place of the fetched one of its series.
pub const MYSQLD_VARIABLE: &str = "SLUICE_MYSQLD";

/// A server's files.
#[derive(Clone, Debug)]
pub struct Installation {
    pub kind: ServerKind,
    /// The server program.
    pub mysqld: PathBuf,
    /// Its `--basedir`; the client programs are in `bin` below.
    pub basedir: PathBuf,
    /// As printed by `mysqld --version`, such as `8.4.2`.
    pub version: String,
}

impl Installation {
    fn inspect(kind: ServerKind, mysqld: PathBuf) -> Result<Self> {
        let basedir = mysqld.ancestors().nth(2).context("mysqld has no basedir")?;
        Ok(Self {
            kind,
            basedir: basedir.to_owned(),
            version: version_of(&mysqld)?,
            mysqld,
        })
    }

    /// The directory of the plugins that come with the server, if there is one.
    pub fn plugin_dir(&self) -> Option<PathBuf> {
        ["lib/mysql/plugin", "lib64/mysql/plugin", "lib/plugin"]
            .into_iter()
            .map(|dir| self.basedir.join(dir))
            .find(|dir| dir.is_dir())
    }
}

fn version_of(mysqld: &Path) -> Result<String> {
    let mut command = Command::new(mysqld);
    command.args(["--no-defaults", "--version"]);
    let banner = output_of(command)?;
    let mut words = banner.split_whitespace().skip_while(|&word| word != "Ver");
    let version = words.nth(1);
    Ok(version
        .with_context(|| format!("no version in {banner:?}"))?
        .to_owned())
}

fn is_of_series(version: &str, kind: ServerKind) -> bool {
    let rest = version.strip_prefix(kind.series());
    rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The series and path of the `mysqld` that the user named, if any.
pub fn named_mysqld() -> Result<Option<(ServerKind, PathBuf)>> {
    let Some(path) = env::var_os(MYSQLD_VARIABLE) else {
        return Ok(None);
    };
    let mysqld = fs::canonicalize(&path)
        .with_context(|| format!("{MYSQLD_VARIABLE} names {}", path.display()))?;
    let version = version_of(&mysqld)?;
    let kind = ServerKind::known()
        .find(|&kind| !kind.is_mariadb() && is_of_series(&version, kind))
        .with_context(|| {
            let path = mysqld.display();
            format!("{path} is version {version}; the tests know MySQL 8.0, 8.4, 9.0 and 9.7")
        })?;
    Ok(Some((kind, mysqld)))
}

/// One server of each family: MariaDB 10.11, and MySQL 8.4 unless the user named another.
pub fn default_servers() -> Result<Vec<ServerKind>> {
    let [mariadb, mysql] = ServerKind::DEFAULT;
    let mysql = named_mysqld()?.map_or(mysql, |(kind, _)| kind);
    Ok(vec![mariadb, mysql])
}

/// Finds or fetches a server.
pub fn server(kind: ServerKind) -> Result<Installation> {
    // OpenSSL makes the certificate that MySQL makes for itself.
    const MARIADB: &[&str] = &["mariadb-server-core", "mariadb-client-core", "openssl"];
    const MARIADB_10_5: &[&str] = &[
        "mariadb-server-core-10.5",
        "mariadb-client-core-10.5",
        "openssl",
    ];
    const MYSQL: &[&str] = &["mysql-server-core", "mysql-client-core"];
    let from_debian = |suite, packages, program| {
        debian::root(kind.name(), suite, packages).map(|root| root.join("usr/sbin").join(program))
    };
    let named = if kind.is_mariadb() {
        None
    } else {
        named_mysqld()?
    };
    let mysqld = match (kind, named) {
        (_, Some((named_kind, mysqld))) if named_kind == kind => mysqld,
        (ServerKind::MariaDb105, _) => from_debian(Suite::Bullseye, MARIADB_10_5, "mariadbd")?,
        (ServerKind::MariaDb1011, _) => from_debian(Suite::Bookworm, MARIADB, "mariadbd")?,
        (ServerKind::MariaDb118, _) => from_debian(Suite::Trixie, MARIADB, "mariadbd")?,
        (ServerKind::MySql97, _) => from_debian(Suite::Sid, MYSQL, "mysqld")?,
        _ => conda::mysql(kind)?.join("bin/mysqld"),
    };
    let installation = Installation::inspect(kind, mysqld)?;
    ensure!(
        is_of_series(&installation.version, kind),
        "the package for {kind} now holds version {}",
        installation.version
    );
    Ok(installation)
}

/// A root directory with a server, its mysql-test-run and Perl. `None` if the series has no
/// package of mysql-test-run.
pub fn test_runner(kind: ServerKind) -> Result<Option<PathBuf>> {
    let (suite, package) = match kind {
        ServerKind::MariaDb105 => (Suite::Bullseye, "mariadb-test"),
        ServerKind::MariaDb1011 => (Suite::Bookworm, "mariadb-test"),
        ServerKind::MariaDb118 => (Suite::Trixie, "mariadb-test"),
        ServerKind::MySql97 => (Suite::Sid, "mysql-testsuite"),
        _ => return Ok(None),
    };
    debian::root(&format!("{kind}-mtr"), suite, &[package, "perl"]).map(Some)
}

/// A command that runs sysbench and finds its bundled workloads, such as `oltp_read_write`.
pub fn sysbench() -> Result<Command> {
    let root = debian::root("sysbench", Suite::Bookworm, &["sysbench"])?;
    let mut command = Command::new(root.join("usr/bin/sysbench"));
    let [libraries, _] = launcher::library_dirs(&root);
    command
        .env("LUA_PATH", root.join("usr/share/sysbench/?.lua"))
        // MySQL's default authentication is a plugin of the client library.
        .env("MARIADB_PLUGIN_DIR", libraries.join("libmariadb3/plugin"));
    Ok(command)
}

/// A command that runs ShellCheck.
pub fn shellcheck() -> Result<Command> {
    let root = debian::root("shellcheck", Suite::Bookworm, &["shellcheck"])?;
    Ok(Command::new(root.join("usr/bin/shellcheck")))
}

fn cmake_root() -> Result<PathBuf> {
    debian::root("cmake", Suite::Bookworm, &["cmake", "make", "cmake-format"])
}

/// A command that runs `cmake` or `cpack`, and finds `make` on a machine that has none.
pub fn cmake(program: &str) -> Result<Command> {
    let programs = cmake_root()?.join("usr/bin");
    let mut command = Command::new(programs.join(program));
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::split_paths(&path).chain([programs]);
    command.env("PATH", env::join_paths(path)?);
    Ok(command)
}

/// A command that runs cmake-lint.
pub fn cmake_lint() -> Result<Command> {
    let prefix = cmake_root()?.join("usr");
    let mut command = Command::new(prefix.join("bin/python3"));
    command
        .env("PYTHONHOME", &prefix)
        .args(["-m", "cmakelang.lint"]);
    Ok(command)
}

/// A command that runs `prometheus`, `prometheus-mysqld-exporter` or `promtool`.
pub fn prometheus(program: &str) -> Result<Command> {
    let packages = ["prometheus", "prometheus-mysqld-exporter"];
    let root = debian::root("prometheus", Suite::Bookworm, &packages)?;
    Ok(Command::new(root.join("usr/bin").join(program)))
}

/// A command that runs a tool of Percona Toolkit, such as `pt-kill`.
pub fn percona_toolkit(tool: &str) -> Result<Command> {
    let root = debian::root("percona-toolkit", Suite::Bookworm, &["percona-toolkit"])?;
    let [libraries, _] = launcher::library_dirs(&root);
    let modules = [
        libraries.join("perl5/5.36"),
        root.join("usr/share/perl5"),
        libraries.join("perl/5.36"),
        root.join("usr/share/perl/5.36"),
        libraries.join("perl-base"),
    ];
    let mut command = Command::new(root.join("usr/bin/perl"));
    command
        .env("PERL5LIB", env::join_paths(modules)?)
        .env("MARIADB_PLUGIN_DIR", libraries.join("libmariadb3/plugin"))
        .arg(root.join("usr/bin").join(tool));
    Ok(command)
}

/// What bindgen needs to read MariaDB's public plugin headers.
#[derive(Clone, Debug)]
pub struct BindgenKit {
    /// For `-I`: MariaDB's server headers (`mysql/plugin.h`), then clang's own (`stddef.h`).
    pub include_dirs: Vec<PathBuf>,
    /// The libclang library file.
    pub libclang: PathBuf,
    /// `LIBCLANG_PATH` and `LD_LIBRARY_PATH`. The loader reads the latter only at start, so a
    /// process must be *started* with these where the machine has no LLVM 14 of its own.
    pub environment: Vec<(&'static str, OsString)>,
}

/// Fetches libclang and the public headers of MariaDB 10.11.
pub fn bindgen_kit() -> Result<BindgenKit> {
    let packages = [
        "libclang1-14",
        "libclang-common-14-dev",
        "libmariadb-dev",
        "libmariadbd-dev",
    ];
    let root = debian::host_overlay("libclang", Suite::Bookworm, &packages)?;
    let library_dirs = launcher::library_dirs(&root);
    let libclang = library_dirs[0].join("libclang-14.so.1");
    let clang_headers = fs::read_dir(root.join("usr/lib/llvm-14/lib/clang"))?
        .next()
        .context("the clang package has no headers")??
        .path()
        .join("include");
    Ok(BindgenKit {
        include_dirs: vec![root.join("usr/include/mariadb/server"), clang_headers],
        environment: vec![
            ("LIBCLANG_PATH", libclang.clone().into()),
            ("LD_LIBRARY_PATH", env::join_paths(library_dirs)?),
        ],
        libclang,
    })
}
