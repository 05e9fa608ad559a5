//! `cargo xtask soak`: money transfers amid everything that may happen to a pool.
//!
//! A soak is a series of rounds. The first few end in `kill -9` or a shutdown. The rest run on one
//! server process and end with all clients leaving, so that what it holds at rest can be compared.

mod analyst;
mod bank;
mod errors;
mod killer;
mod level;
mod operator;
mod replica;
mod round;
mod teller;
mod vandal;

use std::{thread, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use sluice_clients::Replication;
use sluice_harness::{Load, Server, ServerBuilder, ServerKind, take_error_logs, wait_until};

use crate::{error_log, selection::Selection};
use bank::Ledger;
use level::Usage;
use operator::Variables;
use replica::Replica;
use round::{Ending, Round, Tally};

const TELLERS: u32 = 32;
const ANALYSTS: u32 = 4;
const USUAL_RATE: u32 = 200;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,

    /// How long the load runs; all chosen servers run at once
    #[arg(long, default_value_t = 1200, value_parser = clap::value_parser!(u32).range(5..))]
    seconds: u32,

    /// Transfers a second on each server, at most; the disturbances keep in step
    #[arg(long, default_value_t = USUAL_RATE, value_parser = clap::value_parser!(u32).range(32..))]
    rate: u32,

    /// Repeats an earlier run's choices, though not its timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Clone, Copy)]
struct Plan {
    seconds: u32,
    rate: u32,
    seed: u64,
}

pub fn run(options: &Options) -> Result<()> {
    let plan = Plan {
        seconds: options.seconds,
        rate: options.rate,
        seed: options.seed.unwrap_or_else(|| fastrand::u64(..)),
    };
    soak_all(&options.selection.servers()?, plan)
}

/// For `cargo xtask test`.
pub fn run_briefly(servers: &[ServerKind]) -> Result<()> {
    let plan = Plan {
        seconds: 8,
        rate: USUAL_RATE,
        seed: fastrand::u64(..),
    };
    soak_all(servers, plan)
}

fn soak_all(servers: &[ServerKind], plan: Plan) -> Result<()> {
    let mut servers = servers.to_vec();
    servers.retain(|kind| ServerKind::ALL.contains(kind));
    ensure!(!servers.is_empty(), "the plugin refuses the chosen server");
    eprintln!("soaking for {} s with --seed {}", plan.seconds, plan.seed);
    let passes = |kind| {
        soak(kind, plan)
            .inspect_err(|error| eprintln!("{}{kind} FAILED: {error:#}", take_error_logs()))
            .is_ok()
    };
    let failed: Vec<_> = thread::scope(|scope| {
        let start = |&kind| (kind, scope.spawn(move || passes(kind)));
        let soaks: Vec<(ServerKind, _)> = servers.iter().map(start).collect();
        let soaks = soaks.into_iter();
        soaks
            .filter_map(|(kind, soak)| (!soak.join().unwrap_or(false)).then_some(kind.name()))
            .collect()
    });
    ensure!(
        failed.is_empty(),
        "the soak failed on {}",
        failed.join(", ")
    );
    Ok(())
}

fn soak(kind: ServerKind, plan: Plan) -> Result<()> {
    let mut soak = Soak::start(kind, plan)?;
    let total = Duration::from_secs(plan.seconds.into());
    let crashes = (plan.seconds / 150).max(1);
    for _ in 0..crashes {
        for ending in [Ending::Crash, Ending::Shutdown] {
            soak.round(total / 10 / crashes, ending)?;
            soak.recover(ending)?;
            (soak.ledger.audit(&soak.server)).with_context(|| format!("after a {ending:?}"))?;
        }
    }

    operator::make_all_groups(&soak.server)?;
    soak.replica.follow()?;
    soak.audit()?;
    let start = Usage::at_rest(&soak.server)?;
    let mut history = Vec::new();
    let rounds = (plan.seconds / 20).clamp(2, 16);
    for number in 1..=rounds {
        soak.round(total * 4 / 5 / rounds, Ending::Leave)?;
        let commits = soak.audit()?;
        let usage = Usage::at_rest(&soak.server)?;
        eprintln!("{kind:13} round {number:2} of {rounds}: {commits} commits; at rest {usage}");
        usage.wait_for_sockets_of(&start, &soak.server)?;
        history.push(usage);
    }
    let levels = level::judge(&history)?;
    let summary = soak.finish()?;
    println!("{kind} passed\n{summary}{levels}");
    Ok(())
}

struct Soak {
    server: Server,
    replica: Replica,
    ledger: Ledger,
    variables: Variables,
    tally: Tally,
    random: Rng,
    rate: u32,
}

impl Soak {
    fn start(kind: ServerKind, plan: Plan) -> Result<Self> {
        let mariadb = kind.is_mariadb();
        let server = (Replication { mariadb }.primary_options().into_iter())
            .fold(Server::builder(kind), ServerBuilder::arg)
            .load(Load::Live)
            .tls()
            .option("max_connections", 500)
            // Caches that fill slowly would look like leaks. So would the holes that the vandal's
            // huge packets leave in malloc's arenas, as their pages are touched one by one.
            .env("MALLOC_ARENA_MAX", "1")
            .env("MALLOC_MMAP_THRESHOLD_", "65536")
            .option("loose_aria_pagecache_buffer_size", "1M")
            .option("key_buffer_size", "1M")
            .option("innodb_log_buffer_size", "2M")
            .option("innodb_buffer_pool_size", "16M")
            .option("thread_cache_size", 0)
            .option("loose_thread_pool_idle_timeout", 1)
            .start()?;
        vandal::create_account(&server)?;
        analyst::prepare(&server)?;
        Ok(Self {
            ledger: Ledger::open(&server)?,
            variables: Variables::find(&server)?,
            replica: Replica::of(&server)?,
            server,
            tally: Tally::default(),
            random: Rng::with_seed(plan.seed),
            rate: plan.rate,
        })
    }

    fn round(&mut self, length: Duration, ending: Ending) -> Result<()> {
        self.replica.follow()?;
        let beat = Duration::from_secs(TELLERS.into()) / self.rate;
        let round = Round::new(&self.server, &self.tally, beat);
        let (ledger, variables) = (&self.ledger, &self.variables);
        let mut actors: Vec<round::Actor<'_>> = vec![
            ("the killer", Box::new(killer::act)),
            ("the vandal", Box::new(vandal::act)),
            ("the operator", Box::new(|r, rng| variables.act(r, rng))),
            ("the caretaker", Box::new(analyst::do_chores)),
        ];
        for _ in 0..ANALYSTS {
            actors.push(("an analyst", Box::new(analyst::act)));
        }
        for _ in 0..TELLERS {
            actors.push(("a teller", Box::new(|r, rng| teller::act(r, ledger, rng))));
        }
        let outcome = round.play(actors, &mut self.random, length, ending);
        outcome.with_context(|| self.state())
    }

    fn state(&mut self) -> String {
        if let Ok(Some(status)) = self.server.exit_status() {
            return format!("the server ended with {status}");
        }
        let show = |sql| self.server.rows::<(String, String)>(sql);
        let status = show("SHOW GLOBAL STATUS LIKE 'Threadpool%'");
        format!("the pool's status is {status:?}")
    }

    /// Returns the number of commits.
    fn audit(&self) -> Result<usize> {
        // A COMMIT whose client was killed may still be under way.
        wait_until("the clients have gone", || {
            let clients = "SELECT COUNT(*) FROM information_schema.PROCESSLIST \
                 WHERE db = 'test' AND id <> CONNECTION_ID()";
            Ok(self.server.value::<u32>(clients)? == 0)
        })?;
        let commits = self.ledger.audit(&self.server)?;
        (self.replica).audit_and_leave(&self.server, &self.ledger, commits)?;
        Ok(commits)
    }

    fn recover(&mut self, ending: Ending) -> Result<()> {
        let server = &mut self.server;
        if ending == Ending::Shutdown {
            server.wait_for_exit()?;
        }
        wait_until("the server is gone", || Ok(server.exit_status()?.is_some()))?;
        server.start_again()?;
        if server.status_text("Threadpool_serving")?.is_none() {
            server.install_plugin()?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<String> {
        let requests = self.server.status("Threadpool_requests")?;
        ensure!(requests > 0, "the pool served nothing");
        ensure!(self.ledger.audit(&self.server)? > 0, "nothing committed");
        let adopted = self.server.status("Threadpool_adopted")?;
        self.replica.shutdown()?;
        self.server.uninstall_plugin()?;
        wait_until("the pool's threads are gone", || {
            Ok(self.server.thread_count_named("sluice")? == 0)
        })?;
        self.server.stop()?;
        let log = self.server.error_log();
        if let Some(line) = log.lines().find(|line| error_log::is_crash(line)) {
            bail!("the error log says: {line}");
        }
        let (tally, variables) = (self.tally, self.variables.coverage());
        Ok(format!(
            "{tally}{requests:9} requests and {adopted} adoptions by the last release since the last start\n{variables}\n"
        ))
    }
}
