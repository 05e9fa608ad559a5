//! Errors, as the caller's client will get them.

/// The same numbers on both servers.
pub mod codes {
    pub const NODE_NOT_READY: u32 = 1047;
    pub const INTERNAL: u32 = 1105;
    pub const CANNOT_CREATE_THREAD: u32 = 1135;
    pub const IN_TRANSACTION: u32 = 1192;
    pub const LOCK_WAIT_TIMEOUT: u32 = 1205;
    pub const WRONG_ARGUMENTS: u32 = 1210;
    pub const NOT_SUPPORTED: u32 = 1235;
    pub const INTERRUPTED: u32 = 1317;
    pub const NOT_A_BASE_TABLE: u32 = 1347;
    pub const PLUGIN_NOT_LOADED: u32 = 1524;
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: u32,
    pub message: String,
}

impl Error {
    /// One of our own. The server's are passed on unchanged.
    pub fn new(code: u32, reason: impl std::fmt::Display) -> Self {
        let message = format!("Parallel read: {reason}");
        Self { code, message }
    }

    pub fn internal(reason: impl std::fmt::Display) -> Self {
        Self::new(codes::INTERNAL, reason)
    }

    pub fn argument(reason: impl std::fmt::Display) -> Self {
        Self::new(codes::WRONG_ARGUMENTS, reason)
    }

    pub fn unsupported(reason: impl std::fmt::Display) -> Self {
        Self::new(codes::NOT_SUPPORTED, reason)
    }

    pub fn interrupted(code: u32) -> Self {
        let message = "Query execution was interrupted".into();
        Self { code, message }
    }
}
