//! The SQL functions' entry points. They are spelled out because cbindgen expands no macro.
//! Only the server may call them, after the `CREATE FUNCTION` statements in `sql/`.
//! It keeps calling the copy of the library that it opened first, so these pass each call on.

use std::ffi::{c_char, c_ulong};

use super::udf::{COUNT, MAX, MIN, SUM, maker};
use crate::host::abi::{UdfArguments, UdfInit};
use crate::host::handover::latest;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_count_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { (latest().function_init)(COUNT, init, arguments, message) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_count(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    is_null: *mut u8,
    failed: *mut u8,
) -> i64 {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_count)(init, arguments, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_count_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_deinit)(init) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_sum_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { (latest().function_init)(SUM, init, arguments, message) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_sum(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    _buffer: *mut c_char,
    length: *mut c_ulong,
    is_null: *mut u8,
    failed: *mut u8,
) -> *const c_char {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_string)(SUM, init, arguments, length, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_sum_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_deinit)(init) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_min_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { (latest().function_init)(MIN, init, arguments, message) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_min(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    _buffer: *mut c_char,
    length: *mut c_ulong,
    is_null: *mut u8,
    failed: *mut u8,
) -> *const c_char {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_string)(MIN, init, arguments, length, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_min_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_deinit)(init) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_max_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { (latest().function_init)(MAX, init, arguments, message) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_max(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    _buffer: *mut c_char,
    length: *mut c_ulong,
    is_null: *mut u8,
    failed: *mut u8,
) -> *const c_char {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_string)(MAX, init, arguments, length, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_max_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { (maker(init).function_deinit)(init) }
}
