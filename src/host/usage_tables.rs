//! The tables of shapes, users and requests, which both families have alike.

use std::ffi::CStr;

use super::table::Column::{self, *};
use super::table::Table;
use crate::pool::{MICROSECOND, Pool, Progress, RequestView, UsageView};
use crate::shape::{MOST_SHOWN, ShapeId};

const ID_LENGTH: u16 = 16;
/// MariaDB's, which is the longer.
const USER_LENGTH: u16 = 128;

/// A table whose rows each belong to a user.
pub trait UsageTable: Table {
    /// Its name on MariaDB.
    const SCHEMA_NAME: &CStr;

    fn user(&self) -> &str;
}

pub struct Shapes(UsageView, String);

impl Table for Shapes {
    const NAME: &CStr = c"tp_shapes";
    #[rustfmt::skip]
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("SHAPE_ID", Text(ID_LENGTH, |row| &row.1)),
        ("USER", TextOrNull(USER_LENGTH, |row| Some(&row.0.names.user))),
        ("SCHEMA_NAME", TextOrNull(64, |row| Some(&row.0.names.schema))),
        ("SHAPE_TEXT", TextOrNull(MOST_SHOWN as u16, |row| Some(&row.0.text))),
        ("EXECUTIONS", BigInt(|row| row.0.tally.executions)),
        ("CPU_TIME_US", BigInt(|row| row.0.tally.cpu / MICROSECOND)),
        ("QUEUE_TIME_US", BigInt(|row| row.0.tally.queue_wait / MICROSECOND)),
        ("RUNNING", Int(|row| row.0.running)),
        ("WAITING", Int(|row| row.0.waiting)),
        ("REFUSED", BigInt(|row| row.0.tally.refused)),
        ("CAP", IntOrNull(|row| row.0.limit)),
    ];

    fn rows(pool: &Pool) -> Vec<Self> {
        let row = |view: UsageView| {
            let id = ShapeId(view.key).to_string();
            Self(view, id)
        };
        pool.shape_views().into_iter().map(row).collect()
    }

    fn key(&self) -> u64 {
        self.0.key
    }
}

impl UsageTable for Shapes {
    const SCHEMA_NAME: &CStr = c"THREAD_POOL_SHAPES";

    fn user(&self) -> &str {
        &self.0.names.user
    }
}

pub struct Users(UsageView);

impl Table for Users {
    const NAME: &CStr = c"tp_users";
    #[rustfmt::skip]
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("USER", TextOrNull(USER_LENGTH, |row| Some(&row.0.names.user))),
        ("EXECUTIONS", BigInt(|row| row.0.tally.executions)),
        ("CPU_TIME_US", BigInt(|row| row.0.tally.cpu / MICROSECOND)),
        ("QUEUE_TIME_US", BigInt(|row| row.0.tally.queue_wait / MICROSECOND)),
        ("RUNNING", Int(|row| row.0.running)),
        ("WAITING", Int(|row| row.0.waiting)),
        ("REFUSED", BigInt(|row| row.0.tally.refused)),
        ("CAP", IntOrNull(|row| row.0.limit)),
    ];

    fn rows(pool: &Pool) -> Vec<Self> {
        pool.user_views().into_iter().map(Self).collect()
    }

    fn key(&self) -> u64 {
        self.0.key
    }
}

impl UsageTable for Users {
    const SCHEMA_NAME: &CStr = c"THREAD_POOL_USERS";

    fn user(&self) -> &str {
        &self.0.names.user
    }
}

pub struct Requests(RequestView, Option<String>);

impl Table for Requests {
    const NAME: &CStr = c"tp_requests";
    #[rustfmt::skip]
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("CONNECTION_ID", BigInt(|row| row.0.connection)),
        ("USER", TextOrNull(USER_LENGTH, |row| Some(&row.0.names.user))),
        ("SHAPE_ID", TextOrNull(ID_LENGTH, |row| row.1.as_deref())),
        ("STATE", Text(7, |row| match row.0.progress {
            Progress::Capped => "CAPPED",
            Progress::Queued => "QUEUED",
            Progress::Running => "RUNNING",
        })),
        ("QUEUE_TIME_US", BigInt(|row| row.0.waited / MICROSECOND)),
        ("CPU_TIME_US", BigInt(|row| row.0.cpu / MICROSECOND)),
    ];

    fn rows(pool: &Pool) -> Vec<Self> {
        let row = |view: RequestView| {
            let id = view.shape.map(|id| id.to_string());
            Self(view, id)
        };
        pool.request_views().into_iter().map(row).collect()
    }

    fn key(&self) -> u64 {
        self.0.connection
    }
}

impl UsageTable for Requests {
    const SCHEMA_NAME: &CStr = c"THREAD_POOL_REQUESTS";

    fn user(&self) -> &str {
        &self.0.names.user
    }
}
