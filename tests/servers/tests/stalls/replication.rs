//! Binlog dumps and clone hold no slot, and commits that wait for a replica hold up nobody.

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::Result;
use sluice_clients::{
    Client, DumpFrom, Endpoint, Load, Replication, Table,
    trouble::{Dumps, Sleepers, TABLE, Trouble},
};
use sluice_harness::{PATIENCE, Server, ServerBuilder, ServerKind, fetch, process, wait_until};
use sluice_server_tests::{Case, cases, mysql};

use crate::fixture::Fixture;

pub const CASES: &[Case] = cases![
    a_replica_that_follows_by_position_holds_no_slot,
    a_replica_that_follows_by_gtid_holds_no_slot,
    commits_that_wait_for_a_replica_hold_up_nobody_and_still_group,
    a_clone_holds_no_slot if mysql,
    mysqlbinlog_that_never_stops_holds_no_slot,
    dumps_by_position_in_one_group_count_against_no_limit,
    dumps_by_gtid_in_one_group_count_against_no_limit,
];

fn replication(kind: ServerKind) -> Replication {
    Replication {
        mariadb: kind.is_mariadb(),
    }
}

fn primary(kind: ServerKind) -> ServerBuilder {
    replication(kind)
        .primary_options()
        .into_iter()
        .fold(Fixture::builder(kind), ServerBuilder::arg)
}

/// A stock server that follows the fixture, and a connection to it.
fn start_replica(primary: &Fixture, from: DumpFrom) -> Result<(Server, Client)> {
    let kind = primary.kind();
    let options = replication(kind).replica_options().into_iter();
    let replica = options
        .fold(Server::builder(kind), ServerBuilder::arg)
        .start()?;
    let mut client = Client::connect(&Endpoint::local(replica.port()))?;
    replication(kind).follow(&primary.endpoint, &mut client, from)?;
    Ok((replica, client))
}

fn wait_until_caught_up(primary: &Fixture, replica: &Server) -> Result<()> {
    let sum = "SELECT CAST(SUM(k) AS SIGNED) FROM sbtest.sbtest1";
    let expected: i64 = primary.value(sum)?;
    // The table is missing, or empty, until the replica has come that far.
    wait_until("the replica has caught up", || {
        Ok(replica
            .value::<Option<i64>>(sum)
            .is_ok_and(|seen| seen == Some(expected)))
    })
}

fn check_residents_hold_no_slot(fixture: &Fixture, residents: usize) -> Result<()> {
    fixture.wait_for_count("resident_threads", residents)?;
    fixture.check_responsive(&mut fixture.client()?)?;
    fixture.wait_for_count("active_threads", 0)?;
    fixture.wait_for_count("waiting_threads", 0)
}

fn a_replica_that_follows_by_position_holds_no_slot(kind: ServerKind) -> Result<()> {
    a_replica_holds_no_slot(kind, DumpFrom::Position)
}

fn a_replica_that_follows_by_gtid_holds_no_slot(kind: ServerKind) -> Result<()> {
    a_replica_holds_no_slot(kind, DumpFrom::Gtid)
}

fn a_replica_holds_no_slot(kind: ServerKind, from: DumpFrom) -> Result<()> {
    let fixture = Fixture::start_with(primary(kind))?;
    let (replica, _) = start_replica(&fixture, from)?;
    check_residents_hold_no_slot(&fixture, 1)?;
    fixture
        .client()?
        .execute("UPDATE sbtest1 SET k = k + 1 WHERE id <= 10")?;
    wait_until_caught_up(&fixture, &replica)?;
    fixture.server.shutdown()
}

fn dumps_by_position_in_one_group_count_against_no_limit(kind: ServerKind) -> Result<()> {
    dumps_count_against_no_limit(kind, DumpFrom::Position)
}

fn dumps_by_gtid_in_one_group_count_against_no_limit(kind: ServerKind) -> Result<()> {
    dumps_count_against_no_limit(kind, DumpFrom::Gtid)
}

fn dumps_count_against_no_limit(kind: ServerKind, from: DumpFrom) -> Result<()> {
    // Room for the sleepers and a spare or two in each group, but not for the dumps as well.
    let max_threads = Sleepers::CLIENTS + Dumps::READERS - 1;
    let server = primary(kind)
        .option("thread_pool_size", Dumps::GROUPS)
        .option("thread_pool_max_threads", max_threads);
    let fixture = Fixture::start_with(server)?;
    let mut dumps = Dumps::new(&fixture.endpoint, from)?;
    let mut sleepers = Sleepers::new(&fixture.endpoint)?;
    dumps.begin()?;
    check_residents_hold_no_slot(&fixture, Dumps::READERS)?;
    sleepers.begin()?;
    sleepers.end()?;
    assert_eq!(fixture.count("thread_limit_hits")?, 0);
    dumps.end()?;

    let dumping = "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    for id in fixture.rows::<u64>(dumping)? {
        fixture.execute(&format!("KILL {id}"))?;
    }
    fixture.wait_until_at_rest()
}

fn mysqlbinlog_that_never_stops_holds_no_slot(kind: ServerKind) -> Result<()> {
    const MARK: &str = "seen_by_mysqlbinlog";
    let programs = if kind.is_mariadb() {
        fetch::mariadb_extras(kind)?.join("usr/bin")
    } else {
        fetch::server(kind)?.basedir.join("bin")
    };
    let fixture = Fixture::start_with(primary(kind))?;
    let copies = fixture.dir().join("tmp");
    let mut command = Command::new(programs.join(if kind.is_mariadb() {
        "mariadb-binlog"
    } else {
        "mysqlbinlog"
    }));
    command
        .args([
            "--no-defaults",
            "--read-from-remote-server",
            "--stop-never",
            "--raw",
            "--user=root",
        ])
        .arg(format!("--host={}", fixture.address().ip()))
        .arg(format!("--port={}", fixture.port()))
        .arg("binlog.000001")
        .current_dir(&copies)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // Should the test fail, the reader ends with the server.
    let mut reader = process::spawn_tied(command)?;
    check_residents_hold_no_slot(&fixture, 1)?;

    let mut client = fixture.client()?;
    client.execute(&format!("CREATE TABLE {MARK} (a INT)"))?;
    client.execute("FLUSH BINARY LOGS")?;
    wait_until("mysqlbinlog has copied the new event", || {
        let copy = fs::read(copies.join("binlog.000001")).unwrap_or_default();
        Ok(copy
            .windows(MARK.len())
            .rev()
            .any(|text| text == MARK.as_bytes()))
    })?;
    reader.kill()?;
    reader.wait()?;
    wait_until("the dump has noticed that its reader is gone", || {
        client.execute("UPDATE sbtest1 SET k = k + 1 WHERE id = 1")?;
        Ok(fixture.count("resident_threads")? == 0)
    })?;
    fixture.wait_until_at_rest()
}

fn commits_that_wait_for_a_replica_hold_up_nobody_and_still_group(kind: ServerKind) -> Result<()> {
    const WRITERS: usize = 32;
    let replication = replication(kind);
    // A leader waits a moment for followers, so that grouping does not depend on the disk's speed.
    let server = if kind.is_mariadb() {
        primary(kind)
            .option("binlog_commit_wait_count", 8)
            .option("binlog_commit_wait_usec", 50_000)
    } else {
        primary(kind)
            .option("binlog_group_commit_sync_no_delay_count", 8)
            .option("binlog_group_commit_sync_delay", 50_000)
    };
    let fixture = Fixture::start_with(server)?;
    let (mut operator, mut bystander) = (fixture.outsider()?, fixture.client()?);
    let increments = Table::increments(&mut operator)?;
    replication.require_acknowledgements(&mut operator)?;

    // There is no replica yet, so every commit waits.
    let writers = Load::connect(&fixture.endpoint, WRITERS)?.spawn(TABLE.commits(), 2 * PATIENCE);
    fixture.wait_for_running("UPDATE", WRITERS)?;
    fixture.check_responsive(&mut bystander)?;
    assert_eq!(writers.scripts(), 0);

    let (replica, _) = start_replica(&fixture, DumpFrom::Gtid)?;
    wait_until("commits are acknowledged", || Ok(writers.scripts() > 0))?;
    let (groups_before, commits_before) = (commit_groups(&fixture)?, writers.scripts());
    wait_until("many more commits are through", || {
        Ok(writers.scripts() > commits_before + 500)
    })?;
    let (groups, commits) = (
        commit_groups(&fixture)? - groups_before,
        writers.scripts() - commits_before,
    );
    assert!(
        (1..commits / 2).contains(&groups),
        "{commits} commits took {groups} groups"
    );

    let report = writers.stop()?;
    assert_eq!(
        Table::increments(&mut operator)? - increments,
        report.scripts
    );
    assert!(operator.status(&replication.semisync("yes_tx"))? > 0);
    wait_until_caught_up(&fixture, &replica)
}

fn commit_groups(server: &Server) -> Result<u64> {
    if server.kind().is_mariadb() {
        return server.status("Binlog_group_commits");
    }
    // MySQL has no such counter, but syncs the binary log once for each group.
    server.value("SELECT COUNT_MISC FROM performance_schema.file_summary_by_event_name WHERE EVENT_NAME = 'wait/io/file/sql/binlog'")
}

fn a_clone_holds_no_slot(kind: ServerKind) -> Result<()> {
    let server = Fixture::builder(kind)
        .arg("--plugin-load-add=mysql_clone.so")
        .option("clone_autotune_concurrency", "OFF")
        .option("clone_max_concurrency", 1);
    let fixture = Fixture::start_with(server)?;
    let (host, port) = (fixture.address().ip(), fixture.port());
    let copy = fixture.dir().join("copy");
    fixture.set_global("clone_valid_donor_list", format!("'{host}:{port}'"))?;
    // At 1 MB a second the clone lasts until the test lets it go.
    fixture.set_global("clone_max_data_bandwidth", 1)?;
    // The server clones itself: the donor's end is in the pool, the recipient's is not.
    let mut recipient = fixture.outsider()?;
    recipient.send(&format!(
        "CLONE INSTANCE FROM root@'{host}':{port} IDENTIFIED BY '' DATA DIRECTORY = '{}'",
        copy.display()
    ))?;
    wait_until("the clone is copying files", || {
        let copied = "SELECT COUNT(*) FROM performance_schema.clone_progress WHERE STAGE = 'FILE COPY' AND DATA > 0";
        Ok(fixture.value::<u64>(copied)? > 0)
    })?;
    fixture.wait_for_at_least("resident_threads", 1)?;
    fixture.check_responsive(&mut fixture.client()?)?;
    fixture.wait_for_count("active_threads", 0)?;

    fixture.set_global("clone_max_data_bandwidth", 0)?;
    recipient.read_reply()?.rows()?;
    assert!(copy.join("sbtest/sbtest1.ibd").exists());
    fixture.wait_until_at_rest()
}
