//! The tables that are scanned.

use std::{panic::resume_unwind, thread};

use anyhow::Result;
use sluice_harness::{Server, mysql::prelude::Queryable};

const BATCH: u64 = 10_000;

struct Table {
    name: &'static str,
    key_columns: &'static str,
    indexes: &'static str,
    /// The key of row `i`, in ascending order.
    key: String,
    rows: u64,
}

/// `even` and `skewed` have `rows` rows. The others only show that no kind of call is slower.
pub fn create(server: &Server, rows: u64) -> Result<()> {
    let by_id = |name, key: &str, rows| Table {
        name,
        key_columns: "id BIGINT",
        indexes: "PRIMARY KEY (id)",
        key: key.into(),
        rows,
    };
    // Equal steps through these keys would put 95% of the rows in the first.
    let skewed = format!("IF(i < {}, i, i * 1000000)", rows / 20 * 19);
    let tenth = rows / 10;
    let text_key = format!(
        "CONCAT('order-', LOWER(LPAD(HEX(i * {}), 8, '0')))",
        u64::from(u32::MAX) / tenth
    );
    let loaders = [
        vec![
            by_id("even", "i", rows),
            by_id("small", "i", 1000),
            Table {
                indexes: "PRIMARY KEY (id), KEY (customer)",
                ..by_id("indexed", "i", tenth)
            },
        ],
        vec![
            by_id("skewed", &skewed, rows),
            Table {
                key_columns: "id VARCHAR(20)",
                ..by_id("textual", &text_key, tenth)
            },
            Table {
                key_columns: "shop INT, id BIGINT",
                indexes: "PRIMARY KEY (shop, id)",
                ..by_id("composite", &format!("i DIV {}, i", tenth / 3), tenth)
            },
        ],
    ];
    server.execute("CREATE TABLE numbers (n INT PRIMARY KEY)")?;
    let numbers: Vec<_> = (0..BATCH).map(|n| format!("({n})")).collect();
    server.execute(&format!("INSERT INTO numbers VALUES {}", numbers.join(",")))?;
    thread::scope(|scope| {
        let load_all = |tables: Vec<Table>| {
            scope.spawn(move || tables.iter().try_for_each(|it| load(server, it)))
        };
        let mut threads = loaders.map(load_all).into_iter();
        threads.try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn load(server: &Server, table: &Table) -> Result<()> {
    let Table {
        name,
        key_columns,
        indexes,
        key,
        rows,
    } = table;
    let mut client = server.connect()?;
    client.query_drop(format!(
        "CREATE TABLE {name} ({key_columns}, customer INT NOT NULL, status VARCHAR(8) NOT NULL, \
         total DECIMAL(10,2) NOT NULL, {indexes}) ENGINE=InnoDB CHARSET utf8mb4"
    ))?;
    for first in (0..*rows).step_by(BATCH as usize) {
        client.query_drop(format!(
            "INSERT INTO {name} SELECT {key}, i * 7919 % 10007, \
             ELT(1 + i % 4, 'new', 'paid', 'shipped', 'returned'), i % 99991 / 100 \
             FROM (SELECT {first} + n AS i FROM numbers WHERE n < {}) AS batch",
            rows - first
        ))?;
    }
    Ok(client.query_drop(format!("ANALYZE TABLE {name}"))?)
}
