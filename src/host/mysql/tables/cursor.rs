//! The callbacks through which the server reads a table.

use std::ffi::{CString, c_int, c_uint};

use super::API;
use super::api::*;
use crate::host::table::{Column, Table};
use crate::host::{guard, with_pool};

/// Only steers the optimizer.
const ESTIMATED_ROWS: u64 = 1000;

/// Lasts for one pass of one statement over a table, and holds no lock.
struct Cursor<T> {
    rows: Vec<T>,
    next: usize,
    current: usize,
    /// The current row's key. The server reads it, and writes it before a `seek`.
    position: u64,
}

pub fn share<T: Table>() -> Share {
    Share {
        next: next::<T>,
        start: start::<T>,
        seek: seek::<T>,
        index_functions: [0; 3],
        read_column: read_column::<T>,
        rewind: rewind::<T>,
        write_functions: [0; 5],
        open: open::<T>,
        close: close::<T>,
        name: T::NAME.as_ptr(),
        name_length: T::NAME.count_bytes() as c_uint,
        columns: CString::new(T::definition()).unwrap_or_default().into_raw(),
        position_length: size_of::<u64>() as c_uint,
        access: READ_ONLY,
        truncate: 0,
        estimate_rows,
    }
}

extern "C" fn estimate_rows() -> u64 {
    ESTIMATED_ROWS
}

unsafe extern "C" fn open<T: Table>(position: *mut *mut u64) -> Handle {
    let cursor = Box::into_raw(Box::new(Cursor {
        rows: with_pool(|pool| T::rows(pool)).unwrap_or_default(),
        next: 0,
        current: 0,
        position: 0,
    }));
    // SAFETY: the server passes a place for the address, and uses it only until `close`.
    unsafe { position.write(&raw mut (*cursor).position) };
    cursor.cast()
}

unsafe extern "C" fn close<T>(handle: Handle) {
    // SAFETY: the server closes each handle from `open` once.
    let cursor = unsafe { Box::from_raw(handle.cast::<Cursor<T>>()) };
    guard(|| drop(cursor));
}

/// # Safety
/// `handle` must be from `open::<T>`, and the server in one of its callbacks.
unsafe fn with_cursor<T>(handle: Handle, body: impl FnOnce(&mut Cursor<T>) -> c_int) -> c_int {
    // SAFETY: the caller's promise; one thread uses a handle at a time.
    let cursor = unsafe { &mut *handle.cast::<Cursor<T>>() };
    guard(|| body(cursor)).unwrap_or(INTERNAL_ERROR)
}

unsafe extern "C" fn start<T>(handle: Handle, _is_scan: bool) -> c_int {
    // SAFETY: a callback of the table that made the handle.
    unsafe { rewind::<T>(handle) };
    0
}

unsafe extern "C" fn rewind<T>(handle: Handle) {
    // SAFETY: as in `start`.
    unsafe { (*handle.cast::<Cursor<T>>()).next = 0 };
}

unsafe extern "C" fn next<T: Table>(handle: Handle) -> c_int {
    let advance = |cursor: &mut Cursor<T>| {
        let Some(row) = cursor.rows.get(cursor.next) else {
            return END_OF_FILE;
        };
        (cursor.current, cursor.position) = (cursor.next, row.key());
        cursor.next += 1;
        0
    };
    // SAFETY: as in `start`.
    unsafe { with_cursor(handle, advance) }
}

unsafe extern "C" fn seek<T: Table>(handle: Handle) -> c_int {
    let find = |cursor: &mut Cursor<T>| {
        let Ok(index) = cursor.rows.binary_search_by_key(&cursor.position, T::key) else {
            return RECORD_DELETED;
        };
        cursor.current = index;
        0
    };
    // SAFETY: as in `start`.
    unsafe { with_cursor(handle, find) }
}

unsafe extern "C" fn read_column<T: Table>(handle: Handle, field: Field, index: c_uint) -> c_int {
    let read = |cursor: &mut Cursor<T>| {
        let (row, column) = (
            cursor.rows.get(cursor.current),
            T::COLUMNS.get(index as usize),
        );
        let (Ok(api), Some(row), Some((_, column))) = (&*API, row, column) else {
            return INTERNAL_ERROR;
        };
        // SAFETY: the server made the field from this column's definition.
        unsafe { store(api, field, column, row) };
        0
    };
    // SAFETY: as in `start`.
    unsafe { with_cursor(handle, read) }
}

/// # Safety
/// `field` must be of the column's type.
unsafe fn store<T>(api: &Api, field: Field, column: &Column<T>, row: &T) {
    let number = |service: &NumberService, value: Option<u64>| {
        let (value, is_null) = (value.unwrap_or(0), value.is_none());
        // SAFETY: the caller's promise.
        unsafe { (service.set)(field, Unsigned { value, is_null }) }
    };
    // SAFETY: the caller's promise; the server copies the text.
    let text = |text: &str| unsafe {
        (api.texts.set_varchar)(field, text.as_ptr(), text.len() as c_uint);
    };
    match column {
        Column::Int(read) => number(api.ints, Some(read(row) as u64)),
        Column::IntOrNull(read) => number(api.ints, read(row).map(|value| value as u64)),
        Column::BigInt(read) => number(api.big_ints, Some(read(row))),
        Column::BigIntOrNull(read) => number(api.big_ints, read(row)),
        Column::Text(_, read) => text(read(row)),
        Column::TextOrNull(_, read) => text(read(row).unwrap_or("")),
    }
}
