//! `tp_connections`: a row for each connection in the pool.

use std::collections::HashMap;
use std::ffi::CStr;

use crate::host::table::Column::{self, *};
use crate::host::table::{Table, Timestamp};
use crate::pool::{ConnectionView, Phase, Pool, Task};

pub struct Connections {
    connection: ConnectionView,
    /// The group and number of the worker that runs its request, which may have stolen it.
    worker: Option<(usize, usize)>,
    now: Timestamp,
}

impl Table for Connections {
    const NAME: &CStr = c"tp_connections";
    #[rustfmt::skip]
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("CONNECTION_ID", Int(|row| row.connection.id as usize)),
        ("TP_GROUP_ID", Int(|row| row.worker.map_or(row.connection.group, |(group, _)| group))),
        ("TP_PROCESSING_THREAD_NUMBER", IntOrNull(|row| row.worker.map(|(_, number)| number))),
        ("THREAD_ID", BigIntOrNull(|_| None)),
        ("STATE", Text(30, Self::state)),
        ("ACTIVE_FLAG", Int(|row| (row.connection.phase == Phase::Running).into())),
        ("KILLED_STATE", Text(30, Self::killed_state)),
        ("CLEANUP_STATE", Text(30, |_| "TP_CLEANUP_IDLE")),
        ("TIME_OF_LAST_EVENT_COMPLETION", BigInt(Self::parked_at)),
        ("TIME_OF_EXPIRY", BigInt(|row| row.connection.expires_in.map_or(0, |time| row.now.plus(time)))),
        ("TIME_OF_ADD", BigInt(|_| 0)),
        ("TIME_OF_POP", BigInt(|_| 0)),
        ("TIME_OF_ARM", BigInt(Self::parked_at)),
        ("CONNECT_HANDLER_INDEX", Int(|_| 0)),
        ("TYPE", Text(30, |_| "User")),
        ("DIRECT_QUERY_EVENTS", BigInt(|_| 0)),
        ("QUEUED_QUERY_EVENTS", BigInt(|_| 0)),
        ("TIME_OF_EVENT_ARRIVAL", BigInt(|row| row.since_if(row.connection.phase != Phase::Parked))),
        ("MANAGEMENT_TIME", BigInt(|_| 0)),
    ];

    fn rows(pool: &Pool) -> Vec<Self> {
        let workers: HashMap<_, _> = (pool.worker_views().into_iter())
            .filter_map(|worker| Some((worker.job?.connection, (worker.group, worker.number))))
            .collect();
        let now = Timestamp::now();
        let row = |connection: ConnectionView| Self {
            worker: (workers.get(&connection.number).copied())
                .filter(|_| connection.phase == Phase::Running),
            connection,
            now,
        };
        pool.connection_views().into_iter().map(row).collect()
    }

    fn key(&self) -> u64 {
        self.connection.number
    }
}

impl Connections {
    fn state(&self) -> &'static str {
        match self.connection.phase {
            _ if self.connection.is_killed => "KILLED",
            _ if self.connection.is_logging_in => "ESTABLISHED",
            Phase::Parked => "ARMED",
            Phase::Queued(Task::Expire) => "EXPIRED",
            Phase::Queued(_) => "QUEUED",
            Phase::Running | Phase::Suspended | Phase::Closed => "ATTACHED",
        }
    }

    fn killed_state(&self) -> &'static str {
        if self.connection.is_killed {
            "TP_CONNECTION_KILLED"
        } else {
            "TP_CONNECTION_NOT_KILLED"
        }
    }

    fn parked_at(&self) -> u64 {
        self.since_if(self.connection.phase == Phase::Parked)
    }

    fn since_if(&self, applies: bool) -> u64 {
        if applies {
            self.now.minus(self.connection.age)
        } else {
            0
        }
    }
}
