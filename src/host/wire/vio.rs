//! The server's object for a socket. It reads and writes through pointers that it keeps in that
//! object, which we find by their values.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicUsize, Ordering::Relaxed};

use crate::host::symbols::lookup;

pub type Vio = *mut c_void;
/// These two return the bytes moved, or -1.
pub type Read = unsafe extern "C" fn(Vio, *mut u8, usize) -> isize;
pub type Write = unsafe extern "C" fn(Vio, *const u8, usize) -> isize;
pub type Close = unsafe extern "C" fn(Vio) -> c_int;

/// The word that points to the socket's instrument in performance_schema.
const INSTRUMENT: usize = 1;
/// Limits in words. Every known build has the first pointer sooner, and the others after it.
const MOST_BEFORE_POINTERS: usize = 128;
const MOST_POINTERS: usize = 16;

/// What differs between the families.
pub struct Dialect {
    pub errno: &'static CStr,
    pub read: &'static CStr,
    pub write: &'static CStr,
    /// If the server can close the socket without returning to us first.
    pub close: Option<&'static CStr>,
    /// The offset of the flag in the socket's instrument.
    pub is_instrument_enabled: usize,
}

#[derive(Clone, Copy)]
pub struct Functions {
    pub read: Read,
    pub write: Write,
    pub close: Option<Close>,
}

/// The server's functions for a socket without TLS.
pub struct Plain {
    pub functions: Functions,
    /// Every kind of socket has this one, just before its `read` and `write`.
    errno: usize,
    is_instrument_enabled: usize,
}

impl Plain {
    pub fn resolve(dialect: &Dialect) -> Option<Self> {
        // SAFETY: both families declare them so.
        unsafe {
            let close = match dialect.close {
                Some(name) => Some(lookup(name)?),
                None => None,
            };
            Some(Self {
                functions: Functions {
                    read: lookup(dialect.read)?,
                    write: lookup(dialect.write)?,
                    close,
                },
                errno: lookup(dialect.errno)?,
                is_instrument_enabled: dialect.is_instrument_enabled,
            })
        }
    }
}

/// A socket without TLS, and the words in it that point to its functions.
pub struct PlainVio {
    pub vio: Vio,
    pub plain: &'static Plain,
    read: usize,
    close: Option<usize>,
}

// SAFETY: it is used only by the owner of its session.
unsafe impl Send for PlainVio {}
// SAFETY: as above.
unsafe impl Sync for PlainVio {}

impl PlainVio {
    /// # Safety
    /// `vio` must be a logged-in session's, and outlive every use of the result.
    pub unsafe fn of(vio: Vio, plain: &'static Plain) -> Option<Self> {
        // SAFETY: each search stops at a pointer that the object has.
        let is = |index, value| unsafe { word(vio, index) }.load(Relaxed) == value;
        let functions = plain.functions;
        let read = 1 + (0..MOST_BEFORE_POINTERS).find(|&index| is(index, plain.errno))?;
        if !is(read, functions.read as usize) || !is(read + 1, functions.write as usize) {
            return None;
        }
        let close = match functions.close {
            Some(close) => Some((read..read + MOST_POINTERS).find(|&it| is(it, close as usize))?),
            None => None,
        };
        Some(Self {
            vio,
            plain,
            read,
            close,
        })
    }

    pub fn point_to(&self, functions: Functions) {
        // SAFETY: words that `of` has found. Other threads only read them.
        let set = |index, value| unsafe { word(self.vio, index) }.store(value, Relaxed);
        set(self.read, functions.read as usize);
        set(self.read + 1, functions.write as usize);
        if let Some((index, close)) = self.close.zip(functions.close) {
            set(index, close as usize);
        }
    }

    /// Galera closes other sessions' sockets, and the number may then be another client's.
    pub fn has_socket(&self, socket: RawFd) -> bool {
        // SAFETY: the object starts with its descriptor.
        unsafe { AtomicI32::from_ptr(self.vio.cast()) }.load(Relaxed) == socket
    }

    /// Whether performance_schema counts this socket's reads and writes, and so would miss ours.
    pub fn is_instrumented(&self) -> bool {
        // SAFETY: the instrument is null or lasts as long as the socket is open.
        unsafe {
            let instrument = word(self.vio, INSTRUMENT).load(Relaxed);
            let flag = (instrument + self.plain.is_instrument_enabled) as *mut u8;
            instrument != 0 && AtomicU8::from_ptr(flag).load(Relaxed) != 0
        }
    }
}

/// # Safety
/// The word must lie inside the object.
unsafe fn word<'a>(vio: Vio, index: usize) -> &'a AtomicUsize {
    // SAFETY: the caller's promise.
    unsafe { AtomicUsize::from_ptr(vio.cast::<usize>().add(index)) }
}
