//! Every type of column against every kind of value. The usual size takes a sample of the pairs,
//! and those that are known to be treacherous.

use anyhow::{Result, ensure};
use sluice_clients::{Client, Reply};
use sluice_harness::ServerKind;

use super::fixture::{eager, sized, with_functions};

const WRONG_ARGUMENTS: u16 = 1210;
/// Ours, and the servers' own for a literal that does not convert.
const REFUSALS: [u16; 4] = [WRONG_ARGUMENTS, 1300, 1525, 3854];

const NUMBERS: &str = "0; 1; 12; 49; 12594; 2020; 120000; 20200102";
const MOMENTS: &str = "'2020-01-02'; '2020-01-02 12:00:00'; '2020-01-02 12:00:00.5'; \
     '1999-12-31 23:59:59'; CURDATE(); TIMESTAMP(CURDATE(), '12:00:00')";
const WORDS: &str = "''; 'a'; 'A'; 'ä'; '1'; '12'; '12.0'; '2020-01-02'; '2020-1-2'; '20200102'; \
     '12:00:00'; '12:0:0'; '2020-01-02 12:00:00'; '::1'; '0::1'";

/// Each type's name and definition, and its rows with semicolons between them.
#[rustfmt::skip]
const COLUMNS: &[(&str, &str, &str)] = &[
    ("tiny", "TINYINT", NUMBERS), ("small", "SMALLINT", NUMBERS), ("medium", "MEDIUMINT", NUMBERS),
    ("i", "INT", NUMBERS), ("padded", "INT(5) ZEROFILL", NUMBERS),
    ("big", "BIGINT UNSIGNED", "0; 1; 12; 20200102120000; 18446744073709551614; 18446744073709551615"),
    ("dec", "DECIMAL(20,2)", "0; 1; 1.5; 12; 49; 20200102"),
    ("f", "FLOAT", "0; 0.1; 1; 1.5; 12"), ("d", "DOUBLE", "0; 0.1; 1; 1.5; 12; 20200102"),
    ("flag", "BIT(1)", "0; 1; 1"), ("bits", "BIT(16)", "0; 1; 12; 49; 12594"),
    ("y", "YEAR", "0; 1; 12; 2020; 1999"),
    ("day", "DATE", MOMENTS), ("dt", "DATETIME", MOMENTS), ("ts", "TIMESTAMP(3) NULL", MOMENTS),
    ("tm", "TIME(1)", "'00:00:00'; '00:00:12'; '12:00:00'; '12:00:00.5'; '-1:00:00'; '100:00:00'"),
    ("c", "CHAR(20)", WORDS), ("vc", "VARCHAR(20)", WORDS), ("tx", "TEXT", WORDS),
    ("latin", "VARCHAR(20) CHARSET latin1", WORDS), ("wide", "VARCHAR(20) CHARSET utf16", WORDS),
    ("exact", "VARCHAR(20) COLLATE utf8mb4_bin", WORDS),
    ("b", "BINARY(2)", WORDS), ("vb", "VARBINARY(20)", WORDS), ("bl", "BLOB", WORDS),
    ("e", "ENUM('12', 'a', '1', '2020-01-02')", "1; 2; 3; 4"),
    ("s", "SET('12', 'a', '1', 'z')", "0; 1; 2; 3; 12"),
    ("j", "JSON", "'1'; '12'; '\"a\"'; '\"12\"'; '\"2020-01-02\"'; 'true'; '[1]'"),
    ("g", "GEOMETRY", "POINT(1, 2); POINT(0, 0)"),
];

#[rustfmt::skip]
const MARIADB_COLUMNS: &[(&str, &str, &str)] = &[
    ("ip6", "INET6", "'::1'; '3031:3233:3435:3637:3839:6162:6364:6566'; '::ffff:1.2.3.4'"),
];

#[rustfmt::skip]
const LATER_MARIADB_COLUMNS: &[(&str, &str, &str)] = &[
    ("u", "UUID", "'30313233-3435-1637-8839-616263646566'; '00000000-0000-0000-0000-000000000001'"),
    ("ip4", "INET4", "'1.2.3.4'; '49.50.51.52'"),
];

/// Beside these, a row of each column serves as a value.
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "NULL", "TRUE", "12", "-1", "20200102", "18446744073709551615", "1.5", "0.1e0", "12e0",
    "''", "'a'", "'ä'", "'12'", "'1%'", "'2020-01-02'", "'12:00:00'", "'0::1'",
    "_latin1 X'E4'", "_utf16 X'0061'", "N'a'", "'a' COLLATE utf8mb4_bin", "CONVERT('ä' USING latin1)",
    "@word", "@exact_word", "@bytes", "@day", "CONCAT('1', '2')", "USER()",
    "_binary'a'", "_binary'12'", "CAST('a' AS BINARY)", "UNHEX('3132')", "_binary'0123456789abcdef'",
    "X'30313233343516378839616263646566'", "_binary'1234'",
    "b'1'", "b''", "0x0C", "0x3132", "X'3132'", "X'61'", "IF(@word = 'a', 0x3132, 0x01)", "(SELECT 0x3132)",
    "DATE'2020-01-02'", "TIME'12:00:00'", "TIME'-01:00:00'", "TIMESTAMP'2020-01-02 12:00:00'",
    "TIMESTAMP'2020-01-02 12:00:00.5'", "(CAST('2020-01-02' AS DATE) + INTERVAL 12 HOUR)",
    "JSON_EXTRACT('[12]', '$[0]')", "JSON_UNQUOTE('\"a\"')", "POINT(1, 2)",
];

/// These must be answered, and not refused.
#[rustfmt::skip]
const TREACHEROUS: &[(&str, &str)] = &[
    ("flag", "b'1'"), ("i", "0x3132"), ("i", "X'3132'"), ("i", "DATE'2020-01-02'"),
    ("vc", "DATE'2020-01-02'"), ("vc", "TIME'12:00:00'"), ("vc", "'a' COLLATE utf8mb4_bin"),
    ("vc", "@exact_word"), ("vc", "@bytes"), ("latin", "@word"), ("vc", "_latin1 X'E4'"),
    ("i", "_binary'12'"), ("dt", "DATE'2020-01-02'"), ("i", "other.y"), ("j", "TRUE"), ("vc", "other.e"),
    ("u", "X'30313233343516378839616263646566'"), ("ip6", "_binary'0123456789abcdef'"), ("vc", "other.ip6"),
];

/// These would be wrong as bare strings or numbers.
#[rustfmt::skip]
const REFUSED: &[(&str, &str)] = &[
    ("dt", "TIME'12:00:00'"), ("tm", "other.dt"), ("i", "other.bits"), ("i", "other.e"), ("day", "other.y"),
    ("y", "other.i"), ("vc", "other.day"),
];

pub fn every_type_of_column_meets_every_kind_of_value(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |_, client| {
        let columns = match kind {
            ServerKind::MariaDb105 => [COLUMNS, MARIADB_COLUMNS].concat(),
            _ if kind.is_mariadb() => [COLUMNS, MARIADB_COLUMNS, LATER_MARIADB_COLUMNS].concat(),
            _ => COLUMNS.to_vec(),
        };
        create(client, &columns)?;
        // The values are the matter here, not the ranges.
        client.execute("SET thread_pool_parallel_read_threads = 1")?;
        let exists = |name: &str| columns.iter().any(|(it, ..)| *it == name);
        let mut wrong = Vec::new();
        for &(column, value) in TREACHEROUS {
            if exists(column) && value.strip_prefix("other.").is_none_or(exists) {
                for operator in ["=", "<"] {
                    let [ours, plain] = both(client, column, operator, value)?;
                    if ours != plain {
                        wrong.push(format!("{column} {operator} {value}: {ours:?}, {plain:?}"));
                    }
                }
            }
        }
        for &(column, value) in REFUSED {
            let [ours, _] = both(client, column, "=", value)?;
            if ours.error_code() != Some(WRONG_ARGUMENTS) {
                wrong.push(format!("{column} = {value}: {ours:?}"));
            }
        }

        let of_columns = columns.iter().map(|(name, ..)| format!("other.{name}"));
        let values = Vec::from_iter(VALUES.iter().map(|&it| it.into()).chain(of_columns));
        let (mut cases, mut refusals) = (Vec::new(), 0);
        for (column, ..) in &columns {
            for value in &values {
                cases.extend(["=", "<", "LIKE"].map(|operator| (column, operator, value)));
            }
        }
        fastrand::Rng::with_seed(1).shuffle(&mut cases);
        cases.truncate(sized(500, usize::MAX));
        for &(column, operator, value) in &cases {
            match both(client, column, operator, value)? {
                [ours, plain] if ours == plain => {}
                [Reply::Error(_), Reply::Error(_)] => {}
                [Reply::Error(error), _] if REFUSALS.contains(&error.code) => refusals += 1,
                [ours, plain] => {
                    wrong.push(format!("{column} {operator} {value}: {ours:?}, {plain:?}"));
                }
            }
        }
        wrong.sort();
        ensure!(wrong.is_empty(), "ours, and plain:\n{}", wrong.join("\n"));
        println!("{kind}: {refusals} of {} comparisons refused", cases.len());
        ensure!(refusals < cases.len() / 5, "too many were refused");
        Ok(())
    })
}

fn create(client: &mut Client, columns: &[(&str, &str, &str)]) -> Result<()> {
    let definitions = (columns.iter()).map(|(name, kind, _)| format!("`{name}` {kind}"));
    client.execute(&format!(
        "CREATE TABLE t (weight INT PRIMARY KEY, {}) CHARSET utf8mb4",
        Vec::from_iter(definitions).join(", ")
    ))?;
    for row in 0..16 {
        let cells = (columns.iter()).map(|(.., rows)| rows.split(';').nth(row).unwrap_or("NULL"));
        let cells = Vec::from_iter(cells).join(", ");
        client.execute(&format!(
            "INSERT IGNORE INTO t VALUES (1 << {row}, {cells})"
        ))?;
    }
    client.execute("CREATE TABLE other LIKE t")?;
    client.execute("INSERT INTO other SELECT * FROM t WHERE weight = 2")?;
    client.execute("UPDATE other SET vc = 'a', bits = 49, y = 2020, e = '12', tm = '12:00:00'")?;
    // The collation of the table, which a variable's must not clash with.
    let collation = client.value("SELECT COLLATION(vc) FROM other")?;
    client.execute(&format!("SET NAMES utf8mb4 COLLATE {collation}"))?;
    client.execute(
        "SET @word = 'a', @exact_word = 'a' COLLATE utf8mb4_bin, @bytes = X'61', \
         @day = DATE'2020-01-02'",
    )
}

/// Each weight is a power of two, so their sum tells which rows passed.
fn both(client: &mut Client, column: &str, operator: &str, value: &str) -> Result<[Reply; 2]> {
    let call = format!("parallel_sum('test.t', 'weight', '{column}', '{operator}', {value})");
    let plain = format!("(SELECT SUM(weight) FROM t WHERE t.`{column}` {operator} {value})");
    let mut ask = |what| client.query(&format!("SELECT {what} FROM other"));
    Ok([ask(call)?, ask(plain)?])
}
