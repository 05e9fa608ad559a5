//! Writes to either server's error log. It needs no set-up, so that a refusal can use it.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Thd;
use super::symbols::lookup;

pub const ER_UNKNOWN_ERROR: c_uint = 1105;
const ER_CANT_INITIALIZE_UDF: c_uint = 1123;

#[derive(Clone, Copy)]
pub enum Level {
    Error = 0,
    Warning = 1,
    Note = 2,
}

/// MySQL reads only the name at the start of its record of a plugin, and the real one is gone
/// after UNINSTALL.
#[repr(C)]
struct PluginName(*const c_char, usize);

type MySqlLog = unsafe extern "C" fn(*const *const PluginName, c_int, *const c_char, ...) -> c_int;
type MariaDbLog = unsafe extern "C" fn(*const c_char, ...);
type PushWarning = unsafe extern "C" fn(Thd, level: c_int, code: c_uint, *const c_char);
type RaiseError = unsafe extern "C" fn(c_uint, *const c_char, usize, ...);

fn c_string(text: String) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

pub fn write(level: Level, message: &str) {
    let text = c_string(format!("Sluice: {message}"));
    let mariadb_name: &CStr = match level {
        Level::Error => c"_Z15sql_print_errorPKcz",
        Level::Warning => c"_Z17sql_print_warningPKcz",
        Level::Note => c"_Z21sql_print_informationPKcz",
    };
    let plugin = PluginName(super::NAME.as_ptr(), super::NAME.count_bytes());
    // SAFETY: the types are those of the mangled names, and each format takes one C string.
    unsafe {
        if let Some(log) = lookup::<MySqlLog>(c"_Z21my_plugin_log_messagePPv16plugin_log_levelPKcz")
        {
            log(
                &(&raw const plugin),
                level as c_int,
                c"%s".as_ptr(),
                text.as_ptr(),
            );
        } else if let Some(log) = lookup::<MariaDbLog>(mariadb_name) {
            log(c"%s".as_ptr(), text.as_ptr());
        } else {
            eprintln!("Sluice: {message}");
        }
    }
}

/// A note that MySQL prints at its default verbosity too.
pub fn announce(message: &str) {
    const ERROR_LOG: c_int = 1;
    const PRIORITY: c_int = 1 << 16;
    const FORMAT: c_int = 1 << 19;
    const SYSTEM: i64 = 0;
    let text = c_string(format!("Sluice: {message}"));
    // SAFETY: it takes pairs of a key and a value, of which a format is the last.
    unsafe {
        match lookup::<unsafe extern "C" fn(c_int, ...) -> c_int>(c"_Z11log_messageiz") {
            Some(log) => {
                _ = log(
                    ERROR_LOG,
                    PRIORITY,
                    SYSTEM,
                    FORMAT,
                    c"%s".as_ptr(),
                    text.as_ptr(),
                )
            }
            None => write(Level::Note, message),
        }
    }
}

/// Logs a warning, and adds it to those of the INSTALL or UNINSTALL that this thread runs.
pub fn warn_installer(message: &str) {
    write(Level::Warning, message);
    // SAFETY: both return the calling thread's THD, or null.
    unsafe {
        let current = [c"_Z19thd_get_current_thdv", c"_current_thd"]
            .into_iter()
            .find_map(|name| lookup::<unsafe extern "C" fn() -> Thd>(name));
        if let Some(thd) = current.map(|it| it()).filter(|thd| !thd.is_null()) {
            warn_client(thd, ER_UNKNOWN_ERROR, format!("Sluice: {message}"));
        }
    }
}

/// Gives the client that runs INSTALL the reason, under the error code that it would get anyway.
pub fn tell_installer(reason: &str) {
    // SAFETY: on both servers the flag's first byte is set once it has started.
    let has_started = unsafe { lookup::<&AtomicBool>(c"mysqld_server_started") };
    if has_started.is_some_and(|it| it.load(Relaxed)) {
        let message = format!("Can't initialize function 'thread_pool'; {reason}");
        raise(ER_CANT_INITIALIZE_UDF, message);
    }
}

/// Adds to what SHOW WARNINGS says of a statement.
///
/// # Safety
/// The calling thread must be running a statement of this THD.
pub unsafe fn warn_client(thd: Thd, code: c_uint, message: String) {
    const WARNING: c_int = 1;
    let names = [
        c"_Z12push_warningP3THDN13Sql_condition19enum_severity_levelEjPKc",
        c"_Z12push_warningP3THDN21Sql_state_errno_level18enum_warning_levelEjPKc",
    ];
    // SAFETY: the type is that of the mangled names, and the server copies the text.
    unsafe {
        if let Some(push) = names
            .into_iter()
            .find_map(|name| lookup::<PushWarning>(name))
        {
            push(thd, WARNING, code, c_string(message).as_ptr());
        }
    }
}

/// Fails the statement that the calling thread is running.
pub fn raise(code: c_uint, message: String) {
    let text = c_string(message);
    // SAFETY: the type is that of both servers, and the format takes one C string.
    unsafe {
        let raise = [c"_Z15my_printf_errorjPKciz", c"my_printf_error"]
            .into_iter()
            .find_map(|name| lookup::<RaiseError>(name));
        if let Some(raise) = raise {
            raise(code, c"%s".as_ptr(), 0, text.as_ptr());
        }
    }
}
