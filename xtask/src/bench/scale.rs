//! The scheduler's own work for each statement, against the fake server, at sizes that a small
//! machine cannot show on a real one. It counts; it does not time.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sluice_harness::{Scratch, process::output_of, workspace_root};

use super::{display::table, verdict::Verdict};

const STATEMENTS: usize = 102_400;
/// Groups, the busy ones among them, and connections. Each busy group gets the same load.
const SIZES: [[usize; 3]; 5] = [
    [4, 4, 4_000],
    [4, 4, 100_000],
    [64, 64, 4_000],
    [64, 64, 100_000],
    [64, 4, 100_000],
];
const MOST_GROWTH: f64 = 1.2;
/// A queue that outgrows its room, or an idle pool that wakes, is not a statement's doing.
const NEXT_TO_NONE: f64 = 0.01;
const TEST: &str = "pool::tests::scale::effort_for_each_statement";

pub fn run() -> Result<()> {
    let tests = build_unit_tests()?;
    let has_valgrind = Command::new("valgrind").arg("--version").output().is_ok();
    let mut rows: Vec<(String, Vec<f64>)> = Vec::new();
    for size in SIZES {
        eprintln!("{}", title(size));
        let mut totals = efforts(&run_size(Command::new(&tests), size, STATEMENTS)?);
        if has_valgrind {
            let [idle, busy] =
                [0, STATEMENTS].map(|statements| instructions(&tests, size, statements));
            totals.push(("instructions".into(), busy? - idle?));
        }
        rows.resize(totals.len(), Default::default());
        for (row, (name, total)) in rows.iter_mut().zip(totals) {
            row.0 = name;
            row.1.push(total / STATEMENTS as f64);
        }
    }
    let mut figures = table(
        ["for each statement".into()]
            .into_iter()
            .chain(SIZES.map(title)),
    );
    for (name, row) in &rows {
        let shown = |&each: &f64| format!("{each:.*}", if each < 100.0 { 3 } else { 0 });
        figures.add_row([name.clone()].into_iter().chain(row.iter().map(shown)));
    }
    println!("{figures}");
    println!("Locks and instructions include those of the fake server and its clients.");
    if !has_valgrind {
        println!("NOT COUNTED: instructions, because valgrind is not installed.");
    }
    for (name, row) in &rows {
        judge(name, row).inspect(|verdict| println!("{verdict}"));
    }
    Ok(())
}

/// `row` has a figure for each of `SIZES`.
fn judge(name: &str, row: &[f64]) -> Option<Verdict> {
    match name {
        "locks" | "instructions" => {
            let growth = (row[2] / row[0]).max(row[3] / row[1]);
            let target = format!("{name} with 64 busy groups under {MOST_GROWTH} of those with 4");
            Some(Verdict::new(
                growth < MOST_GROWTH,
                target,
                format!("{growth:.2}"),
            ))
        }
        "workers' allocations" | "workers' shared writes" => {
            let most = row.iter().copied().fold(0.0, f64::max);
            let target = format!("{name} under {NEXT_TO_NONE} a statement");
            Some(Verdict::new(
                most < NEXT_TO_NONE,
                target,
                format!("{most:.4}"),
            ))
        }
        _ => None,
    }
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
