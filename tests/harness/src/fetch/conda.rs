//! MySQL from conda-forge, which Debian 12 does not package.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use super::{MYSQLD_VARIABLE, cached};
use crate::{Scratch, ServerKind, process::output_of};

/// A conda environment with the server and client of `kind`.
pub(super) fn mysql(kind: ServerKind) -> Result<PathBuf> {
    let packages = ["mysql-server", "mysql-client"].map(|name| format!("{name}={}", kind.series()));
    cached(kind.name(), &packages.join(" "), |prefix| {
        let micromamba = find_micromamba().with_context(|| {
            format!(
                "Debian 12 has no MySQL package, and micromamba, which fetches it from \
                 conda-forge, is not on PATH. Either install micromamba (one file; see \
                 \"Micromamba Installation\" in the Mamba manual), or set {MYSQLD_VARIABLE} to \
                 the mysqld of an installed or unpacked MySQL"
            )
        })?;
        eprintln!("fetching {kind} from conda-forge");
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
            .args(&packages);
        if let Some(settings) = user_settings() {
            command.arg("--rc-file").arg(settings);
        }
        output_of(command).map(drop)
    })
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
