//! Makes requests queue, by occupying the only slot of the pool.

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{Server, ServerBuilder, ServerKind};

use super::{pooled, pooled_client, start_statement};

/// A pool of one group that takes no notice of an unreported wait for as long as it can be made
/// to: on MySQL that is six seconds.
pub fn one_slot(kind: ServerKind) -> ServerBuilder {
    let builder = pooled(kind)
        .option("loose_thread_pool_size", 1)
        .option("loose_thread_pool_algorithm", 0);
    if kind.is_mariadb() {
        builder.option("thread_pool_stall_limit", 600_000)
    } else {
        builder
            .option("loose_thread_pool_stall_limit", 600)
            .option("gtid_mode", "ON")
            .option("enforce_gtid_consistency", "ON")
    }
}

/// A client that waits for a GTID that never comes. That costs no CPU, and the servers do not
/// report it, so to the pool it is a running statement.
pub struct SlotHolder(Client);

impl SlotHolder {
    /// Connect all other clients first: they could not prove themselves pooled afterwards.
    pub fn start(server: &Server) -> Result<Self> {
        let mut client = pooled_client(server)?;
        let wait = if server.kind().is_mariadb() {
            "SELECT MASTER_GTID_WAIT('7-7-7')"
        } else {
            "SELECT WAIT_FOR_EXECUTED_GTID_SET('77777777-7777-7777-7777-777777777777:7')"
        };
        start_statement(server, &mut client, wait)?;
        Ok(Self(client))
    }

    pub fn still_waits(&self) -> Result<bool> {
        Ok(!self.0.answers_within(std::time::Duration::ZERO)?)
    }

    pub fn release(mut self, server: &Server) -> Result<()> {
        server.execute(&format!("KILL QUERY {}", self.0.id()))?;
        self.0.read_reply().map(drop)
    }
}
