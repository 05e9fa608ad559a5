//! Workers that block, whether or not the server says so, give up their slot.

use std::time::Duration;

use anyhow::Result;
use sluice_clients::{
    Load, Plan, Replication, Script,
    trouble::{Blockade, Hogs, Trouble, probe},
};
use sluice_harness::{ServerBuilder, ServerKind, process::allowed_cpus};
use sluice_server_tests::{Case, cases};

use crate::fixture::{Fixture, sized};

pub const CASES: &[Case] = cases![
    a_convoy_on_one_row_holds_up_neither_bystanders_nor_the_holder,
    a_statement_that_arrives_as_another_begins_to_wait_needs_no_timer,
    counts_stay_right_when_waits_repeat_or_are_cut_short,
    a_wait_that_the_server_does_not_report_is_noticed,
    a_worker_that_is_only_preempted_keeps_its_slot,
];

fn a_convoy_on_one_row_holds_up_neither_bystanders_nor_the_holder(kind: ServerKind) -> Result<()> {
    const WAITERS: usize = 500;
    let server = Fixture::builder(kind).option("innodb_lock_wait_timeout", 600);
    let fixture = Fixture::start_with(server)?;
    let mut bystander = fixture.client()?;
    let mut convoy = Blockade::convoy(&fixture.endpoint, WAITERS)?;
    convoy.begin()?;
    fixture.check_responsive(&mut bystander)?;
    fixture.wait_for_count("waiting_threads", WAITERS)?;
    convoy.end()?;
    fixture.wait_until_at_rest()
}

fn a_statement_that_arrives_as_another_begins_to_wait_needs_no_timer(
    kind: ServerKind,
) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    let (mut holder, mut waiter, mut bystander) =
        (fixture.outsider()?, fixture.client()?, fixture.client()?);
    // The classic algorithm has no monitor that could make up for a lost wake-up.
    for algorithm in [0, 1] {
        fixture.set_global("thread_pool_algorithm", algorithm)?;
        for round in 0..sized(200, 20_000) {
            assert_eq!(holder.number("SELECT GET_LOCK('gate', 600)")?, 1);
            waiter.send("SELECT GET_LOCK('gate', 600) + RELEASE_LOCK('gate')")?;
            // Varies the moment at which the second statement arrives.
            (0..round % 4).try_for_each(|_| holder.ping())?;
            probe(&mut bystander)?;
            holder.execute("DO RELEASE_LOCK('gate')")?;
            assert_eq!(waiter.read_reply()?.value()?, "2");
            assert_eq!(
                fixture.count("stalls")?,
                0,
                "algorithm {algorithm}, round {round}"
            );
        }
    }
    fixture.wait_until_at_rest()
}

fn counts_stay_right_when_waits_repeat_or_are_cut_short(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    let mut holder = fixture.outsider()?;
    for sql in [
        "CREATE TABLE locked (a INT)",
        "DO GET_LOCK('gate', 0)",
        "BEGIN",
        "UPDATE sbtest1 SET k = 0 WHERE id = 1",
    ] {
        holder.execute(sql)?;
    }
    let mut table_holder = fixture.outsider()?;
    table_holder.execute("LOCK TABLES locked WRITE")?;

    let mut client = fixture.client()?;
    client
        .execute("SELECT SLEEP(0.01), GET_LOCK('gate', 0.01), SLEEP(0.01) FROM sbtest1 LIMIT 3")?;
    fixture.wait_until_at_rest()?;
    for (wait, prefix) in [
        ("SELECT SLEEP(600)", "SELECT SLEEP"),
        ("SELECT GET_LOCK('gate', 600)", "SELECT GET_LOCK"),
        ("UPDATE sbtest1 SET k = 1 WHERE id = 1", "UPDATE"),
        ("SELECT a FROM locked", "SELECT a"),
    ] {
        for kill in ["KILL QUERY", "KILL"] {
            client.send(wait)?;
            fixture.wait_for_running(prefix, 1)?;
            fixture.wait_for_count("waiting_threads", 1)?;
            fixture.wait_for_count("active_threads", 0)?;
            fixture.execute(&format!("{kill} {}", client.id()))?;
            if kill == "KILL" {
                client = fixture.client()?;
            } else {
                client.read_reply()?;
            }
            fixture.wait_until_at_rest()?;
            fixture.check_responsive(&mut client)?;
        }
    }
    Ok(())
}

fn a_wait_that_the_server_does_not_report_is_noticed(kind: ServerKind) -> Result<()> {
    let options = Replication {
        mariadb: kind.is_mariadb(),
    }
    .primary_options();
    let fixture = Fixture::start_with(
        options
            .into_iter()
            .fold(Fixture::builder(kind), ServerBuilder::arg),
    )?;
    let function = if kind.is_mariadb() {
        "MASTER_GTID_WAIT('7-7-7', 600)"
    } else {
        "WAIT_FOR_EXECUTED_GTID_SET('77777777-7777-7777-7777-777777777777:7', 600)"
    };
    let (mut waiter, mut bystander) = (fixture.client()?, fixture.client()?);
    waiter.send(&format!("DO {function}"))?;
    fixture.wait_for_running("DO ", 1)?;
    fixture.check_responsive(&mut bystander)?;
    fixture.wait_for_count("waiting_threads", 1)?;
    assert!(fixture.count("unreported_blocks")? > 0);

    fixture.execute(&format!("KILL QUERY {}", waiter.id()))?;
    waiter.read_reply()?;
    fixture.wait_until_at_rest()
}

fn a_worker_that_is_only_preempted_keeps_its_slot(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start_with(Fixture::builder(kind).pin_to_cpus(&allowed_cpus()?[..1]))?;
    // A thread outside the pool that takes the only CPU away for milliseconds at a time.
    let mut rival = fixture.outsider()?;
    let mut load = Load::connect(&fixture.endpoint, 32)?;
    let script = Script::fixed(&["DO BENCHMARK(200, SHA2('short', 512))"]);
    load.run(&script, Plan::closed(Duration::from_millis(100)))?;
    rival.send(Hogs::STATEMENT)?;
    fixture.wait_for_running("SELECT BENCHMARK", 1)?;

    let before = fixture.count("unreported_blocks")?;
    let report = load.run(&script, Plan::closed(Duration::from_secs(2)))?;
    let blocks = fixture.count("unreported_blocks")? - before;
    assert!(report.statements > 0);
    // Two seconds hold hundreds of preemptions, and perhaps a few true waits for a mutex.
    assert!(blocks < 25, "{blocks} workers were taken for blocked");
    Ok(())
}
