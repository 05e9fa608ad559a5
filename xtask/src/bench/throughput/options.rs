//! The command line of the throughput benchmark, and the matrix that follows from it.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::builder::RangedU64ValueParser;
use sluice_clients::Plan;

use super::targets::HEADLINE_CELLS;
use crate::bench::{chosen_or_all, contender::Field, name_of, parse_seconds, workload::Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pinning {
    /// The server on one CPU with one group, the load on another
    Pinned,
    /// Everything on every CPU, with default settings
    Unpinned,
}

impl Pinning {
    /// The server's CPUs and the load's.
    pub fn divide(self, cpus: &[usize]) -> Result<(&[usize], &[usize])> {
        match self {
            Self::Unpinned => Ok((cpus, cpus)),
            Self::Pinned if cpus.len() >= 2 => Ok((&cpus[..1], &cpus[cpus.len() - 1..])),
            Self::Pinned => bail!("pinning needs two CPUs; use --pinning unpinned"),
        }
    }
}

impl fmt::Display for Pinning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(self))
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub field: Field,

    /// The workloads to run [default: all]
    #[arg(long = "workload", value_name = "NAMES", value_delimiter = ',')]
    workloads: Vec<Workload>,

    /// Connection counts [default: 1,16,256,1024,4096; uncached to 256; open-loop 2000; connects 16]
    #[arg(long, value_name = "COUNTS", value_delimiter = ',',
          value_parser = RangedU64ValueParser::<usize>::new().range(1..=6000))]
    connections: Vec<usize>,

    /// Where the server and the load run [default: both ways]
    #[arg(long, value_name = "MODES", value_delimiter = ',')]
    pinning: Vec<Pinning>,

    /// Connect with TLS; sysbench does not
    #[arg(long)]
    pub tls: bool,

    /// Turns that each contender takes in each cell [default: what fits in --cell-time, from 3 to 100]
    #[arg(long, default_value_if("quick", "true", "1"),
          value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: Option<usize>,

    /// How long to spend on a cell, unless --rounds is given
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    cell_time: Duration,

    /// The least length of a turn's measured window
    #[arg(long, value_name = "SECONDS", default_value = "0.04", value_parser = parse_seconds)]
    pub window: Duration,

    /// A window stretches up to this, until there was time for a transaction on every connection
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = parse_seconds)]
    pub longest_window: Duration,

    /// Unless other options say otherwise: one round, pinned, no uncached data, 1, 16 and 1024
    /// connections, no cross-check
    #[arg(long)]
    quick: bool,

    /// Only the six headline cells of each server; pinned, unless --pinning says otherwise
    #[arg(long, conflicts_with_all = ["workloads", "connections"])]
    pub headline: bool,

    /// Run sysbench beside point-select even though --quick or --workload is given
    #[arg(long)]
    cross_check: bool,

    /// The directory for the JSON and SVG files [default: target/bench]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

impl Options {
    pub fn pinnings(&self) -> Vec<Pinning> {
        if (self.quick || self.headline) && self.pinning.is_empty() {
            vec![Pinning::Pinned]
        } else {
            chosen_or_all(&self.pinning)
        }
    }

    pub fn cross_checks(&self) -> bool {
        self.cross_check || (!self.quick && !self.headline && self.workloads.is_empty())
    }

    pub fn most_rounds(&self) -> usize {
        self.rounds.unwrap_or(100)
    }

    /// Whether a cell may stop early. A shared machine's speed drifts within seconds, so many
    /// short turns say more than a few long ones; but some cells need long turns.
    pub fn is_enough(&self, rounds: usize, elapsed: Duration) -> bool {
        self.rounds.is_none() && rounds >= 3 && elapsed > self.cell_time
    }

    pub fn plan(&self) -> Plan {
        Plan::lap(self.window, self.longest_window)
    }

    /// Every pair of connection count and workload, in an order that only ever adds connections.
    pub fn cells(&self) -> Vec<(usize, Workload)> {
        if self.headline {
            let mut cells = HEADLINE_CELLS.map(|(workload, count)| (count, workload));
            cells.sort();
            return cells.into();
        }
        let mut cells = Vec::new();
        for workload in chosen_or_all(&self.workloads) {
            if self.quick && self.workloads.is_empty() && workload == Workload::Uncached {
                continue;
            }
            let usual = workload.usual_connections();
            let counts = match &self.connections[..] {
                [] if self.quick && usual.len() > 1 => &[1, 16, 1024],
                [] => usual,
                chosen => chosen,
            };
            cells.extend(counts.iter().map(|&count| (count, workload)));
        }
        cells.sort();
        cells.dedup();
        cells
    }
}
