//! A server that runs the plugin and holds a small table, and the checks that most tests end with.

use std::{env, ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use sluice_clients::{
    Client, Endpoint,
    trouble::{TABLE, probe},
};
use sluice_harness::{Load, Server, ServerBuilder, ServerKind, wait_until};

/// The longest that MySQL allows. Whatever needs the stall timer shows in `Threadpool_stalls`,
/// and a busy machine does not set it off.
const DISTANT_STALL_LIMIT: Duration = Duration::from_secs(6);

pub struct Fixture {
    pub server: Server,
    pub endpoint: Endpoint,
}

impl Deref for Fixture {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// `usual`, or `full` if `SLUICE_FULL_SIZE` is set.
pub fn sized<T>(usual: T, full: T) -> T {
    if env::var_os("SLUICE_FULL_SIZE").is_some() {
        full
    } else {
        usual
    }
}

/// The value of `thread_pool_stall_limit` for a duration, in the unit of the server's family.
pub fn stall_limit(kind: ServerKind, limit: Duration) -> u128 {
    limit.as_millis() / if kind.is_mariadb() { 1 } else { 10 }
}

impl Fixture {
    /// With one group, trouble and bystanders cannot avoid each other by luck.
    pub fn builder(kind: ServerKind) -> ServerBuilder {
        Server::builder(kind)
            .load(Load::AtStartup)
            .option("max_connections", 2000)
            .option("thread_pool_size", 1)
            .option(
                "thread_pool_stall_limit",
                stall_limit(kind, DISTANT_STALL_LIMIT),
            )
    }

    pub fn start(kind: ServerKind) -> Result<Self> {
        Self::start_with(Self::builder(kind))
    }

    pub fn start_with(builder: ServerBuilder) -> Result<Self> {
        let server = builder.start()?;
        let serving = server.status_text("Threadpool_serving")?;
        ensure!(serving.as_deref() == Some("ON"), "the pool is not serving");
        // Through the admin port, so that the pool's counters start from nothing.
        let admin = TABLE.create(&Endpoint::local(server.admin_address().port()))?;
        let endpoint = Endpoint {
            address: server.address(),
            ..admin
        };
        Ok(Self { server, endpoint })
    }

    /// A connection to the normal port, and so in the pool.
    pub fn client(&self) -> Result<Client> {
        Client::connect(&self.endpoint)
    }

    /// A connection to the admin port, and so outside the pool.
    pub fn outsider(&self) -> Result<Client> {
        Client::connect(&Endpoint {
            address: self.admin_address(),
            ..self.endpoint.clone()
        })
    }

    /// The status variable `Threadpool_NAME`.
    pub fn count(&self, name: &str) -> Result<u64> {
        self.status(&format!("Threadpool_{name}"))
    }

    /// Every status value of the pool on one line, for the message of a failure.
    pub fn counters(&self) -> Result<String> {
        let rows: Vec<(String, String)> = self.rows("SHOW GLOBAL STATUS LIKE 'Threadpool%'")?;
        let show = |(name, value): &(String, String)| {
            format!("{}={value}", name.trim_start_matches("Threadpool_"))
        };
        Ok(rows.iter().map(show).collect::<Vec<_>>().join(" "))
    }

    pub fn wait_for_count(&self, name: &str, expected: usize) -> Result<()> {
        self.wait_for_status(&format!("Threadpool_{name}"), expected as u64)
    }

    pub fn wait_for_at_least(&self, name: &str, least: usize) -> Result<()> {
        let mut last = None;
        wait_until(&format!("Threadpool_{name} reaches {least}"), || {
            Ok(*last.insert(self.count(name)?) >= least as u64)
        })
        .with_context(|| format!("it was last {last:?}"))
    }

    /// Waits until the server shows `count` statements that start with `prefix`.
    pub fn wait_for_running(&self, prefix: &str, count: usize) -> Result<()> {
        let sql = format!(
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE '{prefix}%'"
        );
        let mut last = None;
        wait_until(
            &format!("{count} statements `{prefix}` are running"),
            || Ok(*last.insert(self.value::<usize>(&sql)?) == count),
        )
        .with_context(|| format!("there were last {last:?}"))
    }

    /// An established connection and a new one are both answered, with no help from the stall timer.
    pub fn check_responsive(&self, bystander: &mut Client) -> Result<()> {
        (0..10)
            .try_for_each(|_| probe(bystander))
            .context("an established connection")?;
        self.client()
            .and_then(|mut newcomer| probe(&mut newcomer))
            .context("a new connection")?;
        let stalls = self.count("stalls")?;
        ensure!(stalls == 0, "the stall timer had to step in {stalls} times");
        Ok(())
    }

    /// Waits until no worker is busy in any way and nothing is queued: no slot has leaked.
    pub fn wait_until_at_rest(&self) -> Result<()> {
        let threads = [
            "active_threads",
            "waiting_threads",
            "long_threads",
            "resident_threads",
        ];
        let queues = ["queued_high", "queued_low", "queued_long"];
        threads
            .into_iter()
            .chain(queues)
            .try_for_each(|name| self.wait_for_count(name, 0))
    }

    /// Waits until every client has gone and has left nothing behind.
    pub fn wait_until_empty(&self) -> Result<()> {
        self.wait_for_count("connections", 0)?;
        // The harness keeps a connection to the admin port, which only MySQL counts.
        self.wait_for_status("Threads_connected", (!self.kind().is_mariadb()).into())?;
        self.wait_until_at_rest()
    }
}
