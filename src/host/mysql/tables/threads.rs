//! `tp_thread_state`: a row for each worker.

use std::ffi::CStr;

use crate::host::table::Column::{self, *};
use crate::host::table::{Table, Timestamp};
use crate::pool::{MILLISECOND, Nanos, Pool, Wait, WorkerState, WorkerView};

pub struct ThreadState {
    worker: WorkerView,
    now: Timestamp,
}

impl Table for ThreadState {
    const NAME: &CStr = c"tp_thread_state";
    #[rustfmt::skip]
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("TP_GROUP_ID", Int(|row| row.worker.group)),
        ("TP_THREAD_NUMBER", Int(|row| row.worker.number)),
        ("PROCESS_COUNT", BigInt(|row| row.job_age().map_or(0, |age| 1 + age / (10 * MILLISECOND)))),
        ("WAIT_TYPE", TextOrNull(30, Self::wait_type)),
        ("TP_THREAD_TYPE", Text(32, |_| "QUERY_WORKER_THREAD")),
        ("THREAD_ID", BigIntOrNull(|_| None)),
        ("TIME_OF_ATTACH", BigInt(|row| row.job_age().map_or(0, |age| row.now.minus(age)))),
        ("MARKED_STALLED", Int(|row| (row.worker.state == WorkerState::Long).into())),
        ("STATE", Text(32, Self::state)),
        ("EVENT_COUNT", BigInt(|row| row.worker.requests)),
        ("ACCUMULATED_EVENT_TIME", BigInt(|_| 0)),
        ("EXEC_COUNT", BigInt(|row| row.worker.requests)),
        ("ACCUMULATED_EXEC_TIME", BigInt(|_| 0)),
    ];

    fn rows(pool: &Pool) -> Vec<Self> {
        let (now, workers) = (Timestamp::now(), pool.worker_views().into_iter());
        workers.map(|worker| Self { worker, now }).collect()
    }

    fn key(&self) -> u64 {
        (self.worker.group as u64) << u32::BITS | self.worker.number as u64
    }
}

impl ThreadState {
    fn job_age(&self) -> Option<Nanos> {
        self.worker.job.as_ref().map(|job| job.age)
    }

    fn state(&self) -> &'static str {
        match self.worker.state {
            WorkerState::Parked if self.worker.is_consumer => "SLEEPING_CONSUMER",
            WorkerState::Parked => "SLEEPING_RESERVE",
            WorkerState::Polling | WorkerState::Searching => "POLLING",
            _ => "PROCESSING_QUEUED",
        }
    }

    fn wait_type(&self) -> Option<&'static str> {
        let wait = match self.worker.state {
            WorkerState::Waiting => self.worker.job.as_ref()?.wait?,
            WorkerState::Blocked => Wait::Other,
            WorkerState::Resident => Wait::Resident,
            _ => return None,
        };
        Some(match wait {
            Wait::Sleep => "Waiting for sleep",
            Wait::DiskIo => "Waiting for Disk IO",
            Wait::RowLock => "Waiting for row lock",
            Wait::GlobalLock => "Waiting for global lock",
            Wait::MetadataLock => "Waiting for metadata lock",
            Wait::TableLock => "Waiting for table lock",
            Wait::UserLock => "Waiting for user lock",
            Wait::Binlog => "Waiting for binlog",
            Wait::GroupCommit => "Waiting for group commit",
            Wait::Sync => "Waiting for fsync",
            Wait::Network | Wait::Other => "Waiting for unknown event",
            Wait::Resident => "Streaming",
        })
    }
}
