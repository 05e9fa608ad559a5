//! Takes a list of users from the server. We own its text, since the two families disagree on
//! who copies and frees a string that has an update function.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::{Assigned, GlobalText, VariableHeader};
use super::log::{self, Level};
use super::symbols::symbols;
use super::{Thd, guard};
use crate::settings::{self, Value};
use crate::users::{self, MAX_BYTES, UserList};

const ER_WRONG_VALUE_FOR_VAR: u32 = 1231;

symbols! {
    pub struct Api {
        /// The copy lasts as long as the statement.
        copy: unsafe extern "C" fn(Thd, *const c_char, usize) -> *const c_char
            = c"thd_strmake" | c"_Z11thd_strmakeP3THDPKcm",
    }
}

pub fn declare(header: VariableHeader, list: &'static UserList) -> GlobalText {
    GlobalText {
        header: VariableHeader {
            check: check as *const c_void,
            update: update as *const c_void,
            ..header
        },
        value: list.text.as_ptr(),
        default_value: c"".as_ptr(),
    }
}

/// Call from the plugin's `init`: the server stores an option's value without `check` or `update`.
pub fn adopt_options() -> Result<(), String> {
    Api::resolve()?;
    for (name, list) in lists() {
        // SAFETY: the server has stored the default or the option, which lasts until `init` returns.
        let mut text = unsafe { text_at(list.text.load(Relaxed)) };
        if text.count_bytes() > MAX_BYTES {
            let name = name.to_string_lossy();
            log::write(
                Level::Warning,
                &format!("thread_pool_{name} is ignored: it is longer than {MAX_BYTES} bytes"),
            );
            text = c"";
        }
        store(name, list, text);
    }
    Ok(())
}

/// An item that is not an account is no error: earlier releases took any text.
fn store(name: &CStr, list: &UserList, text: &CStr) {
    for complaint in users::complaints(text.to_bytes()) {
        let name = name.to_string_lossy();
        log::write(Level::Warning, &format!("thread_pool_{name}: {complaint}"));
    }
    list.set(text.into());
}

fn lists() -> impl Iterator<Item = (&'static CStr, &'static UserList)> {
    settings::ALL
        .iter()
        .filter_map(|setting| match setting.value {
            Value::Users(list) => Some((setting.name, list)),
            _ => None,
        })
}

/// # Safety
/// `text` must be null, or a C string that lasts for `'a`.
unsafe fn text_at<'a>(text: *const c_char) -> &'a CStr {
    if text.is_null() {
        c""
    } else {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(text) }
    }
}

/// Non-zero gives the client the server's own error for a wrong value.
unsafe extern "C" fn check(
    thd: Thd,
    _: *mut c_void,
    checked: *mut *const c_char,
    value: *mut Assigned,
) -> c_int {
    let mut buffer = [0; 128];
    let mut length = buffer.len() as c_int;
    // SAFETY: the server's arguments, used as its own check for strings uses them. Evaluating the
    // value runs SQL, so it stays outside `guard`.
    unsafe {
        *checked = null();
        let text = ((*value).text)(value, buffer.as_mut_ptr(), &mut length);
        if text.is_null() {
            return 0;
        }
        let bytes = std::slice::from_raw_parts(text.cast::<u8>(), length as usize);
        if bytes.len() <= MAX_BYTES
            && !bytes.contains(&0)
            && let Some(Ok(api)) = guard(Api::resolve)
        {
            *checked = (api.copy)(thd, text, bytes.len());
            for complaint in guard(|| users::complaints(bytes)).unwrap_or_default() {
                log::warn_client(thd, ER_WRONG_VALUE_FOR_VAR, complaint);
            }
        }
        c_int::from((*checked).is_null())
    }
}

/// The server holds the lock under which it reads global variables.
unsafe extern "C" fn update(
    _: Thd,
    _: *mut c_void,
    variable: *mut *mut c_char,
    checked: *const *const c_char,
) {
    guard(|| {
        if let Some((name, list)) = lists().find(|(_, list)| list.text.as_ptr() == variable) {
            // SAFETY: what `check` stored, or the default.
            store(name, list, unsafe { text_at(*checked) });
        }
    });
}
