//! Packages from conda-forge: MySQL, which Debian 12 lacks, and runtimes that work from any directory.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{MYSQLD_VARIABLE, cached};
use crate::{Scratch, ServerKind, process::output_of};

const NO_MICROMAMBA: &str = "micromamba, which fetches from conda-forge, is not on PATH. Install \
     it (one file; see \"Micromamba Installation\" in the Mamba manual)";

/// A conda environment with the server and client of `kind`.
pub(super) fn mysql(kind: ServerKind) -> Result<PathBuf> {
    let names: &[&str] = match kind {
        ServerKind::OldMySql57 => &["mysql"],
        _ => &["mysql-server", "mysql-client"],
    };
    let packages = names.iter().map(|name| format!("{name}={}", kind.series()));
    let packages = packages.collect::<Vec<_>>().join(" ");
    cached(kind.name(), &packages, |prefix| {
        find_micromamba().with_context(|| {
            format!(
                "Debian 12 has no MySQL package, and {NO_MICROMAMBA}, or set {MYSQLD_VARIABLE} \
                 to the mysqld of an installed or unpacked MySQL"
            )
        })?;
        create(prefix, &packages)
    })
}

/// Makes an environment in `prefix`. `packages` has spaces between them.
pub fn create(prefix: &Path, packages: &str) -> Result<()> {
    let micromamba = find_micromamba().context(NO_MICROMAMBA)?;
    eprintln!("fetching {packages} from conda-forge");
    // micromamba lists each environment in the home directory; keep ours out of that list.
    let home = Scratch::new()?;
    let mut command = Command::new(micromamba);
    command
        .env("HOME", home.path())
        .args(["create", "--yes", "--quiet", "--always-copy"])
        .args(["--override-channels", "--channel", "conda-forge"])
        .arg("--root-prefix")
        .arg(home.path().join("mamba"))
        .arg("--prefix")
        .arg(prefix)
        .args(packages.split(' '));
    if let Some(settings) = user_settings() {
        command.arg("--rc-file").arg(settings);
    }
    output_of(command).map(drop)
}

fn find_micromamba() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join("micromamba"))
        .find(|program| program.is_file())
}

/// The user's own settings, which may name a mirror or a proxy.
fn user_settings() -> Option<PathBuf> {
    let home = env::home_dir()?;
    [".mambarc", ".condarc"]
        .into_iter()
        .map(|name| home.join(name))
        .find(|file| file.is_file())
}
