//! How a table is described. A column's SQL type follows from the function that gives its value,
//! so the two cannot disagree.

use std::ffi::CStr;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::pool::{Nanos, Pool};

/// Implemented by the type of a table's rows.
pub trait Table: Sized + 'static {
    const NAME: &CStr;
    const COLUMNS: &[(&str, Column<Self>)];

    /// In the order of their keys.
    fn rows(pool: &Pool) -> Vec<Self>;

    /// Finds the row again in a later copy of the table, as the server does after a sort.
    fn key(&self) -> u64;

    fn definition() -> String {
        let columns = Self::COLUMNS.iter();
        let columns = columns.map(|(name, column)| format!("`{name}` {}", column.sql_type()));
        columns.collect::<Vec<_>>().join(", ")
    }
}

pub enum Column<Row> {
    Int(fn(&Row) -> usize),
    IntOrNull(fn(&Row) -> Option<usize>),
    BigInt(fn(&Row) -> u64),
    BigIntOrNull(fn(&Row) -> Option<u64>),
    /// With its greatest length.
    Text(u16, fn(&Row) -> &str),
    /// An empty text is NULL too.
    TextOrNull(u16, fn(&Row) -> Option<&str>),
}

impl<Row> Column<Row> {
    fn sql_type(&self) -> String {
        match self {
            Self::Int(_) => "INT UNSIGNED NOT NULL".into(),
            Self::IntOrNull(_) => "INT UNSIGNED".into(),
            Self::BigInt(_) => "BIGINT UNSIGNED NOT NULL".into(),
            Self::BigIntOrNull(_) => "BIGINT UNSIGNED".into(),
            Self::Text(length, _) => format!("VARCHAR({length}) NOT NULL"),
            Self::TextOrNull(length, _) => format!("VARCHAR({length})"),
        }
    }
}

/// A time as the tables show it: microseconds since 1970.
#[derive(Clone, Copy)]
pub struct Timestamp(u64);

impl Timestamp {
    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
        Self(elapsed.unwrap_or_default().as_micros() as u64)
    }

    pub fn minus(self, time: Nanos) -> u64 {
        self.0.saturating_sub(time / 1000)
    }

    pub fn plus(self, time: Nanos) -> u64 {
        self.0.saturating_add(time / 1000)
    }
}
