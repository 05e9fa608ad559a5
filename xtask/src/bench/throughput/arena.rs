//! The contenders' servers, all running at once and taking turns.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sluice_clients::{Churn, Client, Endpoint, Load, Plan, Report, Script, Table, Transport};
use sluice_harness::{Server, ServerBuilder};

use super::{
    options::Options,
    results::{Cell, Sample},
};
use crate::bench::{
    contender::{Contender, endpoint},
    meters::{cpu_time, wait_until_quiet},
    workload::Workload,
};

const OPEN_LOOP_SHARE_OF_PEAK: f64 = 0.7;
/// Enough to saturate the server, and too few to slow any scheduler down.
const CONNECTIONS_AT_PEAK: usize = 16;
/// From this many connections up, Sluice is also compared with itself under lighter loads.
pub const CROWDED: usize = 1024;
const LIGHTER: [usize; 2] = [CONNECTIONS_AT_PEAK, 256];
const LONGEST_LIGHTER: Duration = Duration::from_millis(500);

pub struct Entrant {
    pub contender: Contender,
    pub endpoint: Endpoint,
    load: Load,
    lighter: Vec<Load>,
    pub server: Server,
}

impl Entrant {
    fn enter(
        options: &Options,
        server: ServerBuilder,
        contender: Contender,
        table: Table,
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
            load: Load::connect(&endpoint, 0)?,
            lighter: Vec::new(),
            endpoint,
            server,
        })
    }

    /// One statement on every connection, so that no turn pays for the change of workload.
    fn introduce(&mut self, workload: Workload, connections: usize) -> Result<()> {
        if let Some(script) = workload.script() {
            self.load.resize(connections)?;
            self.load.run(&script, Plan::closed(Duration::ZERO))?;
            wait_until_quiet(&self.server);
        }
        Ok(())
    }

    /// Statements a second with each of the `LIGHTER` counts, on connections of their own.
    fn lighter_rates(&mut self, script: &Script, plan: Plan) -> Result<Vec<f64>> {
        if self.lighter.is_empty() {
            let loads = LIGHTER.map(|count| Load::connect(&self.endpoint, count));
            self.lighter = loads.into_iter().collect::<Result<_>>()?;
        }
        let rates = self.lighter.iter_mut().map(|load| {
            load.run(script, Plan::closed(Duration::ZERO))?;
            Ok(load.run(script, plan)?.statements_per_second())
        });
        let rates = rates.collect();
        wait_until_quiet(&self.server);
        rates
    }

    fn take_turn(&mut self, workload: Workload, connections: usize, plan: Plan) -> Result<Report> {
        let meter = || cpu_time(&self.server);
        let report = if let Some(script) = workload.script() {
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
    pub entrants: Vec<Entrant>,
}

impl<'a> Arena<'a> {
    pub fn open(
        options: &'a Options,
        server: &ServerBuilder,
        contenders: &[Contender],
        table: Table,
    ) -> Result<Self> {
        let entrants = thread::scope(|scope| {
            let enter =
                |&who| scope.spawn(move || Entrant::enter(options, server.clone(), who, table));
            let starting: Vec<_> = contenders.iter().map(enter).collect();
            starting
                .into_iter()
                .map(|thread| thread.join().expect("starting does not panic"))
                .collect::<Result<Vec<_>>>()
        })?;
        entrants
            .iter()
            .for_each(|entrant| wait_until_quiet(&entrant.server));
        Ok(Self { options, entrants })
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
        let is_crowded = connections >= CROWDED
            && Workload::CACHED.contains(&workload)
            && !self.options.headline;
        let (start, rounds) = (Instant::now(), self.options.most_rounds());
        for round in 1..=rounds {
            for entrant in &mut self.entrants {
                let turn = format!(
                    "{workload} at {connections}, round {round}, {}",
                    entrant.contender
                );
                bar.set_message(turn.clone());
                let report = entrant
                    .take_turn(workload, connections, plan)
                    .context(turn)?;
                let mut sample = Sample::from(report);
                if let Some(script) = workload.script()
                    && is_crowded
                    && entrant.contender.is_sluice()
                {
                    // Much shorter turns would see one moment of the machine's drift.
                    let window = Duration::from_secs_f64(sample.window_s).min(LONGEST_LIGHTER);
                    let plan = Plan::lap(window, self.options.longest_window);
                    sample.lighter_per_second = entrant.lighter_rates(&script, plan)?;
                }
                samples.entry(entrant.contender).or_default().push(sample);
                bar.inc(1);
            }
            // Nobody always goes first.
            self.entrants.rotate_left(1);
            if self.options.is_enough(round, start.elapsed()) {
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
