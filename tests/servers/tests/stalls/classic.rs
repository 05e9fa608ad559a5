//! `thread_pool_algorithm=0` acts on reported waits and on the stall limit, and on nothing else.

use std::time::Duration;

use anyhow::Result;
use sluice_clients::trouble::{Blockade, Hogs, Trouble, probe};
use sluice_harness::ServerKind;
use sluice_server_tests::{Case, cases};

use crate::fixture::{Fixture, stall_limit};

pub const CASES: &[Case] = cases![
    a_long_statement_keeps_its_slot_until_the_stall_limit,
    a_reported_wait_frees_its_slot_at_once,
];

fn classic(kind: ServerKind) -> Result<Fixture> {
    Fixture::start_with(Fixture::builder(kind).option("thread_pool_algorithm", 0))
}

fn a_long_statement_keeps_its_slot_until_the_stall_limit(kind: ServerKind) -> Result<()> {
    const LIMIT: Duration = Duration::from_secs(1);
    let fixture = classic(kind)?;
    fixture.set_global("thread_pool_stall_limit", stall_limit(kind, LIMIT))?;
    let mut bystander = fixture.client()?;
    let mut hog = Hogs::new(&fixture.endpoint, 1)?;
    hog.begin()?;
    fixture.wait_for_running("SELECT BENCHMARK", 1)?;
    probe(&mut bystander)?;
    // Only the stall timer can have let the probe in.
    assert!(fixture.count("stalls")? > 0);
    assert_eq!(fixture.count("unreported_blocks")?, 0);
    hog.end()?;
    fixture.wait_until_at_rest()
}

fn a_reported_wait_frees_its_slot_at_once(kind: ServerKind) -> Result<()> {
    const WAITERS: usize = 20;
    let fixture = classic(kind)?;
    let mut bystander = fixture.client()?;
    let mut blockade = Blockade::table_lock(&fixture.endpoint, WAITERS)?;
    blockade.begin()?;
    fixture.wait_for_count("waiting_threads", WAITERS)?;
    fixture.check_responsive(&mut bystander)?;
    blockade.end()?;
    assert_eq!(fixture.count("unreported_blocks")?, 0);
    fixture.wait_until_at_rest()
}
