//! `cargo xtask bench scan`: the parallel read functions beside the plain statements.

mod calls;
mod tables;

use std::{
    fs,
    panic::resume_unwind,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use sluice_clients::{Client, Latencies};
use sluice_harness::{Load, Server, ServerKind, workspace_root};

use super::{
    contender::{build_plugin, endpoint, ensure_sluice_serves, roomy_server},
    display::{milliseconds, table, time},
    meters::{cpu_time, wait_until_quiet},
    spread::Spread,
    verdict::Verdict,
};
use calls::Call;

const FULL_SIZE: u64 = 3_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// The servers to run
    #[arg(
        long = "server",
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "mariadb-10.11,mysql-8.4"
    )]
    servers: Vec<ServerKind>,

    /// Rows in the large tables
    #[arg(long, default_value_t = FULL_SIZE, value_parser = clap::value_parser!(u64).range(1000..=100_000_000))]
    rows: u64,

    /// Times that each cached statement runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Times that each cold statement runs; each costs two restarts
    #[arg(long, default_value_t = 1)]
    cold_rounds: u32,
}

#[derive(Clone, Copy)]
struct Run {
    milliseconds: f64,
    cpu_milliseconds: f64,
}

struct Comparison {
    title: String,
    must_gain: bool,
    /// The plain statement's run and the function's, for each round.
    rounds: Vec<[Run; 2]>,
    /// Ranges, steals and read-aheads in all.
    counts: [u64; 3],
}

impl Comparison {
    fn spread(&self, figure: impl Fn(Run, Run) -> f64) -> Spread {
        Spread::of(self.rounds.iter().map(|&[plain, ours]| figure(plain, ours)))
    }

    fn gain(&self) -> Spread {
        self.spread(|plain, ours| plain.milliseconds / ours.milliseconds)
    }

    /// Milliseconds beyond 10% more than the plain statement takes.
    fn excess(&self) -> f64 {
        self.spread(|plain, ours| ours.milliseconds - 1.1 * plain.milliseconds)
            .median
    }

    fn row(&self) -> Vec<String> {
        let each = |count: u64| (count / self.rounds.len() as u64).to_string();
        let figures = [
            self.title.clone(),
            time(self.spread(|plain, _| plain.milliseconds).median),
            time(self.spread(|_, ours| ours.milliseconds).median),
            self.gain().to_string(),
            time(self.spread(|plain, _| plain.cpu_milliseconds).median),
            time(self.spread(|_, ours| ours.cpu_milliseconds).median),
        ];
        figures.into_iter().chain(self.counts.map(each)).collect()
    }
}

pub fn run(options: &Options) -> Result<()> {
    build_plugin()?;
    for &kind in &options.servers {
        eprintln!("{kind}: loading");
        let mut server = start(kind, options.rows)?;
        eprintln!("{kind}: timing");
        let cached = calls::ALL
            .iter()
            .map(|call| compare_cached(&server, call, options.rounds));
        let mut comparisons = cached.collect::<Result<Vec<_>>>()?;
        let point_selects = point_selects_beside_scans(&server, options.rows)?;
        comparisons.extend(compare_cold(&mut server, options.cold_rounds)?);
        server.shutdown()?;

        let header = [
            "",
            "plain",
            "function",
            "gain",
            "plain CPU",
            "function CPU",
            "ranges",
            "steals",
            "read-aheads",
        ];
        let mut figures = table(header.map(String::from));
        figures.add_rows(comparisons.iter().map(Comparison::row));
        println!(
            "\n{kind}, {} rows; medians. No ranges means the plain statement.\n\n{figures}\n",
            options.rows
        );
        for verdict in verdicts(kind, options.rows, &comparisons, &point_selects) {
            println!("{verdict}");
        }
    }
    Ok(())
}

fn start(kind: ServerKind, rows: u64) -> Result<Server> {
    let mut builder = roomy_server(kind)
        .load(Load::AtStartup)
        .option("innodb_buffer_pool_size", format!("{}M", 128 + rows / 6000))
        // So that a restart leaves the tables in no cache of this machine.
        .option("innodb_buffer_pool_load_at_startup", "OFF")
        .option("innodb_flush_method", "O_DIRECT")
        .option("innodb_flush_log_at_trx_commit", 0);
    if !kind.is_mariadb() {
        builder = builder.arg("--skip-log-bin");
    }
    let mut server = builder.start()?;
    ensure_sluice_serves(&server)?;
    let script = fs::read_to_string(workspace_root().join("sql/install_parallel_read.sql"))?;
    let mut statements = script.lines().filter(|line| !line.starts_with("--"));
    statements.try_for_each(|sql| server.execute(sql))?;
    tables::create(&server, rows)?;
    // Or the flushing of what was loaded would compete with the scans.
    server.restart()?;
    Ok(server)
}

fn connect(server: &Server) -> Result<Client> {
    Client::connect(&endpoint(server).with_database("test"))
}

fn counts(server: &Server) -> Result<[u64; 3]> {
    let count = |name| server.status(&format!("Threadpool_parallel_read_{name}"));
    Ok([count("ranges")?, count("steals")?, count("read_aheads")?])
}

fn add_counts(total: &mut [u64; 3], before: [u64; 3], after: [u64; 3]) {
    (0..3).for_each(|index| total[index] += after[index] - before[index]);
}

fn timed(server: &Server, client: &mut Client, sql: &str) -> Result<(Run, String)> {
    let (start, cpu) = (Instant::now(), cpu_time(server));
    let answer = client.value(sql)?;
    let run = Run {
        milliseconds: milliseconds(start.elapsed()),
        cpu_milliseconds: milliseconds(cpu_time(server).saturating_sub(cpu)),
    };
    Ok((run, answer))
}

fn compare_cached(server: &Server, call: &Call, rounds: u32) -> Result<Comparison> {
    let client = &mut connect(server)?;
    let expected = client.value(&call.plain())?;
    wait_until_quiet(server);
    let mut comparison = comparison_of(call.title.into(), call.must_gain);
    let before = counts(server)?;
    for _ in 0..rounds {
        let (plain, _) = timed(server, client, &call.plain())?;
        let (ours, answer) = timed(server, client, &call.parallel())?;
        ensure!(
            answer == expected,
            "{} gave {answer}, not {expected}",
            call.parallel()
        );
        comparison.rounds.push([plain, ours]);
    }
    add_counts(&mut comparison.counts, before, counts(server)?);
    Ok(comparison)
}

fn comparison_of(title: String, must_gain: bool) -> Comparison {
    Comparison {
        title,
        must_gain,
        rounds: Vec::new(),
        counts: [0; 3],
    }
}

fn compare_cold(server: &mut Server, rounds: u32) -> Result<Option<Comparison>> {
    let mut comparison = comparison_of(format!("cold: {}", calls::EVEN.title), false);
    let mut after_restart = |sql: &str| -> Result<_> {
        server.restart()?;
        let client = &mut connect(server)?;
        // Opens what any first statement must, apart from the table.
        client.execute("SELECT parallel_sum('test.small', 'total')")?;
        wait_until_quiet(server);
        Ok((timed(server, client, sql)?, counts(server)?))
    };
    for _ in 0..rounds {
        let ((plain, expected), _) = after_restart(&calls::EVEN.plain())?;
        let ((ours, answer), counts) = after_restart(&calls::EVEN.parallel())?;
        ensure!(
            answer == expected,
            "a cold scan gave {answer}, not {expected}"
        );
        comparison.rounds.push([plain, ours]);
        add_counts(&mut comparison.counts, [0; 3], counts);
    }
    Ok((rounds > 0).then_some(comparison))
}

fn point_selects_beside_scans(server: &Server, rows: u64) -> Result<Latencies> {
    const DURATION: Duration = Duration::from_secs(2);
    const INTERVAL: Duration = Duration::from_millis(5);
    let (mut scanner, mut bystander) = (connect(server)?, connect(server)?);
    let start = Instant::now();
    thread::scope(|scope| {
        let scans = scope.spawn(|| -> Result<()> {
            while start.elapsed() < DURATION {
                scanner.execute(&calls::EVEN.parallel())?;
            }
            Ok(())
        });
        let mut latencies = Latencies::default();
        while !scans.is_finished() {
            let (id, sent) = (latencies.count() * 7919 % rows, Instant::now());
            bystander.value(&format!("SELECT total FROM even WHERE id = {id}"))?;
            latencies.record(sent.elapsed());
            thread::sleep(INTERVAL);
        }
        scans.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(latencies)
    })
}

fn verdicts(
    kind: ServerKind,
    rows: u64,
    comparisons: &[Comparison],
    point_selects: &Latencies,
) -> Vec<Verdict> {
    let least_gain = if kind.is_mariadb() { 1.4 } else { 1.15 };
    let gain = |comparison: &Comparison| {
        let target = format!("{} gains at least {least_gain}", comparison.title);
        let gain = comparison.gain();
        if rows < FULL_SIZE {
            return Verdict::unjudged(target, format!("needs {FULL_SIZE} rows"));
        }
        Verdict::new(gain.median >= least_gain, target, gain.to_string())
    };
    let mut verdicts: Vec<_> = comparisons
        .iter()
        .filter(|it| it.must_gain)
        .map(gain)
        .collect();
    let worst = comparisons
        .iter()
        .max_by(|a, b| a.excess().total_cmp(&b.excess()));
    verdicts.extend(worst.map(|worst| {
        let found = format!(
            "at worst 10% plus {:.1} ms, for {}",
            worst.excess(),
            worst.title
        );
        Verdict::new(
            worst.excess() <= 5.0,
            "no call is more than 10% plus 5 ms slower",
            found,
        )
    }));
    let [median, p99] = [point_selects.median(), point_selects.p99()].map(milliseconds);
    verdicts.push(Verdict::new(
        median < 5.0,
        "point selects beside a scan keep a median under 5 ms",
        format!("{}, p99 {}", time(median), time(p99)),
    ));
    verdicts
}
