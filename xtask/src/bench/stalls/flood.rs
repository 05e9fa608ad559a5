//! Far more long statements than there are CPUs.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use sluice_clients::Load;

use super::{
    figures::{Figure, Reading, probe_readings},
    probed::start_probes,
    turn::Turn,
};
use crate::bench::meters::with_peak;

const CONNECTIONS: usize = 512;
/// How long connections start new scans, and probes run. The backlog then takes longer to clear.
const FLOOD: Duration = Duration::from_secs(3);

pub fn measure(turn: &Turn<'_>) -> Result<Vec<Reading>> {
    let stage = turn.stage;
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
