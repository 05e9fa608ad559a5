//! INSTALL, the connections from before it, UNINSTALL and shutdown.

use anyhow::{Context, Result, ensure};
use sluice_clients::{Client, Transport};

use super::Trial;
use crate::{program::wait_until, report::Finding};

const VETERANS: usize = 12;

pub fn open_veterans(trial: &mut Trial) -> Result<Vec<Client>> {
    let mut transports = vec![Transport::Plain, Transport::Compressed];
    if trial.lack_of_tls()?.is_none() {
        transports.push(Transport::Tls);
    }
    let mut veterans = Vec::new();
    for (n, &transport) in transports.iter().cycle().take(VETERANS).enumerate() {
        let mut client = trial.connect(transport)?;
        for sql in [
            format!("SET @mine = {n}"),
            format!("CREATE TEMPORARY TABLE mine AS SELECT {n} AS n"),
            format!("DO GET_LOCK('lock {n}', 0)"),
            "SET autocommit = 0".into(),
            format!("UPDATE accounts SET balance = 7 WHERE id = {n}"),
        ] {
            client.execute(&sql)?;
        }
        veterans.push(client);
    }
    Ok(veterans)
}

fn expect_state_kept(veterans: &mut [Client]) -> Result<()> {
    for (n, client) in veterans.iter_mut().enumerate() {
        for (what, question) in [
            ("variable", format!("@mine = {n}")),
            ("temporary table", format!("n = {n} FROM mine")),
            (
                "lock",
                format!("IS_USED_LOCK('lock {n}') = CONNECTION_ID()"),
            ),
            (
                "transaction",
                format!("balance = 7 FROM accounts WHERE id = {n}"),
            ),
        ] {
            let loss = || format!("a connection from before INSTALL lost its {what}");
            let answer = client.value(&format!("SELECT {question}"));
            ensure!(answer.with_context(loss)? == "1", loss());
        }
    }
    Ok(())
}

fn load_plugin(trial: &mut Trial) -> Result<()> {
    trial.operator.execute(match trial.server.is_mariadb {
        true => "INSTALL SONAME 'sluice.so'",
        false => "INSTALL PLUGIN thread_pool SONAME 'sluice.so'",
    })?;
    let serving = trial.status_text("Threadpool_serving")?;
    ensure!(
        serving.as_deref() == Some("ON"),
        "Threadpool_serving is not ON"
    );
    Ok(())
}

pub fn install(trial: &mut Trial) -> Result<Finding> {
    load_plugin(trial)?;
    // The server ignores a misspelt option, since each has the prefix `loose`.
    for name in &trial.server.settings {
        let rows = trial
            .operator
            .rows(&format!("SHOW VARIABLES LIKE '{name}'"))?;
        ensure!(!rows.is_empty(), "--set names {name}, which is no variable");
    }
    let release = trial.status_text("Threadpool_release")?;
    let release = release.map_or("Sluice".into(), |it| format!("Sluice {it}"));
    Ok(Finding::Works(format!(
        "{release} loads into the running server"
    )))
}

pub fn adoption(trial: &mut Trial) -> Result<Finding> {
    let mut veterans = std::mem::take(&mut trial.veterans);
    expect_state_kept(&mut veterans)?;
    let finding = judge_adoption(trial, &mut veterans)?;
    expect_state_kept(&mut veterans)?;
    for mut client in veterans {
        client.execute("ROLLBACK")?;
        client.quit()?;
    }
    // From here on the operator is in the pool, adopted or not.
    trial.operator = Client::connect(&trial.server.endpoint)?;
    Ok(finding)
}

fn judge_adoption(trial: &mut Trial, veterans: &mut [Client]) -> Result<Finding> {
    let stay_outside = |why: &str| {
        let text = format!("open connections stay outside the pool until they reconnect: {why}");
        Ok(Finding::Degraded(text))
    };
    if trial.status_text("Threadpool_adopted")?.is_none() {
        return stay_outside("this release of Sluice adopts none");
    }
    let mode = trial.operator.value("SELECT @@thread_pool_switch_mode")?;
    if !mode.eq_ignore_ascii_case("all") {
        return stay_outside(&format!("thread_pool_switch_mode is {mode}"));
    }
    let moved = wait_until("all are adopted", trial.server.endpoint.timeout, || {
        veterans.iter_mut().try_for_each(Client::ping)?;
        Ok(trial.operator.status("Threadpool_connections_outside")? == 0)
    });
    let adopted = trial.operator.status("Threadpool_adopted")?;
    if adopted == 0 {
        return stay_outside("the plugin has moved none on this build");
    }
    moved?;
    trial.wait_for_status("Threadpool_connections", 1 + VETERANS as u64)?;
    Ok(Finding::Works(format!(
        "{VETERANS} open connections moved in, with their transactions, locks and variables"
    )))
}

pub fn uninstall(trial: &mut Trial) -> Result<Finding> {
    let [mut client] = trial.few_pooled()?;
    client.execute("SET @mine = 7")?;
    trial.operator.execute(match trial.server.is_mariadb {
        true => "UNINSTALL SONAME 'sluice.so'",
        false => "UNINSTALL PLUGIN thread_pool",
    })?;
    wait_until("the plugin has gone", trial.server.endpoint.timeout, || {
        Ok(trial.status_text("Threadpool_serving")?.is_none())
    })?;
    ensure!(
        client.number("SELECT @mine")? == 7,
        "a session lost its state"
    );
    let mut newcomer = trial.connect(Transport::Plain)?;
    newcomer.ping()?;
    newcomer.quit()?;
    load_plugin(trial)?;
    client.ping()?;
    Ok(Finding::Works(
        "drops no connection, and INSTALL works again".into(),
    ))
}

pub fn shutdown(trial: &mut Trial) -> Result<Finding> {
    let [_idle, mut writing, mut running] = trial.few_pooled()?;
    writing.execute("BEGIN")?;
    writing.execute("UPDATE accounts SET balance = 0")?;
    trial.start_endless(&mut running)?;
    let status = trial.server.stop()?;
    ensure!(status.success(), "the server ended with {status}");
    Ok(Finding::Works(
        "exit code 0, with idle and busy connections open".into(),
    ))
}
