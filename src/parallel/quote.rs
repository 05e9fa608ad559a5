//! The only ways in which a name or a string enters a statement. None depends on `sql_mode`.

use std::fmt::Write;

pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Compares as a quoted literal does. `charset` must be a name that the server gave.
pub fn string(charset: &str, bytes: &[u8]) -> String {
    let mut literal = format!("_{charset} X'");
    for byte in bytes {
        let _ = write!(literal, "{byte:02X}");
    }
    literal + "'"
}

pub fn text(text: &str) -> String {
    string("utf8mb4", text.as_bytes())
}
