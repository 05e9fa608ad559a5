//! Which upstream tests run on which server.

use std::{collections::HashSet, fs, path::Path};

use anyhow::{Context, Result};
use sluice_harness::ServerKind;

/// A suite, and words of which a test's name must contain one.
type Part = (&'static str, &'static str);

const EVERY_TEST: &str = "";
const CONCURRENCY: &str = "conn kill lock thread semi_sync semisync";
const SESSIONS: &str = "conn kill lock mdl flush ssl tls timeout auth user grant passw mem thread \
    processlist session shutdown status packet aborted";

/// Those that say most about a pool come first.
#[rustfmt::skip]
fn parts(kind: ServerKind) -> &'static [Part] {
    match kind {
        ServerKind::MariaDb1011 => &[
            ("main", SESSIONS),
            ("innodb", CONCURRENCY),
            ("perfschema", CONCURRENCY),
            ("rpl", CONCURRENCY),
            ("main", EVERY_TEST),
        ],
        ServerKind::MariaDb105 | ServerKind::MariaDb118 => &[
            ("main", SESSIONS),
            ("perfschema", "connect memory_aggregate"),
        ],
        _ => &[
            ("main", "conn kill lock mdl ssl tls timeout auth change_user user_limits mem_ thread \
                      processlist session offline shutdown admin_interface"),
            ("perfschema", "connect memory_aggregate ctrl_mem processlist data_lock mdl_ ssl"),
        ],
    }
}

/// For `cargo xtask test`: quick, and free of races with the clock.
const SAMPLE: &str = "main.change_user main.deadlock_innodb main.flush_block_commit \
    main.init_connect main.kill-2 main.kill_query-6728 main.lock main.lock_kill main.lock_multi \
    main.lock_tables_lost_commit main.mdl main.reset_connection main.sp-threads main.ssl_compress \
    main.ssl_connect main.tablelock";

pub fn is_in_sample(test: &str) -> bool {
    SAMPLE.split(' ').any(|name| name == test)
}

/// The chosen tests that the package holds, as `suite.test`.
pub fn tests(kind: ServerKind, runner_dir: &Path) -> Result<Vec<String>> {
    let mut tests = Vec::new();
    for &(suite, words) in parts(kind) {
        let dir = runner_dir.join(match suite {
            "main" if kind.is_mariadb() => "main".into(),
            "main" => "t".into(),
            _ => format!("suite/{suite}/t"),
        });
        let first = tests.len();
        for file in fs::read_dir(&dir).with_context(|| format!("reading {}", dir.display()))? {
            let file = file?.file_name();
            if let Some(name) = file.to_string_lossy().strip_suffix(".test")
                && words.split(' ').any(|word| name.contains(word))
            {
                tests.push(format!("{suite}.{name}"));
            }
        }
        tests[first..].sort();
    }
    let mut seen = HashSet::new();
    tests.retain(|test| seen.insert(test.clone()));
    Ok(tests)
}
