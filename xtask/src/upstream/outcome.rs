//! What became of each test in one run, from mysql-test-run's output and the servers' error logs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::error_log;

/// A test runs once for each of its combinations, such as the binlog formats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub passes: usize,
    /// The combinations that failed.
    pub failures: BTreeSet<String>,
    /// The runner then aborts the servers, which their logs show as a crash.
    #[serde(skip)]
    pub timed_out: bool,
    /// A server crashed, or the plugin panicked.
    pub crashed: bool,
    /// Whether each of its servers logged that Sluice serves. `None` if no log tells.
    pub had_plugin: Option<bool>,
}

impl Outcome {
    pub fn failed(&self) -> bool {
        self.crashed || !self.failures.is_empty()
    }

    pub fn skipped(&self) -> bool {
        self.passes == 0 && !self.failed()
    }

    pub fn is_worse_than(&self, other: &Self) -> bool {
        (self.crashed && !other.crashed) || !self.failures.is_subset(&other.failures)
    }
}

/// By `suite.test`.
pub type Outcomes = BTreeMap<String, Outcome>;

/// Reads lines such as `main.alias 'row' w2 [ pass ] 31`, with or without `[ 50%]` before them.
pub fn from_output(output: &str) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for line in output.lines() {
        let line = match line.split_once("%] ") {
            Some((progress, rest)) if progress.starts_with('[') => rest,
            _ => line,
        };
        let Some((subject, rest)) = line.split_once("[ ") else {
            continue;
        };
        let test = subject.split(' ').next().unwrap_or_default().to_owned();
        let combination = subject.split('\'').nth(1).unwrap_or_default();
        match rest.split_once(" ]").map(|(verdict, _)| verdict) {
            Some("pass") => outcomes.entry(test).or_default().passes += 1,
            Some("fail") => {
                let outcome = outcomes.entry(test).or_default();
                outcome.failures.insert(combination.into());
                outcome.timed_out |= rest.contains("timeout after");
            }
            Some("skipped" | "disabled") => _ = outcomes.entry(test).or_default(),
            _ => {}
        }
    }
    outcomes
}

/// Adds what one server's log says. It runs over many restarts, with a mark before each test.
pub fn add_error_log(outcomes: &mut Outcomes, log: &str) {
    let (mut announced, mut running_has_plugin) = (false, None);
    for section in log.split("CURRENT_TEST: ") {
        let (mut starts, mut crashed) = (Vec::new(), false);
        for line in section.lines() {
            announced |= error_log::is_plugin_start(line);
            crashed |= error_log::is_crash(line);
            if error_log::is_server_start(line) {
                starts.push(std::mem::take(&mut announced));
            }
        }
        let test = section.split_whitespace().next().unwrap_or_default();
        if let Some(outcome) = outcomes.get_mut(test) {
            outcome.crashed |= crashed && !outcome.timed_out;
            let inherited = running_has_plugin.filter(|_| starts.is_empty());
            let servers = starts.iter().chain(&inherited).chain(&outcome.had_plugin);
            outcome.had_plugin = servers.copied().min();
        }
        running_has_plugin = starts.pop().or(running_has_plugin);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "\
main.a                w1 [ pass ]     31
main.b 'innodb,row'   w2 [ fail ]  timeout after 300 seconds
main.b 'innodb,stmt'  w2 [ pass ]
[  9%] main.c         [ skipped ]  Needs [ this ]
[100%] main.d         w1 [ pass ]    5
worker[1] Using MTR_BUILD_THREAD 300
";

    #[test]
    fn both_runners_lines_are_read() {
        let outcomes = from_output(OUTPUT);
        assert_eq!(outcomes.len(), 4);
        assert_eq!(outcomes["main.a"].passes, 1);
        assert_eq!(outcomes["main.b"].failures, ["innodb,row".into()].into());
        assert!(outcomes["main.c"].skipped());
        assert_eq!(outcomes["main.d"].passes, 1);
    }

    #[test]
    fn a_restart_without_the_plugin_and_a_crash_are_noticed() {
        let log = "\
CURRENT_TEST: main.a
[Note] Sluice: 0.1.0 serves new connections of MariaDB
[Note] mariadbd: ready for connections.
CURRENT_TEST: main.b
[ERROR] mariadbd got signal 6 ;
CURRENT_TEST: main.c
[Note] mariadbd: ready for connections.
CURRENT_TEST: main.d
[ERROR] mariadbd got signal 11 ;
";
        let mut outcomes = from_output(OUTPUT);
        add_error_log(&mut outcomes, log);
        let had_plugin: Vec<_> = outcomes.values().map(|it| it.had_plugin).collect();
        assert_eq!(had_plugin, [true, true, false, false].map(Some));
        let crashed: Vec<_> = outcomes.values().map(|it| it.crashed).collect();
        assert_eq!(crashed, [false, false, false, true]);
    }
}
