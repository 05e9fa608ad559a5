//! Runs one suite on a bare server and on a pooled one, and sorts its cases by how they agree.

use std::{collections::BTreeSet, fmt};

use anyhow::{Result, ensure};
use sluice_harness::{Load, Server, ServerKind};

use super::{Outcome, Outcomes, Suite, backlog::with_backlog};
use crate::error_log;

/// Further runs on the bare server, to see whether a case that differs varies there too.
const RERUNS: usize = 3;
/// With fewer replies in batches, the run would say little about them.
const LEAST_BATCHED_PERCENT: u64 = 10;

pub struct Comparison {
    bare: Outcomes,
    pooled: Outcomes,
    different: Vec<String>,
    /// These differed, but a rerun on the bare server ended as the pooled one had.
    unsteady: Vec<String>,
    batched_percent: u64,
}

pub fn compare(suite: &dyn Suite, kind: ServerKind) -> Result<Comparison> {
    let run =
        |server: &Server, only: Option<&[String]>| with_backlog(server, || suite.run(server, only));
    let bare_server = start(kind, Load::NotLoaded)?;
    let bare = run(&bare_server, None)?;
    let passed = bare.values().filter(|outcome| outcome.passed).count();
    ensure!(
        passed * 2 > bare.len(),
        "only {passed} of {} cases pass without the plugin",
        bare.len()
    );

    let pooled_server = start(kind, Load::Live)?;
    let pooled = run(&pooled_server, None)?;
    let requests = pooled_server.status("Threadpool_requests")?;
    let batched = pooled_server.status("Threadpool_batched_replies")?;
    let batched_percent = batched * 100 / requests.max(1);
    pooled_server.wait_for_status("Threadpool_connections", 0)?;
    let has_crashed = pooled_server.error_log().lines().any(error_log::is_crash);
    ensure!(!has_crashed, "the error log tells of a crash");
    pooled_server.shutdown()?;

    let (mut different, mut unsteady) = (differences(&bare, &pooled), Vec::new());
    for _ in 0..RERUNS {
        if !different.is_empty() {
            let again = run(&bare_server, Some(&different))?;
            unsteady.extend(different.extract_if(.., |case| {
                again.contains_key(case) && verdict(&again, case) == verdict(&pooled, case)
            }));
        }
    }
    Ok(Comparison {
        bare,
        pooled,
        different,
        unsteady,
        batched_percent,
    })
}

fn start(kind: ServerKind, load: Load) -> Result<Server> {
    Server::builder(kind)
        .load(load)
        // All clients must share the backlog's group.
        .option("loose_thread_pool_size", 1)
        .option("local_infile", "ON")
        .option("max_allowed_packet", "64M")
        .start()
}

fn differences(bare: &Outcomes, pooled: &Outcomes) -> Vec<String> {
    let cases: BTreeSet<_> = bare.keys().chain(pooled.keys()).collect();
    let differs = |case: &&String| verdict(bare, case) != verdict(pooled, case);
    cases.into_iter().filter(differs).cloned().collect()
}

fn verdict<'a>(outcomes: &'a Outcomes, case: &str) -> Option<&'a str> {
    outcomes.get(case).map(|outcome| &*outcome.verdict)
}

impl Comparison {
    pub fn passes(&self) -> bool {
        self.different.is_empty() && self.had_backlog()
    }

    fn had_backlog(&self) -> bool {
        self.batched_percent >= LEAST_BATCHED_PERCENT
    }

    /// The cases that ended alike, and whether they passed.
    fn alike(&self, passed: bool) -> impl Iterator<Item = &String> {
        let cases = self.bare.iter().filter(move |(case, outcome)| {
            outcome.passed == passed && verdict(&self.pooled, case) == Some(&outcome.verdict)
        });
        cases.map(|(case, _)| case)
    }

    pub fn print_cases(&self, with_failed: bool) {
        let describe = |outcome: Option<&Outcome>| {
            outcome.map_or("not run".into(), |it| {
                format!("{} {}", it.verdict, it.detail)
            })
        };
        for (label, cases) in [("DIFFERS", &self.different), ("unsteady", &self.unsteady)] {
            for case in cases {
                println!("{label}: {case}");
                println!("    bare:   {}", describe(self.bare.get(case)));
                println!("    pooled: {}", describe(self.pooled.get(case)));
            }
        }
        for case in self.alike(false).filter(|_| with_failed) {
            println!("on both: {case} {}", describe(self.bare.get(case)));
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} differ, {} pass, {} fail or skip on both, {} unsteady; {}% of replies batched",
            self.different.len(),
            self.alike(true).count(),
            self.alike(false).count(),
            self.unsteady.len(),
            self.batched_percent
        )?;
        if !self.had_backlog() {
            write!(out, ": NO BACKLOG")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcomes(cases: &[(&str, &str, &str)]) -> Outcomes {
        let case = |&(name, verdict, detail): &(&str, &str, &str)| {
            let outcome = Outcome {
                passed: true,
                verdict: verdict.into(),
                detail: detail.into(),
            };
            (name.to_owned(), outcome)
        };
        cases.iter().map(case).collect()
    }

    #[test]
    fn a_changed_verdict_or_a_case_on_one_side_only_is_a_difference() {
        let bare = outcomes(&[("same", "1", "a"), ("changed", "1", ""), ("lost", "1", "")]);
        let pooled = outcomes(&[("same", "1", "b"), ("changed", "2", ""), ("new", "1", "")]);
        assert_eq!(differences(&bare, &pooled), ["changed", "lost", "new"]);
    }
}
