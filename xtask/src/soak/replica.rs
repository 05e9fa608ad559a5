//! A second server, also with the plugin, that follows the soaked one in each round.

use anyhow::{Context, Result};
use sluice_clients::{Client, DumpFrom, Endpoint, Replication};
use sluice_harness::{Load, Server, ServerBuilder, wait_until};

use super::bank::Ledger;

pub struct Replica(Server);

impl Replica {
    pub fn of(primary: &Server) -> Result<Self> {
        let mariadb = primary.kind().is_mariadb();
        let options = Replication { mariadb }.replica_options().into_iter();
        let builder = Server::builder(primary.kind()).load(Load::AtStartup);
        let server = options.fold(builder, ServerBuilder::arg).start()?;
        let mut client = Client::connect(&Endpoint::local(server.port()))?;
        let source = Endpoint::local(primary.port());
        Replication { mariadb }.follow(&source, &mut client, DumpFrom::Gtid)?;
        Ok(Self(server))
    }

    /// With a new connection, which does not wait for the retry after a crash.
    pub fn follow(&self) -> Result<()> {
        self.0.execute("STOP REPLICA")?;
        self.0.execute("START REPLICA")
    }

    /// Audits the replica's copy once it has so many commits, and ends its stream.
    pub fn audit_and_leave(&self, primary: &Server, ledger: &Ledger, commits: usize) -> Result<()> {
        wait_until(&format!("the replica has {commits} commits"), || {
            let copied = self.0.value::<usize>("SELECT COUNT(*) FROM transfers");
            Ok(copied.is_ok_and(|copied| copied >= commits))
        })?;
        ledger.audit(&self.0).context("on the replica")?;
        self.0.execute("STOP REPLICA")?;
        // A primary notices only when it next has something to send.
        let streams = "SELECT id FROM information_schema.PROCESSLIST \
             WHERE command LIKE 'Binlog Dump%'";
        for id in primary.rows::<u64>(streams)? {
            _ = primary.execute(&format!("KILL {id}"));
        }
        Ok(())
    }

    pub fn shutdown(self) -> Result<()> {
        self.0.shutdown()
    }
}
