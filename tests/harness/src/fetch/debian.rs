//! Debian packages, downloaded by an apt with private state and unpacked, never installed.

use std::{
    collections::HashSet,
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
    Bullseye,
    Bookworm,
    Trixie,
    Sid,
}

impl Suite {
    fn name(self) -> &'static str {
        match self {
            Self::Bullseye => "bullseye",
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
        // Debian 11's own is too old for a library that was built on Debian 12.
        let needs_newer_libc = matches!(suite, Suite::Bullseye);
        unpack(
            suite,
            packages,
            |name| !needs_newer_libc || name != "libc6",
            root,
        )?;
        if needs_newer_libc {
            unpack(Suite::Bookworm, &["libc6"], |_| false, root)?;
        }
        launcher::wrap_programs(root)
    })
}

/// The packages with only those dependencies that the host lacks: for libraries that a program of
/// the host loads.
pub fn host_overlay(name: &str, suite: Suite, packages: &[&str]) -> Result<PathBuf> {
    cached(name, &recipe(suite, packages), |root| {
        unpack_beside(Path::new("/var/lib/dpkg"), suite, packages, root)
    })
}

/// The packages with the dependencies to `keep`: for files that a runtime from elsewhere reads.
pub fn files(
    name: &str,
    suite: Suite,
    packages: &[&str],
    keep: fn(&str) -> bool,
) -> Result<PathBuf> {
    cached(name, &recipe(suite, packages), |root| {
        unpack(suite, packages, keep, root)
    })
}

fn recipe(suite: Suite, packages: &[&str]) -> String {
    format!("{} from Debian {}", packages.join(", "), suite.name())
}

/// `database` is dpkg's directory on the host.
fn unpack_beside(database: &Path, suite: Suite, packages: &[&str], root: &Path) -> Result<()> {
    let mut architecture = Command::new("dpkg");
    architecture.arg("--print-architecture");
    let architecture = output_of(architecture)?;
    let mut query = Command::new("dpkg-query");
    query.arg(format!("--admindir={}", database.display()));
    query.args([
        "--show",
        "--showformat",
        "${Package} ${db:Status-Status} ${Architecture}\n",
    ]);
    let listing = output_of(query)?;
    let listing: HashSet<_> = listing.lines().collect();
    let is_installed = |name: &str| {
        [architecture.trim(), "all"]
            .iter()
            .any(|architecture| listing.contains(&*format!("{name} installed {architecture}")))
    };
    unpack(suite, packages, |name| !is_installed(name), root)
}

/// Unpacks the packages, and those of their dependencies that are `wanted`. Apt is told of no
/// installed package: it would skip, or find a conflict with, one that is newer than the suite's.
fn unpack(
    suite: Suite,
    packages: &[&str],
    wanted: impl Fn(&str) -> bool,
    root: &Path,
) -> Result<()> {
    eprintln!("fetching {}", recipe(suite, packages));
    let scratch = Scratch::new()?;
    let config = configure_apt(scratch.path(), suite)?;
    let archives = scratch.path().join("archives");
    // A package may be of another architecture, as in `libc6:arm64`.
    let foreign = packages.iter().find_map(|name| name.split_once(':'));
    let foreign = foreign.map(|(_, name)| format!("-oAPT::Architectures::={name}"));
    let apt_get = |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        command.arg("--config-file").arg(&config).args(arguments);
        command.args(&foreign).current_dir(&archives);
        output_of(command)
    };
    apt_get(&["update", "--error-on=any"])?;
    let plan = apt_get(&[&["install", "--simulate"], packages].concat())?;
    let needed = plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
        .filter(|name| packages.contains(name) || wanted(name));
    apt_get(&["download"].into_iter().chain(needed).collect::<Vec<_>>())?;

    for entry in fs::read_dir(&archives)? {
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
fn configure_apt(dir: &Path, suite: Suite) -> Result<PathBuf> {
    for subdir in ["lists/partial", "archives/partial", "empty"] {
        fs::create_dir_all(dir.join(subdir))?;
    }
    fs::write(dir.join("status"), "")?;
    let mirror = mirror()?;
    let source = |suffix| {
        let (mirror, suite) = (mirror.trim_end_matches('/'), suite.name());
        format!("deb [signed-by={KEYRING} target=Packages] {mirror}{suffix} {suite}{suffix} main\n")
    };
    let sources = match suite {
        // Its later releases of MariaDB came only as security updates.
        Suite::Bullseye => source("") + &source("-security"),
        _ => source(""),
    };
    fs::write(dir.join("sources.list"), sources)?;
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

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hash, Hasher};

    use super::*;

    #[test]
    fn an_overlay_has_its_packages_though_the_host_has_newer_ones() -> Result<()> {
        // It fetches again only when this file changes, so that later runs need no network.
        let mut source = DefaultHasher::new();
        include_str!("debian.rs").hash(&mut source);
        let root = cached("overlay-test", &source.finish().to_string(), |root| {
            let host = Scratch::new()?;
            let stanzas = ["zlib1g-dev", "libc6", "libc6-dev", "linux-libc-dev"].map(|name| {
                format!(
                    "Package: {name}\nVersion: 99:1\nArchitecture: all\n\
                     Status: install ok installed\nMaintainer: -\nDescription: -\n"
                )
            });
            fs::write(host.path().join("status"), stanzas.join("\n"))?;
            unpack_beside(host.path(), Suite::Bookworm, &["zlib1g-dev"], root)
        })?;
        assert!(root.join("usr/include/zlib.h").is_file());
        let has = |package| root.join("usr/share/doc").join(package).exists();
        assert!(has("zlib1g") && !has("libc6"));
        Ok(())
    }
}
