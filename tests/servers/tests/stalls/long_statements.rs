//! Statements that compute for a long time give up their slots.

use anyhow::Result;
use sluice_clients::{
    Load, Script,
    trouble::{Hogs, Probes, Trouble, connect_to_one_group, establish, probe},
};
use sluice_harness::{PATIENCE, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::fixture::{Fixture, sized};

pub const CASES: &[Case] = cases![
    a_flood_of_scans_neither_blocks_short_statements_nor_takes_a_thread_each,
    short_statements_pass_statements_that_hog_the_cpu,
    scans_in_one_group_do_not_hold_up_its_other_connections,
];

/// Tens of milliseconds of CPU. Calibrated by the clock of a busy machine, it would be short.
fn scan() -> Script {
    Script::fixed(&["SELECT SUM(CRC32(REVERSE(REPEAT(c, 12)))) FROM sbtest1"])
}

fn short_statements_pass_statements_that_hog_the_cpu(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    let mut bystander = fixture.client()?;
    let mut hogs = Hogs::new(&fixture.endpoint, Hogs::CLIENTS)?;
    hogs.begin()?;
    fixture.wait_for_at_least("long_threads", 1)?;
    fixture.check_responsive(&mut bystander)?;
    hogs.end()?;
    fixture.wait_until_at_rest()
}

fn scans_in_one_group_do_not_hold_up_its_other_connections(kind: ServerKind) -> Result<()> {
    const ROUNDS: u64 = 50;
    let fixture = Fixture::start_with(Fixture::builder(kind).option("thread_pool_size", 2))?;
    let (mut group, _others) = connect_to_one_group(&fixture.endpoint, Probes::CONNECTIONS + 1, 2)?;
    let mut scanner = Load::connect(&fixture.endpoint, 0)?;
    scanner.adopt(group.remove(0))?;
    let scanning = scanner.spawn(scan(), PATIENCE);
    wait_until("a scan has ended", || Ok(scanning.scripts() > 0))?;

    // Were they behind the scans, these would take a scan each.
    let before = scanning.scripts();
    for _ in 0..ROUNDS {
        group.iter_mut().try_for_each(probe)?;
    }
    let (scans, probes) = (scanning.scripts() - before, ROUNDS * group.len() as u64);
    assert!(
        scans < probes / 2,
        "{probes} probes took as long as {scans} scans"
    );
    assert_eq!(scanning.stop()?.error_count(), 0);
    fixture.wait_until_at_rest()
}

fn a_flood_of_scans_neither_blocks_short_statements_nor_takes_a_thread_each(
    kind: ServerKind,
) -> Result<()> {
    let connections = sized(100, 512);
    let fixture = Fixture::start(kind)?;
    let mut bystander = fixture.client()?;
    establish(&mut bystander)?;
    let flood = Load::connect(&fixture.endpoint, connections)?.spawn(scan(), PATIENCE);
    wait_until("a scan has ended", || Ok(flood.scripts() > 0))?;

    // In one queue with the scans, each probe would wait for a scan from every connection.
    let before = flood.scripts();
    (0..10).try_for_each(|_| probe(&mut bystander))?;
    let scans = flood.scripts() - before;
    assert!(
        scans < 2 * connections as u64,
        "10 probes took as long as {scans} scans"
    );

    // The first wave's peak depends on how busy the machine is; the benchmark measures that.
    wait_until("most scans are queued and few have a thread", || {
        let busy = fixture
            .count("threads")?
            .saturating_sub(fixture.count("idle_threads")?);
        Ok(busy <= 16 * fixture.count("groups")?
            && fixture.count("queued_long")? >= connections as u64 / 2)
    })?;

    let report = flood.stop()?;
    assert_eq!(report.error_count(), 0);
    assert!(report.scripts >= connections as u64);
    fixture.wait_until_at_rest()
}
