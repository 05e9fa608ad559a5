//! Far more long statements than there are CPUs.

use std::{thread::sleep, time::Duration};

use anyhow::{Context, Result};
use sluice_clients::Load;

use super::{
    Case,
    figures::{Figure, Figures, Reading, probe_readings},
    probed::start_probes,
    stage::{Stage, Theatre},
};
use crate::bench::{meters::with_peak, spread::Spread};

const CONNECTIONS: usize = 512;
/// How long connections start new scans, and probes run. The backlog then takes longer to clear.
const FLOOD: Duration = Duration::from_secs(3);

/// The machine's speed drifts by more than the contenders differ, so they take turns.
const ROUNDS: usize = 3;

/// Gives the median of each figure, and the highest count of threads.
pub fn measure(theatre: &Theatre<'_>, figures: &mut Figures) -> Result<()> {
    let contenders = theatre.options.field.contenders(theatre.kind);
    let open = |&contender| Ok((theatre.open(Case::Flood, contender)?, Vec::new()));
    let mut stages = contenders.iter().map(open).collect::<Result<Vec<_>>>()?;
    for _ in 0..ROUNDS {
        for (stage, turns) in &mut stages {
            turns.push(
                take_turn(stage).with_context(|| format!("flood under {}", stage.contender))?,
            );
        }
        stages.rotate_left(1);
    }
    for (stage, turns) in stages {
        let summary = turns[0].iter().enumerate().map(|(index, &(figure, _))| {
            let values = turns.iter().map(|turn| turn[index].1);
            match figure {
                Figure::PeakThreads => (figure, values.fold(0.0, f64::max)),
                _ => (figure, Spread::of(values).median),
            }
        });
        figures.add(Case::Flood, stage.contender, summary.collect());
    }
    Ok(())
}

fn take_turn(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    let scan = stage.scan()?;
    // The threads that the flood adds count, and those that Sluice already has.
    let others = stage.server.thread_count()? - stage.server.thread_count_named("sluice")?;
    let load = Load::connect(&stage.patient_endpoint(), CONNECTIONS)?;
    let probes = start_probes(stage)?;
    let server = &stage.server;
    let ((probes, report), peak) = with_peak(
        Duration::from_millis(200),
        || server.thread_count(),
        || {
            let flood = load.spawn(scan, FLOOD);
            sleep(FLOOD);
            Ok((probes.stop()?, flood.stop()?))
        },
    )?;
    // The rate is taken until the last scan has ended. In any shorter window, a scheduler would
    // get no credit for the many scans that it has run in part.
    let rate = report.scripts as f64 / report.elapsed.as_secs_f64();
    let mut readings = probe_readings(&probes);
    readings.push((Figure::ScansPerSecond, rate));
    readings.push((Figure::PeakThreads, peak.saturating_sub(others) as f64));
    Ok(readings)
}
