//! Fixtures that the topics share.

pub mod codes;
mod crowd;
mod slot;
mod traffic;

use std::env;

use anyhow::{Result, ensure};
use sluice_clients::{Client, Endpoint, Transport};
use sluice_harness::{Load, PATIENCE, Server, ServerBuilder, ServerKind, wait_until};

pub use crowd::Crowd;
pub use slot::{SlotHolder, one_slot};
pub use traffic::with_traffic;

/// A result far larger than the socket buffers, in rows of one megabyte.
pub const HUGE_RESULT: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n \
     WHERE i < 200) SELECT REPEAT(CHAR(65 + i % 26), 1000000) FROM n";

/// Burns CPU until it is killed.
pub const ENDLESS_WORK: &str = "SELECT BENCHMARK(1000000000000, SHA2('sluice', 512))";

/// How the process list shows a request in the pool's queues.
pub const WAITING: &str = "command = 'Query' AND state = 'waiting in thread pool'";

/// Whether to run on the bare server. The tests of what clients see must pass there too, which
/// shows that they expect the server's behaviour and not merely the pool's.
pub fn without_plugin() -> bool {
    env::var_os("SLUICE_WITHOUT_PLUGIN").is_some()
}

/// A server in which the plugin is installed live.
pub fn pooled(kind: ServerKind) -> ServerBuilder {
    Server::builder(kind).load(if without_plugin() {
        Load::NotLoaded
    } else {
        Load::Live
    })
}

pub fn one_group(kind: ServerKind) -> ServerBuilder {
    pooled(kind).option("loose_thread_pool_size", 1)
}

/// Runs `test` on a new server. Then checks that the pool did the work, that nothing is left in it
/// now that the clients have gone, and that the server shuts down with exit code 0.
pub fn with_server(builder: ServerBuilder, test: impl FnOnce(&Server) -> Result<()>) -> Result<()> {
    let server = builder.start()?;
    test(&server)?;
    if !without_plugin() {
        let requests = server.status("Threadpool_requests")?;
        ensure!(requests > 0, "the pool served nothing");
        wait_until_drained(&server)?;
    }
    server.shutdown()
}

pub fn wait_until_drained(server: &Server) -> Result<()> {
    let gauges = [
        "connections",
        "active_threads",
        "waiting_threads",
        "long_threads",
        "resident_threads",
        "queued_high",
        "queued_low",
        "queued_long",
        "capped",
    ];
    gauges
        .into_iter()
        .try_for_each(|gauge| server.wait_for_status(&format!("Threadpool_{gauge}"), 0))
}

pub fn wait_for_at_least(server: &Server, status: &str, least: u64) -> Result<()> {
    wait_until(&format!("{status} is at least {least}"), || {
        Ok(server.status(status)? >= least)
    })
}

pub fn endpoint(server: &Server) -> Endpoint {
    Endpoint::local(server.port()).with_database("test")
}

/// A client that the pool has been seen to serve.
pub fn pooled_client(server: &Server) -> Result<Client> {
    pooled_client_over(server, Transport::Plain)
}

pub fn pooled_client_over(server: &Server, transport: Transport) -> Result<Client> {
    let mut client = Client::connect_over(&endpoint(server), transport)?;
    expect_pooled(server, || client.ping())?;
    Ok(client)
}

pub fn pooled_clients(server: &Server, count: usize) -> Result<Vec<Client>> {
    (0..count).map(|_| pooled_client(server)).collect()
}

/// Checks that the pool serves what `request` sends. No other client may be busy.
pub fn expect_pooled(server: &Server, mut request: impl FnMut() -> Result<()>) -> Result<()> {
    if without_plugin() {
        return request();
    }
    let served = requests_served_of_several(server, &mut request)?;
    ensure!(served >= SEVERAL / 2, "the connection is outside the pool");
    Ok(())
}

/// Checks that the pool has no part in what `request` sends. No other client may be busy.
pub fn expect_unpooled(server: &Server, mut request: impl FnMut() -> Result<()>) -> Result<()> {
    let served = requests_served_of_several(server, &mut request)?;
    ensure!(served < SEVERAL / 2, "the connection is in the pool");
    Ok(())
}

/// The pool may count a request just after its reply, so a single one could be missed, or be
/// mistaken for the one before.
const SEVERAL: u64 = 10;

fn requests_served_of_several(
    server: &Server,
    request: &mut dyn FnMut() -> Result<()>,
) -> Result<u64> {
    let before = server.status("Threadpool_requests")?;
    (0..SEVERAL).try_for_each(|_| request())?;
    Ok(server.status("Threadpool_requests")? - before)
}

/// Waits until the PROCESSLIST row of connection `id` meets an SQL condition.
pub fn wait_for_session(server: &Server, id: u32, condition: &str) -> Result<()> {
    wait_until(&format!("connection {id} has {condition}"), || {
        Ok(count_sessions(server, &format!("id = {id} AND {condition}"))? == 1)
    })
}

pub fn wait_until_gone(server: &Server, id: u32) -> Result<()> {
    wait_until(&format!("connection {id} is gone"), || {
        Ok(count_sessions(server, &format!("id = {id}"))? == 0)
    })
}

pub fn count_sessions(server: &Server, condition: &str) -> Result<u64> {
    server.value(&format!(
        "SELECT COUNT(*) FROM information_schema.processlist WHERE {condition}"
    ))
}

/// Sends a statement that will not end soon, and returns once the server runs it.
pub fn start_statement(server: &Server, client: &mut Client, sql: &str) -> Result<()> {
    client.send(sql)?;
    let text = sql.replace('\'', "''");
    wait_for_session(server, client.id(), &format!("info = '{text}'"))
}

/// Sends [`HUGE_RESULT`] and returns once the server has begun to answer.
pub fn stop_reading(client: &mut Client) -> Result<()> {
    client.send(HUGE_RESULT)?;
    ensure!(client.answers_within(PATIENCE)?, "no result arrives");
    Ok(())
}

/// Checks that the server hangs up on `client` and forgets it.
pub fn expect_closed(server: &Server, client: &mut Client) -> Result<()> {
    wait_until_gone(server, client.id())?;
    ensure!(client.closes_within(PATIENCE)?, "the socket stays open");
    Ok(())
}

/// Creates the InnoDB table `counters (id, n)` with ids from 0 and every `n` at 0.
pub fn create_counters(server: &Server, rows: usize) -> Result<()> {
    server.execute("CREATE TABLE counters (id INT PRIMARY KEY, n INT NOT NULL) ENGINE=InnoDB")?;
    let rows: Vec<_> = (0..rows).map(|id| format!("({id}, 0)")).collect();
    server.execute(&format!("INSERT INTO counters VALUES {}", rows.join(",")))
}

pub fn increment(id: usize) -> String {
    format!("UPDATE counters SET n = n + 1 WHERE id = {id}")
}

pub fn sum_of_counters(server: &Server) -> Result<u64> {
    server.value("SELECT SUM(n) FROM counters")
}
