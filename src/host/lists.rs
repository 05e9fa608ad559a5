//! Takes a list of users or of caps from the server. We own its text, since the two families disagree on
//! who copies and frees a string that has an update function.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::abi::{Assigned, GlobalText, VariableHeader};
use super::log::{self, Level};
use super::symbols::symbols;
use super::{Thd, guard, with_pool};
use crate::limits;
use crate::settings::{self, List, Value};
use crate::users::{self, MAX_BYTES};

const ER_WRONG_VALUE_FOR_VAR: u32 = 1231;
/// The server does not tell `check` which variable it is called for, so each syntax has its own.
static KINDS: [List; 3] = [
    List::Users(&users::HIGH),
    List::Limits(&limits::USERS),
    List::Limits(&limits::SHAPES),
];

symbols! {
    pub struct Api {
        /// The copy lasts as long as the statement.
        copy: unsafe extern "C" fn(Thd, *const c_char, usize) -> *const c_char
            = c"thd_strmake" | c"_Z11thd_strmakeP3THDPKcm",
    }
}

fn variable_of(list: List) -> &'static AtomicPtr<c_char> {
    match list {
        List::Users(list) => &list.text,
        List::Limits(list) => &list.text,
    }
}

pub fn declare(header: VariableHeader, list: List) -> GlobalText {
    let check = match list {
        List::Users(_) => check::<0> as *const c_void,
        List::Limits(list) if std::ptr::eq(list, &limits::USERS) => check::<1> as *const c_void,
        List::Limits(_) => check::<2> as *const c_void,
    };
    GlobalText {
        header: VariableHeader {
            check,
            update: update as *const c_void,
            ..header
        },
        value: variable_of(list).as_ptr(),
        default_value: c"".as_ptr(),
    }
}

/// The warnings about a text, or why it cannot be taken. In a list of users an item that is not an
/// account is no error: earlier releases took any text.
fn judge(list: List, text: &[u8]) -> Result<Vec<String>, String> {
    match list {
        _ if text.len() > MAX_BYTES => Err(format!("it is longer than {MAX_BYTES} bytes")),
        _ if text.contains(&0) => Err("it has a zero byte".into()),
        List::Users(_) => Ok(users::complaints(text)),
        List::Limits(list) => list.parse(text).map(|_| Vec::new()),
    }
}

/// Call from the plugin's `init`: the server stores an option's value without `check` or `update`.
pub fn adopt_options() -> Result<(), String> {
    Api::resolve()?;
    for (name, list) in lists() {
        // SAFETY: the server has stored the default or the option, which lasts until `init` returns.
        store(name, list, unsafe {
            text_at(variable_of(list).load(Relaxed))
        });
    }
    Ok(())
}

fn store(name: &CStr, list: List, mut text: &CStr) {
    let name = name.to_string_lossy();
    let warn = |line| log::write(Level::Warning, &format!("thread_pool_{name}{line}"));
    match judge(list, text.to_bytes()) {
        Ok(complaints) => complaints.iter().for_each(|it| warn(format!(": {it}"))),
        Err(reason) => {
            warn(format!(" is ignored: {reason}"));
            text = c"";
        }
    }
    match list {
        List::Users(list) => list.set(text.into()),
        List::Limits(list) => list.set(text.into()),
    }
}

fn lists() -> impl Iterator<Item = (&'static CStr, List)> {
    settings::ALL
        .iter()
        .filter_map(|setting| match setting.value {
            Value::List(list) => Some((setting.name, list)),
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

/// Non-zero fails the SET.
unsafe extern "C" fn check<const KIND: usize>(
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
        match guard(|| Ok((judge(KINDS[KIND], bytes)?, Api::resolve()?))) {
            Some(Ok((complaints, api))) => {
                *checked = (api.copy)(thd, text, bytes.len());
                for complaint in complaints {
                    log::warn_client(thd, ER_WRONG_VALUE_FOR_VAR, complaint);
                }
            }
            Some(Err::<_, String>(reason)) => {
                log::raise(
                    ER_WRONG_VALUE_FOR_VAR,
                    format!("The list is not changed: {reason}"),
                );
            }
            None => {}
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
        if let Some((name, list)) =
            lists().find(|(_, list)| variable_of(*list).as_ptr() == variable)
        {
            // SAFETY: what `check` stored, or the default.
            store(name, list, unsafe { text_at(*checked) });
            if matches!(list, List::Limits(_)) {
                with_pool(|pool| pool.set_limits(limits::current()));
            }
        }
    });
}
