//! The servers' error codes.

pub const TOO_MANY_CONNECTIONS: u16 = 1040;
pub const ACCESS_DENIED: u16 = 1045;
pub const PARSE_ERROR: u16 = 1064;
pub const CANNOT_INITIALISE_PLUGIN: u16 = 1123;
pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub const DEADLOCK: u16 = 1213;
pub const QUERY_INTERRUPTED: u16 = 1317;
pub const STACK_OVERRUN: u16 = 1436;
pub const MARIADB_STATEMENT_TIMEOUT: u16 = 1969;
pub const MYSQL_STATEMENT_TIMEOUT: u16 = 3024;
pub const MYSQL_CLIENT_INACTIVE: u16 = 4031;
