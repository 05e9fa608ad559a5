//! The calling thread's `errno`.

use std::ffi::c_int;

pub fn set_errno(value: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = value };
}
