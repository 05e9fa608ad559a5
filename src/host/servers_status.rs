//! Reads the server's own lists of status variables.

use std::ffi::CStr;

use super::abi::{MariaDbStatus, MySqlStatus};
use super::symbols;

const _: () = assert!(size_of::<MariaDbStatus>() == size_of::<MySqlStatus>());

/// Each entry with its name. The value of a session's counter is its offset in the session's block.
fn entries(list: &CStr) -> impl Iterator<Item = (&'static CStr, MariaDbStatus)> {
    // SAFETY: both lists are static, and both families' entries begin alike.
    let entries = unsafe { symbols::array::<MariaDbStatus>(list) }.unwrap_or_default();
    let named = entries.iter().take_while(|entry| !entry.name.is_null());
    // SAFETY: a static C string.
    named.map(|&entry| (unsafe { CStr::from_ptr(entry.name) }, entry))
}

pub fn variables() -> impl Iterator<Item = (&'static CStr, MariaDbStatus)> {
    entries(c"status_vars")
}

/// The `Com_` counters, without that prefix.
pub fn commands() -> impl Iterator<Item = (&'static CStr, MariaDbStatus)> {
    entries(c"com_status_vars")
}
