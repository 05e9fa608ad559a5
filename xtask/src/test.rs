//! `cargo xtask test`: every check of the project, with a summary at the end.

use std::{
    env,
    panic::resume_unwind,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use sluice_harness::{ServerKind, fetch, target_dir};

use crate::{
    cargo::{cargo, cargo_command, execute},
    mtr,
    selection::Selection,
    soak, supply,
    upstream::{self, BUFFERS_SWITCH},
};

/// The topics that show what a client sees.
const BUFFERED_TOPICS: &str = "accounting,commit,isolation,kill,protocol,session,shutdown,timeouts";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,

    /// How long sysbench runs on each server
    #[arg(long, value_name = "SECONDS")]
    sysbench_seconds: Option<u32>,

    /// Repeat every real-server test with all requests buffered, not only those of what clients see
    #[arg(long)]
    all_buffered: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut steps = Steps::default();
    let wanted = options.selection.servers()?;
    let (built, (servers, missing)) = thread::scope(|scope| {
        // Each of these leaves a CPU idle for most of its time.
        let beside = scope.spawn(|| {
            let mut steps = Steps::default();
            let built = steps.run("release build", || cargo("build --release --locked"));
            steps.run("loom tests", run_models);
            (steps, built)
        });
        let fetched = scope.spawn(|| fetch_servers(wanted));
        check_sources(&mut steps);
        test_without_servers(&mut steps);
        let (more, built) = beside.join().unwrap_or_else(|panic| resume_unwind(panic));
        steps.0.extend(more.0);
        (
            built,
            fetched.join().unwrap_or_else(|panic| resume_unwind(panic)),
        )
    });
    if built && !servers.is_empty() {
        test_on_servers(&mut steps, &servers, options);
    }

    steps.print_summary();
    for (kind, cause) in &missing {
        eprintln!("\nNOT TESTED on {kind}: {cause:#}");
    }
    let failed = steps.failed();
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    // Only MySQL may be lacking, only on a user's machine, and only if it was not asked for.
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    let excusable =
        |kind: ServerKind| !in_ci && options.selection.is_default() && !kind.is_mariadb();
    for (kind, _) in missing {
        ensure!(excusable(kind), "{kind} is required, and could not be had");
    }
    Ok(())
}

fn check_sources(steps: &mut Steps) {
    steps.run("format", || cargo("fmt --all --check"));
    steps.run("shellcheck", || {
        let mut shellcheck = fetch::shellcheck()?;
        shellcheck.arg(".ci/run");
        execute(shellcheck)
    });
    steps.run("licences and sources", supply::check);
    steps.run("clippy", || {
        cargo("clippy --workspace --all-targets --locked -- -D warnings")
    });
}

fn test_without_servers(steps: &mut Steps) {
    steps.run("unit tests", || cargo("test -p sluice"));
    steps.run("ABI tests", || {
        let mut abi = cargo_command("test -p sluice-abi-tests");
        abi.envs(fetch::bindgen_kit()?.environment);
        execute(abi)
    });
    steps.run("tests of the test tools", || {
        cargo("test -p sluice-clients -p sluice-harness -p xtask")?;
        cargo("test -p sluice-check")
    });
}

fn run_models() -> Result<()> {
    let mut loom = cargo_command("test -p sluice --lib --release loom_");
    loom.env("RUSTFLAGS", "--cfg loom")
        .env("CARGO_TARGET_DIR", target_dir().join("loom"))
        // The plugin's own profile takes longer to build than it saves the models.
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16")
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false");
    execute(loom)
}

/// The servers that are at hand, and why the others are not.
fn fetch_servers(wanted: Vec<ServerKind>) -> (Vec<ServerKind>, Vec<(ServerKind, anyhow::Error)>) {
    let (mut fetched, mut missing) = (Vec::new(), Vec::new());
    for kind in wanted {
        match fetch::server(kind) {
            Ok(_) => fetched.push(kind),
            Err(cause) => missing.push((kind, cause)),
        }
    }
    (fetched, missing)
}

fn test_on_servers(steps: &mut Steps, servers: &[ServerKind], options: &Options) {
    let names: Vec<_> = servers.iter().map(|kind| kind.name()).collect();
    let real_servers = || {
        let mut tests = cargo_command("test -p sluice-server-tests --no-fail-fast");
        tests
            .env("SLUICE_SERVERS", names.join(","))
            .env_remove("SLUICE_TOPICS")
            .env_remove("SLUICE_WITHOUT_PLUGIN")
            .env_remove(BUFFERS_SWITCH);
        if let Some(seconds) = options.sysbench_seconds {
            tests.env("SLUICE_SYSBENCH_SECONDS", seconds.to_string());
        }
        tests
    };
    steps.run(&format!("real servers ({})", names.join(", ")), || {
        execute(real_servers())
    });
    steps.run("real servers, every request buffered", || {
        let mut tests = real_servers();
        tests.env(BUFFERS_SWITCH, "1");
        if !options.all_buffered {
            tests.env("SLUICE_TOPICS", BUFFERED_TOPICS);
        }
        execute(tests)
    });
    for &kind in servers {
        if let Some(runner) = fetch::test_runner(kind).transpose() {
            steps.run(&format!("mysql-test-run ({kind})"), || {
                mtr::run_suite(kind, &runner?, &[])
            });
            for (is_buffered, how) in [(false, ""), (true, ", every request buffered")] {
                steps.run(&format!("some upstream tests ({kind}){how}"), || {
                    upstream::run_sample(kind, is_buffered)
                });
            }
        }
    }
    steps.run("short soak", || soak::run_briefly(servers));
}

/// The steps so far. A failure does not stop the later ones, so one run shows all that is wrong.
#[derive(Default)]
struct Steps(Vec<Step>);

struct Step {
    name: String,
    passed: bool,
    took: Duration,
}

impl Steps {
    fn run(&mut self, name: &str, step: impl FnOnce() -> Result<()>) -> bool {
        eprintln!("\n==> {name}");
        let started = Instant::now();
        let passed = step()
            .inspect_err(|error| eprintln!("{name} failed: {error:#}"))
            .is_ok();
        self.0.push(Step {
            name: name.to_owned(),
            passed,
            took: started.elapsed(),
        });
        passed
    }

    fn print_summary(&self) {
        eprintln!();
        for step in &self.0 {
            let verdict = if step.passed { "ok" } else { "FAILED" };
            eprintln!("{verdict:6} {:4} s  {}", step.took.as_secs(), step.name);
        }
    }

    fn failed(&self) -> Vec<&str> {
        let failed = self.0.iter().filter(|step| !step.passed);
        failed.map(|step| step.name.as_str()).collect()
    }
}
