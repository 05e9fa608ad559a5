//! The tables that show the pool: as the vendors define them, and safe at any time.

mod lifecycle;
mod mariadb;
mod mysql;
mod workload;

use std::fs;

use anyhow::{Context, Result};
use sluice_clients::{Client, Reply};
use sluice_harness::{Load, Server, ServerKind, wait_until, workspace_root};
use sluice_server_tests::{Case, cases, mariadb, mysql, supported};

use crate::support::{endpoint, pooled, pooled_client, with_server};
use lifecycle::*;
use {mariadb::*, mysql::*};

pub const CASES: &[Case] = cases![
    mysql_tables_agree_with_a_known_workload if mysql,
    mariadb_tables_agree_with_a_known_workload if mariadb,
    readers_survive_churn_reinstalls_and_shutdown,
    columns_and_privileges_are_the_vendors if has_vendor_pool,
    reading_takes_the_select_privilege if mysql,
    uninstall_waits_for_a_reader_and_can_give_up if mysql,
    tables_follow_a_startup_load if mysql,
    an_install_replaces_the_tables_that_a_restart_left if mysql,
    the_pool_serves_with_performance_schema_off if mysql,
    the_pool_serves_with_a_read_only_dictionary if mysql,
    tables_return_to_the_built_in_pool if mariadb,
    a_failed_check_costs_only_the_tables,
    the_manual_names_each_column_and_its_statements_run,
];

fn has_vendor_pool(kind: ServerKind) -> bool {
    supported(kind) && kind.has_vendor_pool()
}

/// The table of groups comes first.
fn tables(kind: ServerKind) -> [&'static str; 4] {
    if kind.is_mariadb() {
        [GROUPS, QUEUES, STATS, WAITS]
    } else {
        [GROUP_STATE, GROUP_STATS, THREADS, CONNECTIONS]
    }
}

/// The rows as text, with a space between columns and a comma between rows.
fn show(reader: &mut Client, sql: &str) -> Result<String> {
    let rows = reader.rows(sql)?.into_iter().map(|row| {
        let values = row.into_iter().map(|value| value.unwrap_or("NULL".into()));
        values.collect::<Vec<_>>().join(" ")
    });
    Ok(rows.collect::<Vec<_>>().join(", "))
}

/// The pool updates its state just after a reply, so what a table shows may lag.
fn expect(reader: &mut Client, sql: &str, expected: &str) -> Result<()> {
    let mut last = String::new();
    wait_until(&format!("{sql} gives {expected:?}"), || {
        last = show(reader, sql)?;
        Ok(last == expected)
    })
    .with_context(|| format!("it last gave {last:?}"))
}

/// A query of whether a sum over a table is a status variable's value.
fn agrees(sum: &str, table: &str, status: &str) -> String {
    // Each family has its status in the schema of its tables.
    let schema = table.split('.').next().unwrap_or_default();
    format!(
        "SELECT SUM({sum}) = (SELECT variable_value FROM {schema}.global_status \
         WHERE variable_name = 'Threadpool_{status}') FROM {table}"
    )
}

/// A client outside any pool, whose reading changes nothing in the tables.
fn observer(server: &Server) -> Result<Client> {
    let mut admin = endpoint(server);
    admin.address = server.admin_address();
    Client::connect(&admin)
}

fn unprivileged_client(server: &Server) -> Result<Client> {
    server.execute("CREATE USER viewer@'127.0.0.1'")?;
    server.execute("GRANT SELECT ON test.* TO viewer@'127.0.0.1'")?;
    Client::connect(&endpoint(server).with_user("viewer"))
}

fn columns_and_privileges_are_the_vendors(kind: ServerKind) -> Result<()> {
    let describe = |server: &Server| -> Result<Vec<String>> {
        let (mut root, mut viewer) = (observer(server)?, unprivileged_client(server)?);
        let outcome = |reply: Reply| match reply {
            Reply::Error(error) => format!("error {}", error.code),
            Reply::Rows(rows) => format!("has rows: {}", !rows.is_empty()),
            Reply::Ok { .. } => "done".into(),
        };
        let mut facts = Vec::new();
        for table in tables(kind) {
            let (schema, name) = table.split_once('.').context("no schema")?;
            let columns = format!(
                "SELECT table_name, column_name, column_type, is_nullable, collation_name \
                 FROM information_schema.columns WHERE table_schema = '{schema}' \
                 AND table_name = '{name}' ORDER BY ordinal_position"
            );
            let columns = show(&mut root, &columns)?;
            assert!(!columns.is_empty(), "{table} is missing");
            facts.push(columns);
            for sql in [
                format!("SELECT * FROM {table}"),
                format!("DELETE FROM {table}"),
                format!("TRUNCATE TABLE {table}"),
                format!("FLUSH {name}"),
            ] {
                let [root, viewer] = [&mut root, &mut viewer].map(|it| it.query(&sql).map(outcome));
                facts.push(format!("{sql}: {}; {}", root?, viewer?));
            }
        }
        Ok(facts)
    };
    let vendors = describe(&Server::builder(kind).vendor_pool().start()?)?;
    with_server(Server::builder(kind).load(Load::Live), |server| {
        let ours = describe(server)?;
        for (ours, vendors) in ours.iter().zip(&vendors) {
            assert_eq!(ours, vendors);
        }
        pooled_client(server).map(drop)
    })
}

/// A block of SQL that is for one family starts with a comment that names it.
fn the_manual_names_each_column_and_its_statements_run(kind: ServerKind) -> Result<()> {
    let page = |name| fs::read_to_string(workspace_root().join("docs").join(name));
    let (reference, guide) = (page("tables.md")?, page("slow-queries.md")?);
    let other_family = if kind.is_mariadb() {
        "-- MySQL"
    } else {
        "-- MariaDB"
    };
    with_server(pooled(kind), |server| {
        let mut client = pooled_client(server)?;
        if kind.is_mariadb() {
            server.execute("INSTALL SONAME 'sluice.so'")?;
        }
        for table in tables(kind) {
            for column in client.rows(&format!("DESCRIBE {table}"))? {
                let name = column[0].as_ref().context("no name")?;
                assert!(reference.contains(&format!("`{name}`")), "{table}.{name}");
            }
        }
        for page in [&reference, &guide] {
            let blocks = page.split("```sql\n").skip(1);
            let blocks = blocks.filter_map(|rest| rest.split("```").next());
            let statements: Vec<_> = (blocks.filter(|block| !block.starts_with(other_family)))
                .flat_map(|block| block.split_terminator(";\n"))
                .collect();
            assert!(!statements.is_empty());
            for sql in statements {
                client.execute(sql)?;
            }
        }
        Ok(())
    })
}
