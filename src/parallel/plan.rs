//! Decides between the plain statement and a split scan. In any doubt it is the plain statement,
//! which also reports whatever error planning met.

use super::catalog::{Column, Table};
use super::link::Link;
use super::merge::Merge;
use super::query::Query;
use super::{Call, Dialect, Result, key};

/// Each cut costs four statements, so most ranges are a large part of a thread's share.
const COARSE_RANGES_PER_THREAD: u64 = 3;
/// The last ones are small, so that no thread works on alone for long.
const FINE_RANGES_PER_THREAD: u64 = 16;
/// Every statement visits each partition. Visiting this many costs about as much as the smallest
/// table that is worth splitting.
const PARTITIONS_PER_MIN_ROWS: u64 = 200;

/// A range costs up to 1.7 times the CPU time of a plain scan of its rows. Comparing each key under
/// a collation, or merging partitions, makes that up to 3 times, which takes this many threads to repay.
const THREADS_FOR_COSTLY_RANGES: usize = 4;

/// Under these, a key that is read and written back may not compare as equal to itself.
const UNSAFE_MODES: [&str; 3] = ["PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL", "ORACLE"];

pub enum Plan {
    Plain { is_long: bool },
    Split(Split),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Key {
    /// The leading columns of the primary key that can be split on. Never empty in a `Split`.
    pub columns: Vec<Column>,
    pub is_whole: bool,
}

pub struct Split {
    pub key: Key,
    pub merge: Merge,
    pub rows: u64,
    /// A range that seems to hold more rows than the grain in use is cut again.
    pub coarse_grain: u64,
    pub fine_grain: u64,
    /// Threads that read at once while the table is in memory.
    pub running: usize,
    /// Those, and the ones that stand by for when they wait for the disk.
    pub threads: usize,
}

pub fn choose(call: Call, link: &mut Link, table: &Table, query: &Query) -> Plan {
    let Ok(access) = query.plain_access(link) else {
        return Plan::Plain { is_long: true };
    };
    let settings = call.settings;
    let plain = Plan::Plain {
        is_long: access.rows >= settings.min_rows,
    };
    let is_forced = settings.min_rows == 0;
    let cpus = settings.cpus.max(if is_forced { 2 } else { 1 });
    let running = settings.threads.min(cpus);
    let least_grain = (settings.min_rows / 4)
        .max(access.partitions * settings.min_rows / PARTITIONS_PER_MIN_ROWS)
        .max(1);
    let is_faster = running > 1
        && access.is_clustered
        && access.rows >= settings.min_rows.max(2 * least_grain)
        && !(link.dialect == Dialect::MySql && call.request.is_bare_count());
    // Only the plain statement shows whether the server finds it too big.
    let may_be_too_big = (settings.max_join_size).is_some_and(|most| most / 2 < access.rows);
    if !is_faster || may_be_too_big {
        return plain;
    }
    let Ok(Some((key, merge))) = exact_way(call, link, table, query) else {
        return plain;
    };
    let most_threads = (access.rows / least_grain) as usize;
    let running = running.min(most_threads);
    let is_costly = access.partitions > 1 || key.columns.iter().any(Column::is_short_text);
    if is_costly && running < THREADS_FOR_COSTLY_RANGES && !is_forced {
        return plain;
    }
    let grain = |ranges| least_grain.max(access.rows / (running as u64 * ranges));
    Plan::Split(Split {
        key,
        merge,
        rows: access.rows,
        coarse_grain: grain(COARSE_RANGES_PER_THREAD),
        fine_grain: grain(FINE_RANGES_PER_THREAD),
        running,
        threads: settings.threads.max(2 * running).min(most_threads),
    })
}

/// How to split and merge, if that is sure to give the plain statement's answer.
fn exact_way(
    call: Call,
    link: &mut Link,
    table: &Table,
    query: &Query,
) -> Result<Option<(Key, Merge)>> {
    let mut modes = call.settings.sql_mode.split(',');
    if table.engine != "InnoDB" || modes.any(|mode| UNSAFE_MODES.contains(&mode)) {
        return Ok(None);
    }
    // A Galera applier does not wait for the lock under which the snapshots begin.
    if link.dialect == Dialect::MariaDb
        && link.value("SELECT @@global.wsrep_on")?.as_deref() != Some(b"0")
    {
        return Ok(None);
    }
    let Some(merge) = Merge::choose(call, link, table)? else {
        return Ok(None);
    };
    let key = key_of(call, link, table)?;
    if key.columns.is_empty() {
        return Ok(None);
    }
    // Nothing is locked for a caller who may not read the key.
    link.value(&query.probe(&key.columns))?;
    Ok(Some((key, merge)))
}

pub fn key_of(call: Call, link: &mut Link, table: &Table) -> Result<Key> {
    let (mut columns, is_whole) = table.primary_key(link, call.request)?;
    let mut usable = 0;
    while usable < columns.len() && key::can_split(link, &columns[usable])? {
        usable += 1;
    }
    let is_whole = is_whole && usable == columns.len();
    columns.truncate(usable);
    Ok(Key { columns, is_whole })
}
