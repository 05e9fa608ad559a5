//! Sluice, a thread pool plugin for MySQL and MariaDB.
//!
//! Each server reads its own three of these exports and ignores the rest. The library's only
//! others are the SQL functions in `host/scan/exports.rs`, and `host/handover.rs`.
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

use std::ffi::{c_int, c_void};

use host::abi::{MARIADB_INTERFACE_VERSION, MYSQL_INTERFACE_VERSION, MariaDbPlugin, MySqlPlugin};

/// 0, which every server refuses, unless the declarations are filled in.
#[unsafe(no_mangle)]
pub static mut _mysql_plugin_interface_version_: c_int = 0;

#[unsafe(no_mangle)]
pub static _mysql_sizeof_struct_st_plugin_: c_int = size_of::<MySqlPlugin>() as c_int;

/// Filled in when the library is loaded, and again by a later release, for which it has room.
/// An empty entry ends the list.
#[unsafe(no_mangle)]
pub static mut _mysql_plugin_declarations_: [MySqlPlugin; 16] = [MySqlPlugin::END; _];

/// 0, which every server refuses, unless the declarations are filled in.
#[unsafe(no_mangle)]
pub static mut _maria_plugin_interface_version_: c_int = 0;

#[unsafe(no_mangle)]
pub static _maria_sizeof_struct_st_plugin_: c_int = size_of::<MariaDbPlugin>() as c_int;

/// As for MySQL's.
#[unsafe(no_mangle)]
pub static mut _maria_plugin_declarations_: [MariaDbPlugin; 16] = [MariaDbPlugin::END; _];

/// A declaration must carry the exact version of the running server, so it cannot be a constant.
#[used]
#[unsafe(link_section = ".init_array")]
static DECLARE_ON_LOAD: extern "C" fn() = declare;

extern "C" fn declare() {
    // SAFETY: the loader runs this once, before the server can look the symbols up.
    host::guard(|| unsafe {
        let (list, room) = exported_declarations();
        match (declare_in(list, room), host::is_mariadb()) {
            (true, true) => _maria_plugin_interface_version_ = MARIADB_INTERFACE_VERSION,
            (true, false) => _mysql_plugin_interface_version_ = MYSQL_INTERFACE_VERSION,
            (false, _) => {}
        }
    });
}

/// The running family's list, and its room before the last entry.
fn exported_declarations() -> (*mut c_void, usize) {
    fn parts<T, const LENGTH: usize>(list: *mut [T; LENGTH]) -> (*mut c_void, usize) {
        (list.cast(), LENGTH - 1)
    }
    match host::is_mariadb() {
        true => parts(&raw mut _maria_plugin_declarations_),
        false => parts(&raw mut _mysql_plugin_declarations_),
    }
}

/// # Safety
/// `list` must have room for so many of the running family's declarations.
unsafe fn declare_in(list: *mut c_void, room: usize) -> bool {
    unsafe fn write<T>(plugins: impl IntoIterator<Item = T>, list: *mut c_void, room: usize) {
        for (index, plugin) in plugins.into_iter().take(room).enumerate() {
            // SAFETY: the caller's promise.
            unsafe { list.cast::<T>().add(index).write(plugin) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match host::is_mariadb() {
            true => host::mariadb::declarations().map(|it| write(it, list, room)),
            false => host::mysql::declaration().map(|it| write([it], list, room)),
        }
    }
    .is_some()
}
