//! Runs each real-server test once on every selected server, as `SERVER::topic::test`.
//!
//! A test binary sets `harness = false` and calls [`run`] with lists made by [`cases!`].
//! `SLUICE_SERVERS` selects the servers: `all`, or names with commas between them.
//! `SLUICE_TOPICS` narrows a run to the topics that it lists in the same way.

use std::{env, process::ExitCode};

use anyhow::Result;
use libtest_mimic::{Arguments, Failed, Trial};
use sluice_harness::{ServerKind, fetch, take_error_logs};

/// Tests spend most of their time waiting for a server, so more run at once than there are CPUs.
const DEFAULT_TEST_THREADS: usize = 4;

/// A test, and the servers to which it applies.
pub struct Case {
    /// The module path and name of the function.
    pub path: &'static str,
    pub test: fn(ServerKind) -> Result<()>,
    pub applies_to: fn(ServerKind) -> bool,
}

/// Lists test functions: `cases![everywhere, only_there if mariadb]`. Without a condition a test
/// applies to every [`supported`] server.
#[macro_export]
macro_rules! cases {
    (@servers) => { $crate::supported };
    (@servers $condition:path) => { $condition };
    ($($test:ident $(if $condition:path)?),* $(,)?) => {
        &[$($crate::Case {
            path: concat!(module_path!(), "::", stringify!($test)),
            test: $test,
            applies_to: $crate::cases!(@servers $($condition)?),
        }),*]
    };
}

pub fn supported(kind: ServerKind) -> bool {
    ServerKind::ALL.contains(&kind)
}

pub fn untested(kind: ServerKind) -> bool {
    kind == ServerKind::UntestedMySql83
}

pub fn too_early(kind: ServerKind) -> bool {
    kind == ServerKind::EarlyMySql8026
}

pub fn too_old(kind: ServerKind) -> bool {
    kind == ServerKind::OldMySql57
}

pub fn mariadb(kind: ServerKind) -> bool {
    supported(kind) && kind.is_mariadb()
}

pub fn mysql(kind: ServerKind) -> bool {
    supported(kind) && !kind.is_mariadb()
}

/// The `main` of a test binary. A selected server that cannot be had fails its tests.
pub fn run(topics: &[&'static [Case]]) -> ExitCode {
    let servers = match selected_servers() {
        Ok(servers) => servers,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::FAILURE;
        }
    };
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(DEFAULT_TEST_THREADS);
    let mut trials = Vec::new();
    for case in topics.iter().copied().flatten().filter(|it| is_wanted(it)) {
        let servers = servers.iter().filter(|&&kind| (case.applies_to)(kind));
        trials.extend(servers.map(|&kind| trial(case, kind)));
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn selected_servers() -> Result<Vec<ServerKind>> {
    match env::var("SLUICE_SERVERS").as_deref() {
        Ok("all") => Ok(ServerKind::known().collect()),
        Ok(names) => names.split(',').map(str::parse).collect(),
        Err(_) => fetch::default_servers(),
    }
}

fn is_wanted(case: &Case) -> bool {
    let topic = case.path.split("::").nth(1);
    let wanted = env::var("SLUICE_TOPICS").ok();
    wanted.is_none_or(|names| names.split(',').any(|name| Some(name) == topic))
}

fn trial(case: &'static Case, kind: ServerKind) -> Trial {
    let (_binary, name) = case.path.split_once("::").unwrap_or(("", case.path));
    Trial::test(format!("{kind}::{name}"), move || {
        let outcome = (case.test)(kind);
        let logs = take_error_logs();
        outcome.map_err(|error| Failed::from(format!("{error:?}\n{logs}")))
    })
}
