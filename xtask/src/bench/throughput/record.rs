//! One build's run in brief: all that its verdicts, the manual's tables and the chart are made from.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    charts,
    options::{Options, Pinning},
    results::{Cell, Series},
};
use crate::bench::{
    contender::Contender::{self, Threads, Vendor},
    spread::Estimate,
    workload::Workload,
};

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub cpus: usize,
    pub cpu_model: Option<String>,
    pub versions: BTreeMap<String, String>,
    pub pinning: Pinning,
    pub think_ms: f64,
    /// Whatever else differs from the defaults.
    pub settings: Vec<String>,
    pub rows: Vec<Row>,
}

/// One cell. A figure is `None` if it takes a contender that did not run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub server: String,
    pub workload: Workload,
    pub connections: usize,
    pub rounds: usize,
    /// With a thread each, with the server's own pool, and with Sluice.
    pub per_second: [Option<f64>; 3],
    pub transaction_p99_ms: [Option<f64>; 3],
    pub of_better_peer: Option<Estimate>,
    pub cpu_of_threads: Option<Estimate>,
    pub p99_of_vendor: Option<Estimate>,
    pub unfairness: f64,
    pub starved: usize,
}

impl Row {
    fn of(series: &Series, cell: &Cell, build: Contender) -> Self {
        let all = [Threads, Vendor, build].map(|who| cell.contenders.get(&who));
        let has_peers = all[0].is_some() && all[1].is_some() == series.server.has_vendor_pool();
        let own = &cell.contenders[&build];
        Self {
            server: series.server.name().into(),
            workload: cell.workload,
            connections: cell.connections,
            rounds: own.rounds.len(),
            per_second: all.map(|it| Some(it?.per_second.median)),
            transaction_p99_ms: all.map(|it| Some(it?.transaction_p99_ms.median)),
            of_better_peer: cell.ratios.get(&build).copied().filter(|_| has_peers),
            cpu_of_threads: cell.compare(build, Threads, |it| it.cpu_us_per_statement),
            p99_of_vendor: cell.compare(build, Vendor, |it| it.transaction_p99_ms),
            unfairness: own.unfairness.median,
            starved: own.starved.most as usize,
        }
    }

    pub fn name(&self) -> String {
        format!("{} {} at {}", self.server, self.workload, self.connections)
    }
}

pub fn rows(all: &[Series], build: Contender) -> Vec<Row> {
    let cells = all
        .iter()
        .flat_map(|it| it.cells.iter().map(move |cell| (it, cell)));
    cells
        .map(|(series, cell)| Row::of(series, cell, build))
        .collect()
}

impl Record {
    /// That of the last build. `all` are of one pinning mode.
    pub fn of(all: &[Series], options: &Options, cpus: usize) -> Self {
        let (field, build) = (&options.field, all[0].builds().pop());
        let mut settings = [&field.server_options[..], &field.sluice_options].concat();
        settings.extend(options.tls.then(|| "TLS".into()));
        let version = |it: &Series| (it.server.name().into(), it.version.clone());
        Self {
            cpus,
            cpu_model: cpu_model(),
            versions: all.iter().map(version).collect(),
            pinning: all[0].pinning,
            think_ms: options.think.as_secs_f64() * 1e3,
            settings,
            rows: build.map_or_else(Vec::new, |build| rows(all, build)),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_str(&fs::read_to_string(path)?)?);
        read().with_context(|| format!("reading the run in {}", path.display()))
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        fs::write(
            dir.join("run.json"),
            serde_json::to_string_pretty(self)? + "\n",
        )?;
        charts::draw_curve(&self.rows, &dir.join("curve.svg"))
    }
}

pub fn cpu_model() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
