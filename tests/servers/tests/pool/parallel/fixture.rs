//! A server with the functions, and ways to see which way a call went.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use sluice_clients::{Client, Reply};
use sluice_harness::{Load, Server, ServerBuilder, ServerKind, wait_until, workspace_root};

use crate::support::{endpoint, wait_until_drained};

/// `usual`, or `full` if `SLUICE_FULL_SIZE` is set.
pub fn sized(usual: usize, full: usize) -> usize {
    env::var_os("SLUICE_FULL_SIZE").map_or(usual, |_| full)
}

/// Splits even tiny tables, and does not wait for the disk at each commit.
pub fn eager(kind: ServerKind) -> ServerBuilder {
    let server = Server::builder(kind)
        .load(Load::AtStartup)
        .option("thread_pool_parallel_read_min_rows", 0)
        .option("innodb_flush_log_at_trx_commit", 0);
    if kind.is_mariadb() {
        server
    } else {
        server.arg("--skip-log-bin")
    }
}

pub fn run_script(server: &Server, name: &str) -> Result<()> {
    let script = fs::read_to_string(workspace_root().join("sql").join(name))?;
    let mut statements = script.lines().filter(|line| !line.starts_with("--"));
    statements.try_for_each(|sql| server.execute(sql))
}

pub fn start(builder: ServerBuilder) -> Result<Server> {
    let server = builder.start()?;
    run_script(&server, "install_parallel_read.sql")?;
    Ok(server)
}

/// Runs `test` with a client, and then checks that nothing is left behind.
pub fn with_functions(
    builder: ServerBuilder,
    test: impl FnOnce(&Server, &mut Client) -> Result<()>,
) -> Result<()> {
    let mut server = start(builder)?;
    test(&server, &mut connect(&server)?)?;
    wait_until_drained(&server)?;
    expect_no_scan(&server)?;
    stop_cleanly(&mut server)
}

pub fn connect(server: &Server) -> Result<Client> {
    Client::connect(&endpoint(server))
}

pub fn expect_no_scan(server: &Server) -> Result<()> {
    wait_until("no scan has a thread", || {
        Ok(server.thread_count_named("sluice-scan")? == 0)
    })?;
    assert_eq!(counter(server, "active_threads")?, 0);
    // This needs every metadata lock and table lock to have gone.
    server.execute("FLUSH TABLES WITH READ LOCK")?;
    server.execute("UNLOCK TABLES")?;
    // Not information_schema.innodb_trx, which stays stale for as long as it is polled.
    wait_until("no snapshot is open", || {
        let (_, _, status): (String, String, String) = server.value("SHOW ENGINE INNODB STATUS")?;
        Ok(!status.contains("Trx read view will not see"))
    })
}

pub fn stop_cleanly(server: &mut Server) -> Result<()> {
    server.stop()?;
    let log = server.error_log();
    for complaint in [
        "not freed",
        "panicked",
        "did not deinit",
        "left by plugin",
        "didn't exit",
    ] {
        ensure!(!log.contains(complaint), "the error log says {complaint:?}");
    }
    Ok(())
}

pub fn counter(server: &Server, name: &str) -> Result<u64> {
    server.status(&format!("Threadpool_parallel_read_{name}"))
}

/// The single value of a reply, which may be NULL.
pub fn cell(reply: Reply) -> Result<Option<String>> {
    reply.rows()?.into_iter().flatten().next().context("no row")
}

/// Checks that `call` gives what `plain` does, and that it goes the way of the counter named.
pub fn expect(
    server: &Server,
    client: &mut Client,
    way: &str,
    call: &str,
    plain: &str,
) -> Result<()> {
    let expected = cell(client.query(&format!("SELECT {plain}"))?).context(plain.to_owned())?;
    wait_until(&format!("{call} counts as {way}"), || {
        let before = [counter(server, way)?, counter(server, "no_snapshot")?];
        let answer = cell(client.query(&format!("SELECT {call}"))?)?;
        ensure!(
            answer == expected,
            "{answer:?}, but {plain} gives {expected:?}"
        );
        let went_that_way = counter(server, way)? > before[0];
        // A busy machine can make any call miss its snapshot. No other detour is excused.
        ensure!(
            went_that_way || counter(server, "no_snapshot")? > before[1],
            "it went another way"
        );
        Ok(went_that_way)
    })
}

pub fn expect_error(client: &mut Client, call: &str, code: u16) -> Result<String> {
    match client.query(&format!("SELECT {call}"))? {
        Reply::Error(error) if error.code == code => Ok(error.message),
        other => anyhow::bail!("{call} gave {other:?}, not error {code}"),
    }
}

/// Runs a statement that must fail with one of `codes`.
pub fn expect_refusal(client: &mut Client, sql: &str, codes: &[u16]) -> Result<()> {
    let reply = client.query(sql)?;
    let is_refused = reply.error_code().is_some_and(|code| codes.contains(&code));
    ensure!(is_refused, "{sql} gave {reply:?}, not one of {codes:?}");
    Ok(())
}

/// Creates `name (id, n, secret)` with the ids 1 to `rows`, `n = id % 10` and `secret = id`.
pub fn create_numbers(server: &Server, name: &str, rows: usize) -> Result<()> {
    server.execute(&format!(
        "CREATE TABLE {name} (id INT PRIMARY KEY, n INT, secret INT) ENGINE=InnoDB"
    ))?;
    let rows: Vec<_> = (1..=rows)
        .map(|id| format!("({id},{},{id})", id % 10))
        .collect();
    server.execute(&format!("INSERT INTO {name} VALUES {}", rows.join(",")))?;
    server.execute(&format!("ANALYZE TABLE {name}"))
}
