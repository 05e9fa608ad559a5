//! KILL and the server's timeouts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{ENDLESS, QUERY_INTERRUPTED, Trial, expect_error};
use crate::report::Finding;

const LOCK_WAIT_TIMEOUT: u16 = 1205;
const MARIADB_STATEMENT_TIMEOUT: u16 = 1969;
const MYSQL_STATEMENT_TIMEOUT: u16 = 3024;
const UPDATE: &str = "UPDATE accounts SET balance = 1000000 WHERE id = 0";

pub fn kill(trial: &mut Trial) -> Result<Finding> {
    let [mut running, mut idle] = trial.few_pooled()?;
    trial.start_endless(&mut running)?;
    trial
        .operator
        .execute(&format!("KILL QUERY {}", running.id()))?;
    expect_error(&mut running, QUERY_INTERRUPTED, "a killed statement")?;

    trial.start_endless(&mut running)?;
    trial.operator.execute(&format!("KILL {}", running.id()))?;
    trial.expect_closed(&mut running, "a killed busy connection")?;

    idle.execute("BEGIN")?;
    idle.execute(UPDATE)?;
    trial.operator.execute(&format!("KILL {}", idle.id()))?;
    trial.expect_closed(&mut idle, "a killed idle connection")?;
    let changed = "SELECT balance = 1000000 FROM accounts WHERE id = 0 FOR UPDATE";
    ensure!(
        trial.operator.number(changed)? == 0,
        "a killed transaction was committed"
    );
    Ok(Finding::Works(
        "ends a statement, a busy connection and an idle transaction".into(),
    ))
}

pub fn timeouts(trial: &mut Trial) -> Result<Finding> {
    let [mut idle, mut client, mut holder] = trial.few_pooled()?;
    let started = Instant::now();
    idle.execute("SET wait_timeout = 2")?;
    trial.expect_closed(&mut idle, "a connection past its wait_timeout")?;
    ensure!(
        started.elapsed() > Duration::from_secs(1),
        "wait_timeout came early"
    );

    holder.execute("BEGIN")?;
    holder.execute(UPDATE)?;
    client.execute("SET innodb_lock_wait_timeout = 1")?;
    client.send(UPDATE)?;
    expect_error(&mut client, LOCK_WAIT_TIMEOUT, "a wait for a row")?;
    holder.execute("ROLLBACK")?;

    let (setting, code) = match trial.server.is_mariadb {
        true => ("SET max_statement_time = 0.5", MARIADB_STATEMENT_TIMEOUT),
        false => ("SET max_execution_time = 500", MYSQL_STATEMENT_TIMEOUT),
    };
    client.execute(setting)?;
    client.send(ENDLESS)?;
    expect_error(&mut client, code, "a statement past its time")?;
    client.ping()?;
    Ok(Finding::Works(
        "of idle connections, lock waits and statements".into(),
    ))
}
