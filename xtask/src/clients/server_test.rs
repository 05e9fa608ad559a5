//! The test program of the server's own C client library.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};
use sluice_harness::{Scratch, Server, ServerKind, fetch, process::output_of};

use super::{Outcome, Outcomes, Suite, program};

/// These name addresses other than the scratch server's.
const LEFT_OUT: &[&str] = &["test_proxy_header", "test_wl13905", "test_bug31104389"];

pub struct ServerTest {
    program: PathBuf,
    cases: Vec<String>,
}

impl ServerTest {
    pub fn fetch(kind: ServerKind) -> Result<Self> {
        let (source, path) = if kind == ServerKind::MariaDb105 {
            (ServerKind::MariaDb1011, "usr/bin/mariadb-client-test")
        } else if kind.is_mariadb() {
            (kind, "usr/bin/mariadb-client-test")
        } else {
            (
                ServerKind::MySql97,
                "usr/lib/mysql-test/bin/mysql_client_test",
            )
        };
        if source != kind {
            eprintln!(
                "NOTE: no package has the test program of {kind}; that of {source} stands in"
            );
        }
        let root = fetch::test_runner(source)?.context("no package has the test program")?;
        let program = root.join(path);
        let mut list = Command::new(&program);
        list.args(["--no-defaults", "--show-tests"]);
        let list = output_of(list)?;
        let (_, names) = list.split_once(':').context("it lists no tests")?;
        let cases = names
            .split_whitespace()
            .filter(|name| !LEFT_OUT.contains(name));
        let cases = cases.map(String::from).collect();
        Ok(Self { program, cases })
    }

    /// One process for each case, since the program stops at its first failure.
    fn run_case(&self, server: &Server, scratch: &Scratch, case: &str) -> Result<Outcome> {
        // A case that failed has left its tables behind.
        server.execute("DROP DATABASE IF EXISTS client_test_db")?;
        let mut command = Command::new(&self.program);
        command
            .args(["--no-defaults", "--user=root", "--testcase", "--silent"])
            .arg(format!("--host={}", server.address().ip()))
            .arg(format!("--port={}", server.port()))
            .arg(format!("--socket={}", server.socket().display()))
            .arg(format!("--vardir={}", scratch.path().display()))
            .arg(case)
            .env("MYSQL_TMP_DIR", scratch.path());
        let ending = program::run(command, server, scratch.path())?;
        // The line of the failed check tells two failures apart.
        let check = ending
            .stderr
            .lines()
            .find(|line| line.contains("check failed"));
        let check = check
            .and_then(|line| line.split_once("_test."))
            .unwrap_or_default()
            .1;
        let mut last_lines: Vec<_> = ending.stderr.lines().rev().take(3).collect();
        last_lines.reverse();
        Ok(Outcome {
            passed: ending.succeeded,
            verdict: format!("{} {check}", ending.status),
            detail: last_lines.join(" / "),
        })
    }
}

impl Suite for ServerTest {
    fn run(&self, server: &Server, only: Option<&[String]>) -> Result<Outcomes> {
        let scratch = Scratch::new()?;
        let run = |case: &String| {
            let outcome = self.run_case(server, &scratch, case);
            Ok((case.clone(), outcome.with_context(|| format!("at {case}"))?))
        };
        only.unwrap_or(&self.cases).iter().map(run).collect()
    }
}
