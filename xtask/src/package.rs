//! `cargo xtask package` and `test-packages`: the packages that people install.

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use sluice_harness::{
    Scratch,
    fetch::{self, packaging},
    process::output_of,
    target_dir, workspace_root,
};

use crate::{
    cargo::{cargo, cargo_command, execute},
    supply,
};

#[derive(clap::Args)]
pub struct Options {
    /// Build for this architecture only
    #[arg(long)]
    arch: Option<Arch>,
}

#[derive(clap::Args)]
pub struct TestOptions {
    /// Run only the tests with this in their names, such as rpm or arm64
    filter: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Arch {
    #[value(name = "x86-64", aliases = ["x86_64", "amd64"])]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    /// As Rust and the kernel call it.
    fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

fn output_dir() -> PathBuf {
    target_dir().join("packages")
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        ARCH == Arch::X86_64.name(),
        "this command needs an x86-64 machine; on others, build packages with CMake"
    );
    let wanted = |arch: &&Arch| options.arch.is_none_or(|only| only == **arch);
    for &arch in Arch::value_variants().iter().filter(wanted) {
        pack(&compile(arch)?)?;
    }
    Ok(())
}

/// Returns the directory that holds one for each profile.
fn compile(arch: Arch) -> Result<PathBuf> {
    let target = format!("{}-unknown-linux-gnu", arch.name());
    let linker = packaging::linker(arch.name())?;
    let setting = format!("target.{target}.linker={:?}", linker.gcc);
    let builds = target_dir().join("portable");
    for what in ["--release -p sluice", "--profile tool -p sluice-check"] {
        let mut build = cargo_command(&format!("build --locked --target {target} {what}"));
        build.arg("--target-dir").arg(builds.join(arch.name()));
        build.arg("--config").arg(&setting);
        if arch == Arch::Arm64 {
            build.env("RUSTC", packaging::rustc_for_arm64()?);
        }
        execute(build)?;
    }
    Ok(builds.join(arch.name()).join(target))
}

fn pack(built: &Path) -> Result<()> {
    let scratch = Scratch::new()?;
    let (build, packages) = (scratch.path().join("build"), scratch.path().join("out"));
    let notices = scratch.path().join("NOTICES");
    fs::write(&notices, supply::notices()?)?;

    let mut configure = fetch::cmake("cmake")?;
    configure.arg("-B").arg(&build);
    for (name, path) in [
        ("PLUGIN_DIR", "/usr/lib/mysql/plugin".into()),
        ("LIBRARY", built.join("release/libsluice.so")),
        ("CHECK", built.join("tool/sluice-check")),
        ("NOTICES", notices),
    ] {
        configure.arg(format!("-DSLUICE_{name}={}", path.display()));
    }
    configure.arg("-S").arg(workspace_root());
    output_of(configure)?;

    let mut cpack = fetch::cmake("cpack")?;
    packaging::add_rpm(&mut cpack)?;
    cpack.current_dir(&build).args(["-G", "DEB;RPM;TGZ", "-B"]);
    cpack.arg(&packages);
    output_of(cpack)?;

    fs::create_dir_all(output_dir())?;
    for entry in fs::read_dir(packages)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            let package = output_dir().join(entry.file_name());
            fs::copy(entry.path(), &package)?;
            println!("{}", package.display());
        }
    }
    Ok(())
}

pub fn test(options: &TestOptions) -> Result<()> {
    let packages = output_dir();
    ensure!(packages.is_dir(), "run `cargo xtask package` first");
    // One test shows that the old glibc refuses an ordinary build.
    cargo("build --release --locked")?;
    let mut tests = cargo_command("test -p sluice-server-tests --test pool --");
    tests
        .env("SLUICE_PACKAGES", packages)
        .env("SLUICE_TOPICS", "shipped")
        .env_remove("SLUICE_SERVERS")
        .args(&options.filter);
    execute(tests)
}
