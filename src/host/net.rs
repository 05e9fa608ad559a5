//! The public `NET` inside a THD, and the hooks that the server calls around a packet's header.

use std::ffi::{c_char, c_int, c_void};

use super::{Thd, leak};

pub type Net = *mut c_void;
pub type Before = unsafe extern "C-unwind" fn(Net, Thd, length: usize);
pub type After = unsafe extern "C-unwind" fn(Net, Thd, length: usize, has_failed: bool);

/// Offsets that both families share: the buffer, the socket, the bytes unpacked but not yet read,
/// where the next ones go, the number of the next packet, and a flag.
pub const NET_BUFFER: usize = 0x08;
pub const NET_SOCKET: usize = 0x28;
pub const NET_UNREAD: usize = 0x30;
pub const NET_WRITE_POSITION: usize = 0x48;
pub const NET_SEQUENCE: usize = 0x60;
pub const NET_READING: usize = 0x80;

pub const COM_QUERY: c_int = 3;

/// The start of the public `NET_SERVER`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Hooks {
    pub before: Option<Before>,
    pub after: Option<After>,
    pub thd: Thd,
}

/// The public `PSI_stage_info`. MariaDB's ends before the documentation.
#[repr(C)]
pub struct Stage {
    key: u32,
    name: *const c_char,
    flags: u32,
    documentation: *const c_char,
}

// SAFETY: only its registration changes it.
unsafe impl Sync for Stage {}

pub type RegisterStages = unsafe extern "C" fn(category: *const c_char, &*mut Stage, count: c_int);

impl Stage {
    /// # Safety
    /// `register` must be performance_schema's.
    pub unsafe fn waiting(register: RegisterStages) -> &'static Self {
        let stage = leak(Self {
            key: 0,
            name: c"waiting in thread pool".as_ptr(),
            flags: 0,
            documentation: c"".as_ptr(),
        });
        // SAFETY: the caller's promise. It stores the key, or does nothing.
        unsafe {
            register(super::NAME.as_ptr(), &stage, 1);
            &*stage
        }
    }
}
