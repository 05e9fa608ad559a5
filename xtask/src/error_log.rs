//! What the lines of a server's error log mean.

/// The server got a fatal signal, or the plugin panicked.
pub fn is_crash(line: &str) -> bool {
    line.contains(" got signal ") || line.contains("Sluice: internal error")
}

pub fn is_plugin_start(line: &str) -> bool {
    line.contains("Sluice: ") && line.contains("serves new connections")
}

pub fn is_server_start(line: &str) -> bool {
    line.contains(": ready for connections")
}
