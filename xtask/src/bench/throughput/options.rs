//! The command line of the throughput benchmark, and the matrix that follows from it.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ValueEnum, builder::RangedU64ValueParser};
use sluice_clients::{Plan, Script};

use super::targets::HEADLINE_CELLS;
use crate::bench::{chosen_or_all, contender::Field, name_of, parse_seconds, workload::Workload};

const MOST_CONNECTIONS: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize, serde::Deserialize)]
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

    /// Only the six headline cells of each server [default: those and the curve]
    #[arg(long, conflicts_with_all = ["workloads", "connections", "cells", "matrix"])]
    headline: bool,

    /// Only the curve: sysbench's own two workloads, from 16 to 4096 threads
    #[arg(long, conflicts_with_all = ["workloads", "connections", "cells", "matrix"])]
    curve: bool,

    /// Only these cells, such as point-select:8,update:256
    #[arg(long = "cell", value_name = "WORKLOAD:COUNT", value_delimiter = ',', value_parser = parse_cell,
          conflicts_with_all = ["workloads", "connections", "matrix"])]
    cells: Vec<(usize, Workload)>,

    /// Every workload at every count, pinned and not, which takes hours. --workload, --connections
    /// and --quick each choose a part of it
    #[arg(long)]
    matrix: bool,

    /// The matrix's workloads [default: all but sysbench's]
    #[arg(long = "workload", value_name = "NAMES", value_delimiter = ',')]
    workloads: Vec<Workload>,

    /// Its connection counts [default: 1,16,256,1024,4096; uncached to 256; open-loop 2000; connects 16]
    #[arg(long, value_name = "COUNTS", value_delimiter = ',',
          value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_CONNECTIONS as u64))]
    connections: Vec<usize>,

    /// Where the server and the load run [default: unpinned; the matrix both ways]
    #[arg(long, value_name = "MODES", value_delimiter = ',')]
    pinning: Vec<Pinning>,

    /// The time between a reply and the next statement, as across a network; sysbench has none
    #[arg(long, value_name = "SECONDS", default_value = "0.0005", value_parser = parse_pause)]
    pub think: Duration,

    /// Threads that drive the connections [default: one for every four of the load's CPUs]
    #[arg(long, value_name = "COUNT", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    load_threads: Option<usize>,

    /// Connect with TLS; sysbench does not
    #[arg(long)]
    pub tls: bool,

    /// Turns that each contender takes in each cell [default: what fits in --cell-time, from 3 to 100]
    #[arg(long, default_value_if("quick", "true", "1"),
          value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: Option<usize>,

    /// How long to spend on a cell, unless --rounds is given; on a point of the curve, a third of that
    #[arg(long, value_name = "SECONDS", default_value = "45", value_parser = parse_seconds)]
    cell_time: Duration,

    /// The least length of a turn's measured window; sysbench takes whole seconds, and at least one
    #[arg(long, value_name = "SECONDS", default_value = "0.2", value_parser = parse_seconds)]
    pub window: Duration,

    /// A window stretches up to this, until there was time for a transaction on every connection
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = parse_seconds)]
    pub longest_window: Duration,

    /// Unless other options say otherwise: one round, and of the matrix: pinned, no uncached data, 1,
    /// 16 and 1024 connections, no cross-check
    #[arg(long)]
    quick: bool,

    /// Run sysbench beside point-select even though the run is not the whole matrix
    #[arg(long)]
    cross_check: bool,

    /// The directory for the JSON and SVG files [default: target/bench]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

fn parse_pause(text: &str) -> Result<Duration> {
    let pause = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(pause <= Duration::from_secs(1), "must be a second at most");
    Ok(pause)
}

fn parse_cell(text: &str) -> Result<(usize, Workload)> {
    let (name, count) = (text.split_once(':')).context("write it as in point-select:8")?;
    let count = count.trim().parse()?;
    ensure!(
        (1..=MOST_CONNECTIONS).contains(&count),
        "the count must be from 1 to {MOST_CONNECTIONS}"
    );
    let workload = Workload::from_str(name.trim(), true);
    let unknown = |_| anyhow!("--help lists the workloads, and {name} is not among them");
    Ok((count, workload.map_err(unknown)?))
}

impl Options {
    fn is_matrix(&self) -> bool {
        let is_chosen = self.headline || self.curve || !self.cells.is_empty();
        let is_part = self.quick || !self.workloads.is_empty() || !self.connections.is_empty();
        self.matrix || (is_part && !is_chosen)
    }

    pub fn pinnings(&self) -> Vec<Pinning> {
        match self.pinning[..] {
            [] if !self.is_matrix() => vec![Pinning::Unpinned],
            [] if self.quick => vec![Pinning::Pinned],
            _ => chosen_or_all(&self.pinning),
        }
    }

    pub fn cross_checks(&self) -> bool {
        self.cross_check || (self.is_matrix() && !self.quick && self.workloads.is_empty())
    }

    /// A statement costs its client about a quarter of what it costs the server.
    pub fn load_threads(&self, cpus: usize) -> usize {
        self.load_threads.unwrap_or(cpus.div_ceil(4))
    }

    pub fn script(&self, workload: Workload) -> Option<Script> {
        Some(workload.script()?.thinking(self.think))
    }

    pub fn most_rounds(&self) -> usize {
        self.rounds.unwrap_or(100)
    }

    /// Whether a cell may stop early. A shared machine's speed drifts within seconds, so many
    /// short turns say more than a few long ones; but some cells need long turns.
    pub fn is_enough(&self, workload: Workload, rounds: usize, elapsed: Duration) -> bool {
        let time = self.cell_time / if workload.is_sysbench() { 3 } else { 1 };
        self.rounds.is_none() && rounds >= 3 && elapsed > time
    }

    pub fn plan(&self) -> Plan {
        Plan::lap(self.window, self.longest_window)
    }

    /// Pairs of connection count and workload, in an order that only adds connections. sysbench
    /// has its own, and comes last because it changes the table most.
    pub fn cells(&self) -> Vec<(usize, Workload)> {
        let mut cells = self.cells.clone();
        if self.is_matrix() {
            cells = self.matrix_cells();
        } else if cells.is_empty() {
            if self.headline || !self.curve {
                cells.extend(HEADLINE_CELLS.map(|(workload, count)| (count, workload)));
            }
            for workload in Workload::SYSBENCH {
                let counts = workload.usual_connections().iter();
                let counts = counts.filter(|_| self.curve || !self.headline);
                cells.extend(counts.map(|&count| (count, workload)));
            }
        }
        cells.sort_by_key(|&(count, workload)| (workload.is_sysbench(), count, workload));
        cells.dedup();
        cells
    }

    fn matrix_cells(&self) -> Vec<(usize, Workload)> {
        let mut cells = Vec::new();
        for workload in chosen_or_all(&self.workloads) {
            let is_slow = workload.is_sysbench() || (self.quick && workload == Workload::Uncached);
            if is_slow && self.workloads.is_empty() {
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
        cells
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::{Pinning::*, *};

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    #[test]
    fn options_choose_the_cells_and_the_pinning() {
        for (line, cells, pinnings) in [
            ("", 16, &[Unpinned][..]),
            ("--headline --quick", 6, &[Unpinned]),
            ("--curve", 10, &[Unpinned]),
            ("--cell update:256,point-select:8", 2, &[Unpinned]),
            ("--quick", 17, &[Pinned]),
            ("--workload hot-rows", 5, &[Pinned, Unpinned]),
            ("--matrix", 30, &[Pinned, Unpinned]),
        ] {
            let words = ["bench"].into_iter().chain(line.split_whitespace());
            let options = Line::parse_from(words).options;
            assert_eq!(options.cells().len(), cells, "{line}");
            assert_eq!(options.pinnings(), pinnings, "{line}");
        }
        for cell in ["update", "update:0", "update:many", "delete:8"] {
            assert!(parse_cell(cell).is_err(), "{cell}");
        }
    }
}
