//! Percona Toolkit takes a statement that waits in the pool for one that runs.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;
use sluice_harness::{Server, ServerKind, fetch, process, wait_until};
use sluice_server_tests::{Case, cases};

use crate::queue::Cork;
use crate::support::{
    WAITING, count_sessions, create_counters, pooled, pooled_client, pooled_clients,
    wait_for_session, with_server,
};

pub const CASES: &[Case] = cases![pt_kill_spares_waiters_and_a_schema_change_backs_off];

fn tool(server: &Server, name: &str, arguments: &str, table: &str) -> Result<Command> {
    let mut command = fetch::percona_toolkit(name)?;
    let source = format!("F=/dev/null,S={},u=dba{table}", server.socket().display());
    command
        .arg("--no-version-check")
        .args(arguments.split(' '))
        .arg(source);
    Ok(command)
}

fn pt_kill_spares_waiters_and_a_schema_change_backs_off(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 10)?;
        server.execute("CREATE USER dba@localhost")?;
        server.execute("GRANT ALL ON *.* TO dba@localhost")?;
        let (mut waiters, idle) = (pooled_clients(server, 30)?, pooled_client(server)?);
        let cork = Cork::new(server, pooled_client(server)?)?;
        waiters.iter_mut().try_for_each(|it| it.send("DO 1"))?;
        wait_until("all have waited for a while", || {
            Ok(count_sessions(server, &format!("{WAITING} AND time >= 2"))? == 30)
        })?;
        wait_for_session(server, idle.id(), "time >= 2")?;

        let rule =
            "--print --match-command Sleep --idle-time 1 --victims all --interval 1 --run-time 1";
        let picked = process::output_of(tool(server, "pt-kill", rule, "")?)?;
        let is_picked = |id| picked.contains(&format!("KILL {id} "));
        assert!(
            is_picked(idle.id()) && !waiters.iter().any(|it| is_picked(it.id())),
            "{picked}"
        );

        let log = server.dir().join("change.log");
        let options = "--execute --alter ENGINE=InnoDB --chunk-size 2 --recursion-method none \
                       --max-load Threads_running=25 --critical-load Threads_running=1000 --progress time,1";
        let mut command = tool(
            server,
            "pt-online-schema-change",
            options,
            ",D=test,t=counters",
        )?;
        let file = File::create(&log)?;
        command.stdout(file.try_clone()?).stderr(file);
        let mut change = process::spawn_tied(command)?;
        wait_until("the change pauses", || {
            let (has_ended, log) = (change.try_wait()?.is_some(), fs::read_to_string(&log)?);
            assert!(!has_ended, "{log}");
            Ok(log.contains("Pausing because Threads_running"))
        })?;
        cork.pull(server)?;
        assert!(change.wait()?.success(), "{}", fs::read_to_string(&log)?);
        waiters
            .iter_mut()
            .try_for_each(|it| Ok(it.read_reply()?.rows().map(drop)?))
    })
}
