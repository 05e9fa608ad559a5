//! The structures of the servers' public plugin interface.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};
use std::ptr::{null, null_mut};

pub const MYSQL_INTERFACE_VERSION: c_int = 0x010B;
pub const MARIADB_INTERFACE_VERSION: c_int = 0x010F;
pub const DAEMON_PLUGIN: c_int = 3;
pub const SCHEMA_TABLE_PLUGIN: c_int = 4;
pub const LICENSE_GPL: c_int = 1;
pub const MATURITY_GAMMA: c_uint = 4;

pub const SHOW_ULONGLONG: c_int = 4;
pub const SHOW_CHAR: c_int = 5;
pub const SHOW_FUNC: c_int = 8;
pub const SHOW_SCOPE_GLOBAL: c_int = 1;

pub const VAR_BOOL: c_int = 0x1;
pub const VAR_INT: c_int = 0x2;
pub const VAR_STRING: c_int = 0x5;
pub const VAR_ENUM: c_int = 0x6;
pub const VAR_UNSIGNED: c_int = 0x80;
pub const VAR_THDLOCAL: c_int = 0x100;
pub const VAR_READONLY: c_int = 0x200;
pub const VAR_NOSYSVAR: c_int = 0x400;
pub const VAR_NOCMDOPT: c_int = 0x800;
pub const VAR_OPCMDARG: c_int = 0x2000;

pub const STRING_RESULT: c_int = 0;
pub const REAL_RESULT: c_int = 1;
pub const INT_RESULT: c_int = 2;
pub const DECIMAL_RESULT: c_int = 4;

/// Takes the server's record of the plugin; returns 0 for success.
pub type PluginHook = Option<unsafe extern "C" fn(plugin: *mut c_void) -> c_int>;

/// Gives the address of a session's value. The server fills it in.
pub type Resolver = Option<unsafe extern "C" fn(thd: *mut c_void, offset: c_int) -> *mut c_void>;

#[repr(C)]
pub struct MySqlPlugin {
    pub kind: c_int,
    pub info: *mut c_int,
    pub name: *const c_char,
    pub author: *const c_char,
    pub description: *const c_char,
    pub license: c_int,
    pub init: PluginHook,
    pub check_uninstall: PluginHook,
    pub deinit: PluginHook,
    pub version: c_uint,
    pub status_vars: *mut MySqlStatus,
    pub system_vars: *mut *mut VariableHeader,
    pub reserved: *mut c_void,
    pub flags: c_ulong,
}

impl MySqlPlugin {
    pub(crate) const END: Self = Self {
        kind: 0,
        info: null_mut(),
        name: null(),
        author: null(),
        description: null(),
        license: 0,
        init: None,
        check_uninstall: None,
        deinit: None,
        version: 0,
        status_vars: null_mut(),
        system_vars: null_mut(),
        reserved: null_mut(),
        flags: 0,
    };
}

#[repr(C)]
pub struct MariaDbPlugin {
    pub kind: c_int,
    pub info: *mut c_int,
    pub name: *const c_char,
    pub author: *const c_char,
    pub description: *const c_char,
    pub license: c_int,
    pub init: PluginHook,
    pub deinit: PluginHook,
    pub version: c_uint,
    pub status_vars: *mut MariaDbStatus,
    pub system_vars: *mut *mut VariableHeader,
    pub version_info: *const c_char,
    pub maturity: c_uint,
}

impl MariaDbPlugin {
    pub(crate) const END: Self = Self {
        kind: 0,
        info: null_mut(),
        name: null(),
        author: null(),
        description: null(),
        license: 0,
        init: None,
        deinit: None,
        version: 0,
        status_vars: null_mut(),
        system_vars: null_mut(),
        version_info: null(),
        maturity: 0,
    };
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct MariaDbStatus {
    pub name: *const c_char,
    pub value: *mut c_void,
    pub kind: c_int,
}

/// Begins as `MariaDbStatus` does.
#[repr(C)]
pub struct MySqlStatus {
    pub name: *const c_char,
    pub value: *mut c_void,
    pub kind: c_int,
    pub scope: c_int,
}

#[repr(C)]
pub struct VariableHeader {
    pub flags: c_int,
    pub name: *const c_char,
    pub comment: *const c_char,
    /// Null selects the server's own range check.
    pub check: *const c_void,
    /// Null selects a plain store.
    pub update: *const c_void,
}

#[repr(C)]
pub struct GlobalNumber {
    pub header: VariableHeader,
    pub value: *mut c_uint,
    pub default_value: c_uint,
    pub min: c_uint,
    pub max: c_uint,
    pub step: c_uint,
}

#[repr(C)]
pub struct GlobalFlag {
    pub header: VariableHeader,
    pub value: *mut bool,
    pub default_value: bool,
}

#[repr(C)]
pub struct GlobalChoice {
    pub header: VariableHeader,
    pub value: *mut c_ulong,
    pub default_value: c_ulong,
    pub choices: *mut Choices,
}

#[repr(C)]
pub struct GlobalText {
    pub header: VariableHeader,
    pub value: *mut *mut c_char,
    pub default_value: *const c_char,
}

/// The start of the right-hand side of a SET.
#[repr(C)]
pub struct Assigned {
    pub kind: *const c_void,
    /// Returns null for NULL, and may use the buffer, whose length it takes and then replaces.
    pub text: unsafe extern "C" fn(
        value: *mut Assigned,
        buffer: *mut c_char,
        length: *mut c_int,
    ) -> *const c_char,
}

#[repr(C)]
pub struct SessionNumber {
    pub header: VariableHeader,
    pub offset: c_int,
    pub default_value: c_uint,
    pub min: c_uint,
    pub max: c_uint,
    pub step: c_uint,
    pub resolve: Resolver,
}

#[repr(C)]
pub struct SessionChoice {
    pub header: VariableHeader,
    pub offset: c_int,
    pub default_value: c_ulong,
    pub resolve: Resolver,
    pub choices: *mut Choices,
}

#[repr(C)]
pub struct Choices {
    /// MariaDB reads the low half only.
    pub count: usize,
    pub name: *const c_char,
    pub names: *mut *const c_char,
    pub lengths: *mut c_uint,
}

/// `Choices` as MariaDB 11.8 reads it. The other servers stop short of the rest.
#[repr(C)]
pub struct LongChoices {
    pub choices: Choices,
    /// The choices that `--help` leaves out, or null.
    pub hidden: *const c_int,
}

/// What a loadable function tells the server about its result.
#[repr(C)]
pub struct UdfInit {
    pub maybe_null: bool,
    pub decimals: c_uint,
    pub max_length: c_ulong,
    pub state: *mut c_void,
    pub is_constant: bool,
    pub extension: *mut c_void,
}

#[repr(C)]
pub struct UdfArguments {
    pub count: c_uint,
    /// A function's `init` may change these, and the server then converts.
    pub kinds: *mut c_int,
    /// Null for NULL.
    pub values: *mut *mut c_char,
    pub lengths: *mut c_ulong,
    pub maybe_null: *mut c_char,
    pub names: *mut *const c_char,
    pub name_lengths: *mut c_ulong,
    pub extension: *mut c_void,
}
