//! The pool as the rows of the server's four tables.

use std::cmp::Reverse;
use std::ffi::CStr;

use crate::pool::{Counter, GroupView, Phase, Pool, Wait, WorkerState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    Number(u64),
    Text(&'a str),
}

pub type Row = Vec<Value<'static>>;

pub struct Table {
    pub name: &'static CStr,
    /// The server defines them; these are what we expect.
    pub columns: &'static [&'static str],
    /// The index of the column that allows NULL.
    pub nullable: Option<usize>,
    /// Then the first column names a row, and the others are counters.
    pub can_flush: bool,
    pub rows: fn(&Pool) -> Vec<Row>,
}

pub const TABLES: [Table; 4] = [
    Table {
        name: c"THREAD_POOL_GROUPS",
        columns: &[
            "GROUP_ID",
            "CONNECTIONS",
            "THREADS",
            "ACTIVE_THREADS",
            "STANDBY_THREADS",
            "QUEUE_LENGTH",
            "HAS_LISTENER",
            "IS_STALLED",
        ],
        nullable: None,
        can_flush: false,
        rows: groups,
    },
    Table {
        name: c"THREAD_POOL_QUEUES",
        columns: &[
            "GROUP_ID",
            "POSITION",
            "PRIORITY",
            "CONNECTION_ID",
            "QUEUEING_TIME_MICROSECONDS",
        ],
        nullable: Some(3),
        can_flush: false,
        rows: queues,
    },
    Table {
        name: c"THREAD_POOL_STATS",
        columns: &[
            "GROUP_ID",
            "THREAD_CREATIONS",
            "THREAD_CREATIONS_DUE_TO_STALL",
            "WAKES",
            "WAKES_DUE_TO_STALL",
            "THROTTLES",
            "STALLS",
            "POLLS_BY_LISTENER",
            "POLLS_BY_WORKER",
            "DEQUEUES_BY_LISTENER",
            "DEQUEUES_BY_WORKER",
        ],
        nullable: None,
        can_flush: true,
        rows: stats,
    },
    Table {
        name: c"THREAD_POOL_WAITS",
        columns: &["REASON", "COUNT"],
        nullable: None,
        can_flush: true,
        rows: waits,
    },
];

fn numbers(numbers: impl IntoIterator<Item = u64>) -> Row {
    numbers.into_iter().map(Value::Number).collect()
}

fn groups(pool: &Pool) -> Vec<Row> {
    let stall_limit = pool.config().stall_limit;
    let row = |group: &GroupView| {
        let values = [
            group.index,
            group.connections,
            group.workers.total(),
            group.active_workers(),
            group.workers.of(&[WorkerState::Parked]),
            group.queued_high + group.queued_low,
            group
                .workers
                .of(&[WorkerState::Polling, WorkerState::Searching])
                .min(1),
            (group.longest_wait >= Some(stall_limit)).into(),
        ];
        numbers(values.map(|value| value as u64))
    };
    pool.group_views().iter().map(row).collect()
}

fn queues(pool: &Pool) -> Vec<Row> {
    let mut queued = pool.connection_views();
    queued.retain(|connection| matches!(connection.phase, Phase::Queued(_)));
    queued.sort_by_key(|it| (it.group, !it.is_high, Reverse(it.age)));
    let by_group = queued.chunk_by(|one, next| one.group == next.group);
    (by_group.flat_map(|queue| queue.iter().zip(0..)))
        .map(|(connection, position)| {
            numbers([
                connection.group as u64,
                position,
                (!connection.is_high).into(),
                connection.id,
                connection.age / 1000,
            ])
        })
        .collect()
}

fn stats(pool: &Pool) -> Vec<Row> {
    let row = |group: &GroupView| {
        numbers([
            group.index as u64,
            group.count(Counter::ThreadsStarted),
            0,
            group.count(Counter::Unparks),
            0,
            group.count(Counter::ThreadLimitHits),
            group.count(Counter::Stalls),
            0,
            group.count(Counter::Polls),
            0,
            group.count(Counter::Requests),
        ])
    };
    pool.group_views().iter().map(row).collect()
}

fn waits(pool: &Pool) -> Vec<Row> {
    let groups = pool.group_views();
    let count = |wait| groups.iter().map(|group| group.waits(wait)).sum::<u64>();
    let reasons = [
        (
            "UNKNOWN",
            count(Wait::Other) + pool.totals().count(Counter::UnreportedBlocks),
        ),
        ("SLEEP", count(Wait::Sleep)),
        ("DISKIO", count(Wait::DiskIo)),
        ("ROW_LOCK", count(Wait::RowLock)),
        ("GLOBAL_LOCK", count(Wait::GlobalLock)),
        ("META_DATA_LOCK", count(Wait::MetadataLock)),
        ("TABLE_LOCK", count(Wait::TableLock)),
        ("USER_LOCK", count(Wait::UserLock)),
        ("BINLOG", count(Wait::Binlog) + count(Wait::Resident)),
        ("GROUP_COMMIT", count(Wait::GroupCommit)),
        ("SYNC", count(Wait::Sync)),
        ("NET", count(Wait::Network)),
    ];
    let row = |(reason, count)| vec![Value::Text(reason), Value::Number(count)];
    reasons.map(row).into()
}

/// Takes the counts of an earlier copy off a table that can be flushed.
pub fn subtract(rows: &mut [Row], earlier: &[Row]) {
    for row in rows {
        let Some(then) = earlier.iter().find(|then| then[0] == row[0]) else {
            continue;
        };
        for (value, then) in row.iter_mut().zip(then).skip(1) {
            if let (Value::Number(count), Value::Number(then)) = (value, then) {
                *count = count.saturating_sub(*then);
            }
        }
    }
}
