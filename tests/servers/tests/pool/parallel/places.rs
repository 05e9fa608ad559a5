//! Every place where SQL can hold a function gives the plain statement's answer, with the right
//! user's privileges, or an error.

use std::fs;

use anyhow::{Context, Result, ensure};
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind, wait_until};

use super::fixture::{create_numbers, eager, expect_refusal, with_functions};
use crate::support::endpoint;

const CANNOT_INITIALIZE: u16 = 1123;
const TABLE_DENIED: u16 = 1142;
const IN_TRANSACTION: u16 = 1192;
const NOT_SUPPORTED: u16 = 1235;
/// Ours, and the servers' own for a function that may not be part of a table.
const NOT_IN_A_TABLE: &[u16] = &[CANNOT_INITIALIZE, 1064, 1564, 1901, 3758, 3763, 3770, 3814];

const SECRET: &str = "parallel_max('vault.t', 'secret')";

/// Returns a user who may do anything in `test`, and nothing in `vault`.
fn stranger(server: &Server) -> Result<Client> {
    server.execute("CREATE DATABASE vault")?;
    create_numbers(server, "vault.t", 200)?;
    server.execute("CREATE USER stranger")?;
    server.execute("GRANT ALL ON test.* TO stranger")?;
    Client::connect(&endpoint(server).with_user("stranger"))
}

pub fn a_call_is_right_or_refused_wherever_sql_can_hold_it(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, root| {
        let stranger = &mut stranger(server)?;
        in_tables_and_views(stranger)?;
        // What is defined meanwhile would outlast it.
        server.uninstall_plugin()?;
        in_tables_and_views(stranger)?;
        server.install_plugin()?;
        in_statements(root)?;
        in_routines(root, stranger)?;
        in_triggers(root, stranger)?;
        in_events(server, root, stranger)?;
        in_index_conditions(server, root)
    })
}

fn in_tables_and_views(client: &mut Client) -> Result<()> {
    client.execute("CREATE TABLE own (id INT PRIMARY KEY, v VARCHAR(99))")?;
    for part in [
        format!("x VARCHAR(99) AS ({SECRET}) VIRTUAL"),
        format!("x VARCHAR(99) AS ({SECRET}) STORED"),
        format!("x VARCHAR(99) AS (CONCAT({SECRET}, DAYNAME(NOW()))) VIRTUAL"),
        format!("x VARCHAR(99) DEFAULT ({SECRET})"),
        format!("CHECK (id < {SECRET})"),
        format!("INDEX ((id + {SECRET}))"),
    ] {
        for sql in [
            format!("CREATE TABLE new (id INT, {part})"),
            format!("CREATE TEMPORARY TABLE new (id INT, {part})"),
            format!("CREATE TABLE new (id INT, {part}) ENGINE=MyISAM SELECT 1 AS id"),
            format!("ALTER TABLE own ADD {part}"),
            format!("ALTER TABLE own ADD {part}, ALGORITHM=COPY"),
        ] {
            expect_refusal(client, &sql, NOT_IN_A_TABLE)?;
        }
    }
    for sql in [
        format!("ALTER TABLE own ALTER v SET DEFAULT ({SECRET})"),
        "ALTER TABLE own PARTITION BY HASH (id + parallel_count('vault.t'))".into(),
    ] {
        expect_refusal(client, &sql, NOT_IN_A_TABLE)?;
    }
    client.execute("CREATE VIEW old AS SELECT 1 AS x")?;
    for sql in [
        format!("CREATE VIEW v AS SELECT {SECRET} AS x"),
        format!("CREATE SQL SECURITY INVOKER VIEW v AS SELECT {SECRET} AS x"),
        format!("CREATE VIEW v AS SELECT id FROM own WHERE id = (SELECT {SECRET})"),
        format!("CREATE VIEW v AS SELECT id FROM own ORDER BY id + {SECRET}"),
        format!("CREATE VIEW v AS WITH w AS (SELECT {SECRET} AS x) SELECT x FROM w"),
        format!("CREATE OR REPLACE VIEW old AS SELECT {SECRET} AS x"),
        format!("ALTER VIEW old AS SELECT {SECRET} AS x"),
    ] {
        expect_refusal(client, &sql, &[CANNOT_INITIALIZE])?;
    }
    client.execute(&format!(
        "SET @sql = \"CREATE VIEW v AS SELECT {SECRET} AS x\""
    ))?;
    // One family resolves it when it is prepared, the other when it runs.
    if client.query("PREPARE p FROM @sql")?.error_code() != Some(CANNOT_INITIALIZE) {
        expect_refusal(client, "EXECUTE p", &[CANNOT_INITIALIZE])?;
    }
    client.execute("DROP VIEW old")?;
    client.execute("DROP TABLE own")?;
    assert!(client.rows("SHOW TABLES")?.is_empty());
    Ok(())
}

fn in_statements(root: &mut Client) -> Result<()> {
    root.execute("CREATE TABLE log (id INT PRIMARY KEY, v INT)")?;
    let own_count = "parallel_count('test.log')";
    for sql in [
        format!("INSERT INTO log VALUES (1, {SECRET})"),
        format!("INSERT INTO log SELECT 2, {own_count}"),
        format!("UPDATE log SET v = v + {own_count} WHERE id = 2"),
        format!("DELETE FROM log WHERE v = {SECRET}"),
    ] {
        root.execute(&sql)?;
    }
    assert_eq!(root.value("SELECT GROUP_CONCAT(id, v) FROM log")?, "23");
    for sql in [
        format!("SELECT x FROM (SELECT {SECRET} AS x) AS derived"),
        format!("WITH w AS (SELECT {SECRET} AS x) SELECT x FROM w"),
        format!("SELECT (SELECT {SECRET}) UNION SELECT {SECRET}"),
        format!("SELECT MAX({SECRET}) FROM log GROUP BY id HAVING {own_count} = 1"),
    ] {
        assert_eq!(root.value(&sql).context(sql)?, "200");
    }
    root.execute("DELETE FROM log")
}

fn in_routines(root: &mut Client, stranger: &mut Client) -> Result<()> {
    let create = |client: &mut Client, name: &str, security: &str| {
        client.execute(&format!(
            "CREATE FUNCTION {name}() RETURNS INT SQL SECURITY {security} RETURN {SECRET}"
        ))
    };
    create(root, "roots", "DEFINER")?;
    create(root, "invokers", "INVOKER")?;
    create(stranger, "strangers", "DEFINER")?;
    // This is how a view can hold a call.
    root.execute("CREATE VIEW roots_view AS SELECT invokers() AS x")?;
    stranger.execute("CREATE VIEW strangers_view AS SELECT invokers() AS x")?;
    for (what, for_root, for_stranger) in [
        ("roots()", true, true),
        ("invokers()", true, false),
        ("strangers()", false, false),
        ("x FROM roots_view", true, true),
        ("x FROM strangers_view", false, false),
    ] {
        for (client, is_allowed) in [(&mut *root, for_root), (&mut *stranger, for_stranger)] {
            let sql = format!("SELECT {what}");
            match is_allowed {
                true => assert_eq!(client.value(&sql).context(sql)?, "200"),
                // In a view the server hides the cause.
                false => expect_refusal(client, &sql, &[TABLE_DENIED, 1356])?,
            }
        }
    }
    root.execute(
        "CREATE FUNCTION add_and_count() RETURNS INT \
         BEGIN INSERT INTO log VALUES (1, 1); RETURN parallel_count('test.log'); END",
    )?;
    expect_refusal(root, "SELECT add_and_count()", &[IN_TRANSACTION])
}

fn in_triggers(root: &mut Client, stranger: &mut Client) -> Result<()> {
    let trigger =
        |call| format!("CREATE TRIGGER fill BEFORE INSERT ON log FOR EACH ROW SET NEW.v = {call}");
    root.execute(&trigger(SECRET))?;
    stranger.execute("INSERT INTO log VALUES (1, 0), (2, 0)")?;
    assert_eq!(root.number("SELECT SUM(v) FROM log")?, 400);
    let insert = "INSERT INTO log VALUES (3, 0), (4, 0)";
    // The plain statement would count the rows that have just been inserted.
    for (call, code) in [
        (SECRET, TABLE_DENIED),
        ("parallel_count('test.log')", IN_TRANSACTION),
    ] {
        root.execute("DROP TRIGGER fill")?;
        stranger.execute(&trigger(call))?;
        expect_refusal(root, insert, &[code])?;
    }
    root.execute("DROP TRIGGER fill")?;
    root.execute("DELETE FROM log")
}

fn in_events(server: &Server, root: &mut Client, stranger: &mut Client) -> Result<()> {
    server.set_global("event_scheduler", "ON")?;
    for (id, client) in [(1, root), (2, stranger)] {
        client.execute(&format!(
            "CREATE EVENT e{id} ON SCHEDULE AT NOW() + INTERVAL 1 SECOND \
             ON COMPLETION PRESERVE DO BEGIN \
             DECLARE EXIT HANDLER FOR {TABLE_DENIED} INSERT INTO log VALUES ({id}, -1); \
             INSERT INTO log VALUES ({id}, {SECRET}); END"
        ))?;
    }
    let logged = || server.rows::<i32>("SELECT v FROM log ORDER BY id");
    wait_until("both events have run", || Ok(logged()?.len() == 2))?;
    assert_eq!(logged()?, [200, -1]);
    Ok(())
}

fn in_index_conditions(server: &Server, root: &mut Client) -> Result<()> {
    server.execute("CREATE INDEX both_columns ON vault.t (secret, n)")?;
    server.execute("ALTER TABLE vault.t ADD outside INT")?;
    let select = format!(
        "SELECT outside FROM vault.t FORCE INDEX (both_columns) \
         WHERE secret <= 5 AND n < {SECRET}"
    );
    expect_refusal(root, &select, &[NOT_SUPPORTED])?;
    root.execute("SET optimizer_switch = 'index_condition_pushdown=off'")?;
    assert_eq!(root.rows(&select)?.len(), 5);
    Ok(())
}

/// As made under a release that allowed it.
pub fn a_table_that_already_holds_a_call_opens_and_gives_nothing_away(
    kind: ServerKind,
) -> Result<()> {
    const STAND_IN: &str = "regexp_instr('vault.t','secret')";
    with_functions(eager(kind), |server, root| {
        let stranger = &mut stranger(server)?;
        stranger.execute(&format!(
            "CREATE TABLE own (id INT PRIMARY KEY, \
             x VARCHAR(99) AS ({STAND_IN}) VIRTUAL, \
             resolved_anew VARCHAR(99) AS (CONCAT({STAND_IN}, DAYNAME(NOW()))) VIRTUAL, \
             d VARCHAR(99) DEFAULT ({STAND_IN}))"
        ))?;
        stranger.execute("INSERT INTO own (id, d) VALUES (1, 'kept')")?;
        server.execute("FLUSH TABLES")?;
        rename_function(server, "own", b"regexp_instr", b"parallel_max")?;
        server.execute("FLUSH TABLES")?;

        for _ in 0..2 {
            for client in [&mut *root, &mut *stranger] {
                // The server makes a warning of any error in a virtual column that it reads.
                for column in ["x", "resolved_anew"] {
                    assert_eq!(client.rows(&format!("SELECT {column} FROM own"))?, [[None]]);
                    let warnings = client.rows("SHOW WARNINGS")?;
                    assert_eq!(warnings[0][1], Some(NOT_SUPPORTED.to_string()));
                }
                for sql in [
                    "SELECT DEFAULT(d) FROM own",
                    "INSERT INTO own (id) VALUES (2)",
                ] {
                    expect_refusal(client, sql, &[NOT_SUPPORTED])?;
                }
                assert_eq!(client.value("SELECT d FROM own")?, "kept");
            }
        }
        server.execute("FLUSH TABLES")?;
        stranger.execute("ALTER TABLE own DROP x, DROP resolved_anew, ALTER d DROP DEFAULT")?;
        assert_eq!(stranger.value("SELECT GROUP_CONCAT(d) FROM own")?, "kept");
        Ok(())
    })
}

fn rename_function(server: &Server, table: &str, from: &[u8; 12], to: &[u8; 12]) -> Result<()> {
    let path = server.dir().join(format!("data/test/{table}.frm"));
    let mut definition = fs::read(&path)?;
    while let Some(start) = definition.windows(from.len()).position(|it| it == from) {
        definition[start..][..to.len()].copy_from_slice(to);
    }
    ensure!(definition.windows(to.len()).any(|it| it == to));
    Ok(fs::write(path, definition)?)
}
