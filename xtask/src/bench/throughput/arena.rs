//! The contenders' servers, all running at once and taking turns.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sluice_clients::{
    Churn, Client, Endpoint, Fleet, Load, Plan, Report, Script, Table, Transport,
};
use sluice_harness::{Server, ServerBuilder};

use super::{
    options::Options,
    results::{Cell, Sample},
    sysbench,
};
use crate::bench::{
    contender::{Contender, endpoint},
    meters::{cpu_time, wait_until_quiet},
    workload::Workload,
};

const OPEN_LOOP_SHARE_OF_PEAK: f64 = 0.7;
/// Enough to saturate the server, and too few to slow any scheduler down.
const CONNECTIONS_AT_PEAK: usize = 16;

pub struct Entrant {
    pub contender: Contender,
    pub endpoint: Endpoint,
    load: Fleet,
    pub server: Server,
}

impl Entrant {
    fn enter(
        options: &Options,
        server: ServerBuilder,
        contender: Contender,
        table: Table,
        load_threads: usize,
    ) -> Result<Self> {
        let server = options.field.start(server, contender)?;
        let mut endpoint = table.create(&endpoint(&server))?;
        if options.tls {
            endpoint.transport = Transport::Tls;
        }
        // Building the index may have left pages outside the buffer pool.
        Client::connect(&endpoint)?.execute("SELECT SUM(LENGTH(c)) FROM sbtest1")?;
        Ok(Self {
            contender,
            load: Fleet::new(&endpoint, load_threads)?,
            endpoint,
            server,
        })
    }

    /// One statement on every connection, so that no turn pays for the change of workload.
    fn introduce(&mut self, workload: Workload, connections: usize) -> Result<()> {
        let Some(script) = workload.script() else {
            return self.load.resize(0);
        };
        self.load.resize(connections)?;
        let plan = Plan::closed(Duration::ZERO);
        self.load.run_metered(&script, plan, &Duration::default)?;
        wait_until_quiet(&self.server);
        Ok(())
    }

    fn take_turn(
        &mut self,
        script: Option<Script>,
        connections: usize,
        plan: Plan,
    ) -> Result<Report> {
        let meter = || cpu_time(&self.server);
        let report = if let Some(script) = script {
            self.load.run_metered(&script, plan, &meter)?
        } else {
            let churn = Churn {
                clients: connections,
                most_visits: u64::MAX,
                longest: plan.window,
            };
            let before = meter();
            let report = churn.run(&self.endpoint)?;
            Report {
                metered: meter().saturating_sub(before),
                ..report
            }
        };
        wait_until_quiet(&self.server);
        Ok(report)
    }
}

pub struct Arena<'a> {
    options: &'a Options,
    load_cpus: &'a [usize],
    pub entrants: Vec<Entrant>,
}

impl<'a> Arena<'a> {
    pub fn open(
        options: &'a Options,
        server: &ServerBuilder,
        contenders: &[Contender],
        table: Table,
        load_cpus: &'a [usize],
    ) -> Result<Self> {
        let threads = options.load_threads(load_cpus.len());
        let entrants = thread::scope(|scope| {
            let enter = |&who| {
                scope.spawn(move || Entrant::enter(options, server.clone(), who, table, threads))
            };
            let starting: Vec<_> = contenders.iter().map(enter).collect();
            starting
                .into_iter()
                .map(|thread| thread.join().expect("starting does not panic"))
                .collect::<Result<Vec<_>>>()
        })?;
        entrants
            .iter()
            .for_each(|entrant| wait_until_quiet(&entrant.server));
        Ok(Self {
            options,
            load_cpus,
            entrants,
        })
    }

    pub fn measure(
        &mut self,
        workload: Workload,
        connections: usize,
        bar: &ProgressBar,
    ) -> Result<Cell> {
        let plan = match workload {
            Workload::OpenLoop => {
                // A p99 needs more samples than a mean does.
                let window = self.options.window.max(Duration::from_secs(1));
                Plan::open(self.peak_rate()? * OPEN_LOOP_SHARE_OF_PEAK, window)
            }
            _ => self.options.plan(),
        };
        let mut samples: BTreeMap<_, Vec<Sample>> = BTreeMap::new();
        for entrant in &mut self.entrants {
            entrant.introduce(workload, connections)?;
        }
        let (start, rounds) = (Instant::now(), self.options.most_rounds());
        for round in 1..=rounds {
            for entrant in &mut self.entrants {
                let turn = format!(
                    "{workload} at {connections}, round {round}, {}",
                    entrant.contender
                );
                bar.set_message(turn.clone());
                let sample = if workload.is_sysbench() {
                    sysbench::take_turn(entrant, workload, connections, plan.window, self.load_cpus)
                } else {
                    let script = self.options.script(workload);
                    entrant
                        .take_turn(script, connections, plan)
                        .map(Sample::from)
                };
                let sample = sample.context(turn)?;
                samples.entry(entrant.contender).or_default().push(sample);
                bar.inc(1);
            }
            // Nobody always goes first.
            self.entrants.rotate_left(1);
            if self.options.is_enough(workload, round, start.elapsed()) {
                bar.inc(((rounds - round) * self.entrants.len()) as u64);
                break;
            }
        }
        self.entrants.sort_by_key(|entrant| entrant.contender);
        Ok(Cell::new(workload, connections, samples))
    }

    /// The most point selects a second that any contender manages. All get the same share of it.
    fn peak_rate(&self) -> Result<f64> {
        let script = Workload::PointSelect.table().point_select();
        let mut peak = 0.0_f64;
        for entrant in &self.entrants {
            let mut load = Load::connect(&entrant.endpoint, CONNECTIONS_AT_PEAK)?;
            peak = peak.max(
                load.run(&script, self.options.plan())?
                    .statements_per_second(),
            );
        }
        Ok(peak)
    }
}
