//! Holds figures against the project's targets.

use std::fmt;

use super::contender::Contender;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Met,
    Missed,
    /// The run left out something that the target needs.
    Unjudged,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub target: String,
    pub found: String,
}

impl Verdict {
    pub fn new(met: bool, target: impl Into<String>, found: impl Into<String>) -> Self {
        let outcome = if met { Outcome::Met } else { Outcome::Missed };
        Self {
            outcome,
            target: target.into(),
            found: found.into(),
        }
    }

    pub fn unjudged(target: impl Into<String>, why: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Unjudged,
            target: target.into(),
            found: why.into(),
        }
    }
}

/// Prints each build's verdicts, under its name if there are several.
pub fn print_verdicts(builds: &[Contender], judge: impl Fn(Contender) -> Vec<Verdict>) {
    for &build in builds {
        println!();
        if builds.len() > 1 {
            println!("{build}:");
        }
        for verdict in judge(build) {
            println!("{verdict}");
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.outcome {
            Outcome::Met => "met",
            Outcome::Missed => "MISSED",
            Outcome::Unjudged => "unjudged",
        };
        write!(f, "{mark:8} {}: {}", self.target, self.found)
    }
}
