//! What the user reads.

use std::{
    fmt::Arguments,
    io::{self, Write},
};

use crate::program::tail;

/// How the reports of both servers' fatal signal handlers begin.
const CRASH_SIGNS: [&str; 2] = [" got signal ", "Assertion failure"];
const CRASH_LINES: usize = 60;

/// A reader that has gone, as `head` does, is no reason to panic.
pub fn say(line: Arguments<'_>) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// What a check found, short of a failure.
pub enum Finding {
    Works(String),
    /// The server is sound, but a feature is missing or could not be tried.
    Degraded(String),
}

#[derive(Default)]
pub struct Report {
    /// The plugin's complaints that have been shown.
    shown: Vec<String>,
    is_degraded: bool,
}

impl Report {
    pub fn add(&mut self, check: &str, finding: Finding) {
        match finding {
            Finding::Works(text) => row("ok", check, &text),
            Finding::Degraded(text) => {
                self.is_degraded = true;
                row("degraded", check, &text);
            }
        }
    }

    /// The plugin says in the log what it does without on this build, and why.
    pub fn add_warnings(&mut self, log: &str) {
        for warning in complaints(log, "[Warning]") {
            if !self.shown.iter().any(|it| it == warning) {
                self.shown.push(warning.into());
                self.add("log", Finding::Degraded(warning.into()));
            }
        }
    }

    pub fn pass(self) {
        let but = match self.is_degraded {
            true => ", apart from what is marked as degraded",
            false => "",
        };
        say(format_args!("\nYES: Sluice works on this server{but}."));
    }

    pub fn fail(self, check: &str, reason: &str, untried: &[&str], log: &str) {
        row("FAILED", check, reason);
        for error in complaints(log, "[ERROR]").filter(|it| !reason.contains(it)) {
            row("", "log", error);
        }
        if !untried.is_empty() {
            say(format_args!("\nNot tried: {}.", untried.join(", ")));
        }
        let excerpt = crash_report(log).unwrap_or_else(|| tail(log).trim_end().into());
        say(format_args!("\nFrom the scratch server's log:\n{excerpt}"));
        say(format_args!("\nNO: do not install Sluice in this server."));
    }
}

fn row(verdict: &str, check: &str, text: &str) {
    say(format_args!("{verdict:9} {check:10} {text}"));
}

/// The plugin's lines of one level, without the servers' decoration.
pub fn complaints<'a>(log: &'a str, level: &'a str) -> impl Iterator<Item = &'a str> {
    log.lines().filter_map(move |line| {
        let (head, text) = line.split_once("Sluice: ")?;
        let is_quoted = head.ends_with('\'');
        let text = text
            .strip_suffix('\'')
            .filter(|_| is_quoted)
            .unwrap_or(text);
        head.contains(level).then_some(text)
    })
}

pub fn crash_report(log: &str) -> Option<String> {
    let is_start = |line: &&str| CRASH_SIGNS.iter().any(|sign| line.contains(sign));
    let lines = log.lines().skip_while(|line| !is_start(line));
    let lines: Vec<_> = lines.take(CRASH_LINES).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
