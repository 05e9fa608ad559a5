//! `tp_thread_group_state` and `tp_thread_group_stats`: a row each for every group.

use std::ffi::CStr;

use crate::host::table::Column::{self, *};
use crate::host::table::Table;
use crate::pool::{Config, Counter, GroupView, MILLISECOND, Pool, Wait, WorkerState};

pub struct GroupState {
    group: GroupView,
    config: Config,
    login_threads: usize,
    /// The number of a worker that polls.
    poller: Option<usize>,
    /// One more than the highest number of a worker.
    worker_numbers: usize,
}

impl Table for GroupState {
    const NAME: &CStr = c"tp_thread_group_state";
    #[rustfmt::skip]
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("TP_GROUP_ID", Int(|row| row.group.index)),
        ("CONSUMER_THREADS", Int(|row| row.group.workers.of(&[WorkerState::Parked]).min(1))),
        ("RESERVE_THREADS", Int(|row| row.group.workers.of(&[WorkerState::Parked]).saturating_sub(1))),
        ("CONNECT_THREAD_COUNT", Int(|row| row.login_threads)),
        ("CONNECTION_COUNT", Int(|row| row.group.connections)),
        ("QUEUED_QUERIES", Int(|row| row.group.queued_high)),
        ("QUEUED_TRANSACTIONS", Int(|row| row.group.queued_low)),
        ("STALL_LIMIT", Int(|row| (row.config.stall_limit / (10 * MILLISECOND)) as usize)),
        ("PRIO_KICKUP_TIMER", Int(|row| (row.config.kickup_timer / MILLISECOND) as usize)),
        ("ALGORITHM", Text(20, |row| if row.config.adaptive { "High Concurrency" } else { "Low Concurrency" })),
        ("THREAD_COUNT", Int(|row| row.group.workers.total())),
        ("ACTIVE_THREAD_COUNT", Int(|row| row.group.active_workers())),
        ("STALLED_THREAD_COUNT", Int(|row| row.group.workers.of(&[WorkerState::Long]))),
        ("WAITING_THREAD_NUMBER", IntOrNull(|row| row.poller)),
        ("OLDEST_QUEUED", BigIntOrNull(|row| row.group.longest_wait.map(|wait| wait / MILLISECOND))),
        ("MAX_THREAD_IDS_IN_GROUP", Int(|row| row.worker_numbers)),
        ("EFFECTIVE_MAX_TRANSACTIONS_LIMIT", IntOrNull(|row| Some(row.config.max_transactions.div_ceil(row.config.groups)))),
        ("NUM_QUERY_THREADS", BigInt(|row| row.group.workers.total() as u64)),
        ("TIME_OF_LAST_THREAD_CREATION", BigIntOrNull(|_| None)),
        ("NUM_CONNECT_HANDLER_THREAD_IN_SLEEP", Int(|_| 0)),
        ("THREADS_BOUND_TO_TRANSACTION", Int(|_| 0)),
        ("QUERY_THREADS_COUNT", Int(|row| row.group.workers.total())),
        ("TIME_OF_EARLIEST_CON_EXPIRE", BigIntOrNull(|_| None)),
        ("TIME_OF_LAST_LONGRUNNING_TRXS_CHECK", BigIntOrNull(|_| None)),
    ];

    fn rows(pool: &Pool) -> Vec<Self> {
        let (config, workers) = (pool.config(), pool.worker_views());
        let row = |group: GroupView| {
            let start_of = |index| workers.partition_point(|worker| worker.group < index);
            let own = &workers[start_of(group.index)..start_of(group.index + 1)];
            let poller = own.iter().find(|worker| {
                matches!(worker.state, WorkerState::Polling | WorkerState::Searching)
            });
            Self {
                config,
                // All groups share them.
                login_threads: if group.index == 0 {
                    pool.login_threads()
                } else {
                    0
                },
                poller: poller.map(|worker| worker.number),
                worker_numbers: own.last().map_or(0, |worker| worker.number + 1),
                group,
            }
        };
        pool.group_views().into_iter().map(row).collect()
    }

    fn key(&self) -> u64 {
        self.group.index as u64
    }
}

pub struct GroupStats(GroupView);

impl Table for GroupStats {
    const NAME: &CStr = c"tp_thread_group_stats";
    #[rustfmt::skip]
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("TP_GROUP_ID", Int(|row| row.0.index)),
        ("CONNECTIONS_STARTED", BigInt(|row| row.0.count(Counter::ConnectionsStarted))),
        ("CONNECTIONS_CLOSED", BigInt(|row| row.0.count(Counter::ConnectionsClosed))),
        ("QUERIES_EXECUTED", BigInt(|row| row.0.count(Counter::Requests))),
        ("QUERIES_QUEUED", BigInt(|row| row.0.count(Counter::Dequeues))),
        ("THREADS_STARTED", BigInt(|row| row.0.count(Counter::ThreadsStarted))),
        ("PRIO_KICKUPS", BigInt(|row| row.0.count(Counter::Kickups))),
        ("STALLED_QUERIES_EXECUTED", BigInt(|row| row.0.count(Counter::Stalls))),
        // The last to sleep is the first to be woken.
        ("BECOME_CONSUMER_THREAD", BigInt(|row| row.0.count(Counter::Parks))),
        ("BECOME_RESERVE_THREAD", BigInt(|_| 0)),
        ("BECOME_WAITING_THREAD", BigInt(|row| row.0.count(Counter::Polls))),
        ("WAKE_THREAD_STALL_CHECKER", BigInt(|row| row.0.count(Counter::Stalls) + row.0.count(Counter::UnreportedBlocks))),
        ("SLEEP_WAITS", BigInt(|row| row.0.waits(Wait::Sleep))),
        ("DISK_IO_WAITS", BigInt(|row| row.0.waits(Wait::DiskIo))),
        ("ROW_LOCK_WAITS", BigInt(|row| row.0.waits(Wait::RowLock))),
        ("GLOBAL_LOCK_WAITS", BigInt(|row| row.0.waits(Wait::GlobalLock))),
        ("META_DATA_LOCK_WAITS", BigInt(|row| row.0.waits(Wait::MetadataLock))),
        ("TABLE_LOCK_WAITS", BigInt(|row| row.0.waits(Wait::TableLock))),
        ("USER_LOCK_WAITS", BigInt(|row| row.0.waits(Wait::UserLock))),
        ("BINLOG_WAITS", BigInt(|row| row.0.waits(Wait::Binlog))),
        ("GROUP_COMMIT_WAITS", BigInt(|row| row.0.waits(Wait::GroupCommit))),
        ("FSYNC_WAITS", BigInt(|row| row.0.waits(Wait::Sync))),
    ];

    fn rows(pool: &Pool) -> Vec<Self> {
        pool.group_views().into_iter().map(Self).collect()
    }

    fn key(&self) -> u64 {
        self.0.index as u64
    }
}
