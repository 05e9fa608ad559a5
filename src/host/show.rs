//! Declares `status::ALL` to a server.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use super::abi::*;
use super::{Thd, leak_list, with_pool};
use crate::status::{self, Reading};

/// MariaDB passes two more arguments, which a C function is free to ignore.
type Show = unsafe extern "C" fn(Thd, *mut MariaDbStatus, *mut c_void) -> c_int;

/// The server does not tell a function which variable it is asked for, so each needs its own.
macro_rules! shows {
    ($($index:literal)+) => { &[$(show::<$index>),+] };
}
const SHOWS: &[Show] = shows!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
    24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47
    48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67 68 69 70 71
    72 73 74 75 76 77 78 79
);
const _: () = assert!(status::ALL.len() <= SHOWS.len());

unsafe extern "C" fn show<const INDEX: usize>(
    _: Thd,
    out: *mut MariaDbStatus,
    buffer: *mut c_void,
) -> c_int {
    let reading = with_pool(|pool| status::ALL.get(INDEX).map(|status| (status.read)(pool)));
    // SAFETY: the server passes an entry to fill in and a scratch buffer of at least 1024 bytes.
    unsafe {
        ((*out).kind, (*out).value) = match reading.flatten().unwrap_or(Reading::Text(c"")) {
            Reading::Text(text) => (SHOW_CHAR, text.as_ptr().cast_mut().cast()),
            Reading::Number(number) => {
                buffer.cast::<u64>().write_unaligned(number);
                (SHOW_ULONGLONG, buffer)
            }
        };
    }
    0
}

pub const END: MariaDbStatus = MariaDbStatus {
    name: null(),
    value: null_mut(),
    kind: 0,
};

pub fn entries() -> impl Iterator<Item = MariaDbStatus> {
    status::ALL
        .iter()
        .zip(SHOWS)
        .map(|(status, &show)| MariaDbStatus {
            name: status.name.as_ptr(),
            value: show as *mut c_void,
            kind: SHOW_FUNC,
        })
}

pub fn mysql_list() -> *mut MySqlStatus {
    let widen = |MariaDbStatus { name, value, kind }| MySqlStatus {
        name,
        value,
        kind,
        scope: SHOW_SCOPE_GLOBAL,
    };
    leak_list(entries().map(widen), widen(END))
}
