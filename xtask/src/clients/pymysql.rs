//! PyMySQL's own suite, from its source package.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use serde_json::json;
use sluice_harness::{
    Scratch, Server,
    fetch::{cached, conda},
    process::output_of,
};

use super::{Outcome, Outcomes, Suite, program};

/// The last release whose package holds the suite.
const RELEASE: &str = "0.10.1";
/// The suite uses parts of unittest that Python 3.12 dropped.
const RUNTIME: &str = "python=3.11 pip pytest";
/// One connects to a fixed port, and the other to wherever /etc/my.cnf says.
const SELECTION: &str = "not test_issue_34 and not test_read_default_group";

pub struct PyMySql {
    prefix: PathBuf,
}

impl PyMySql {
    pub fn fetch() -> Result<Self> {
        let prefix = cached("pymysql", &format!("{RELEASE} on {RUNTIME}"), |prefix| {
            conda::create(prefix, RUNTIME)?;
            let mut download = Command::new(prefix.join("bin/python"));
            download
                .args(["-m", "pip", "download", "--no-cache-dir", "--no-deps"])
                .args(["--no-binary=pymysql", &format!("pymysql=={RELEASE}")])
                .current_dir(prefix);
            output_of(download).map(drop)
        })?;
        Ok(Self { prefix })
    }

    /// The suite reads the server's address from a file among its sources.
    fn unpack_for(&self, server: &Server) -> Result<Scratch> {
        let scratch = Scratch::new()?;
        let mut unpack = Command::new("tar");
        unpack
            .args(["--extract", "--strip-components=1", "--file"])
            .arg(self.prefix.join(format!("PyMySQL-{RELEASE}.tar.gz")))
            .current_dir(scratch.path());
        output_of(unpack)?;
        let mut databases = Vec::new();
        for name in ["test1", "test2"] {
            server.execute(&format!("DROP DATABASE IF EXISTS {name}"))?;
            server.execute(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4"))?;
            databases.push(json!({
                "host": server.address().ip(), "port": server.port(),
                "user": "root", "passwd": "", "db": name,
                "use_unicode": true, "local_infile": true,
            }));
        }
        let settings = scratch.path().join("pymysql/tests/databases.json");
        fs::write(settings, json!(databases).to_string())?;
        Ok(scratch)
    }
}

impl Suite for PyMySql {
    fn run(&self, server: &Server, only: Option<&[String]>) -> Result<Outcomes> {
        let sources = self.unpack_for(server)?;
        let mut pytest = Command::new(self.prefix.join("bin/python"));
        pytest
            .args(["-E", "-s", "-m", "pytest", "--verbose", "--tb=no", "-rfE"])
            .args(["-o", "console_output_style=classic", "-k", SELECTION])
            .args(only.unwrap_or(&["pymysql/tests".into()]))
            .env("COLUMNS", "400");
        let ending = program::run(pytest, server, sources.path())?;
        let outcomes = outcomes_in(&ending.stdout);
        ensure!(
            !outcomes.is_empty(),
            "pytest ran nothing:\n{}{}",
            ending.stdout,
            ending.stderr
        );
        Ok(outcomes)
    }
}

fn outcomes_in(report: &str) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for line in report.lines() {
        let words: Vec<_> = line.splitn(3, ' ').collect();
        match words[..] {
            ["FAILED" | "ERROR", case, detail] => {
                if let Some(outcome) = outcomes.get_mut(case) {
                    outcome.detail = detail.into();
                }
            }
            [case, verdict, ..] if case.contains("::") => {
                let outcome = Outcome {
                    passed: verdict == "PASSED",
                    verdict: verdict.into(),
                    detail: String::new(),
                };
                outcomes.insert(case.into(), outcome);
            }
            _ => {}
        }
    }
    outcomes
}
