//! What builds the packages for old and foreign systems, and what stands in for those systems.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{
    cached, conda,
    debian::{self, Suite},
    launcher::quoted,
};
use crate::{Family, process::output_of};

/// The oldest glibc on which the packages run: that of RHEL 8.
pub const OLDEST_GLIBC: &str = "2.28";

/// A C compiler that links against [`OLDEST_GLIBC`], and the root directory of that glibc.
pub struct Linker {
    pub gcc: PathBuf,
    pub sysroot: PathBuf,
}

/// `arch` is `x86_64` or `aarch64`.
pub fn linker(arch: &str) -> Result<Linker> {
    let platform = if arch == "x86_64" { "64" } else { arch };
    let packages = format!("gcc_impl_linux-{platform}=15 sysroot_linux-{platform}={OLDEST_GLIBC}");
    let gcc = format!("bin/{arch}-conda-linux-gnu-gcc");
    let recipe = format!("{packages}, without specs");
    let prefix = cached(&format!("gcc-{arch}"), &recipe, |prefix| {
        conda::create(prefix, &packages)?;
        // conda-forge's specs make every program look for libraries in the compiler's directory.
        let mut find_specs = Command::new(prefix.join(&gcc));
        find_specs.arg("-print-file-name=specs");
        Ok(fs::remove_file(output_of(find_specs)?.trim())?)
    })?;
    Ok(Linker {
        gcc: prefix.join(gcc),
        sysroot: prefix.join(format!("{arch}-conda-linux-gnu/sysroot")),
    })
}

/// Debian's newest `rustc`, with the standard library for arm64.
pub fn rustc_for_arm64() -> Result<PathBuf> {
    let packages = ["rustc", "libstd-rust-dev:arm64"];
    let prefix = debian::root("rustc-arm64", Suite::Sid, &packages)?.join("usr");
    let words = format!(
        "{} --sysroot {}",
        quoted(&prefix.join("bin/rustc")),
        quoted(&prefix)
    );
    let dir = cached("rustc-arm64-launcher", &words, |dir| {
        write_launcher(&dir.join("rustc"), &words)
    })?;
    Ok(dir.join("rustc"))
}

/// Lets `command` find and run `rpm` and `rpmbuild`.
pub fn add_rpm(command: &mut Command) -> Result<()> {
    let root = debian::root("rpm", Suite::Bookworm, &["rpm"])?;
    let own_path = command.get_envs().find(|(name, _)| *name == "PATH");
    let path = own_path.and_then(|(_, path)| Some(path?.to_owned()));
    let path = path.or_else(|| env::var_os("PATH")).unwrap_or_default();
    let programs = cached("rpm-launchers", &quoted(&root), |dir| {
        ["rpm", "rpmbuild"].into_iter().try_for_each(|name| {
            let words = format!(
                "env RPM_CONFIGDIR={} MAGIC={} {}",
                quoted(&root.join("usr/lib/rpm")),
                quoted(&root.join("usr/lib/file/magic.mgc")),
                quoted(&root.join("usr/bin").join(name))
            );
            write_launcher(&dir.join(name), &words)
        })
    })?;
    let path = [programs].into_iter().chain(env::split_paths(&path));
    command.env("PATH", env::join_paths(path)?);
    Ok(())
}

/// A command that runs cargo-deny.
pub fn cargo_deny() -> Result<Command> {
    const PACKAGE: &str = "cargo-deny=0.19";
    let prefix = cached("cargo-deny", PACKAGE, |dir| conda::create(dir, PACKAGE))?;
    Ok(Command::new(prefix.join("bin/cargo-deny")))
}

/// Runs programs on other libraries than the host's, and maybe on another processor.
pub struct System {
    /// For the shell: what comes before a program's path.
    words: String,
}

impl System {
    /// x86-64 with [`OLDEST_GLIBC`]. Other libraries are taken from `more_libraries`.
    pub fn oldest_glibc(more_libraries: &Path) -> Result<Self> {
        let libraries = linker("x86_64")?.sysroot.join("lib64");
        let loader = libraries.join("ld-linux-x86-64.so.2");
        Ok(Self::on("", &loader, &[&libraries, more_libraries]))
    }

    /// arm64 under qemu-user, with the libraries of a root from [`arm64_server`].
    pub fn emulated_arm64(root: &Path) -> Result<Self> {
        let qemu = debian::files("qemu", Suite::Bookworm, &["qemu-user-static"], |_| false)?;
        let qemu = quoted(&qemu.join("usr/bin/qemu-aarch64-static"));
        let dirs = ["usr/lib", "lib"].map(|dir| root.join(dir).join("aarch64-linux-gnu"));
        let mut loaders = dirs.iter().map(|dir| dir.join("ld-linux-aarch64.so.1"));
        let loader = loaders.find(|it| it.exists()).context("no loader")?;
        // On qemu's default processor the servers die of an illegal instruction.
        let emulator = format!("{qemu} -cpu cortex-a72");
        Ok(Self::on(&emulator, &loader, &[&dirs[0], &dirs[1]]))
    }

    fn on(emulator: &str, loader: &Path, libraries: &[&Path]) -> Self {
        let libraries: Vec<_> = libraries.iter().map(|dir| quoted(dir)).collect();
        let (loader, libraries) = (quoted(loader), libraries.join(":"));
        let words = format!("{emulator} {loader} --inhibit-cache --library-path {libraries}");
        Self { words }
    }

    /// Writes a script into `dir` that has the name of `program` and runs it on this system.
    pub fn launcher(&self, program: &Path, dir: &Path) -> Result<PathBuf> {
        let script = dir.join(program.file_name().context("a program has a name")?);
        write_launcher(&script, &format!("{} {}", self.words, quoted(program)))?;
        Ok(script)
    }
}

/// The root directory of one of Debian's servers for arm64, and its program.
pub fn arm64_server(family: Family) -> Result<(PathBuf, PathBuf)> {
    let (program, suite, package) = match family {
        Family::MariaDb => ("mariadbd", Suite::Bookworm, "mariadb-server-core:arm64"),
        Family::MySql => ("mysqld", Suite::Sid, "mysql-server-core:arm64"),
    };
    let is_arm64 = |name: &str| name.ends_with(":arm64");
    let root = debian::files(&format!("{program}-for-arm64"), suite, &[package], is_arm64)?;
    let program = root.join("usr/sbin").join(program);
    Ok((root, program))
}

fn write_launcher(script: &Path, words: &str) -> Result<()> {
    fs::create_dir_all(script.parent().context("a script has a directory")?)?;
    fs::write(script, format!("#!/bin/sh\nexec {words} \"$@\"\n"))?;
    Ok(fs::set_permissions(
        script,
        fs::Permissions::from_mode(0o755),
    )?)
}
