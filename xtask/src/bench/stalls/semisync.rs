//! Commits that wait for the binary log and for a replica, neither of which the pool is told of.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_clients::{Client, DumpFrom, Load, Plan, Replication, trouble::TABLE};
use sluice_harness::{PATIENCE, Server, ServerBuilder, wait_until};

use super::{
    Case,
    figures::{Figure, Figures},
    stage::{Stage, Theatre},
    status::Status,
};
use crate::bench::{
    contender::{Contender, endpoint},
    meters::wait_until_quiet,
    spread::Spread,
};

const WRITERS: usize = 64;
const WINDOW: Duration = Duration::from_millis(200);

struct Pair<'a> {
    writers: Load,
    operator: Client,
    replication: Replication,
    primary: Stage<'a>,
    _replica: Server,
    rates: Vec<f64>,
    status: Option<Status>,
}

impl<'a> Pair<'a> {
    fn start(theatre: &'a Theatre<'_>, contender: Contender) -> Result<Self> {
        let replication = theatre.replication();
        let primary = theatre.open(Case::Semisync, contender)?;
        let options = replication.replica_options().into_iter();
        let replica = options
            .fold(Server::builder(theatre.kind), ServerBuilder::arg)
            .start()?;
        let mut operator = Client::connect(&primary.patient_endpoint())?;
        let mut follower = Client::connect(&endpoint(&replica))?;
        replication.require_acknowledgements(&mut operator)?;
        replication.follow(&primary.endpoint, &mut follower, DumpFrom::Gtid)?;
        replication.wait_for_semisync_replica(&mut operator, PATIENCE)?;
        // The replica acknowledges what it has received. Applying it would go on into the next
        // contender's turn, on CPUs that a real replica does not share with its primary.
        follower.execute("STOP REPLICA SQL_THREAD")?;
        let acknowledged = replication.semisync("yes_tx");
        wait_until("the replica acknowledges a commit", || {
            operator.execute("UPDATE sbtest1 SET k = k + 1 WHERE id = 1")?;
            Ok(operator.status(&acknowledged)? > 0)
        })?;
        let writers = Load::connect(&primary.patient_endpoint(), WRITERS)?;
        Ok(Self {
            writers,
            operator,
            replication,
            status: theatre.status_before(&primary)?,
            primary,
            _replica: replica,
            rates: Vec::new(),
        })
    }

    fn take_turn(&mut self) -> Result<()> {
        let unacknowledged = self.replication.semisync("no_tx");
        let before = self.operator.status(&unacknowledged)?;
        let report = self
            .writers
            .run(&TABLE.commits(), Plan::lap(WINDOW, WINDOW))?;
        ensure!(
            report.errors.is_empty(),
            "commits failed: {:?}",
            report.errors
        );
        ensure!(
            self.operator.status(&unacknowledged)? == before,
            "semisync was not in force"
        );
        self.rates.push(report.statements_per_second());
        wait_until_quiet(&self.primary.server);
        Ok(())
    }
}

pub fn measure(theatre: &Theatre<'_>, figures: &mut Figures) -> Result<()> {
    let contenders = theatre.options.field.contenders(theatre.kind);
    let pairs = contenders
        .into_iter()
        .map(|contender| Pair::start(theatre, contender));
    let mut pairs = pairs
        .collect::<Result<Vec<_>>>()
        .context("starting semisync")?;
    theatre
        .bar
        .set_message(format!("{}: semisync, in turns", theatre.kind));
    for _ in 0..theatre.options.rounds(Case::Semisync) {
        for pair in &mut pairs {
            pair.take_turn()
                .with_context(|| format!("semisync under {}", pair.primary.contender))?;
        }
        pairs.rotate_left(1);
    }
    let threads = pairs
        .iter()
        .find(|pair| pair.primary.contender == Contender::Threads);
    for pair in &pairs {
        theatre.print_status(Case::Semisync, &pair.primary, pair.status.as_ref())?;
        let mut readings = vec![(
            Figure::CommitsPerSecond,
            Spread::of(pair.rates.clone()).median,
        )];
        if let Some(threads) = threads {
            let ratios = pair
                .rates
                .iter()
                .zip(&threads.rates)
                .map(|(own, theirs)| own / theirs);
            readings.push((Figure::ShareOfThreads, Spread::of(ratios).median));
        }
        figures.add(Case::Semisync, pair.primary.contender, readings);
    }
    Ok(())
}
