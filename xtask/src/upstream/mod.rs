//! `cargo xtask upstream`: the servers' own test suites, with the plugin and without it.

mod choice;
mod journal;
mod known;
mod outcome;
mod record;
mod runner;

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Context, Result, ensure};
use sluice_harness::{ServerKind, fetch, target_dir};

use crate::mtr;
use journal::Journal;
use record::{Stage, Verdict};
pub use runner::BUFFERS_SWITCH;
use runner::Runner;

#[derive(clap::Args)]
pub struct Options {
    /// The servers to test; may be repeated
    #[arg(long, value_name = "NAME", default_values = ["mariadb-10.11", "mariadb-11.8", "mysql-9.7"])]
    server: Vec<ServerKind>,

    /// Run only tests whose full name contains one of these, such as main.kill or rpl.
    #[arg(value_name = "PART")]
    parts: Vec<String>,

    /// Keep the results so far, and run only what is left
    #[arg(long)]
    resume: bool,

    /// Run nothing, and list the results so far
    #[arg(long, conflicts_with = "resume")]
    report: bool,

    /// Run only the few tests that `cargo xtask test` does
    #[arg(long, conflicts_with_all = ["parts", "resume", "report", "workers", "batch"])]
    sample: bool,

    /// Read every request ahead and hold its reply where that is allowed, as under a backlog
    #[arg(long)]
    buffered: bool,

    /// Tests that run at once
    #[arg(long, value_name = "N", default_value = "3")]
    workers: NonZeroUsize,

    /// Tests after which results are saved and failures are rerun
    #[arg(long, value_name = "N", default_value = "200")]
    batch: NonZeroUsize,
}

pub fn run(options: &Options) -> Result<()> {
    if options.sample {
        return (options.server.iter()).try_for_each(|&kind| run_sample(kind, options.buffered));
    }
    let is_wanted = |test: &str| {
        options.parts.is_empty() || options.parts.iter().any(|part| test.contains(part))
    };
    let mut faults = Vec::new();
    for &kind in &options.server {
        let mut suite = Suite::open(kind, "upstream", options.buffered, is_wanted)?;
        if !options.report {
            if !options.resume {
                suite.forget();
            }
            let runner = suite.runner(options.workers.get())?;
            if !runner.is_confined() {
                eprintln!("`unshare` or `ip` does not work here: tests use the host's network");
            }
            suite.complete(&runner, options.batch.get())?;
        }
        faults.extend(suite.report().err().map(|fault| fault.to_string()));
    }
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

/// The few tests that `cargo xtask test` has time for.
pub fn run_sample(kind: ServerKind, is_buffered: bool) -> Result<()> {
    let mut suite = Suite::open(kind, "upstream-sample", is_buffered, choice::is_in_sample)?;
    suite.forget();
    suite.complete(&suite.runner(2)?, usize::MAX)?;
    suite.report()?;
    let passed = suite.with(Verdict::Passed).len();
    ensure!(2 * passed > suite.tests.len(), "only {passed} passed");
    Ok(())
}

/// The tests wanted on one server, and their results.
struct Suite {
    kind: ServerKind,
    is_buffered: bool,
    package: PathBuf,
    dir: PathBuf,
    tests: Vec<String>,
    journal: Journal,
}

impl Suite {
    fn open(
        kind: ServerKind,
        dir: &str,
        is_buffered: bool,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let package = fetch::test_runner(kind)?
            .with_context(|| format!("{kind} has no package of mysql-test-run"))?;
        let mut tests = choice::tests(kind, &mtr::runner_dir(&package)?)?;
        tests.retain(|test| is_wanted(test));
        ensure!(!tests.is_empty(), "no test of {kind} has such a name");
        let suffix = if is_buffered { "-buffered" } else { "" };
        let dir = target_dir().join(dir).join(format!("{kind}{suffix}"));
        Ok(Self {
            kind,
            is_buffered,
            package,
            tests,
            journal: Journal::open(&dir)?,
            dir,
        })
    }

    fn runner(&self, workers: usize) -> Result<Runner> {
        Runner::new(
            self.kind,
            &self.package,
            &self.dir,
            workers,
            self.is_buffered,
        )
    }

    fn forget(&mut self) {
        self.tests.iter().for_each(|test| self.journal.forget(test));
    }

    fn with(&self, verdict: Verdict) -> Vec<&str> {
        let tests = self.tests.iter().map(String::as_str);
        tests
            .filter(|test| self.journal.verdict(test) == verdict)
            .collect()
    }

    /// The latest stage goes first, so that a run that is cut short leaves few verdicts open.
    fn complete(&mut self, runner: &Runner, batch: usize) -> Result<()> {
        let kind = self.kind;
        loop {
            let stages = Stage::ALL.into_iter().rev();
            let mut work = stages.map(|stage| (stage, self.with(Verdict::Needs(stage))));
            let Some((stage, waiting)) = work.find(|(_, tests)| !tests.is_empty()) else {
                return Ok(());
            };
            let tests = &waiting[..batch.min(waiting.len())];
            let (name, count, left) = (stage.name(), tests.len(), waiting.len());
            eprintln!("{kind}, {name}: {count} of {left} tests, from {}", tests[0]);
            let mut outcomes = runner.run(stage, tests)?;
            outcomes.retain(|test, _| tests.contains(&test.as_str()));
            ensure!(
                !outcomes.is_empty(),
                "mysql-test-run said nothing of {}; see {}/logs",
                tests.join(", "),
                self.dir.display()
            );
            for (test, outcome) in outcomes {
                self.journal.add(&test, outcome);
            }
            self.journal.save()?;
        }
    }

    /// Fails if a difference has no reason, or tests are left to run.
    fn report(&self) -> Result<()> {
        let kind = self.kind;
        println!("\n{kind}: {} tests", self.tests.len());
        for (verdict, label, named) in [
            (Verdict::Passed, "passed with Sluice", false),
            (Verdict::Skipped, "skipped or disabled by upstream", false),
            (
                Verdict::PassedUnconfirmed,
                "passed, plugin unconfirmed",
                true,
            ),
            (Verdict::FailsBareToo, "fail without Sluice too", true),
            (Verdict::DidNotRepeat, "failed once, then passed", true),
        ] {
            let tests = self.with(verdict);
            let names = tests.iter().filter(|_| named);
            let names: String = names.map(|test| format!("\n         {test}")).collect();
            println!("{:6} {label}{names}", tests.len());
        }
        let (mut unexplained, mut open) = (0, 0);
        for (vendor_pool_passes, label) in [(false, "does not pass either"), (true, "passes")] {
            let tests = self.with(Verdict::Differs { vendor_pool_passes });
            println!("{:6} differ, and the vendor's pool {label}", tests.len());
            for test in tests {
                let reason = known::reason(kind, test);
                let reason = reason.filter(|_| !self.journal.crashed_with_plugin(test));
                unexplained += usize::from(reason.is_none());
                println!("         {test}: {}", reason.unwrap_or("UNEXPLAINED"));
            }
        }
        for stage in Stage::ALL {
            open += self.with(Verdict::Needs(stage)).len();
        }
        ensure!(
            unexplained + open == 0,
            "{kind} has {unexplained} unexplained differences and {open} tests left to run; see {}/logs",
            self.dir.display()
        );
        Ok(())
    }
}
