//! The files of `cargo xtask package` work where they are meant to. `cargo xtask test-packages`
//! runs these, and names the directory of the files in `SLUICE_PACKAGES`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sluice_harness::{
    ServerKind, fetch,
    fetch::packaging::{self, OLDEST_GLIBC, System},
    plugin_library,
    process::output_of,
    workspace_root,
};
use sluice_server_tests::{Case, cases, supported};

use crate::{
    check::expect_yes,
    packaging::{
        expect_safe_replacement, expect_to_serve_sysbench, oldest_glibc, start_and_load,
        tools::{PLUGIN_DIR, Workshop, expect_failure, inspect},
    },
    support::pooled_client,
};

pub const CASES: &[Case] = cases![
    a_clone_builds_and_serves if once,
    the_arm64_archive_passes_under_emulation if wanted,
    the_deb_installs_serves_and_upgrades if wanted,
    the_rpm_installs_serves_and_upgrades if wanted,
    the_archive_passes_on_the_oldest_glibc if once,
    all_hold_the_same_programs_and_need_only_the_oldest_glibc if once,
];

const VARIABLE: &str = "SLUICE_PACKAGES";
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn wanted(kind: ServerKind) -> bool {
    supported(kind) && env::var_os(VARIABLE).is_some()
}

/// On conda-forge's server, which unlike Debian's runs on the oldest glibc.
fn once(kind: ServerKind) -> bool {
    wanted(kind) && kind == ServerKind::MySql84
}

/// Copies a package out of the checkout.
fn take(workshop: &Workshop, name: &str) -> Result<PathBuf> {
    let built = Path::new(&env::var(VARIABLE)?).join(name);
    let copy = workshop.path(name);
    fs::copy(&built, &copy).with_context(|| format!("cannot read {}", built.display()))?;
    Ok(copy)
}

fn unpack_archive(workshop: &Workshop, arch: &str) -> Result<PathBuf> {
    let name = format!("sluice-{VERSION}-linux-{arch}");
    let archive = take(workshop, &format!("{name}.tar.gz"))?;
    inspect(
        "tar",
        &["-xf", &archive.to_string_lossy(), "-C"],
        &workshop.path(""),
    )?;
    Ok(workshop.path(&name))
}

/// rpm, with its database in the workshop.
fn rpm(workshop: &Workshop, arguments: &[&str], package: &Path) -> Result<String> {
    let mut command = Command::new("rpm");
    packaging::add_rpm(&mut command)?;
    command.arg("--dbpath").arg(workshop.path("rpmdb"));
    command.args(arguments).arg(package);
    output_of(command)
}

/// Unlike `--root`, relocation needs no privilege. The database lists no glibc, hence `--nodeps`.
fn install_rpm(workshop: &Workshop, package: &Path) -> Result<()> {
    let root = format!("--relocate=/usr={}", workshop.installed("/usr").display());
    let options = [
        "--upgrade",
        "--replacepkgs",
        "--nodeps",
        "--ignorearch",
        "--badreloc",
        &root,
    ];
    rpm(workshop, &options, package).map(drop)
}

fn expect_check_to_pass(program: &Path, mysqld: &Path, more: &[String]) -> Result<String> {
    let mut command = Command::new(program);
    command
        .current_dir("/")
        .arg(mysqld)
        .arg("--seconds=3")
        .args(more);
    let output = output_of(command)?;
    println!("{output}");
    expect_yes(&output);
    Ok(output)
}

/// One build serves both families, since it takes minutes.
fn a_clone_builds_and_serves(_: ServerKind) -> Result<()> {
    let workshop = Workshop::new()?;
    let (url, clone) = (workspace_root().display(), workshop.path("clone"));
    inspect("git", &["clone", &format!("file://{url}")], &clone)?;
    let mut configure = workshop.configure(&clone)?;
    configure.arg(format!("-DSLUICE_PLUGIN_DIR={PLUGIN_DIR}"));
    output_of(configure)?;
    workshop.cmake("--build")?;
    workshop.cmake("--install")?;
    fs::remove_dir_all(clone)?;
    fs::remove_dir_all(workshop.path("build"))?;

    let plugin_dir = workshop.installed(PLUGIN_DIR);
    for kind in ServerKind::DEFAULT {
        let server = start_and_load(kind, &plugin_dir)?;
        expect_to_serve_sysbench(&server)?;
        server.shutdown()?;
        let check = workshop.installed("/usr/local/bin/sluice-check");
        let library = format!("--plugin={}/sluice.so", plugin_dir.display());
        expect_check_to_pass(&check, &fetch::server(kind)?.mysqld, &[library])?;
    }
    Ok(())
}

fn expect_package_to_work(
    kind: ServerKind,
    workshop: &Workshop,
    plugin_dir: &str,
    install: impl Fn() -> Result<()>,
    remove: impl Fn() -> Result<()>,
) -> Result<()> {
    install()?;
    let plugin_dir = workshop.installed(plugin_dir);
    let library = plugin_dir.join("sluice.so");
    let check = workshop.installed("/usr/bin/sluice-check");
    let output = expect_check_to_pass(&check, &fetch::server(kind)?.mysqld, &[])?;
    assert!(output.contains(&*library.canonicalize()?.to_string_lossy()));

    let server = start_and_load(kind, &plugin_dir)?;
    expect_to_serve_sysbench(&server)?;
    expect_safe_replacement(&server, &plugin_dir, install)?;
    remove()?;
    assert!(!library.exists() && !check.exists());
    pooled_client(&server)?;
    server.shutdown()
}

fn the_deb_installs_serves_and_upgrades(kind: ServerKind) -> Result<()> {
    let workshop = Workshop::new()?;
    let deb = take(&workshop, &format!("sluice_{VERSION}_amd64.deb"))?;
    workshop.set_up_dpkg(OLDEST_GLIBC)?;
    let install = || workshop.dpkg("--install", &deb);
    let remove = || workshop.dpkg("--remove", "sluice");
    expect_package_to_work(kind, &workshop, PLUGIN_DIR, install, remove)
}

fn the_rpm_installs_serves_and_upgrades(kind: ServerKind) -> Result<()> {
    let workshop = Workshop::new()?;
    let package = take(&workshop, &format!("sluice-{VERSION}-1.x86_64.rpm"))?;
    let plugin_dir = match kind.is_mariadb() {
        true => "/usr/lib64/mariadb/plugin",
        false => "/usr/lib64/mysql/plugin",
    };
    let install = || install_rpm(&workshop, &package);
    let remove = || rpm(&workshop, &["--erase"], Path::new("sluice")).map(drop);
    expect_package_to_work(kind, &workshop, plugin_dir, install, remove)
}

/// Runs the archive's sluice-check and the server on `system`.
fn check_on(
    system: &System,
    archive: &Path,
    library: &Path,
    (basedir, mysqld): (&Path, &Path),
) -> Result<String> {
    let launchers = archive.join("launchers");
    let check = system.launcher(&archive.join("bin/sluice-check"), &launchers)?;
    let options = [
        format!("--basedir={}", basedir.display()),
        format!("--plugin={}", library.display()),
        "--patience=600".into(),
    ];
    expect_check_to_pass(&check, &system.launcher(mysqld, &launchers)?, &options)
}

fn the_archive_passes_on_the_oldest_glibc(kind: ServerKind) -> Result<()> {
    let workshop = Workshop::new()?;
    let archive = unpack_archive(&workshop, "x86_64")?;
    let installation = fetch::server(kind)?;
    let system = System::oldest_glibc(&installation.basedir.join("lib"))?;
    let server = (&*installation.basedir, &*installation.mysqld);
    check_on(&system, &archive, &archive.join("sluice.so"), server)?;
    // So the server did run on the old glibc.
    let ordinary = check_on(&system, &archive, &plugin_library()?, server);
    expect_failure(ordinary, "version `GLIBC_2.");
    Ok(())
}

fn the_arm64_archive_passes_under_emulation(kind: ServerKind) -> Result<()> {
    let workshop = Workshop::new()?;
    let archive = unpack_archive(&workshop, "aarch64")?;
    let (root, mysqld) = packaging::arm64_server(kind.family())?;
    let system = System::emulated_arm64(&root)?;
    let server = (&*root.join("usr"), &*mysqld);
    let output = check_on(&system, &archive, &archive.join("sluice.so"), server)?;
    assert!(output.contains("on aarch64"));
    Ok(())
}

fn all_hold_the_same_programs_and_need_only_the_oldest_glibc(_: ServerKind) -> Result<()> {
    for (arch, debian_arch) in [("x86_64", "amd64"), ("aarch64", "arm64")] {
        let workshop = Workshop::new()?;
        let archive = unpack_archive(&workshop, arch)?;
        let deb = take(&workshop, &format!("sluice_{VERSION}_{debian_arch}.deb"))?;
        let fields = ["--show", "--showformat=${Architecture} ${Depends}"];
        assert_eq!(
            inspect("dpkg-deb", &fields, &deb)?,
            format!("{debian_arch} libc6 (>= {OLDEST_GLIBC}), libgcc-s1 | libgcc1")
        );
        inspect(
            "dpkg-deb",
            &["--extract", &deb.to_string_lossy()],
            &workshop.path("deb"),
        )?;

        let package = take(&workshop, &format!("sluice-{VERSION}-1.{arch}.rpm"))?;
        let ask = |question| rpm(&workshop, &["--query", "--package", question], &package);
        assert_eq!(ask("--queryformat=%{ARCH}")?, arch);
        assert_eq!(ask("--scripts")?, "");
        let needs = ask("--requires")?;
        let needs = needs.lines().filter(|it| !it.starts_with("rpmlib("));
        assert!(needs.eq([
            &format!("glibc >= {OLDEST_GLIBC}"),
            "libgcc_s.so.1()(64bit)"
        ]));
        install_rpm(&workshop, &package)?;

        for (in_archive, in_deb, in_rpm) in [
            (
                "sluice.so",
                "lib/mysql/plugin/sluice.so",
                "lib64/mysql/plugin/sluice.so",
            ),
            ("bin/sluice-check", "bin/sluice-check", "bin/sluice-check"),
        ] {
            let program = archive.join(in_archive);
            expect_to_need_only_glibc(&program)?;
            for copy in [format!("deb/usr/{in_deb}"), format!("root/usr/{in_rpm}")] {
                assert!(
                    fs::read(workshop.path(&copy))? == fs::read(&program)?,
                    "{copy} differs"
                );
            }
        }
        let notices = fs::read_to_string(archive.join("share/doc/sluice/NOTICES"))?;
        assert!(notices.contains("\nparking_lot v") && notices.contains("\nrustls v"));
    }
    Ok(())
}

fn expect_to_need_only_glibc(program: &Path) -> Result<()> {
    const LIBRARIES: [&str; 6] = [
        "ld-linux",
        "libc.",
        "libdl.",
        "libgcc_s.",
        "libm.",
        "libpthread.",
    ];
    assert_eq!(oldest_glibc(program)?, OLDEST_GLIBC);
    let dynamic = inspect("readelf", &["--dynamic"], program)?;
    assert!(
        !dynamic.contains("PATH)"),
        "it searches the builder's directories:\n{dynamic}"
    );
    for (_, name) in dynamic
        .lines()
        .filter_map(|it| it.split_once("Shared library: ["))
    {
        assert!(LIBRARIES.iter().any(|it| name.starts_with(it)), "{dynamic}");
    }
    Ok(())
}
