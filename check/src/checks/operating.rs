//! What an operator uses: caps and the tables. The plugin may do without either on a build.

use anyhow::{Result, ensure};
use sluice_clients::{Client, Reply};

use super::{QUERY_INTERRUPTED, Trial, expect_error};
use crate::report::Finding;

const REFUSED: u16 = 1637;
const UNKNOWN_TABLE: [u16; 2] = [1109, 1146];
const SELECT: &str = "SELECT balance FROM accounts WHERE id = 1";

const MYSQL_TABLES: [&str; 7] = [
    "tp_shapes",
    "tp_users",
    "tp_requests",
    "tp_thread_group_state",
    "tp_thread_group_stats",
    "tp_thread_state",
    "tp_connections",
];
const MARIADB_TABLES: [&str; 6] = [
    "thread_pool_shapes",
    "thread_pool_users",
    "thread_pool_requests",
    "thread_pool_groups",
    "thread_pool_stats",
    "thread_pool_waits",
];

pub fn caps(trial: &mut Trial) -> Result<Finding> {
    let finding = try_caps(trial)?;
    trial
        .operator
        .execute("SET GLOBAL thread_pool_user_limits = ''")?;
    Ok(finding)
}

fn try_caps(trial: &mut Trial) -> Result<Finding> {
    let [mut running, mut capped] = trial.few_pooled()?;
    trial
        .operator
        .execute("SET GLOBAL thread_pool_user_limits = 'app=0'")?;
    match capped.query(SELECT)? {
        Reply::Rows(_) => return Ok(Finding::Degraded("a cap of 0 refuses nothing".into())),
        reply => ensure!(
            reply.error_code() == Some(REFUSED),
            "a cap of 0 gave {reply:?}"
        ),
    }

    trial
        .operator
        .execute("SET GLOBAL thread_pool_user_limits = 'app=1'")?;
    trial.start_endless(&mut running)?;
    capped.send(SELECT)?;
    let waiting = format!("id = {} AND state = 'waiting in thread pool'", capped.id());
    trial.wait_for_status("Threadpool_capped", 1)?;
    let is_shown = trial.wait_for_sessions(1, &waiting).is_ok();
    if is_shown {
        cancel(trial, &mut capped)?;
        capped.send(SELECT)?;
    }
    cancel(trial, &mut running)?;
    capped.read_reply()?.rows()?;
    Ok(match is_shown {
        true => Finding::Works(
            "a statement is refused, or waits where it can be seen and killed".into(),
        ),
        false => Finding::Degraded("the process list does not show a waiting statement".into()),
    })
}

fn cancel(trial: &mut Trial, client: &mut Client) -> Result<()> {
    trial
        .operator
        .execute(&format!("KILL QUERY {}", client.id()))?;
    expect_error(client, QUERY_INTERRUPTED, "a killed statement under a cap")
}

pub fn tables(trial: &mut Trial) -> Result<Finding> {
    let (schema, tables) = match trial.server.is_mariadb {
        true => ("information_schema", &MARIADB_TABLES[..]),
        false => ("performance_schema", &MYSQL_TABLES[..]),
    };
    // With a statement running, each table has something to show.
    let [mut running] = trial.few_pooled()?;
    trial.start_endless(&mut running)?;
    let mut lacking = Vec::new();
    for &table in tables {
        let reply = trial
            .operator
            .query(&format!("SELECT * FROM {schema}.{table}"))?;
        let is_unknown = reply
            .error_code()
            .is_some_and(|it| UNKNOWN_TABLE.contains(&it));
        if is_unknown || reply.rows()?.is_empty() {
            lacking.push(table);
        }
    }
    trial.operator.execute(&format!("KILL {}", running.id()))?;
    Ok(match lacking.is_empty() {
        true => Finding::Works(format!("{} tables in {schema} have rows", tables.len())),
        false => Finding::Degraded(format!("missing or empty: {}", lacking.join(", "))),
    })
}
