//! CMake and dpkg, run so that they write to a scratch directory only.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sluice_harness::{Scratch, fetch, plugin_library, process::output_of, workspace_root};

/// Where the servers of Debian look.
pub const PLUGIN_DIR: &str = "/usr/lib/mysql/plugin";

/// A build directory, and a root directory that stands for a machine to install on.
pub struct Workshop(Scratch);

impl Workshop {
    pub fn new() -> Result<Self> {
        Scratch::new().map(Self)
    }

    /// Configured for [`PLUGIN_DIR`] and the library under test, and built.
    pub fn built() -> Result<Self> {
        Self::built_with(&[])
    }

    pub fn built_with(options: &[&str]) -> Result<Self> {
        let workshop = Self::new()?;
        let mut configure = workshop.configure_prebuilt()?;
        configure.arg(format!("-DSLUICE_PLUGIN_DIR={PLUGIN_DIR}"));
        configure.args(options);
        output_of(configure)?;
        workshop.cmake("--build")?;
        Ok(workshop)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Where the absolute `path` lies on the machine.
    pub fn installed(&self, path: &str) -> PathBuf {
        self.path(&format!("root{path}"))
    }

    pub fn configure(&self, source: &Path) -> Result<Command> {
        let mut command = fetch::cmake("cmake")?;
        command.current_dir(source).args(["-Werror=dev", "-B"]);
        command.arg(self.path("build"));
        Ok(command)
    }

    pub fn configure_prebuilt(&self) -> Result<Command> {
        let mut command = self.configure(workspace_root())?;
        command.arg(format!("-DSLUICE_LIBRARY={}", plugin_library()?.display()));
        Ok(command)
    }

    /// `step` is `--build` or `--install`.
    pub fn cmake(&self, step: &str) -> Result<()> {
        let mut command = with_strict_umask(&fetch::cmake("cmake")?);
        command.env("DESTDIR", self.path("root"));
        command.arg(step).arg(self.path("build"));
        output_of(command).map(drop)
    }

    /// Makes the package of a CPack generator, and returns the file.
    pub fn package(&self, generator: &str, suffix: &str) -> Result<PathBuf> {
        let mut command = with_strict_umask(&fetch::cmake("cpack")?);
        command.current_dir(self.path("build"));
        command.args(["-G", generator]);
        output_of(command)?;
        let files = fs::read_dir(self.path("build"))?.flatten();
        (files.map(|file| file.path()))
            .find(|file| file.to_string_lossy().ends_with(suffix))
            .with_context(|| format!("cpack made no {suffix}"))
    }

    /// Gives the machine a dpkg database that lists this version of glibc, and libgcc.
    pub fn set_up_dpkg(&self, glibc: &str) -> Result<()> {
        let database = self.installed("/var/lib/dpkg");
        fs::create_dir_all(&database)?;
        let stanzas = [("libc6", glibc), ("libgcc-s1", "12")].map(|(name, version)| {
            format!(
                "Package: {name}\nVersion: {version}\nArchitecture: all\n\
                 Status: install ok installed\nMaintainer: -\nDescription: -\n"
            )
        });
        Ok(fs::write(database.join("status"), stanzas.join("\n"))?)
    }

    pub fn dpkg(&self, action: &str, package: impl AsRef<OsStr>) -> Result<()> {
        let mut command = Command::new("dpkg");
        command
            .arg(format!("--root={}", self.path("root").display()))
            .args(["--force-not-root", "--force-bad-path", "--log=/dev/null"])
            // Containers tell dpkg to leave out documentation.
            .args(["--path-include=*", action])
            .arg(package);
        output_of(command).map(drop)
    }
}

/// As on a hardened machine, where new directories are closed to the server's user.
fn with_strict_umask(tool: &Command) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"umask 077 && exec "$0" "$@""#]);
    command.arg(tool.get_program());
    command.envs(
        tool.get_envs()
            .flat_map(|(name, value)| Some((name, value?))),
    );
    command
}

/// Checks that all below `dir` can be read by anyone, and written by the owner only.
pub fn expect_plain_permissions(dir: &Path) -> Result<()> {
    let mut command = Command::new("find");
    let unusual = "-mindepth 1 ! ( ( -type d -o -name sluice-check ) -perm 755 \
                   -o -type f ! -name sluice-check -perm 644 ) -ls";
    command.arg(dir).args(unusual.split(' '));
    assert_eq!(output_of(command)?, "");
    Ok(())
}

/// Runs a program of the host on a file.
pub fn inspect(program: &str, arguments: &[&str], file: &Path) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments).arg(file);
    output_of(command)
}

/// The files below `dir`, relative to it.
pub fn files_in(dir: &Path) -> Result<Vec<String>> {
    let mut command = Command::new("find");
    command
        .arg(dir)
        .args(["!", "-type", "d", "-printf", "%P\n"]);
    let mut files: Vec<_> = output_of(command)?.lines().map(String::from).collect();
    files.sort();
    Ok(files)
}

/// Checks that something failed, and said `reason`.
#[track_caller]
pub fn expect_failure<T>(outcome: Result<T>, reason: &str) {
    let Err(error) = outcome else {
        panic!("it did not fail with {reason:?}");
    };
    // CMake wraps its messages.
    let error = error.to_string();
    let words: Vec<_> = error.split_whitespace().collect();
    assert!(words.join(" ").contains(reason), "{error}");
}
