//! Seeded random tables and filters, against the plain statement.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind};

use super::fixture::{cell, counter, eager, expect, sized, with_functions};

const ROWS: usize = 400;

/// Makes an SQL literal.
type Maker = fn(&mut Rng) -> String;

/// The key's columns, each with its type and values; then the key, and the table's options.
struct Shape(&'static [(&'static str, Maker)], &'static str, &'static str);

const AWKWARD: &str = "aAbBzZ09 _-'\\%\téÉßø";

#[rustfmt::skip]
const SPLIT: &[Shape] = &[
    Shape(&[("INT", |r| r.i32(-300..300).to_string())], "k0", ""),
    Shape(&[("BIGINT", |r| (r.i64(..) >> r.u32(..64)).to_string())], "k0", ""),
    Shape(&[("BIGINT UNSIGNED", |r| (u64::MAX - (r.u64(..) >> r.u32(..64))).to_string())], "k0", ""),
    Shape(&[("VARCHAR(8)", |r| word(r, AWKWARD))], "k0", ""),
    Shape(&[("CHAR(8)", |r| word(r, AWKWARD))], "k0", ""),
    Shape(&[("VARCHAR(8) COLLATE utf8mb4_bin", |r| word(r, "aA \té中😀"))], "k0", ""),
    Shape(&[("VARCHAR(8) COLLATE utf8mb4_czech_ci", |r| word(r, "chCHiďž中"))], "k0", ""),
    Shape(&[("CHAR(8) CHARSET latin1", |r| word(r, AWKWARD))], "k0", ""),
    Shape(&[("VARCHAR(20)", |r| format!("'user-{:x}'", r.u32(..)))], "k0", ""),
    Shape(&[("VARBINARY(8)", bytes)], "k0", ""),
    Shape(&[("BINARY(8)", bytes)], "k0", ""),
    Shape(&[("INT", rare), ("INT", |r| r.i32(..).to_string())], "k0, k1", ""),
    Shape(&[("CHAR(1)", |r| pick(r, &["'a'", "'A'", "'b'"])), ("INT", rare), ("VARCHAR(8)", |r| word(r, AWKWARD))], "k0, k1, k2", ""),
    Shape(&[("INT", |r| r.i32(0..40).to_string()), ("DATETIME", moment)], "k0, k1", ""),
    Shape(&[("INT", |r| r.i32(..).to_string())], "k0", "PARTITION BY HASH (k0) PARTITIONS 5"),
    Shape(&[("INT", |r| r.i32(..).to_string()), ("INT", rare)], "k0, k1",
        "PARTITION BY RANGE (k1) (PARTITION a VALUES LESS THAN (1), PARTITION b VALUES LESS THAN MAXVALUE)"),
];

#[rustfmt::skip]
const NOT_SPLIT: &[Shape] = &[
    Shape(&[("DATETIME", moment)], "k0", ""),
    Shape(&[("VARCHAR(8)", |r| word(r, AWKWARD))], "k0(3)", ""),
    Shape(&[("INT", |r| r.i32(..).to_string())], "k0 DESC", ""),
    Shape(&[("VARCHAR(8) CHARSET utf16", |r| word(r, AWKWARD))], "k0", ""),
    Shape(&[("INT", |r| r.i32(..).to_string())], "k0", "ENGINE=MyISAM"),
];

/// No two of the words are equal in any collation: which of those MIN gives is up to the server.
#[rustfmt::skip]
const COLUMNS: &[(&str, &str, Maker)] = &[
    ("i", "INT", |r| r.i32(-20..20).to_string()),
    ("u", "BIGINT UNSIGNED", |r| r.u64(..).to_string()),
    ("d", "DECIMAL(40,6)", |r| format!("{}.{:06}", r.i128(..) >> r.u32(20..128), r.u32(..1_000_000))),
    ("wide", "DECIMAL(65,0)", |r| r.i128(..).to_string()),
    ("f", "DOUBLE", |r| format!("{:e}", r.f64() * 100.0)),
    ("fl", "FLOAT", |r| format!("{:.1}", r.f32() * 100.0)),
    ("s", "VARCHAR(8)", |r| word(r, "aBcDé中")),
    ("l", "CHAR(8) CHARSET latin1", |r| word(r, "aBcDåÖ")),
    ("b", "VARBINARY(8)", bytes),
    ("t", "DATETIME(3)", moment),
    ("ts", "TIMESTAMP NULL", moment),
    ("e", "ENUM('z','a','m')", |r| pick(r, &["'z'", "'a'", "'m'"])),
];

fn pick(random: &mut Rng, choices: &[&str]) -> String {
    choices[random.usize(..choices.len())].into()
}

fn word(random: &mut Rng, letters: &str) -> String {
    let letters: Vec<_> = letters.chars().collect();
    let word: String = (0..random.usize(..6))
        .map(|_| letters[random.usize(..letters.len())])
        .collect();
    format!("'{}'", word.replace('\\', "\\\\").replace('\'', "''"))
}

fn bytes(random: &mut Rng) -> String {
    let byte = |random: &mut Rng| pick(random, &["00", "20", "27", "61", "80", "FF"]);
    let hex: String = (0..random.usize(..6)).map(|_| byte(random)).collect();
    format!("_binary X'{hex}'")
}

/// Nearly always 0.
fn rare(random: &mut Rng) -> String {
    (random.u32(..40).saturating_sub(36)).to_string()
}

fn moment(random: &mut Rng) -> String {
    let (year, month, day) = (
        random.u32(1990..2030),
        random.u32(1..=12),
        random.u32(1..=28),
    );
    format!("'{year}-{month:02}-{day:02} {:02}:30:00'", random.u32(..24))
}

pub fn random_tables_give_the_plain_answers(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, client| {
        client.execute("SET time_zone = '+05:30'")?;
        let shapes = (SPLIT.iter().map(|it| (it, "parallel")))
            .chain(NOT_SPLIT.iter().map(|it| (it, "plain")));
        for (seed, (shape, way)) in (0..).zip(
            shapes
                .cycle()
                .take(sized(1, 2) * (SPLIT.len() + NOT_SPLIT.len())),
        ) {
            // That server ignores DESC in a key.
            let is_ascending = kind == ServerKind::MariaDb105 && shape.1.ends_with("DESC");
            let way = if is_ascending { "parallel" } else { way };
            let outcome = try_table(server, client, shape, way, &mut Rng::with_seed(seed));
            outcome.with_context(|| format!("with seed {seed}"))?;
        }
        ensure!(counter(server, "steals")? > 0, "no range was ever stolen");
        assert_eq!(counter(server, "restarted")?, 0);
        println!("{kind}: {} calls were split", counter(server, "parallel")?);
        Ok(())
    })
}

fn try_table(
    server: &Server,
    client: &mut Client,
    shape: &Shape,
    way: &str,
    random: &mut Rng,
) -> Result<()> {
    create(client, shape, random)?;
    let ranges = counter(server, "ranges")?;
    expect(
        server,
        client,
        way,
        "parallel_sum('test.t', 'u')",
        "SUM(u) FROM t",
    )?;
    let ranges = counter(server, "ranges")? - ranges;
    ensure!(way == "plain" || ranges >= 8, "only {ranges} ranges");
    for _ in 0..sized(8, 30) {
        let (call, plain) = random_call(shape, random);
        let threads = random.usize(2..6);
        client.execute(&format!(
            "SET thread_pool_parallel_read_threads = {threads}"
        ))?;
        let (answer, expected) = (client.query(&call)?, client.query(&plain)?);
        let is_same = match (answer.error_code(), expected.error_code()) {
            (None, None) => cell(answer.clone())? == cell(expected.clone())?,
            (ours, theirs) => ours == theirs,
        };
        ensure!(is_same, "{call} gave {answer:?}\n{plain} gave {expected:?}");
    }
    client.execute("DROP TABLE t")
}

fn create(client: &mut Client, Shape(parts, key, options): &Shape, random: &mut Rng) -> Result<()> {
    let keys = parts
        .iter()
        .enumerate()
        .map(|(n, (kind, _))| format!("k{n} {kind}"));
    let others = COLUMNS
        .iter()
        .map(|(name, kind, _)| format!("{name} {kind}"));
    let columns = keys.chain(others).collect::<Vec<_>>().join(", ");
    client.execute(&format!(
        "CREATE TABLE t ({columns}, PRIMARY KEY ({key})) CHARSET utf8mb4 {options}"
    ))?;
    let row = |_| {
        let mut values: Vec<_> = parts.iter().map(|(_, make)| make(random)).collect();
        values.extend(COLUMNS.iter().map(|&(_, _, make)| or_null(make, random)));
        format!("({})", values.join(","))
    };
    let rows = (0..ROWS).map(row).collect::<Vec<_>>().join(",");
    client.execute(&format!("INSERT IGNORE INTO t VALUES {rows}"))?;
    client.execute("ANALYZE TABLE t")
}

fn or_null(make: Maker, random: &mut Rng) -> String {
    if random.u8(..12) == 0 {
        "NULL".into()
    } else {
        make(random)
    }
}

fn random_call(Shape(parts, ..): &Shape, random: &mut Rng) -> (String, String) {
    let (column, ..) = COLUMNS[random.usize(..COLUMNS.len())];
    let (function, column) = match random.u8(..5) {
        0 => ("count", "*".into()),
        1 | 2 => ("sum", pick(random, &["i", "u", "d", "d", "wide", "f"])),
        _ => (if random.bool() { "min" } else { "max" }, column.into()),
    };
    let mut arguments = String::from("'test.t'");
    if function != "count" {
        arguments += &format!(", '{column}'");
    }
    let mut conditions = String::from("TRUE");
    for _ in 0..random.usize(..3) {
        let (name, operator, value) = random_filter(parts, random);
        arguments += &format!(", '{name}', '{operator}', {value}");
        conditions += &format!(" AND {name} {operator} {value}");
    }
    // The client decodes what it gets as UTF-8.
    let show = if column == "b" { "HEX" } else { "" };
    (
        format!("SELECT {show}(parallel_{function}({arguments}))"),
        format!("SELECT {show}({function}({column})) FROM t WHERE {conditions}"),
    )
}

fn random_filter(parts: &[(&str, Maker)], random: &mut Rng) -> (String, String, String) {
    let (name, make) = if random.u8(..4) == 0 {
        let part = random.usize(..parts.len());
        (format!("k{part}"), parts[part].1)
    } else {
        let (name, _, make) = COLUMNS[random.usize(..COLUMNS.len())];
        (name.into(), make)
    };
    let (operator, value) = match random.u8(..8) {
        0 => (pick(random, &["IS", "IS NOT"]), "NULL".into()),
        1 => (
            pick(random, &["LIKE", "NOT LIKE"]),
            pick(random, &["'a%'", "'%1%'", "'_b%'", "'%\\\\_%'"]),
        ),
        _ => (
            pick(random, &["=", "<=>", "<>", "!=", "<", "<=", ">", ">="]),
            or_null(make, random),
        ),
    };
    (name, operator, value)
}
