//! The packages install, load and serve.

pub mod tools;

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sluice_harness::{
    Server, ServerKind, fetch, plugin_library, process::output_of, workspace_root,
};
use sluice_server_tests::{Case, cases, mariadb};

use crate::support::{pooled_client, pooled_clients, wait_for_at_least, with_traffic};
use tools::{PLUGIN_DIR, Workshop, expect_failure, expect_plain_permissions, files_in, inspect};

pub const CASES: &[Case] = cases![
    the_deb_serves_through_an_upgrade_and_a_removal,
    cmake_installs_safely_where_the_server_looks,
    // These need no server, so one family will do.
    the_packages_hold_the_right_files_and_no_script if mariadb,
    the_deb_and_the_manual_name_the_oldest_glibc if mariadb,
    cmake_explains_what_it_cannot_use if mariadb,
    the_cmake_files_pass_their_linter if mariadb,
];

fn the_deb_serves_through_an_upgrade_and_a_removal(kind: ServerKind) -> Result<()> {
    let workshop = Workshop::built()?;
    let deb = workshop.package("DEB", ".deb")?;
    workshop.set_up_dpkg(&oldest_glibc(&plugin_library()?)?)?;
    workshop.dpkg("--install", &deb)?;
    let plugin_dir = workshop.installed(PLUGIN_DIR);
    let server = start_and_load(kind, &plugin_dir)?;
    expect_to_serve_sysbench(&server)?;

    expect_safe_replacement(&server, &plugin_dir, || workshop.dpkg("--install", &deb))?;

    workshop.dpkg("--remove", "sluice")?;
    assert!(!plugin_dir.join("sluice.so").exists());
    pooled_client(&server)?;
    server.shutdown()
}

fn cmake_installs_safely_where_the_server_looks(kind: ServerKind) -> Result<()> {
    // It does not exist: only an option file names it, and all is installed below DESTDIR.
    const CHOSEN_DIR: &str = "/opt/my server/plugin";
    let workshop = Workshop::new()?;
    let home = workshop.path("home");
    fs::create_dir(&home)?;
    let log = home.join("error.log");
    let options = format!(
        "[mysqld]\nplugin_dir=/overridden\nplugin-dir={CHOSEN_DIR}\nlog_error={}\n",
        log.display()
    );
    fs::write(home.join(".my.cnf"), options)?;
    let mysqld = fetch::server(kind)?.mysqld;
    let mut configure = workshop.configure_prebuilt()?;
    configure
        .env("HOME", &home)
        .env("CMAKE_PROGRAM_PATH", mysqld.parent().context("no parent")?);
    output_of(configure)?;
    assert!(!log.exists(), "asking wrote to the server's log");
    workshop.cmake("--build")?;
    workshop.cmake("--install")?;
    let manifest = fs::read_to_string(workshop.path("build/install_manifest.txt"))?;
    let mut listed: Vec<_> = manifest.lines().map(|path| &path[1..]).collect();
    listed.sort();
    assert_eq!(listed, files_in(&workshop.path("root"))?);
    expect_plain_permissions(&workshop.path("root"))?;

    let plugin_dir = workshop.installed(CHOSEN_DIR);
    let mut server = start_and_load(kind, &plugin_dir)?;
    expect_safe_replacement(&server, &plugin_dir, || workshop.cmake("--install"))?;

    server.uninstall_plugin()?;
    let sample = fs::read_to_string(workshop.installed("/usr/local/share/sluice/sluice.cnf"))?;
    let options = server.dir().join("my.cnf");
    let mut options = File::options().append(true).open(options)?;
    options.write_all(activated(&sample).as_bytes())?;
    server.restart()?;
    assert_eq!(loaded_inode(&server)?, inode(&plugin_dir)?);
    assert_eq!(server.status("Threadpool_groups")?, 8);
    let log = server.error_log();
    assert!(!log.contains("unknown variable"), "{log}");
    pooled_client(&server)?;
    server.shutdown()
}

/// The sample option file without the `#` of its options.
fn activated(sample: &str) -> String {
    sample
        .replace("\n#plugin", "\nplugin")
        .replace("\n#loose", "\nloose")
}

pub fn start_and_load(kind: ServerKind, plugin_dir: &Path) -> Result<Server> {
    let builder = Server::builder(kind).option("plugin_dir", plugin_dir.display());
    let server = builder.start()?;
    assert_eq!(server.status_text("Threadpool_serving")?, None);
    server.install_plugin()?;
    assert_eq!(loaded_inode(&server)?, inode(plugin_dir)?);
    Ok(server)
}

pub fn expect_to_serve_sysbench(server: &Server) -> Result<()> {
    const TRANSACTIONS: u64 = 200;
    for step in ["prepare", "run"] {
        let mut sysbench = fetch::sysbench()?;
        sysbench
            .args(["oltp_read_only", step, "--table-size=1000", "--threads=16"])
            .args(["--mysql-user=root", "--mysql-db=test", "--time=0"])
            .arg(format!("--mysql-socket={}", server.socket().display()))
            .arg(format!("--events={TRANSACTIONS}"));
        output_of(sysbench)?;
    }
    // BEGIN, 14 selects and COMMIT.
    wait_for_at_least(server, "Threadpool_requests", TRANSACTIONS * 16)?;
    server.wait_for_status("Threadpool_connections", 0)
}

/// Checks that `reinstall` puts a new file in place, while busy clients are served from the old.
pub fn expect_safe_replacement(
    server: &Server,
    plugin_dir: &Path,
    reinstall: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let old = inode(plugin_dir)?;
    with_traffic(
        pooled_clients(server, 2)?,
        |client, _| client.execute("DO SLEEP(0.001)"),
        |traffic| {
            traffic.wait_for_rounds(1)?;
            reinstall()?;
            traffic.wait_for_rounds(20)
        },
    )?;
    assert_ne!(inode(plugin_dir)?, old);
    assert_eq!(loaded_inode(server)?, old);
    assert_eq!(files_in(plugin_dir)?, ["sluice.so"]);
    pooled_client(server).map(drop)
}

fn inode(plugin_dir: &Path) -> Result<u64> {
    Ok(fs::metadata(plugin_dir.join("sluice.so"))?.ino())
}

fn loaded_inode(server: &Server) -> Result<u64> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", server.pid()))?;
    let mapping = maps.lines().find(|line| line.contains("/sluice.so"));
    let inode = mapping.and_then(|line| line.split_whitespace().nth(4));
    Ok(inode.context("the server has not loaded it")?.parse()?)
}

fn the_packages_hold_the_right_files_and_no_script(_: ServerKind) -> Result<()> {
    // Any program will do, and the real one's debug build is slow to compress.
    let check = PathBuf::from("/bin/true");
    let workshop = Workshop::built_with(&[&format!("-DSLUICE_CHECK={}", check.display())])?;
    let deb = workshop.package("DEB", ".deb")?;
    let deb = deb.to_string_lossy();
    let (control, data) = (workshop.path("control"), workshop.path("data"));
    inspect("dpkg-deb", &["--control", &deb], &control)?;
    assert_eq!(files_in(&control)?, ["control", "md5sums"]);
    inspect("dpkg-deb", &["--extract", &deb], &data)?;
    let debian = [
        ("usr/lib/mysql/plugin/sluice.so", plugin_library()?),
        ("usr/bin/sluice-check", check.clone()),
        ("usr/share/doc/sluice/copyright", "LICENSE".into()),
    ];
    expect_contents(&data, "usr/", &debian)?;

    let archive = workshop.package("TGZ", ".tar.gz")?;
    let unpacked = workshop.path("unpacked");
    fs::create_dir(&unpacked)?;
    let arguments = [
        "--strip-components=1",
        "-xpf",
        &archive.to_string_lossy(),
        "-C",
    ];
    inspect("tar", &arguments, &unpacked)?;
    let own = [
        ("sluice.so", plugin_library()?),
        ("bin/sluice-check", check),
    ];
    expect_contents(&unpacked, "", &own)?;

    let sample = fs::read_to_string(unpacked.join("share/sluice/sluice.cnf"))?;
    let active = |line: &&str| !line.is_empty() && !line.starts_with('#');
    assert!(sample.lines().filter(active).eq(["[mysqld]"]), "{sample}");
    Ok(())
}

/// Checks that `dir` holds exact copies of `own` and of what both packages have, and no more.
fn expect_contents(dir: &Path, prefix: &str, own: &[(&str, PathBuf)]) -> Result<()> {
    let source = workspace_root();
    let own = own.iter();
    let mut expected: Vec<_> = own
        .map(|(to, from)| (to.to_string(), source.join(from)))
        .collect();
    let mut add = |to: &str, from: &str, name: &str| {
        expected.push((
            format!("{prefix}share/{to}/{name}"),
            source.join(from).join(name),
        ));
    };
    add("doc/sluice", "", "README.md");
    add("doc/sluice", "", "LICENSE");
    add("sluice", "packaging", "sluice.cnf");
    add("sluice", "packaging", "alerts.yml");
    add("sluice", "packaging", "dashboard.json");
    for (to, from) in [
        ("doc/sluice/docs", "docs"),
        ("sluice/sql", "sql"),
        ("sluice/suite", "mysql-test"),
    ] {
        for name in files_in(&source.join(from))? {
            add(to, from, &name);
        }
    }
    expected.sort();
    let names: Vec<_> = expected.iter().map(|(name, _)| name.clone()).collect();
    assert_eq!(files_in(dir)?, names);
    for (name, original) in expected {
        let copy = dir.join(&name);
        assert!(fs::read(copy)? == fs::read(original)?, "{name} differs");
    }
    expect_plain_permissions(dir)
}

fn the_deb_and_the_manual_name_the_oldest_glibc(_: ServerKind) -> Result<()> {
    let glibc = oldest_glibc(&plugin_library()?)?;
    let workshop = Workshop::built()?;
    let deb = workshop.package("DEB", ".deb")?;
    workshop.set_up_dpkg(&format!("{glibc}~older"))?;
    let reason = format!("depends on libc6 (>= {glibc})");
    expect_failure(workshop.dpkg("--install", deb), &reason);

    if !fs::read_to_string("/etc/debian_version")?.starts_with("12.") {
        eprintln!("NOT CHECKED: the manual's glibc is that of a build on Debian 12");
        return Ok(());
    }
    let manual = fs::read_to_string(workspace_root().join("docs/install.md"))?;
    let claim = format!("glibc {glibc} or later");
    assert!(manual.contains(&claim), "the manual must say {claim:?}");
    Ok(())
}

/// The newest version among the symbols that the program imports.
pub fn oldest_glibc(program: &Path) -> Result<String> {
    let symbols = inspect("readelf", &["--wide", "--dyn-syms"], program)?;
    let versions = symbols
        .split_whitespace()
        .filter_map(|word| word.split_once("@GLIBC_"));
    let numbers =
        |version: &&str| -> Vec<u32> { version.split('.').flat_map(str::parse).collect() };
    let newest = versions.map(|(_, version)| version).max_by_key(numbers);
    Ok(newest.context("no symbol of glibc")?.to_owned())
}

fn cmake_explains_what_it_cannot_use(_: ServerKind) -> Result<()> {
    let cases = [
        ("-DSLUICE_MYSQLD=/bin/false", "--print-defaults failed"),
        ("-DSLUICE_MYSQLD=/bin/true", "shows no plugin directory"),
        ("-DSLUICE_PLUGIN_DIR:PATH=plugin", "must be absolute"),
        (
            "-DSLUICE_PLUGIN_DIR=/plugin -DSLUICE_LIBRARY=/",
            "is not a file",
        ),
        (
            "-DSLUICE_PLUGIN_DIR=/plugin -DSLUICE_CHECK=/",
            "SLUICE_CHECK is not a file",
        ),
    ];
    for (arguments, reason) in cases {
        let workshop = Workshop::new()?;
        let mut configure = workshop.configure_prebuilt()?;
        configure.args(arguments.split(' '));
        expect_failure(output_of(configure), reason);
    }

    let unbuilt = Workshop::new()?;
    let mut configure = unbuilt.configure(workspace_root())?;
    configure.arg(format!("-DSLUICE_PLUGIN_DIR={PLUGIN_DIR}"));
    output_of(configure)?;
    expect_failure(unbuilt.cmake("--install"), "run cmake --build first");
    assert!(!unbuilt.path("root").exists());
    Ok(())
}

fn the_cmake_files_pass_their_linter(_: ServerKind) -> Result<()> {
    let mut lint = fetch::cmake_lint()?;
    lint.current_dir(workspace_root()).arg("CMakeLists.txt");
    for name in files_in(&workspace_root().join("cmake"))? {
        lint.arg(format!("cmake/{name}"));
    }
    output_of(lint).map(drop)
}
