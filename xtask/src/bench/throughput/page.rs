//! The part of `docs/benchmarks.md` that is made from a run's record.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use sluice_harness::workspace_root;

use super::{
    record::{Record, Row},
    targets,
};
use crate::bench::{display::time, spread::Estimate, verdict::Outcome};

const BEGIN: &str = "<!-- From run.json, by `cargo xtask bench publish`. -->\n";
const END: &str = "<!-- End of the run. -->";

pub fn publish(run: &Path) -> Result<()> {
    let (record, docs) = (Record::read(run)?, workspace_root().join("docs"));
    let verdicts = targets::judge(&record.rows);
    ensure!(
        verdicts.iter().all(|it| it.outcome != Outcome::Unjudged),
        "the run lacks cells or contenders; publish one of `cargo xtask bench` without options"
    );
    let path = docs.join("benchmarks.md");
    let page = with_tables(&fs::read_to_string(&path)?, &record)?;
    record.save(&docs)?;
    Ok(fs::write(path, page)?)
}

fn with_tables(page: &str, record: &Record) -> Result<String> {
    let (before, rest) = page.split_once(BEGIN).context(BEGIN)?;
    let (_, after) = rest.split_once(END).context(END)?;
    Ok([before, BEGIN, &tables(record), END, after].concat())
}

fn tables(record: &Record) -> String {
    let Record {
        cpus,
        pinning,
        think_ms,
        rows,
        ..
    } = record;
    let model = record.cpu_model.as_deref().unwrap_or("unknown");
    let versions = Vec::from_iter(record.versions.values().cloned()).join(" and ");
    let settings = match record.settings.join(", ") {
        none if none.is_empty() => "default settings".into(),
        some => some,
    };
    let (curve, own): (Vec<_>, Vec<_>) = rows.iter().partition(|it| it.workload.is_sysbench());
    let verdicts = targets::judge(rows).into_iter().map(|verdict| {
        let outcome = match verdict.outcome {
            Outcome::Met => "met",
            _ => "**missed**",
        };
        line([verdict.target, outcome.into(), verdict.found])
    });
    format!(
        "
{cpus} CPUs ({model}), servers {versions}, {pinning}, {settings}, {think_ms} ms between a reply and the next statement.

| Target | | Found |
|---|---|---|
{}
Statements a second. CPU time for each is over a thread per connection's.

| Server | Workload | Connections | Threads | Own pool | Sluice | Over the better peer | Rounds | CPU | A transaction's p99: own pool | Sluice |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|
{}
sysbench's transactions a second, which the [chart](curve.svg) shows.

| Server | Workload | Connections | Threads | Own pool | Sluice | Over the better peer | Rounds |
|---|---|--:|--:|--:|--:|--:|--:|
{}
",
        String::from_iter(verdicts),
        body(own, |row| rates(row).chain(costs(row)).collect()),
        body(curve, |row| rates(row).collect()),
    )
}

fn body(mut rows: Vec<&Row>, columns: fn(&Row) -> Vec<String>) -> String {
    rows.sort_by_key(|row| (&row.server, row.workload, row.connections));
    rows.into_iter().map(|row| line(columns(row))).collect()
}

fn line(columns: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", Vec::from_iter(columns).join(" | "))
}

fn rates(row: &Row) -> impl Iterator<Item = String> {
    let names = [
        row.server.clone(),
        row.workload.to_string(),
        row.connections.to_string(),
    ];
    let rates = row
        .per_second
        .map(|it| shown(it, |rate| format!("{rate:.0}")));
    let ratio = shown(row.of_better_peer, |ratio| ratio.to_string());
    (names.into_iter().chain(rates)).chain([ratio, row.rounds.to_string()])
}

fn costs(row: &Row) -> [String; 3] {
    let cpu = shown(row.cpu_of_threads, |Estimate { median, .. }| {
        format!("{median:.2}")
    });
    let [_, vendor, own] = row.transaction_p99_ms.map(|p99| shown(p99, time));
    [cpu, vendor, own]
}

fn shown<T>(figure: Option<T>, show: fn(T) -> String) -> String {
    figure.map_or_else(|| "-".into(), show)
}
