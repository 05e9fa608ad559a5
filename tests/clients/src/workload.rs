//! A table in the manner of sysbench's, and the transactions that run against it.

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{Client, Cue, Endpoint, Script};

const POINT_SELECTS: usize = 10;
const READS: usize = POINT_SELECTS + 4;
const RANGE: u32 = 100;
const HOT_ROWS: u32 = 8;
const ROWS_PER_INSERT: u32 = 10_000;

/// The table `sbtest1` of the database `sbtest`, which sysbench can run against as well.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    pub rows: u32,
}

impl Table {
    pub const DATABASE: &str = "sbtest";

    /// Creates and fills the table. The endpoint that it returns selects the table's database.
    pub fn create(self, server: &Endpoint) -> Result<Endpoint> {
        let mut client = Client::connect(server)?;
        client.execute(&format!("CREATE DATABASE {}", Self::DATABASE))?;
        client.execute(&format!("USE {}", Self::DATABASE))?;
        client.execute(
            "CREATE TABLE sbtest1 (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, \
             pad CHAR(60) NOT NULL) ENGINE = InnoDB",
        )?;
        let mut random = fastrand::Rng::with_seed(1);
        for first in (1..=self.rows).step_by(ROWS_PER_INSERT as usize) {
            let mut sql = String::from("INSERT INTO sbtest1 VALUES ");
            for id in first..=self.rows.min(first + ROWS_PER_INSERT - 1) {
                write!(sql, "({id},{},'", random.u32(1..=self.rows))?;
                push_digits(&mut sql, &mut random, 120);
                sql.push_str("','");
                push_digits(&mut sql, &mut random, 60);
                sql.push_str("'),");
            }
            client.execute(sql.trim_end_matches(','))?;
        }
        client.execute("CREATE INDEX k_1 ON sbtest1 (k)")?;
        client.execute("ANALYZE TABLE sbtest1")?;
        client.quit()?;
        Ok(server.with_database(Self::DATABASE))
    }

    pub fn point_select(self) -> Script {
        Script::new(1, move |cue, sql| self.write_point_select(cue, sql))
    }

    /// Ten point selects and four range selects in a transaction.
    pub fn read_only(self) -> Script {
        transaction(READS, move |cue, sql| self.write_read(cue, sql))
    }

    /// The same, then an update of an indexed column and one of another.
    pub fn read_write(self) -> Script {
        transaction(READS + 2, move |cue, sql| match cue.step {
            ..READS => self.write_read(cue, sql),
            READS => write_increment(cue.random.u32(1..=self.rows), sql),
            _ => {
                sql.push_str("UPDATE sbtest1 SET c = '");
                push_digits(sql, cue.random, 120);
                write!(sql, "' WHERE id = {}", cue.random.u32(1..=self.rows))
            }
        })
    }

    /// An update of one of eight rows between two point selects, in a transaction.
    pub fn hot_rows(self) -> Script {
        transaction(3, move |cue, sql| match cue.step {
            1 => write_increment(cue.random.u32(1..=HOT_ROWS), sql),
            _ => self.write_point_select(cue, sql),
        })
    }

    /// One autocommitted update. Each connection has a row of its own, so only commits contend.
    pub fn commits(self) -> Script {
        Script::new(1, move |cue, sql| {
            write_increment(cue.connection as u32 % self.rows + 1, sql)
        })
    }

    /// The sum that every committed increment raises by one.
    pub fn increments(client: &mut Client) -> Result<u64> {
        client.number("SELECT SUM(k) FROM sbtest1")
    }

    /// A scan of the table that takes about `target` on this server while it is otherwise idle.
    pub fn calibrate_scan(client: &mut Client, target: Duration) -> Result<String> {
        let scan = |work: f64| {
            let copies = work.ceil();
            format!("SELECT SUM(CRC32(REVERSE(REPEAT(c, {copies})))) FROM sbtest1")
        };
        let mut work = 1.0;
        // A scan also has a fixed cost, so scaling the work converges over a few rounds.
        for _ in 0..6 {
            let mut fastest = Duration::MAX;
            for _ in 0..2 {
                let start = Instant::now();
                client.execute(&scan(work))?;
                fastest = fastest.min(start.elapsed());
            }
            work *= target.div_duration_f64(fastest);
        }
        Ok(scan(work))
    }

    fn write_point_select(self, cue: Cue<'_>, sql: &mut String) -> fmt::Result {
        write!(
            sql,
            "SELECT c FROM sbtest1 WHERE id = {}",
            cue.random.u32(1..=self.rows)
        )
    }

    fn write_read(self, cue: Cue<'_>, sql: &mut String) -> fmt::Result {
        // Connections start their reads at different places. Were they all in step, the cost of a
        // window's statements would depend on where in the transaction it happened to end.
        let (columns, order) =
            match ((cue.step + cue.connection) % READS).checked_sub(POINT_SELECTS) {
                None => return self.write_point_select(cue, sql),
                Some(0) => ("c", ""),
                Some(1) => ("SUM(k)", ""),
                Some(2) => ("c", " ORDER BY c"),
                Some(_) => ("DISTINCT c", " ORDER BY c"),
            };
        let first = cue.random.u32(1..=self.rows);
        let last = first + RANGE - 1;
        write!(
            sql,
            "SELECT {columns} FROM sbtest1 WHERE id BETWEEN {first} AND {last}{order}"
        )
    }
}

/// Puts `BEGIN` and `COMMIT` around a body, whose steps count from zero.
fn transaction(
    steps: usize,
    body: impl Fn(Cue<'_>, &mut String) -> fmt::Result + Send + Sync + 'static,
) -> Script {
    Script::new(steps + 2, move |cue, sql| match cue.step.checked_sub(1) {
        None => sql.write_str("BEGIN"),
        Some(step) if step == steps => sql.write_str("COMMIT"),
        Some(step) => body(Cue { step, ..cue }, sql),
    })
}

fn write_increment(id: u32, sql: &mut String) -> fmt::Result {
    write!(sql, "UPDATE sbtest1 SET k = k + 1 WHERE id = {id}")
}

fn push_digits(sql: &mut String, random: &mut fastrand::Rng, count: usize) {
    sql.extend((0..count).map(|_| random.digit(10)));
}
