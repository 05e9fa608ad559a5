//! What a call makes of its session and its arguments.

use anyhow::{Result, ensure};
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind};

use super::fixture::{
    counter, create_numbers, eager, expect, expect_error, run_script, with_functions,
};

const UNKNOWN_COLUMN: u16 = 1054;
const TOO_BIG_SELECT: u16 = 1104;
const WRONG_NUMBER_OF_ARGUMENTS: u16 = 1123;
const UNKNOWN_TABLE: u16 = 1146;
const IN_TRANSACTION: u16 = 1192;
const WRONG_ARGUMENTS: u16 = 1210;
const UNKNOWN_FUNCTION: u16 = 1305;
const NOT_A_BASE_TABLE: u16 = 1347;

pub fn a_call_reads_as_its_session_would(kind: ServerKind) -> Result<()> {
    // Each of these would spoil a session that kept the global value.
    let builder = eager(kind)
        .option("transaction_isolation", "READ-UNCOMMITTED")
        .option("completion_type", "RELEASE")
        .option("default_time_zone", "-08:00");
    with_functions(builder, |server, client| {
        create_numbers(server, "t", 300)?;
        for sql in [
            "ALTER TABLE t ADD ts TIMESTAMP NULL, ADD `é` VARCHAR(9) CHARSET utf8mb4, \
             ADD z INT(6) ZEROFILL, ADD tm TIME, ADD body TEXT CHARSET latin1, ADD y YEAR",
            "UPDATE t SET ts = FROM_UNIXTIME(1600000000 + id * 3600), z = id, y = 1901 + id % 200, \
             tm = SEC_TO_TIME(4000 * (id - 150)), body = CONCAT('é', id), \
             `é` = ELT(1 + id % 4, 'Ä', 'z\\\\x', 'z%', 'ä')",
            "SET GLOBAL sql_select_limit = 0, GLOBAL autocommit = 0",
        ] {
            client.execute(sql)?;
        }
        let mut check = |setting: &str, way, call: &str, plain: &str| {
            client.execute(&format!("SET {setting}"))?;
            expect(server, client, way, call, plain)
        };
        for zone in ["time_zone = '+09:00'", "time_zone = DEFAULT"] {
            let call = "parallel_min('test.t', 'ts', 'ts', '>', '2020-09-20 00:00:00')";
            check(
                zone,
                "parallel",
                call,
                "MIN(ts) FROM t WHERE ts > '2020-09-20 00:00:00'",
            )?;
        }
        for mode in ["sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI'", "sql_mode = ''"] {
            let call = r"parallel_count('test.t', 'é', 'LIKE', 'z\%')";
            check(
                mode,
                "parallel",
                call,
                r"COUNT(*) FROM t WHERE `é` LIKE 'z\%'",
            )?;
        }
        let padded = "sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'";
        check(
            padded,
            "plain",
            "parallel_sum('test.t', 'n')",
            "SUM(n) FROM t",
        )?;
        let usual = "sql_mode = DEFAULT";
        // Of values that the collation holds equal, the first in key order.
        check(
            usual,
            "parallel",
            "parallel_min('test.t', 'É')",
            "MIN(`é`) FROM t",
        )?;
        check(
            usual,
            "parallel",
            "parallel_max('test.t', 'z')",
            "MAX(z) FROM t",
        )?;
        check(
            usual,
            "parallel",
            "parallel_sum('test.t', 'n', 'n', '>', 9)",
            "NULL",
        )?;
        check(
            usual,
            "parallel",
            "parallel_count('test.t', 'n', '>', 9)",
            "0",
        )?;
        for column in ["tm", "body", "y"] {
            let call = format!("parallel_min('test.t', '{column}')");
            check(usual, "plain", &call, &format!("MIN({column}) FROM t"))?;
        }
        // The server converts the names and values to latin1 before the function sees them.
        let latin1 = "character_set_connection = latin1";
        let call = "HEX(parallel_max('test.t', 'é', 'é', '=', 'ä'))";
        check(
            latin1,
            "parallel",
            call,
            "HEX(CONVERT(MAX(`é`) USING latin1)) FROM t WHERE `é` = 'ä'",
        )?;
        let wide = "character_set_connection = utf16";
        check(
            wide,
            "parallel",
            "parallel_sum('test.t', 'n', 'id', '>', 0)",
            "SUM(n) FROM t",
        )?;
        check(
            wide,
            "parallel",
            "parallel_min('test.t', 'é')",
            "MIN(`é`) FROM t",
        )?;
        client.execute("SET NAMES utf8mb4")?;
        client.execute("SET GLOBAL sql_select_limit = DEFAULT, GLOBAL autocommit = 1")?;
        scans_once_for_each_execution(server, client)
    })
}

pub fn the_callers_limit_on_big_selects_applies(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, client| {
        create_numbers(server, "t", 3000)?;
        let (call, plain) = ("parallel_sum('test.t', 'n')", "SUM(n) FROM t");
        server.set_global("max_join_size", 10)?;
        client.execute("SET max_join_size = 10, sql_big_selects = 1")?;
        expect(server, client, "parallel", call, plain)?;
        server.set_global("max_join_size", "DEFAULT")?;
        client.execute("SET sql_big_selects = 0")?;
        expect_error(client, plain, TOO_BIG_SELECT)?;
        expect_error(client, call, TOO_BIG_SELECT)?;
        let narrow = "parallel_sum('test.t', 'n', 'id', '=', 7)";
        expect(server, client, "plain", narrow, "7")?;
        client.execute("SET max_join_size = 1000000")?;
        expect(server, client, "parallel", call, plain)
    })
}

fn scans_once_for_each_execution(server: &Server, client: &mut Client) -> Result<()> {
    let calls = || {
        ["parallel", "plain", "no_snapshot"]
            .iter()
            .map(|it| counter(server, it))
            .sum::<Result<u64>>()
    };
    let before = calls()?;
    assert_eq!(
        client.number("SELECT COUNT(*) FROM t WHERE n = parallel_max('test.t', 'n')")?,
        30
    );
    assert_eq!(calls()? - before, 1);
    let by_row = "SELECT SUM(parallel_count('test.t', 'id', '<=', t.id)) FROM t WHERE id <= 4";
    assert_eq!(client.number(by_row)?, 1 + 2 + 3 + 4);

    client.execute("PREPARE q FROM 'SELECT parallel_count(''test.t'', ''id'', ''>'', ?)'")?;
    client.execute("SET @least = 0")?;
    for left in [300, 299, 298] {
        assert_eq!(client.number("EXECUTE q USING @least")?, left);
        client.execute("DELETE FROM t ORDER BY id LIMIT 1")?;
    }
    client.execute(
        "CREATE PROCEDURE drain() BEGIN \
         WHILE parallel_count('test.t') > 290 DO DELETE FROM t ORDER BY id LIMIT 1; END WHILE; END",
    )?;
    client.execute("CALL drain()")?;
    assert_eq!(client.number("SELECT COUNT(*) FROM t")?, 290);
    client.execute("DELETE FROM t")?;
    assert_eq!(
        client.number("SELECT parallel_count('test.t', 'n', '>', 0)")?,
        0
    );
    assert_eq!(
        client.number("SELECT parallel_sum('test.t', 'n') IS NULL")?,
        1
    );
    Ok(())
}

pub fn bad_calls_get_clear_errors_and_text_stays_text(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, client| {
        create_numbers(server, "t", 100)?;
        server.execute("CREATE VIEW v AS SELECT * FROM t")?;
        for (call, code) in [
            ("parallel_count()", WRONG_NUMBER_OF_ARGUMENTS),
            ("parallel_sum('test.t')", WRONG_NUMBER_OF_ARGUMENTS),
            (
                "parallel_count('test.t', 'n', '=')",
                WRONG_NUMBER_OF_ARGUMENTS,
            ),
            ("parallel_count(NULL)", WRONG_ARGUMENTS),
            ("parallel_count(7)", WRONG_ARGUMENTS),
            ("parallel_count('t')", WRONG_ARGUMENTS),
            (
                "parallel_count(CONCAT('test.', REPEAT('t', 100000)))",
                WRONG_ARGUMENTS,
            ),
            ("parallel_count('test.t\\0')", WRONG_ARGUMENTS),
            ("parallel_sum('test.t', '')", WRONG_ARGUMENTS),
            (
                "parallel_count('test.t', 'n', 'BETWEEN', 1)",
                WRONG_ARGUMENTS,
            ),
            (
                "parallel_count('test.t', 'n', '= 0) OR (1 =', 1)",
                WRONG_ARGUMENTS,
            ),
            (
                "parallel_count('test.t', 'n', 'IS', 'NULL OR 1')",
                WRONG_ARGUMENTS,
            ),
            ("parallel_count('test.missing')", UNKNOWN_TABLE),
            ("parallel_count('test.t WHERE 0')", UNKNOWN_TABLE),
            ("parallel_count('test.t` WHERE `n')", UNKNOWN_TABLE),
            ("parallel_count('test.t; DROP TABLE t')", UNKNOWN_TABLE),
            ("parallel_sum('test.t', 'missing')", UNKNOWN_COLUMN),
            ("parallel_sum('test.t', 'n + 1')", UNKNOWN_COLUMN),
            ("parallel_sum('test.t', 'n`) + SUM(`n')", UNKNOWN_COLUMN),
            (
                "parallel_count('test.t', 'n` = 0 OR `n', '=', 1)",
                UNKNOWN_COLUMN,
            ),
            ("parallel_count('test.v')", NOT_A_BASE_TABLE),
            (
                "parallel_count('information_schema.tables')",
                NOT_A_BASE_TABLE,
            ),
            (
                "parallel_count('performance_schema.threads')",
                NOT_A_BASE_TABLE,
            ),
        ] {
            expect_error(client, call, code)?;
        }
        let count = "parallel_count('test.t')";
        for (enter, leave, code) in [
            ("BEGIN", "COMMIT", IN_TRANSACTION),
            (
                "XA START 'x'",
                "XA END 'x'; XA ROLLBACK 'x'",
                IN_TRANSACTION,
            ),
            ("SET autocommit = 0", "SET autocommit = 1", IN_TRANSACTION),
            ("LOCK TABLES t READ", "UNLOCK TABLES", IN_TRANSACTION),
            (
                "CREATE TEMPORARY TABLE t (id INT)",
                "DROP TEMPORARY TABLE t",
                NOT_A_BASE_TABLE,
            ),
        ] {
            client.execute(enter)?;
            expect_error(client, count, code)?;
            leave.split("; ").try_for_each(|sql| client.execute(sql))?;
            assert_eq!(client.number(&format!("SELECT {count}"))?, 100);
        }
        odd_names_and_values_are_found(server, client)?;

        // Only that release cannot run it twice.
        let again = run_script(server, "install_parallel_read.sql");
        assert_eq!(again.is_err(), kind == ServerKind::MySql8028, "{again:?}");
        run_script(server, "uninstall_parallel_read.sql")?;
        run_script(server, "uninstall_parallel_read.sql")?;
        expect_error(client, count, UNKNOWN_FUNCTION)?;
        ensure!(
            server
                .rows::<String>("SELECT name FROM mysql.func WHERE dl = 'sluice.so'")?
                .is_empty()
        );
        Ok(())
    })
}

fn odd_names_and_values_are_found(server: &Server, client: &mut Client) -> Result<()> {
    let (table, key, column) = ("`a.b`.`t``'; --`", "`k``\\`", "`%s /*`");
    let values = [
        "x'' OR ''1",
        "0) OR (1",
        "\\\\''; DROP TABLE t; --",
        "\\0",
        "%s%n",
    ];
    client.execute("CREATE DATABASE `a.b`")?;
    client.execute(&format!(
        "CREATE TABLE {table} ({key} VARCHAR(60) PRIMARY KEY, {column} VARCHAR(40))"
    ))?;
    for value in values {
        client.execute(&format!(
            "INSERT INTO {table} SELECT CONCAT('{value}', id), '{value}' FROM t"
        ))?;
    }
    client.execute(&format!("ANALYZE TABLE {table}"))?;
    for value in values {
        let call = format!("parallel_count('`a.b`.`t``''; --`', '%s /*', '=', '{value}')");
        expect(server, client, "parallel", &call, "100")?;
    }
    Ok(())
}
