//! Clients in known states, for both families' tables to show.

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::{Server, ServerBuilder, ServerKind, wait_until};

use crate::support::{
    ENDLESS_WORK, SlotHolder, create_counters, increment, pooled, pooled_client, start_statement,
};

/// How many times the sleeper has slept, with the sleep that it is in.
pub const SLEEPS: usize = 4;

/// Two groups, whose transaction limit, once set, holds requests back for as long as we like.
pub fn two_groups(kind: ServerKind) -> ServerBuilder {
    let builder = pooled(kind)
        .option("loose_thread_pool_size", 2)
        .option("loose_thread_pool_longrun_trx_limit", 86_400_000);
    if kind.is_mariadb() {
        builder
    } else {
        (builder.option("gtid_mode", "ON")).option("enforce_gtid_consistency", "ON")
    }
}

/// Eight connections, dealt round the groups in the order of these fields.
pub struct Workload {
    /// Idle in a transaction.
    pub holder: Client,
    pub row_waiter: Client,
    /// These two are idle, and queued after `queue_two`.
    pub low: Client,
    pub sleeper: Client,
    pub high: Client,
    pub computer: Client,
    pub idle: Client,
    /// Blocked, unknown to the server.
    unreported: SlotHolder,
}

impl Workload {
    pub fn start(server: &Server) -> Result<Self> {
        create_counters(server, 1)?;
        let client = || pooled_client(server);
        let mut it = Self {
            holder: client()?,
            row_waiter: client()?,
            low: client()?,
            sleeper: client()?,
            high: client()?,
            computer: client()?,
            idle: client()?,
            unreported: SlotHolder::start(server)?,
        };
        it.low.execute("SET thread_pool_priority = low")?;
        it.high.execute("SET thread_pool_priority = high")?;
        it.idle.execute("SET wait_timeout = 5000")?;
        it.holder.execute("BEGIN")?;
        it.holder.execute(&increment(0))?;
        (it.row_waiter).execute("SET innodb_lock_wait_timeout = 3600")?;
        start_statement(server, &mut it.row_waiter, &increment(0))?;
        (1..SLEEPS).try_for_each(|_| it.sleeper.execute("DO SLEEP(0.001)"))?;
        start_statement(server, &mut it.sleeper, "DO SLEEP(600)")?;
        server.wait_for_status("Threadpool_waiting_threads", 3)?;
        start_statement(server, &mut it.computer, ENDLESS_WORK)?;
        wait_until("the pool sees a long statement", || {
            // On a busy machine it may block as it starts, and then counts as blocked to its end.
            if server.status("Threadpool_waiting_threads")? > 3 {
                interrupt(server, &mut it.computer)?;
                start_statement(server, &mut it.computer, ENDLESS_WORK)?;
            }
            Ok(server.status("Threadpool_long_threads")? == 1)
        })?;
        Ok(it)
    }

    /// Closes the busy connections, and holds back `low` and then `high`, both of group 0.
    pub fn queue_two(mut self, server: &Server) -> Result<Queued> {
        for mut client in [self.row_waiter, self.sleeper, self.computer] {
            interrupt(server, &mut client)?;
        }
        self.unreported.release(server)?;
        drop(self.holder);
        server.wait_for_status("Threadpool_connections", 3)?;
        server.set_global("thread_pool_max_transactions_limit", 1)?;
        self.idle.execute("BEGIN")?;
        self.low.send("DO 1")?;
        server.wait_for_status("Threadpool_queued_low", 1)?;
        self.high.send("DO 1")?;
        server.wait_for_status("Threadpool_queued_high", 1)?;
        Ok(Queued([self.idle, self.low, self.high]))
    }
}

fn interrupt(server: &Server, client: &mut Client) -> Result<()> {
    server.execute(&format!("KILL QUERY {}", client.id()))?;
    client.read_reply().map(drop)
}

/// The three connections that are left: one in a transaction, and two that wait for it.
pub struct Queued([Client; 3]);

impl Queued {
    pub fn finish(self, server: &Server) -> Result<()> {
        let [mut in_transaction, mut low, mut high] = self.0;
        server.set_global("thread_pool_max_transactions_limit", 0)?;
        in_transaction.execute("COMMIT")?;
        low.read_reply()?.rows()?;
        high.read_reply()?.rows()?;
        Ok(())
    }
}
