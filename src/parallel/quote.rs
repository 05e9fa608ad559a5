//! The only ways in which a name or a string enters a statement. None depends on `sql_mode`.

use std::fmt::Write;

pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Compares as a quoted literal does. `charset` must be a name that the server gave.
pub fn string(charset: &str, bytes: &[u8]) -> String {
    format!("_{charset} X'{}'", digits(bytes))
}

/// Compares as a number with a number, and else as a binary string.
pub fn hexadecimal(bytes: &[u8]) -> String {
    match bytes {
        [] => "b''".into(),
        _ => format!("0x{}", digits(bytes)),
    }
}

fn digits(bytes: &[u8]) -> String {
    let mut digits = String::new();
    for byte in bytes {
        let _ = write!(digits, "{byte:02X}");
    }
    digits
}

pub fn text(text: &str) -> String {
    string("utf8mb4", text.as_bytes())
}
