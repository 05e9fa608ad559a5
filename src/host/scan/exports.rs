//! The SQL functions' entry points. They are spelled out because cbindgen expands no macro.
//! Only the server may call them, after the `CREATE FUNCTION` statements in `sql/`.

use std::ffi::{c_char, c_ulong};

use super::udf;
use crate::host::abi::{UdfArguments, UdfInit};
use crate::parallel::Aggregate;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_count_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { udf::init(Aggregate::Count, init, arguments, message) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_count(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    is_null: *mut u8,
    failed: *mut u8,
) -> i64 {
    // SAFETY: the server's calling convention.
    unsafe { udf::count(init, arguments, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_count_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { udf::deinit(init) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_sum_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { udf::init(Aggregate::Sum, init, arguments, message) }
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
    unsafe { udf::string(Aggregate::Sum, init, arguments, length, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_sum_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { udf::deinit(init) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_min_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { udf::init(Aggregate::Min, init, arguments, message) }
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
    unsafe { udf::string(Aggregate::Min, init, arguments, length, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_min_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { udf::deinit(init) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_max_init(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the server's calling convention.
    unsafe { udf::init(Aggregate::Max, init, arguments, message) }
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
    unsafe { udf::string(Aggregate::Max, init, arguments, length, is_null, failed) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn parallel_max_deinit(init: *mut UdfInit) {
    // SAFETY: the server's calling convention.
    unsafe { udf::deinit(init) }
}
