//! `cargo xtask mtr`: runs the suite in `mysql-test/` through a server's own mysql-test-run.

use std::{
    env::{self, consts::ARCH},
    ffi::OsString,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sluice_harness::{Scratch, ServerKind, fetch, plugin_library, process, workspace_root};

use crate::selection::Selection;

/// Where the packages put the runner.
const RUNNER_DIRS: [&str; 3] = [
    "usr/share/mysql/mysql-test",
    "usr/share/mariadb/mariadb-test",
    "usr/lib/mysql-test",
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,

    /// Passed on to mysql-test-run, such as a test's name and --record
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    for kind in options.selection.servers()? {
        match fetch::test_runner(kind)? {
            Some(root) => run_suite(kind, &root, &options.arguments)?,
            None => eprintln!("skipping {kind}: it has no package of mysql-test-run"),
        }
    }
    Ok(())
}

/// `root` is from [`fetch::test_runner`].
pub fn run_suite(kind: ServerKind, root: &Path, arguments: &[String]) -> Result<()> {
    let scratch = Scratch::new()?;
    let dir = scratch.path();
    // The runners read a hyphen in a suite's path as the start of an overlay's name.
    let suite = dir.join("sluice");
    symlink(workspace_root().join("mysql-test"), &suite)?;
    let plugin_dir = dir.join("plugin");
    fs::create_dir(&plugin_dir)?;
    fs::copy(plugin_library()?, plugin_dir.join("sluice.so"))?;

    let mut command = runner(kind, root, &[])?;
    command
        .args(["--testcase-timeout=2", "--mysqld=--bind-address=127.0.0.1"])
        .arg(format!("--vardir={}/var", dir.display()))
        .arg(format!("--suite={}", suite.display()))
        .arg(format!("--mysqld=--plugin-dir={}", plugin_dir.display()))
        .args(arguments);
    if !kind.is_mariadb() {
        command.arg("--mysqld=--loose-mysqlx=OFF");
    }
    let status = process::spawn_tied(command)?.wait()?;
    ensure!(status.success(), "mysql-test-run failed on {kind}");
    Ok(())
}

/// The directory of mysql-test-run and its suites.
pub fn runner_dir(root: &Path) -> Result<PathBuf> {
    RUNNER_DIRS
        .iter()
        .map(|dir| root.join(dir))
        .find(|dir| dir.join("mysql-test-run.pl").exists())
        .context("the package holds no mysql-test-run.pl")
}

/// A command that runs mysql-test-run and goes on after a failure. `launcher` is empty, or a
/// command line that takes another after it.
pub fn runner(kind: ServerKind, root: &Path, launcher: &[&str]) -> Result<Command> {
    let dir = runner_dir(root)?;
    let mut words: Vec<OsString> = launcher.iter().map(OsString::from).collect();
    words.push(root.join("usr/bin/perl").into());
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(&dir)
        .env("PERL5LIB", perl_module_path(root)?)
        .env("MTR_BUILD_THREAD", "auto")
        // Tests run Perl by the path that it reports for itself, which would be the loader's.
        .env("SLUICE_PERL", root.join("usr/bin/perl"))
        .arg("-M5; $^X = $ENV{SLUICE_PERL}")
        .args(["mysql-test-run.pl", "--force", "--retry=0"]);
    if !kind.is_mariadb() {
        command.arg(format!("--client-bindir={}/bin", dir.display()));
    }
    Ok(command)
}

/// The root's Perl would otherwise load the host's modules, which may be of another version.
fn perl_module_path(root: &Path) -> Result<OsString> {
    let native = root.join(format!("usr/lib/{ARCH}-linux-gnu"));
    let mut dirs: Vec<PathBuf> = vec![native.join("perl-base"), root.join("usr/share/perl5")];
    for versions in [native.join("perl"), root.join("usr/share/perl")] {
        for version in fs::read_dir(versions)? {
            dirs.push(version?.path());
        }
    }
    Ok(env::join_paths(dirs)?)
}
