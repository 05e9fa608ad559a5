//! Debian packages, downloaded by an apt with private state and unpacked, never installed.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{cached, launcher};
use crate::{Scratch, process::output_of};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const MIRROR_VARIABLE: &str = "SLUICE_DEBIAN_MIRROR";

#[derive(Clone, Copy)]
pub enum Suite {
    Bookworm,
    Trixie,
    Sid,
}

impl Suite {
    fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
            Self::Sid => "sid",
        }
    }
}

/// The packages with all that they depend on, down to the C library. The programs in it run from
/// where they lie, whatever the host has installed.
pub fn root(name: &str, suite: Suite, packages: &[&str]) -> Result<PathBuf> {
    cached(name, &recipe(suite, packages), |root| {
        unpack(suite, packages, Path::new("/dev/null"), root)?;
        launcher::wrap_programs(root)
    })
}

/// The packages with only those dependencies that the host lacks: for libraries that a program of
/// the host loads.
pub fn host_overlay(name: &str, suite: Suite, packages: &[&str]) -> Result<PathBuf> {
    cached(name, &recipe(suite, packages), |root| {
        unpack(suite, packages, Path::new("/var/lib/dpkg/status"), root)
    })
}

fn recipe(suite: Suite, packages: &[&str]) -> String {
    format!("{} from Debian {}", packages.join(", "), suite.name())
}

/// `installed` is the dpkg status file that lists what need not be fetched.
fn unpack(suite: Suite, packages: &[&str], installed: &Path, root: &Path) -> Result<()> {
    eprintln!("fetching {}", recipe(suite, packages));
    let scratch = Scratch::new()?;
    let config = configure_apt(scratch.path(), suite, installed)?;
    let apt_get = |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        command.arg("--config-file").arg(&config).args(arguments);
        output_of(command)
    };
    apt_get(&["update", "--error-on=any"])?;
    let download = ["install", "--download-only", "--reinstall", "--yes"];
    apt_get(&[&download, packages].concat())?;

    for entry in fs::read_dir(scratch.path().join("archives"))? {
        let archive = entry?.path();
        if archive.extension().is_some_and(|suffix| suffix == "deb") {
            let mut command = Command::new("dpkg-deb");
            command.arg("--extract").arg(archive).arg(root);
            output_of(command)?;
        }
    }
    Ok(())
}

/// Writes a configuration that apt reads after the host's. It keeps the host's proxy and network
/// settings, drops its hooks, and moves all that apt writes into `dir`.
fn configure_apt(dir: &Path, suite: Suite, installed: &Path) -> Result<PathBuf> {
    for subdir in ["lists/partial", "archives/partial", "empty"] {
        fs::create_dir_all(dir.join(subdir))?;
    }
    fs::write(dir.join("status"), fs::read(installed)?)?;
    let (mirror, suite) = (mirror()?, suite.name());
    fs::write(
        dir.join("sources.list"),
        format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n"),
    )?;
    let config = dir.join("apt.conf");
    let dir = dir.display();
    let settings = format!(
        r#"#clear APT::Update;
#clear APT::Install;
#clear APT::Default-Release;
#clear DPkg;
Dir::State "{dir}";
Dir::State::lists "{dir}/lists";
Dir::State::status "{dir}/status";
Dir::Cache "{dir}";
Dir::Cache::archives "{dir}/archives";
Dir::Cache::pkgcache "{dir}/pkgcache.bin";
Dir::Log "{dir}";
Dir::Etc::sourcelist "{dir}/sources.list";
Dir::Etc::sourceparts "{dir}/empty";
Dir::Etc::preferences "{dir}/no-preferences";
Dir::Etc::preferencesparts "{dir}/empty";
Debug::NoLocking "true";
APT::Install-Recommends "false";
Acquire::Retries "3";
"#
    );
    fs::write(&config, settings)?;
    Ok(config)
}

/// The archive from which the host gets its own Debian release.
fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var(MIRROR_VARIABLE) {
        return Ok(mirror);
    }
    let mut command = Command::new("apt-get");
    command.args(["indextargets", "--no-release-info", "--format"]);
    command.args(["$(RELEASE) $(REPO_URI)", "Component: main"]);
    let sources = output_of(command).context("fetching packages needs Debian's apt")?;
    let sources: Vec<_> = sources.lines().filter_map(|l| l.split_once(' ')).collect();
    // Other vendors' archives use Debian's release names too, but have no `-updates` suite.
    let has_updates =
        |release: &str, uri: &str| sources.contains(&(format!("{release}-updates").as_str(), uri));
    let releases = ["bookworm", "trixie", "stable", "oldstable", "sid"];
    sources
        .iter()
        .filter(|(release, _)| releases.contains(release))
        .min_by_key(|(release, uri)| !has_updates(release, uri))
        .map(|(_, uri)| uri.to_string())
        .with_context(|| format!("apt's sources name no Debian mirror: set {MIRROR_VARIABLE}"))
}
