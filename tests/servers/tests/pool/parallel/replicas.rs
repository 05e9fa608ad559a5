//! Calls on a source that has a replica, and on a node of a cluster.

use anyhow::Result;
use sluice_clients::{DumpFrom, Replication};
use sluice_harness::{Load, Server, ServerBuilder, ServerKind, wait_until};

use super::fixture::{connect, create_numbers, expect_error, expect_refusal, run_script, start};
use crate::clusters::{galera_node, galera_ports};
use crate::support::endpoint;

const NODE_NOT_READY: u16 = 1047;
const NOT_SUPPORTED: u16 = 1235;

const COUNT: &str = "parallel_count('test.t')";

/// The replica has neither the plugin nor the functions.
pub fn no_call_stops_a_replica(kind: ServerKind) -> Result<()> {
    let replication = Replication {
        mariadb: kind.is_mariadb(),
    };
    let builder = |load, options: Vec<_>| {
        (options.into_iter()).fold(Server::builder(kind).load(load), ServerBuilder::arg)
    };
    let source = start(builder(Load::AtStartup, replication.primary_options()))?;
    let replica = builder(Load::NotLoaded, replication.replica_options()).start()?;
    std::fs::remove_file(replica.dir().join("plugin/sluice.so"))?;
    replication.follow(&endpoint(&source), &mut connect(&replica)?, DumpFrom::Gtid)?;

    create_numbers(&source, "t", 100)?;
    source.execute("CREATE TABLE log (id SERIAL, v INT)")?;
    source.execute("CREATE TABLE triggering (id SERIAL, v INT)")?;
    source.execute(&format!(
        "CREATE TRIGGER fill BEFORE INSERT ON triggering FOR EACH ROW SET NEW.v = {COUNT}"
    ))?;
    source.execute(&format!(
        "CREATE FUNCTION note() RETURNS INT DETERMINISTIC \
         BEGIN DECLARE n INT DEFAULT {COUNT}; INSERT INTO log (v) VALUES (n); RETURN n; END"
    ))?;
    source.execute(&format!(
        "CREATE PROCEDURE keep() \
         BEGIN DECLARE n INT DEFAULT {COUNT}; INSERT INTO log (v) VALUES (n); END"
    ))?;
    let client = &mut connect(&source)?;
    let replayed = [
        &format!("INSERT INTO log (v) VALUES ({COUNT})"),
        "INSERT INTO triggering (v) VALUES (0)",
        "SELECT note()",
    ];
    for format in ["STATEMENT", "MIXED", "ROW"] {
        client.execute(&format!("SET binlog_format = {format}"))?;
        for sql in replayed {
            match format {
                "STATEMENT" => expect_refusal(client, sql, &[NOT_SUPPORTED])?,
                _ => drop(client.rows(sql)?),
            }
        }
        // Here the log gets the answer, not the call.
        client.execute(&format!("SET @n = {COUNT}"))?;
        client.execute("INSERT INTO log (v) VALUES (@n)")?;
        client.execute("CALL keep()")?;
    }
    run_script(&source, "uninstall_parallel_read.sql")?;
    source.execute("INSERT INTO log (v) VALUES (1)")?;

    let total = "SELECT SUM(v) + (SELECT SUM(v) FROM triggering) FROM log";
    assert_eq!(source.value::<u64>(total)?, 1201);
    wait_until("the replica has it all", || {
        Ok(replica.value(total).ok() == Some(Some(1201)))
    })?;
    replica.shutdown()?;
    source.shutdown()
}

pub fn a_galera_node_answers_only_when_the_plain_statement_would(kind: ServerKind) -> Result<()> {
    let ports = galera_ports()?;
    let node = galera_node(kind, &ports, None)?;
    let node = node.vendor_pool().load(Load::NotLoaded).start()?;
    let wait_until_ready_is = |state| {
        wait_until(&format!("wsrep_ready is {state}"), || {
            Ok(node.status_text("wsrep_ready")?.as_deref() == Some(state))
        })
    };
    wait_until_ready_is("ON")?;
    node.install_plugin()?;
    run_script(&node, "install_parallel_read.sql")?;
    create_numbers(&node, "t", 100)?;
    // Leaving the cluster closes every connection.
    let check = |setting: &str, is_served: bool| {
        let client = &mut connect(&node)?;
        client.execute(&format!("SET {setting}"))?;
        for what in ["COUNT(*) FROM t", COUNT] {
            match is_served {
                true => assert_eq!(client.number(&format!("SELECT {what}"))?, 100),
                false => drop(expect_error(client, what, NODE_NOT_READY)?),
            }
        }
        anyhow::Ok(())
    };
    check("GLOBAL wsrep_reject_queries = ALL", false)?;
    check("GLOBAL wsrep_reject_queries = NONE", true)?;
    node.set_global("wsrep_cluster_address", "''")?;
    wait_until_ready_is("OFF")?;
    check("wsrep_dirty_reads = OFF", false)?;
    check("wsrep_dirty_reads = ON", true)?;
    check("wsrep_on = OFF", true)?;
    node.shutdown()
}
