//! Decides between the plain statement and a split scan. In any doubt it is the plain statement,
//! which also reports whatever error planning met.

use super::catalog::{Column, Table};
use super::link::Link;
use super::merge::Merge;
use super::query::Query;
use super::{Call, Dialect, Result, key};

/// Enough that the last range of a scan leaves the other threads idle only briefly.
const RANGES_PER_THREAD: u64 = 8;
/// Every statement on a partitioned table visits each partition.
const MIN_ROWS_PER_PARTITION_DIVISOR: u64 = 200;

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
    /// A range that seems to hold more rows is split again.
    pub grain: u64,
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
    let running = settings.threads.min(settings.cpus);
    let least_grain = (settings.min_rows / 4)
        .max(access.partitions * settings.min_rows / MIN_ROWS_PER_PARTITION_DIVISOR)
        .max(1);
    let is_faster = running > 1
        && access.is_clustered
        && access.rows >= settings.min_rows.max(2 * least_grain)
        && !(link.dialect == Dialect::MySql && call.request.is_bare_count());
    if !is_faster {
        return plain;
    }
    let Ok(Some((key, merge))) = exact_way(call, link, table, query) else {
        return plain;
    };
    let grain = least_grain.max(access.rows / (running as u64 * RANGES_PER_THREAD));
    let most_threads = (access.rows / least_grain) as usize;
    Plan::Split(Split {
        key,
        merge,
        rows: access.rows,
        grain,
        running: running.min(most_threads),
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
    let usable = columns.iter().take_while(|it| key::can_split(it)).count();
    let is_whole = is_whole && usable == columns.len();
    columns.truncate(usable);
    Ok(Key { columns, is_whole })
}
