//! Runs upstream tests in a private copy of a server's root, under the scheduler of a stage.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use sluice_harness::{Scratch, ServerKind, plugin_library, process};

use super::{
    outcome::{self, Outcomes},
    record::Stage,
};
use crate::mtr;

/// Our own test, which joins every run to show who serves it.
const CANARY: &str = "sluice.serves";

/// In a server's environment, it has the plugin send every request through its buffers.
pub const BUFFERS_SWITCH: &str = "SLUICE_TEST_BUFFERS";
/// The suites turn every instrument on, and an instrumented socket is never buffered.
const NO_SOCKET_INSTRUMENTS: &str = "--loose-performance-schema-instrument=wait/io/socket/%=OFF";

const PERL_DIR: &str = "only-perl";

/// Goes before the server's launcher. The option must come last, since a test's own `--plugin-load`
/// would cancel it, and must reach the servers that tests start by themselves.
const ADD_SCHEDULER: &str = r#"#!/bin/sh
case " $* " in
*" --help"* | *" --version "* | *" --bootstrap"* | *" --initialize"*) ;;
*) set -- "$@" $SLUICE_SCHEDULER_OPTION ;;
esac
"#;

/// Some tests listen on every address or look up made-up hosts. This leaves them only a loopback
/// interface of their own, and ends all their processes with ours.
const NAMESPACES: &[&str] = &["--net", "--pid", "--mount-proc", "--kill-child"];

/// Runs inside them. Many tests skip themselves, or fail, if the user is root.
const ENTER: &str = r#"PATH=$PATH:/usr/sbin ip link set lo up &&
USER=daemon unshare --map-user=daemon --map-group=daemon "$@""#;

pub struct Runner {
    kind: ServerKind,
    root: PathBuf,
    logs: PathBuf,
    workers: usize,
    is_buffered: bool,
    /// Empty where the machine allows no namespaces.
    confinement: Vec<&'static str>,
}

impl Runner {
    /// Copies `package`, from `fetch::test_runner`, into `dir`.
    pub fn new(
        kind: ServerKind,
        package: &Path,
        dir: &Path,
        workers: usize,
        is_buffered: bool,
    ) -> Result<Self> {
        // Not "root": some tests replace $HOME with ~ wherever it occurs in this path.
        let (root, logs) = (dir.join("server"), dir.join("logs"));
        fs::create_dir_all(&logs)?;
        copy_tree(package, &root)?;
        fs::copy(
            plugin_library()?,
            root.join("usr/lib/mysql/plugin/sluice.so"),
        )?;

        let server = root.join("usr/sbin/mysqld").canonicalize()?;
        let launcher = fs::read_to_string(&server)?;
        // Writing in place would go through the link, into the package.
        fs::remove_file(&server)?;
        fs::write(&server, format!("{ADD_SCHEDULER}{launcher}"))?;
        fs::set_permissions(&server, fs::Permissions::from_mode(0o755))?;

        // The host's Perl cannot load the root's modules.
        fs::create_dir(root.join(PERL_DIR))?;
        symlink("../usr/bin/perl", root.join(PERL_DIR).join("perl"))?;

        let suite = mtr::runner_dir(&root)?.join("suite/sluice");
        fs::create_dir_all(suite.join("t"))?;
        fs::create_dir_all(suite.join("r"))?;
        fs::write(suite.join("t/serves.test"), include_str!("serves.test"))?;
        fs::write(suite.join("r/serves.result"), "DO 1;\n")?;
        Ok(Self {
            kind,
            root,
            logs,
            workers,
            is_buffered,
            confinement: confinement(),
        })
    }

    pub fn is_confined(&self) -> bool {
        !self.confinement.is_empty()
    }

    /// Keeps the runner's output, and the servers' logs if a test failed.
    pub fn run(&self, stage: Stage, tests: &[&str]) -> Result<Outcomes> {
        let scratch = Scratch::new()?;
        let var = scratch.path().join("var");
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let log = self.logs.join(format!("{now}-{}.txt", stage.name()));
        let output = File::create(&log)?;
        let mut command = self.command(stage, tests, &var)?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        // Any failed test makes it exit with 1, so only its output tells how far it came.
        process::spawn_tied(command)?.wait()?;

        let mut outcomes = outcome::from_output(&read_text(&log)?);
        let mut all_error_logs = String::new();
        for file in error_logs(&var) {
            let text = read_text(&file)?;
            outcome::add_error_log(&mut outcomes, &text);
            all_error_logs += &text;
        }
        let has_held = all_error_logs.contains(&format!("{BUFFERS_SWITCH} has held a reply"));
        if outcomes.values().any(|outcome| outcome.failed()) {
            fs::write(log.with_extension("err"), all_error_logs)?;
        }
        let see = format!("see {}", log.display());
        let canary = outcomes.remove(CANARY);
        let canary = canary.with_context(|| format!("mysql-test-run gave up; {see}"))?;
        ensure!(
            !canary.failed() && canary.skipped() != stage.has_plugin(),
            "the wrong scheduler served {CANARY}; {see}"
        );
        ensure!(
            has_held || !self.is_buffered || !stage.has_plugin(),
            "no reply went through the buffers; {see}"
        );
        Ok(outcomes)
    }

    fn command(&self, stage: Stage, tests: &[&str], var: &Path) -> Result<Command> {
        let scheduler = match stage {
            Stage::Sluice | Stage::SluiceAgain => "--plugin-load-add=thread_pool=sluice.so",
            Stage::Bare => "",
            Stage::VendorPool if self.kind.is_mariadb() => "--thread-handling=pool-of-threads",
            Stage::VendorPool => "--plugin-load-add=thread_pool.so",
        };
        let parts = tests.iter().chain(&[CANARY]);
        let (suites, names): (BTreeSet<_>, Vec<_>) =
            parts.filter_map(|test| test.split_once('.')).unzip();
        let mut command = mtr::runner(self.kind, &self.root, &self.confinement)?;
        let mut path = vec![self.root.join(PERL_DIR)];
        path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        command
            .env("PATH", env::join_paths(path)?)
            .env("SLUICE_SCHEDULER_OPTION", scheduler)
            .args(["--max-test-fail=0", "--max-save-datadir=1"])
            .args(["--testcase-timeout=10", "--nocheck-testcases"])
            .arg(format!("--parallel={}", self.workers.min(tests.len())))
            .arg(format!("--vardir={}", var.display()))
            .arg(format!("--suite={}", Vec::from_iter(suites).join(",")))
            // Naming the tests as arguments would also run those that upstream has disabled.
            .arg(format!("--do-test=(^|\\.)({})$", names.join("|")));
        if self.is_buffered {
            let options = format!("{scheduler} {NO_SOCKET_INSTRUMENTS}");
            command
                .env(BUFFERS_SWITCH, "1")
                .env("SLUICE_SCHEDULER_OPTION", options);
        } else {
            command.env_remove(BUFFERS_SWITCH);
        }
        if !self.is_confined() {
            command.arg("--mysqld=--bind-address=127.0.0.1");
            command.arg("--mysqld=--loose-mysqlx-bind-address=127.0.0.1");
        }
        Ok(command)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}

/// By hard links where the file system allows.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    let copy = |how| {
        let _ = fs::remove_dir_all(to);
        let mut command = Command::new("cp");
        command.args(["--archive", how]).arg(from).arg(to);
        process::output_of(command).map(drop)
    };
    copy("--link").or_else(|_| copy("--reflink=auto"))
}

fn confinement() -> Vec<&'static str> {
    let mut launcher = [&["unshare"], NAMESPACES].concat();
    if !rustix::process::geteuid().is_root() {
        launcher.push("--map-root-user");
    }
    launcher.extend(["sh", "-c", ENTER, "sh"]);
    let mut trial = Command::new(launcher[0]);
    trial.args(&launcher[1..]).arg("true");
    process::output_of(trial).map_or(Vec::new(), |_| launcher)
}

/// Each worker has a directory of its own, unless there is only one.
fn error_logs(var: &Path) -> Vec<PathBuf> {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let workers = entries(var).map(|entry| entry.path()).chain([var.into()]);
    let files = workers.flat_map(|dir| entries(&dir.join("log")));
    let files = files.filter(|file| {
        let name = file.file_name().to_string_lossy().into_owned();
        name.starts_with("mysqld.") && name.ends_with(".err")
    });
    files.map(|file| file.path()).collect()
}

fn read_text(file: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(file)?).into_owned())
}
