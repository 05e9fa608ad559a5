//! The cases that time a few statements in the midst of one kind of trouble.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use sluice_clients::{
    Client, DumpFrom, Load,
    trouble::{
        Blockade, Dumps, Hogs, Partial, Probes, Silent, Sleepers, Trouble, Unread,
        connect_to_one_group, time_until_answer,
    },
};

use super::{
    figures::{Figure, Reading, probe_readings},
    stage::{GROUPS, Stage},
};
use crate::bench::display::milliseconds;

/// How long a trouble lasts. It lasts longer if a probe is still waiting.
const HOLD: Duration = Duration::from_millis(1500);

pub fn start_probes(stage: &Stage<'_>) -> Result<Probes> {
    Probes::start(Client::connect_many(&stage.endpoint, Probes::CONNECTIONS)?)
}

fn probe_during(stage: &Stage<'_>, trouble: &mut dyn Trouble) -> Result<Vec<Reading>> {
    let probes = start_probes(stage)?;
    trouble.begin()?;
    sleep(HOLD);
    Ok(probe_readings(&probes.stop()?))
}

pub fn timed(figure: Figure, action: impl FnOnce() -> Result<()>) -> Result<Reading> {
    Ok((figure, milliseconds(time_until_answer(action)?)))
}

pub fn hogs(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    probe_during(stage, &mut Hogs::new(&stage.endpoint, Hogs::CLIENTS)?)
}

pub fn partial(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    probe_during(stage, &mut Partial::new(&stage.endpoint)?)
}

pub fn unread(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    probe_during(stage, &mut Unread::new(&stage.endpoint)?)
}

pub fn skew(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    let scan = stage.scan()?;
    let (mut group, _others) =
        connect_to_one_group(&stage.endpoint, Probes::CONNECTIONS + 1, GROUPS)?;
    let mut scanner = Load::connect(&stage.endpoint, 0)?;
    scanner.adopt(group.remove(0))?;
    let scanning = scanner.spawn(scan, HOLD + stage.endpoint.timeout);
    let probes = Probes::start(group)?;
    sleep(HOLD);
    let readings = probe_readings(&probes.stop()?);
    scanning.stop()?;
    Ok(readings)
}

pub fn silent(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    let probes = start_probes(stage)?;
    let mut silent = Silent::new(&stage.endpoint);
    silent.begin()?;
    let login = timed(Figure::Login, || Client::connect(&stage.endpoint).map(drop))?;
    sleep(HOLD);
    Ok([probe_readings(&probes.stop()?), vec![login]].concat())
}

pub fn convoy(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    let mut convoy = Blockade::convoy(&stage.endpoint, 500)?;
    let probes = start_probes(stage)?;
    convoy.begin()?;
    sleep(HOLD);
    let mut readings = probe_readings(&probes.stop()?);
    readings.push(timed(Figure::Commit, || convoy.release())?);
    Ok(readings)
}

pub fn ceiling(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    let mut blockade = Blockade::read_lock(&stage.endpoint, 100)?;
    blockade.begin()?;
    sleep(HOLD);
    Ok(vec![timed(Figure::Unlock, || blockade.release())?])
}

pub fn dump(stage: &Stage<'_>) -> Result<Vec<Reading>> {
    let mut dumps = Dumps::new(&stage.endpoint, DumpFrom::Position)?;
    let mut sleepers = Sleepers::new(&stage.endpoint)?;
    dumps.begin()?;
    let slowest = timed(Figure::SlowestSleep, || {
        sleepers.begin().and_then(|()| sleepers.end())
    })?;
    Ok(vec![slowest])
}
