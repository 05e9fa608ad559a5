//! What an operator sees of the pool: sums for status, rows for tables, and a line for the log.

mod report;
mod totals;
mod usage;
mod views;

pub use report::Reporter;
pub use totals::Totals;
pub use usage::*;
pub use views::*;
