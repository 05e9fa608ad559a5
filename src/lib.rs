//! Sluice, a thread pool plugin for MySQL and MariaDB.
//!
//! Each server reads its own three of these exports and ignores the rest. The library's only
//! others are the SQL functions in `host/scan/exports.rs`.
#![allow(non_upper_case_globals)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Sluice needs 64-bit Linux");

pub mod host;
mod limits;
mod os;
mod parallel;
mod pool;
mod settings;
mod shape;
mod status;
mod users;

use std::ffi::c_int;

use host::abi::{MARIADB_INTERFACE_VERSION, MYSQL_INTERFACE_VERSION, MariaDbPlugin, MySqlPlugin};

/// 0, which every server refuses, unless the declarations are filled in.
#[unsafe(no_mangle)]
pub static mut _mysql_plugin_interface_version_: c_int = 0;

#[unsafe(no_mangle)]
pub static _mysql_sizeof_struct_st_plugin_: c_int = size_of::<MySqlPlugin>() as c_int;

/// Filled in when the library is loaded. The empty entry ends the list.
#[unsafe(no_mangle)]
pub static mut _mysql_plugin_declarations_: [MySqlPlugin; 2] = [MySqlPlugin::END; 2];

/// 0, which every server refuses, unless the declarations are filled in.
#[unsafe(no_mangle)]
pub static mut _maria_plugin_interface_version_: c_int = 0;

#[unsafe(no_mangle)]
pub static _maria_sizeof_struct_st_plugin_: c_int = size_of::<MariaDbPlugin>() as c_int;

/// Filled in when the library is loaded. The empty entry ends the list.
#[unsafe(no_mangle)]
pub static mut _maria_plugin_declarations_: [MariaDbPlugin; 5] = [MariaDbPlugin::END; 5];

/// A declaration must carry the exact version of the running server, so it cannot be a constant.
#[used]
#[unsafe(link_section = ".init_array")]
static DECLARE_ON_LOAD: extern "C" fn() = declare;

extern "C" fn declare() {
    host::guard(|| {
        // SAFETY: the loader runs this once, before the server can look the symbols up.
        unsafe {
            if let Some(declaration) = host::mysql::declaration() {
                _mysql_plugin_declarations_[0] = declaration;
                _mysql_plugin_interface_version_ = MYSQL_INTERFACE_VERSION;
            }
            if let Some(declarations) = host::mariadb::declarations() {
                _maria_plugin_declarations_ = declarations;
                _maria_plugin_interface_version_ = MARIADB_INTERFACE_VERSION;
            }
        }
    });
}
