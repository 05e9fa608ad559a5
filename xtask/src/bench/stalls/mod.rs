//! `cargo xtask bench stalls`: how long a bystander waits while other clients make trouble.

mod bystanders;
mod case;
mod figures;
mod flood;
mod holders;
mod options;
mod probed;
mod rates;
mod semisync;
mod shared;
mod stage;
mod statements;
mod status;
mod targets;
mod turn;

use anyhow::{Context, Result, ensure};
use sluice_harness::{ServerKind, take_error_logs};

use super::{contender::Contender, display::progress_bar, verdict::print_verdicts};
use case::Case;
use figures::{Figures, Reading};
pub use options::Options;
use stage::{Setup, Stage, Theatre};
use turn::Turn;

/// How a case is run.
#[derive(Clone, Copy)]
enum Method {
    /// On a server of its own for each turn, since a stalled pool may never recover.
    Alone(fn(&Stage<'_>) -> Result<Vec<Reading>>),
    /// On a server that serves one turn after another, of this case and of its neighbours.
    InTurns(fn(&Turn<'_>) -> Result<Vec<Reading>>),
    /// By the case itself, with all contenders at once.
    Together(fn(&Theatre<'_>, &mut Figures) -> Result<()>),
}

fn method(case: Case) -> Method {
    use Method::{Alone, InTurns, Together};
    match case {
        Case::Hogs => Alone(probed::hogs),
        Case::Skew => Alone(probed::skew),
        Case::Silent => Alone(probed::silent),
        Case::Partial => Alone(probed::partial),
        Case::Unread => Alone(probed::unread),
        Case::Convoy => Alone(probed::convoy),
        Case::Ceiling => Alone(probed::ceiling),
        Case::Dump => Alone(probed::dump),
        Case::Semisync => Together(semisync::measure),
        Case::Flood => InTurns(flood::measure),
        Case::Shared
        | Case::SharedPrepared
        | Case::SharedTls
        | Case::SharedTxn
        | Case::SharedTxnPrepared
        | Case::SharedTxnTls
        | Case::ByValue
        | Case::UniqueText
        | Case::LiveInstall
        | Case::Compressed => InTurns(shared::measure),
        Case::AutocommitOff => InTurns(bystanders::autocommit_off),
        Case::LowUser => InTurns(bystanders::low_user),
        Case::ConnectPerRequest => InTurns(bystanders::connect_per_request),
        Case::ReportsAndPages => InTurns(rates::reports_and_pages),
        Case::Operator => InTurns(bystanders::operator),
        Case::Exporter => InTurns(bystanders::exporter),
        Case::Goodbyes => InTurns(rates::goodbyes),
        Case::LowHolder => InTurns(holders::low_holder),
        Case::TableSwap => InTurns(holders::table_swap),
        Case::XaCommit => InTurns(holders::xa_commit),
        Case::Newcomers => InTurns(rates::newcomers),
        Case::LightTransaction => InTurns(bystanders::light_transaction),
        Case::CappedReports => InTurns(rates::capped_reports),
        Case::WarmRows => InTurns(rates::warm_rows),
        Case::TwoApplications => InTurns(rates::two_applications),
    }
}

pub fn run(options: &Options) -> Result<()> {
    options.field.prepare()?;
    println!("A probe is a point select every 20 ms on each of four established connections.");
    let mut failures = Vec::new();
    for &kind in &options.field.servers {
        let figures = measure(options, kind, &mut failures)?;
        println!("\n{}", figures.table(kind, |_| true));
        let mut builds = options.field.contenders(kind);
        builds.retain(|contender| contender.is_sluice());
        print_verdicts(&builds, |build| targets::judge(&figures, kind, build));
    }
    ensure!(
        failures.is_empty(),
        "turns failed:\n{}",
        failures.join("\n")
    );
    Ok(())
}

/// A turn that fails is noted in `failures`, and the run goes on.
fn measure(options: &Options, kind: ServerKind, failures: &mut Vec<String>) -> Result<Figures> {
    let cases = options.cases();
    let theatre = Theatre::new(options, kind, progress_bar(cases.len()))?;
    let mut figures = Figures::new(options.patience);
    let mut contenders = options.field.contenders(kind);
    let mut stages: Vec<Stage<'_>> = Vec::new();
    let mut note = |outcome: Result<()>| {
        // Only the log of a server that fails is of interest.
        let logs = take_error_logs();
        if let Err(error) = outcome {
            theatre.print(format!("{logs}FAILED   {error:#}"));
            failures.push(format!("{kind}: {error:#}"));
        }
    };
    for case in cases {
        stages.retain(|stage| stage.setup == Setup::of(case));
        take_error_logs();
        if let Method::Together(measure) = method(case) {
            note(measure(&theatre, &mut figures).context(case));
        } else {
            for _ in 0..options.rounds(case) {
                for &contender in &contenders {
                    let readings = take_turn(&theatre, &mut stages, case, contender)
                        .with_context(|| format!("{case} under {contender}"));
                    note(readings.map(|readings| figures.add(case, contender, readings)));
                }
                // Nobody always goes first.
                contenders.rotate_left(1);
            }
        }
        theatre.print(format!("\n{}", figures.table(kind, |it| it == case)));
        theatre.bar.inc(1);
    }
    Ok(figures)
}

/// Uses the contender's stage if there is one, and leaves it in `stages` if it is fit for more.
fn take_turn<'a>(
    theatre: &'a Theatre<'_>,
    stages: &mut Vec<Stage<'a>>,
    case: Case,
    contender: Contender,
) -> Result<Vec<Reading>> {
    let stage = match stages.iter().position(|it| it.contender == contender) {
        Some(index) => stages.swap_remove(index),
        None => theatre.open(case, contender)?,
    };
    theatre.announce(case, &stage);
    match method(case) {
        Method::Alone(measure) => theatre.watch(case, &stage, || measure(&stage)),
        Method::InTurns(measure) => {
            let turn = Turn::begin(theatre.options, case, &stage);
            let readings = theatre.watch(case, &stage, || measure(&turn))?;
            turn.end()?;
            stages.push(stage);
            Ok(readings)
        }
        Method::Together(_) => unreachable!("{case} deals out its own turns"),
    }
}
