//! `sluice-check` says yes to the supported servers, and a clear no to all else.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow};
use sluice_harness::{
    Scratch, Server, ServerKind, fetch, plugin_library,
    process::{output_of, spawn_tied},
    target_dir, wait_until, workspace_root,
};
use sluice_server_tests::{Case, cases, mariadb, too_early, too_old, untested};

pub const CASES: &[Case] = cases![
    a_supported_server_passes_and_a_running_one_is_left_alone,
    a_crash_is_a_clear_no,
    a_missing_feature_is_degraded_with_its_reason if mariadb,
    an_untested_series_passes_and_is_named_as_such if untested,
    an_early_release_is_a_clear_no if too_early,
    an_old_server_is_a_clear_no if too_old,
    a_file_that_is_no_plugin_is_a_clear_no if mariadb,
    a_file_that_is_no_server_is_not_tried if mariadb,
];

const CHECKS: &str = "install adoption load TLS locks KILL timeouts caps tables uninstall shutdown";

/// Builds it, if need be.
fn program() -> Result<PathBuf> {
    static BUILT: LazyLock<Result<String>> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(workspace_root());
        cargo.args(["build", "--locked", "-p", "sluice-check"]);
        // They describe this package, and would make build scripts run again.
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in
            names.filter(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
        output_of(cargo)
    });
    BUILT.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    Ok(target_dir().join("debug/sluice-check"))
}

/// Checks the output of a run in which every check must have passed, with no warning in the log.
#[track_caller]
pub fn expect_yes(output: &str) {
    let passed = output.lines().filter_map(|line| line.strip_prefix("ok "));
    let passed = passed.flat_map(|line| line.split_whitespace().next());
    assert!(passed.eq(CHECKS.split(' ')), "{output}");
    assert!(
        output.contains("\nYES: Sluice works on this server.\n"),
        "{output}"
    );
}

/// A run with a temporary directory of its own.
struct Run {
    child: Child,
    tmpdir: Scratch,
}

impl Run {
    fn command(server: &Path, library: &Path) -> Result<Command> {
        let mut command = Command::new(program()?);
        command.arg(server).arg("--plugin").arg(library);
        Ok(command)
    }

    fn on(kind: ServerKind) -> Result<Command> {
        Self::command(&fetch::server(kind)?.mysqld, &plugin_library()?)
    }

    fn start(mut command: Command) -> Result<Self> {
        let tmpdir = Scratch::new()?;
        command.env("TMPDIR", tmpdir.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = spawn_tied(command)?;
        Ok(Self { child, tmpdir })
    }

    /// Waits until the scratch server has loaded the plugin, and returns its id.
    fn server_pid(&self) -> Result<String> {
        let (mut found, library) = (None, plugin_library()?.canonicalize()?);
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        wait_until("the scratch server runs the plugin", || {
            let dirs = fs::read_dir(self.tmpdir.path())?.flatten();
            let pids = dirs.flat_map(|dir| fs::read_to_string(dir.path().join("pid")));
            found = pids.map(|pid| pid.trim().to_owned()).find(|pid| {
                fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|it| it.contains(&*name))
            });
            Ok(found.is_some())
        })?;
        found.context("no server")
    }

    /// Checks the exit code, and that nothing is left behind. Returns all output.
    fn finish(self, code: i32) -> Result<String> {
        let output = self.child.wait_with_output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        assert_eq!(output.status.code(), Some(code), "{text}");
        assert_eq!(fs::read_dir(self.tmpdir.path())?.count(), 0);
        Ok(text)
    }
}

fn a_supported_server_passes_and_a_running_one_is_left_alone(kind: ServerKind) -> Result<()> {
    let running = Server::builder(kind).start()?;
    let connections = running.status("Connections")?;
    // All that a server or a client would follow leads to the running one.
    symlink("my.cnf", running.dir().join(".my.cnf"))?;
    let mut command = Run::on(kind)?;
    command
        .arg("--seconds=1")
        .envs(["HOME", "MYSQL_HOME"].map(|name| (name, running.dir())))
        .env("MYSQL_UNIX_PORT", running.socket())
        .env("MYSQL_TCP_PORT", running.port().to_string());
    let run = Run::start(command)?;
    expect_only_private_sockets(&run.server_pid()?, run.tmpdir.path())?;
    expect_yes(&run.finish(0)?);

    assert_eq!(running.status("Connections")?, connections);
    running.connect_by_socket()?;
    running.shutdown()
}

fn expect_only_private_sockets(pid: &str, dir: &Path) -> Result<()> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let files: Vec<_> = descriptors
        .flat_map(|it| fs::read_link(it.path()))
        .collect();
    let is_held = |inode: &str| files.contains(&format!("socket:[{inode}]").into());
    let held = |table: &str, column: usize| -> Vec<String> {
        let table = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        let is_ours = |line: &&str| line.split_whitespace().nth(column).is_some_and(is_held);
        table.lines().filter(is_ours).map(String::from).collect()
    };
    assert_eq!([held("tcp", 9), held("tcp6", 9)].concat(), [""; 0]);
    let paths = held("unix", 6);
    let paths: Vec<_> = paths
        .iter()
        .flat_map(|it| it.split_whitespace().nth(7))
        .collect();
    assert!(!paths.is_empty());
    assert!(
        paths.iter().all(|it| Path::new(it).starts_with(dir)),
        "{paths:?}"
    );
    Ok(())
}

fn a_crash_is_a_clear_no(kind: ServerKind) -> Result<()> {
    let run = Run::start(Run::on(kind)?)?;
    let mut kill = Command::new("sh");
    kill.args(["-c", r#"kill -s SEGV "$0""#, &run.server_pid()?]);
    output_of(kill)?;
    let output = run.finish(1)?;
    for words in [
        "THE SERVER CRASHED",
        "got signal 11",
        "Not tried: ",
        "\nNO: ",
    ] {
        assert!(output.contains(words), "{output}");
    }
    Ok(())
}

/// No packaged server lacks a symbol, so this misspells one in a copy of the plugin.
fn a_missing_feature_is_degraded_with_its_reason(kind: ServerKind) -> Result<()> {
    const NEEDED: &[u8] = b"set_thd_stage_info";
    let mut library = fs::read(plugin_library()?)?;
    let start = library.windows(NEEDED.len()).position(|it| it == NEEDED);
    library[start.context("the plugin does not use the symbol")?] = b'z';
    let scratch = Scratch::new()?;
    let copy = scratch.path().join("sluice.so");
    fs::write(&copy, library)?;
    let mut command = Run::command(&fetch::server(kind)?.mysqld, &copy)?;
    command.args(["--seconds=1", "--set", "thread_handling=pool-of-threads"]);
    let output = Run::start(command)?.finish(0)?;
    for words in ["caps", "zet_thd_stage_info"] {
        let says_so = |line: &str| line.starts_with("degraded") && line.contains(words);
        assert!(output.lines().any(says_so), "{output}");
    }
    assert!(output.contains("YES: Sluice works on this server, apart from"));
    Ok(())
}

fn an_untested_series_passes_and_is_named_as_such(kind: ServerKind) -> Result<()> {
    let mut command = Run::on(kind)?;
    command.arg("--seconds=1");
    let output = Run::start(command)?.finish(0)?;
    let degraded = Vec::from_iter(output.lines().filter(|it| it.starts_with("degraded")));
    assert!(
        matches!(degraded[..], [only] if only.contains("is untested")),
        "{output}"
    );
    Ok(())
}

fn expect_install_to_fail(command: Command, reason: &str) -> Result<()> {
    let output = Run::start(command)?.finish(1)?;
    for words in ["FAILED    install", reason, "\nNO: "] {
        assert!(output.contains(words), "{output}");
    }
    assert!(!output.contains("CRASHED"), "{output}");
    Ok(())
}

fn an_early_release_is_a_clear_no(kind: ServerKind) -> Result<()> {
    expect_install_to_fail(Run::on(kind)?, "is not of a tested series")
}

fn an_old_server_is_a_clear_no(kind: ServerKind) -> Result<()> {
    expect_install_to_fail(Run::on(kind)?, "is too old")
}

fn a_file_that_is_no_plugin_is_a_clear_no(kind: ServerKind) -> Result<()> {
    let text = workspace_root().join("LICENSE");
    let command = Run::command(&fetch::server(kind)?.mysqld, &text)?;
    expect_install_to_fail(command, "invalid ELF header")
}

fn a_file_that_is_no_server_is_not_tried(_: ServerKind) -> Result<()> {
    let scratch = Scratch::new()?;
    let trace = scratch.path().join("trace");
    let leave_trace = format!("#!/bin/sh\ntouch '{}'", trace.display());
    let cases = [
        (
            "mysqld_safe",
            0o755,
            &*leave_trace,
            "called mysqld or mariadbd",
        ),
        ("mysqld", 0o644, "text", "Permission denied"),
        (
            "mysqld",
            0o755,
            "#!/bin/sh\necho hello",
            "shows no server's version",
        ),
        ("mysqld", 0o755, "#!/bin/sh\necho oops; exit 3", "oops"),
        (
            "mariadbd",
            0o755,
            "#!/bin/sh\nexec sleep 600",
            "gave up after",
        ),
    ];
    for (name, mode, contents, reason) in cases {
        let file = scratch.path().join(name);
        // Written by a child: a descriptor of ours could leak into another test's fork.
        let mut write = Command::new("sh");
        write
            .args(["-c", r#"printf '%s\n' "$0" >"$1""#, contents])
            .arg(&file);
        output_of(write)?;
        fs::set_permissions(&file, fs::Permissions::from_mode(mode))?;
        let mut command = Run::command(&file, &plugin_library()?)?;
        if reason == "gave up after" {
            command.arg("--patience=1");
        }
        let output = Run::start(command)?.finish(2)?;
        assert!(
            output.contains("is not a MySQL or MariaDB server"),
            "{output}"
        );
        assert!(output.contains(reason), "{output}");
    }
    assert!(!trace.exists());
    Ok(())
}
