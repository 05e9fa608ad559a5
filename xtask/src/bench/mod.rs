//! `cargo xtask bench`: Sluice beside a thread per connection and the server's own pool.

pub mod contender;
pub mod display;
pub mod meters;
mod scale;
mod scan;
mod spread;
mod stalls;
mod throughput;
mod verdict;
pub mod workload;

use anyhow::Result;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    other: Option<Other>,

    #[command(flatten)]
    throughput: throughput::Options,
}

#[derive(clap::Subcommand)]
enum Other {
    /// Time a bystander's statements while other clients make trouble
    Stalls(stalls::Options),
    /// Count the scheduler's work for each statement with up to 64 groups and 100,000 connections
    Scale,
    /// Time the parallel read functions against the plain statements
    Scan(scan::Options),
    /// Make the tables and the chart in docs/ from a run's JSON, and keep that beside them
    Publish {
        /// The run.json of `cargo xtask bench`
        run: std::path::PathBuf,
    },
}

pub fn run(args: &Args) -> Result<()> {
    match &args.other {
        Some(Other::Stalls(options)) => stalls::run(options),
        Some(Other::Scale) => scale::run(),
        Some(Other::Scan(options)) => scan::run(options),
        Some(Other::Publish { run }) => throughput::publish(run),
        None => throughput::run(&args.throughput),
    }
}

/// The name of a choice on the command line, which is also its name in reports.
fn name_of(choice: &impl clap::ValueEnum) -> String {
    let value = choice.to_possible_value().expect("no choice is skipped");
    value.get_name().to_owned()
}

/// What the user chose, or every choice if they named none.
fn chosen_or_all<T: clap::ValueEnum>(chosen: &[T]) -> Vec<T> {
    if chosen.is_empty() {
        T::value_variants()
    } else {
        chosen
    }
    .to_vec()
}

fn parse_seconds(text: &str) -> Result<std::time::Duration> {
    let duration = std::time::Duration::try_from_secs_f64(text.parse()?)?;
    anyhow::ensure!(!duration.is_zero(), "must be more than zero");
    Ok(duration)
}
