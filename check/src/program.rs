//! The user's server program, and how to run it so that it keeps to a scratch directory.

use std::{
    env, fmt,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sluice_scratch::{Scratch, process};

/// Nothing else is run at all: `mysqld_safe`, for one, would go for the real server's files.
const NAMES: [&str; 3] = ["mysqld", "mariadbd", "mysqld-debug"];

/// All other variables are dropped. Some name the real server's socket or its service manager.
const KEPT_VARIABLES: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"];

pub struct Program {
    path: PathBuf,
    pub basedir: PathBuf,
    /// What `--version` prints after "Ver".
    version: String,
}

impl Program {
    pub fn identify(given: &Path, basedir: Option<&Path>, patience: Duration) -> Result<Self> {
        let resolve = |path: &Path| {
            (path.canonicalize()).with_context(|| format!("cannot read {}", path.display()))
        };
        let path = resolve(given)?;
        let no_server = format!("{} is not a MySQL or MariaDB server", given.display());
        ensure!(
            path.is_file() && NAMES.iter().any(|name| path.ends_with(name)),
            "{no_server}: name a program file called mysqld or mariadbd"
        );
        let basedir = resolve(basedir.or(path.ancestors().nth(2)).unwrap_or(&path))?;
        let mut program = Self {
            path,
            basedir,
            version: String::new(),
        };
        program.version = program.ask_version(patience).context(no_server)?;
        Ok(program)
    }

    fn ask_version(&self, patience: Duration) -> Result<String> {
        let scratch = Scratch::new()?;
        let mut command = self.command(scratch.path())?;
        command.arg("--version");
        run_to_end(command, scratch.path(), patience)?;
        let banner = read_log(scratch.path());
        let version = banner.lines().find_map(|line| line.split_once(" Ver "));
        let (_, version) = version.context("--version shows no server's version")?;
        Ok(version.into())
    }

    pub fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    /// Whatever is added to this command, it uses only `dir`, and writes its log there.
    pub fn command(&self, dir: &Path) -> Result<Command> {
        for subdir in ["data", "plugin"] {
            fs::create_dir_all(dir.join(subdir))?;
        }
        let log = File::options()
            .create(true)
            .append(true)
            .open(dir.join("log"))?;
        let kept = env::vars_os().filter(|(name, _)| KEPT_VARIABLES.iter().any(|it| name == it));
        let mut command = Command::new(&self.path);
        command.env_clear().envs(kept).env("HOME", dir);
        command.arg("--no-defaults").args(process::user_option());
        for (option, path) in [
            ("--basedir=", self.basedir.clone()),
            ("--datadir=", dir.join("data")),
            ("--plugin-dir=", dir.join("plugin")),
            ("--tmpdir=", dir.into()),
            ("--secure-file-priv=", dir.join("plugin")),
            ("--socket=", dir.join("socket")),
            ("--pid-file=", dir.join("pid")),
        ] {
            command.arg([option.as_ref(), path.as_os_str()].join("".as_ref()));
        }
        command.args([
            "--skip-networking",
            // It has a port and a socket of its own.
            "--loose-mysqlx=OFF",
            // The kernel's budget of AIO contexts is shared with the real server.
            "--innodb-use-native-aio=OFF",
            "--innodb-buffer-pool-size=64M",
        ]);
        if self.is_mariadb() {
            // By default it reserves terabytes of addresses, which an emulator has to track.
            command.arg("--loose-innodb-buffer-pool-size-max=64M");
        }
        command
            .current_dir(dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C is for us alone; the server then ends because we do.
            .process_group(0);
        Ok(command)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.path.display(), self.version)
    }
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: Command) -> Result<Self> {
        process::spawn_tied(command).map(Self)
    }

    pub fn wait(&mut self, patience: Duration) -> Result<ExitStatus> {
        wait_until("it exits", patience, || Ok(self.0.try_wait()?.is_some()))?;
        Ok(self.0.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command from [`Program::command`], which must succeed.
pub fn run_to_end(command: Command, dir: &Path, patience: Duration) -> Result<()> {
    let status = Process::spawn(command)?.wait(patience)?;
    let log = read_log(dir);
    ensure!(status.success(), "it ended with {status}\n{}", tail(&log));
    Ok(())
}

pub fn read_log(dir: &Path) -> String {
    String::from_utf8_lossy(&fs::read(dir.join("log")).unwrap_or_default()).into_owned()
}

/// The last lines of a log.
pub fn tail(log: &str) -> &str {
    const LINES: usize = 20;
    let start = log.rmatch_indices('\n').nth(LINES);
    &log[start.map_or(0, |(at, _)| at + 1)..]
}

/// Polls `condition` until it holds. `what` completes the phrase "waiting until ...".
pub fn wait_until(
    what: &str,
    patience: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let started = Instant::now();
    while !condition()? {
        ensure!(
            started.elapsed() < patience,
            "gave up after {patience:?} of waiting until {what}"
        );
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
