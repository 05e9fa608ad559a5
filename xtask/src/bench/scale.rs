//! The scheduler's own work for each statement, against the fake server, at sizes that a small
//! machine cannot show on a real one. It counts; it does not time.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sluice_harness::{Scratch, process::output_of, workspace_root};

use super::display::table;

const STATEMENTS: usize = 102_400;
/// Groups, the busy ones among them, and connections. Each busy group gets the same load.
const SIZES: [[usize; 3]; 5] = [
    [4, 4, 4_000],
    [4, 4, 100_000],
    [64, 64, 4_000],
    [64, 64, 100_000],
    [64, 4, 100_000],
];
const TEST: &str = "pool::tests::scale::effort_for_each_statement";

pub fn run() -> Result<()> {
    let tests = build_unit_tests()?;
    let has_valgrind = Command::new("valgrind").arg("--version").output().is_ok();
    let mut rows: Vec<Vec<String>> = Vec::new();
    for size in SIZES {
        eprintln!("{}", title(size));
        let mut totals = efforts(&run_size(Command::new(&tests), size, STATEMENTS)?);
        if has_valgrind {
            let [idle, busy] =
                [0, STATEMENTS].map(|statements| instructions(&tests, size, statements));
            totals.push(("instructions".into(), busy? - idle?));
        }
        rows.resize(totals.len(), Vec::new());
        for (row, (name, total)) in rows.iter_mut().zip(totals) {
            if row.is_empty() {
                row.push(name);
            }
            let each = total / STATEMENTS as f64;
            row.push(format!("{each:.*}", if each < 100.0 { 3 } else { 0 }));
        }
    }
    let mut figures = table(
        ["for each statement".into()]
            .into_iter()
            .chain(SIZES.map(title)),
    );
    println!("{}", figures.add_rows(rows));
    println!("Locks and instructions include those of the fake server and its clients.");
    if !has_valgrind {
        println!("NOT COUNTED: instructions, because valgrind is not installed.");
    }
    Ok(())
}

fn title([groups, busy, connections]: [usize; 3]) -> String {
    format!("{busy} of {groups} groups, {connections}")
}

fn build_unit_tests() -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args("test -p sluice --lib --release --no-run --message-format=json".split(' '));
    cargo.current_dir(workspace_root());
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    output_of(cargo)?
        .lines()
        .find_map(executable)
        .context("cargo built no test")
}

fn run_size(
    mut command: Command,
    [groups, busy, connections]: [usize; 3],
    statements: usize,
) -> Result<String> {
    let parameters = [
        ("GROUPS", groups),
        ("BUSY_GROUPS", busy),
        ("CONNECTIONS", connections),
        ("STATEMENTS", statements),
    ];
    command.args([TEST, "--exact", "--ignored", "--nocapture"]);
    command.envs(parameters.map(|(name, value)| (name, value.to_string())));
    output_of(command)
}

fn efforts(output: &str) -> Vec<(String, f64)> {
    let parse = |line: &str| {
        let (name, total) = line.split_once("effort\t")?.1.split_once('\t')?;
        Some((name.to_owned(), total.parse().ok()?))
    };
    output.lines().filter_map(parse).collect()
}

fn instructions(tests: &Path, size: [usize; 3], statements: usize) -> Result<f64> {
    let scratch = Scratch::new()?;
    let profile = scratch.path().join("profile");
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=cachegrind", "--cache-sim=no"]);
    valgrind
        .arg(format!("--cachegrind-out-file={}", profile.display()))
        .arg(tests);
    run_size(valgrind, size, statements)?;
    let profile = std::fs::read_to_string(profile)?;
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("summary: "));
    Ok(total
        .context("the profile has no summary")?
        .trim()
        .parse()?)
}
