//! Many clients at once.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use sluice_clients::{Client, Transport};

use super::{ACCOUNTS, Trial};
use crate::report::Finding;

const WRITERS: usize = 32;
const IDLERS: usize = 200;
const WAITERS: usize = 64;
const TRANSFERS_PER_LOGIN: u64 = 50;
/// Larger than the buffers of a socket and of the pool.
const LARGE_VALUE: usize = 2_000_000;

pub fn plain(trial: &mut Trial) -> Result<Finding> {
    let mut idlers = trial.pooled(IDLERS, Transport::Plain)?;
    let count = transfer_money(trial, &[Transport::Plain, Transport::Compressed])?;
    idlers.iter_mut().try_for_each(Client::ping)?;
    Ok(Finding::Works(format!(
        "{count} transactions from {WRITERS} clients, plain and compressed, beside {IDLERS} idle ones; none lost"
    )))
}

pub fn encrypted(trial: &mut Trial) -> Result<Finding> {
    if let Some(reason) = trial.lack_of_tls()? {
        return Ok(Finding::Degraded(format!("not tried: {reason}")));
    }
    let mut clients = trial.pooled(1, Transport::Tls)?;
    let client = &mut clients[0];
    let version = client.rows("SHOW SESSION STATUS LIKE 'Ssl_version'")?;
    let version = version.concat().pop().flatten().unwrap_or_default();
    ensure!(!version.is_empty(), "the session is not encrypted");
    // The second is then inside the TLS library, where no poll of the socket shows it.
    client.send_together(&["SELECT 1", "SELECT 2"])?;
    for expected in ["1", "2"] {
        ensure!(
            client.read_reply()?.value()? == expected,
            "replies are out of order"
        );
    }
    let count = transfer_money(trial, &[Transport::Tls])?;
    Ok(Finding::Works(format!(
        "{count} transactions over {version}; none lost"
    )))
}

/// Returns the number of commits, each of which is found in the table.
fn transfer_money(trial: &mut Trial, transports: &[Transport]) -> Result<u64> {
    let operator = &mut trial.operator;
    operator.execute("UPDATE accounts SET balance = 0, payments = 0")?;
    let requests = operator.status("Threadpool_requests")?;
    let commits = thread::scope(|scope| {
        let trial = &*trial;
        let transports = transports.iter().cycle().take(WRITERS);
        let writers: Vec<_> = (0..)
            .zip(transports)
            .map(|(n, &transport)| scope.spawn(move || write(trial, n, transport, trial.load_time)))
            .collect();
        let outcomes = writers.into_iter().map(|it| it.join());
        outcomes
            .map(|it| it.unwrap_or_else(|_| Err(anyhow!("a client panicked"))))
            .sum::<Result<u64>>()
    })?;
    let operator = &mut trial.operator;
    let found = operator.number("SELECT SUM(payments) FROM accounts")?;
    ensure!(
        found == commits,
        "{commits} commits were acknowledged, and {found} made"
    );
    let balance = operator.value("SELECT SUM(balance) FROM accounts")?;
    ensure!(
        balance == "0",
        "the accounts are out of balance by {balance}"
    );
    let served = operator.status("Threadpool_requests")? - requests;
    ensure!(served >= commits, "the pool served only {served} requests");
    Ok(commits)
}

fn write(trial: &Trial, writer: u64, transport: Transport, time: Duration) -> Result<u64> {
    let log_in = || -> Result<Client> {
        let mut client = trial.connect(transport)?;
        client.execute(&format!("SET autocommit = 0, @mine = {writer}"))?;
        Ok(client)
    };
    let mut client = log_in()?;
    let large = client.value(&format!("SELECT REPEAT('x', {LARGE_VALUE})"))?;
    ensure!(
        large == "x".repeat(LARGE_VALUE),
        "a large result is damaged"
    );
    let (started, mut commits) = (Instant::now(), 0);
    while started.elapsed() < time {
        // All lock rows in rising order, so there is no deadlock.
        let from = (writer * 7 + commits * (writer + 1)) % (ACCOUNTS - 1);
        client.execute(&format!(
            "UPDATE accounts SET balance = balance - 1, payments = payments + 1 WHERE id = {from}"
        ))?;
        let mine = client.number("SELECT @mine")?;
        ensure!(mine == writer, "a client got another's reply");
        client.execute(&format!(
            "UPDATE accounts SET balance = balance + 1 WHERE id = {from} + 1"
        ))?;
        client.execute("COMMIT")?;
        commits += 1;
        if commits % TRANSFERS_PER_LOGIN == 0 {
            std::mem::replace(&mut client, log_in()?).quit()?;
        }
    }
    client.quit()?;
    Ok(commits)
}

pub fn lock_waits(trial: &mut Trial) -> Result<Finding> {
    const UPDATE: &str = "UPDATE accounts SET payments = payments + 1 WHERE id = 0";
    let mut clients = trial.pooled(1 + WAITERS, Transport::Plain)?;
    let mut holder = clients.remove(0);
    holder.execute("BEGIN")?;
    holder.execute(UPDATE)?;
    for waiter in &mut clients {
        waiter.execute("SET innodb_lock_wait_timeout = 3600")?;
        waiter.send(UPDATE)?;
    }
    let waiting = format!(
        "user = 'app' AND command = 'Query' AND id <> {}",
        holder.id()
    );
    trial.wait_for_sessions(WAITERS as u64, &waiting)?;
    holder.execute("COMMIT")?;
    for waiter in &mut clients {
        waiter.read_reply()?.rows()?;
    }
    Ok(Finding::Works(format!(
        "{WAITERS} clients that wait for one row do not hold up its owner"
    )))
}
