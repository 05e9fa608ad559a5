//! The table and the statements that the shared and overload suites have in common.

use std::fmt::{self, Write};

use sluice_clients::{Cue, Script, Statement, Table};

pub const LARGE_TABLE: Table = Table { rows: 100_000 };

/// About 25 ms on the large table.
pub const SCAN: &str = "SELECT SUM(CRC32(c)) FROM sbtest1";
pub const POINT_SELECT: &str = "SELECT c FROM sbtest1 WHERE id = ?";
pub const RANGE_SELECT: &str = "SELECT SUM(CRC32(c)) FROM sbtest1 WHERE id BETWEEN ? AND ?";

pub fn scans() -> Script {
    Script::fixed(&[SCAN])
}

pub fn range_selects(rows: u32) -> Script {
    Script::of_statements(1, move |cue, statement| {
        write_range_select(rows, cue, statement)
    })
}

pub fn write_point_select(cue: Cue<'_>, statement: &mut Statement) -> fmt::Result {
    statement.values.push(cue.random.u32(1..=LARGE_TABLE.rows));
    statement.sql.write_str(POINT_SELECT)
}

pub fn write_range_select(rows: u32, cue: Cue<'_>, statement: &mut Statement) -> fmt::Result {
    let skipped = cue.random.u32(0..=LARGE_TABLE.rows - rows);
    statement.values.extend([skipped + 1, skipped + rows]);
    statement.sql.write_str(RANGE_SELECT)
}
