//! The errors that a soak's clients can meet, and which of them a KILL explains.

use std::io::{self, ErrorKind};

use anyhow::Error;
use sluice_clients::ServerError;

pub const UNKNOWN_VARIABLE: u16 = 1193;
pub const DEADLOCK: u16 = 1213;
pub const QUERY_INTERRUPTED: u16 = 1317;
/// A plain SELECT can get this too, if a rebuild ends just as it starts.
pub const TABLE_CHANGED: u16 = 1412;
pub const PLUGIN_NOT_LOADED: u16 = 1524;
pub const REFUSED: u16 = 1637;
const CONNECTION_KILLED: u16 = 1927;
/// What MySQL says to a COMMIT that is killed before it reaches the binary log.
pub const HOOK_FAILED: u16 = 3100;
/// What MySQL may say to a killed statement that was waiting for FLUSH PRIVILEGES.
const NO_ACL_LOCK: u16 = 3547;

pub fn code(error: &Error) -> Option<u16> {
    error.downcast_ref::<ServerError>().map(|error| error.code)
}

pub fn is_interruption(code: u16) -> bool {
    matches!(code, QUERY_INTERRUPTED | NO_ACL_LOCK)
}

/// A timeout is a hang, which nothing excuses.
pub fn is_disconnection(error: &Error) -> bool {
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(kind) => !matches!(kind, ErrorKind::TimedOut | ErrorKind::WouldBlock),
        None => code(error) == Some(CONNECTION_KILLED),
    }
}
