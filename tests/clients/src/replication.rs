//! The options and statements that make one scratch server the replica of another.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Client, DumpFrom, Endpoint};

/// The two families name everything about replication differently.
#[derive(Clone, Copy, Debug)]
pub struct Replication {
    pub mariadb: bool,
}

impl Replication {
    /// Command-line options for a durable binary log with GTIDs, and semisync ready to turn on.
    pub fn primary_options(self) -> Vec<&'static str> {
        let mut options = vec!["--server-id=1", "--log-bin=binlog", "--sync-binlog=1"];
        if !self.mariadb {
            options.extend(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]);
            options.push("--plugin-load-add=semisync_source.so");
        }
        options
    }

    /// Command-line options for a replica that spends little on its own durability.
    pub fn replica_options(self) -> Vec<&'static str> {
        let mut options = vec!["--server-id=2", "--relay-log=relay", "--skip-log-bin"];
        options.push("--innodb-flush-log-at-trx-commit=0");
        if self.mariadb {
            options.push("--rpl-semi-sync-slave-enabled=ON");
        } else {
            options.extend(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]);
            options.extend([
                "--plugin-load-add=semisync_replica.so",
                "--rpl-semi-sync-replica-enabled=ON",
            ]);
        }
        options
    }

    /// Has `replica` copy everything that `primary` has logged and will log.
    pub fn follow(self, primary: &Endpoint, replica: &mut Client, from: DumpFrom) -> Result<()> {
        let (host, port, user) = (primary.address.ip(), primary.address.port(), &primary.user);
        let by_gtid = from == DumpFrom::Gtid;
        replica.execute(&if self.mariadb {
            let gtid = if by_gtid { "slave_pos" } else { "no" };
            format!(
                "CHANGE MASTER TO MASTER_HOST = '{host}', MASTER_PORT = {port}, \
                 MASTER_USER = '{user}', MASTER_SSL = 0, MASTER_USE_GTID = {gtid}"
            )
        } else {
            let gtid = u8::from(by_gtid);
            format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{host}', SOURCE_PORT = {port}, \
                 SOURCE_USER = '{user}', SOURCE_AUTO_POSITION = {gtid}"
            )
        })?;
        replica.execute("START REPLICA")
    }

    /// Makes commits wait for a replica's acknowledgement, for longer than any test or benchmark.
    pub fn require_acknowledgements(self, primary: &mut Client) -> Result<()> {
        primary.execute(&format!("SET GLOBAL {} = 600000", self.semisync("timeout")))?;
        primary.execute(&format!("SET GLOBAL {} = ON", self.semisync("enabled")))
    }

    pub fn wait_for_semisync_replica(self, primary: &mut Client, patience: Duration) -> Result<()> {
        let start = Instant::now();
        while primary.status(&self.semisync("clients"))? == 0 {
            ensure!(
                start.elapsed() < patience,
                "no semisync replica has connected"
            );
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// The full name of one of the primary's semisync variables, such as `yes_tx`.
    pub fn semisync(self, suffix: &str) -> String {
        let role = if self.mariadb { "master" } else { "source" };
        format!("rpl_semi_sync_{role}_{suffix}")
    }
}
