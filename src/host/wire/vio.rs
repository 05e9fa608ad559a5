//! The server's object for a socket. It reads and writes through pointers that it keeps in that
//! object, which we find by their values.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicUsize, Ordering::Relaxed};

use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::Stuck;
use super::tls::Tls;
use crate::host::symbols::{address, lookup};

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
    pub plain: Names,
    pub tls: Names,
    /// The offset of the flag in the socket's instrument.
    pub is_instrument_enabled: usize,
    /// The word that points to the TLS library's object is at most this far after `read`.
    pub tls_object_within: usize,
}

pub struct Names {
    pub read: &'static CStr,
    pub write: &'static CStr,
    /// If the server can close the socket without returning to us first.
    pub close: Option<&'static CStr>,
}

#[derive(Clone, Copy)]
pub struct Functions {
    pub read: Read,
    pub write: Write,
    pub close: Option<Close>,
}

impl Functions {
    fn resolve(names: &Names) -> Option<Self> {
        // SAFETY: both families declare them so.
        unsafe {
            let close = match names.close {
                Some(name) => Some(lookup(name)?),
                None => None,
            };
            Some(Self {
                read: lookup(names.read)?,
                write: lookup(names.write)?,
                close,
            })
        }
    }
}

/// The server's own functions for sockets.
pub struct Originals {
    dialect: &'static Dialect,
    /// Every kind of socket has this one, just before its `read` and `write`.
    errno: usize,
    plain: Functions,
    tls: Option<Functions>,
}

impl Originals {
    pub fn resolve(dialect: &'static Dialect) -> Option<Self> {
        Some(Self {
            dialect,
            errno: address(dialect.errno)?.addr().get(),
            plain: Functions::resolve(&dialect.plain)?,
            tls: Functions::resolve(&dialect.tls),
        })
    }

    pub fn of_kind(&self, is_tls: bool) -> Option<Functions> {
        if is_tls { self.tls } else { Some(self.plain) }
    }
}

/// A session's socket, and the words in it that point to its functions.
pub struct Socket {
    pub vio: Vio,
    pub original: Functions,
    dialect: &'static Dialect,
    read: usize,
    close: Option<usize>,
    tls: Option<Tls>,
}

// SAFETY: it is used only by the owner of its session.
unsafe impl Send for Socket {}
// SAFETY: as above.
unsafe impl Sync for Socket {}

impl Socket {
    /// # Safety
    /// `vio` must be that of a session that this thread has just logged in, and outlive every use
    /// of the result.
    pub unsafe fn of(vio: Vio, originals: &Originals) -> Option<Self> {
        let Originals { dialect, errno, .. } = *originals;
        // SAFETY: each search stops at a pointer that the object has.
        let is = |index, value| unsafe { word(vio, index) }.load(Relaxed) == value;
        let read = 1 + (0..MOST_BEFORE_POINTERS).find(|&index| is(index, errno))?;
        let is_tls = !is(read, originals.plain.read as usize);
        let original = originals.of_kind(is_tls)?;
        if !is(read, original.read as usize) || !is(read + 1, original.write as usize) {
            return None;
        }
        let find = |value, within| (read..=read + within).find(|&index| is(index, value));
        let close = match original.close {
            Some(close) => Some(find(close as usize, MOST_POINTERS)?),
            None => None,
        };
        let tls = if is_tls {
            let is_in_vio = |ssl| find(ssl, dialect.tls_object_within).is_some();
            // SAFETY: the `Vio` owns that object.
            Some(unsafe { Tls::of_this_login(is_in_vio) }?)
        } else {
            None
        };
        Some(Self {
            vio,
            original,
            dialect,
            read,
            close,
            tls,
        })
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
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

    /// Never waits. Also returns how much it took off the socket.
    pub fn receive<'a>(
        &self,
        descriptor: RawFd,
        space: &'a mut [MaybeUninit<u8>],
    ) -> Result<(&'a [u8], usize), Stuck> {
        let socket = self.if_still(descriptor).ok_or(Stuck::ForNow)?;
        match &self.tls {
            Some(tls) => tls.receive(socket, space),
            None => {
                let ((bytes, _), length) =
                    recv(socket, space, RecvFlags::DONTWAIT).or(Err(Stuck::ForNow))?;
                Ok((bytes, length))
            }
        }
    }

    /// Never waits. After an error the bytes must not move until they are sent.
    pub fn send(&self, descriptor: RawFd, bytes: &[u8]) -> Result<usize, Stuck> {
        let socket = self.if_still(descriptor).ok_or(Stuck::ForNow)?;
        match &self.tls {
            Some(tls) => tls.send(socket, bytes),
            None => send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                .or(Err(Stuck::ForNow)),
        }
    }

    /// Galera closes other sessions' sockets, and the number may then be another client's.
    fn if_still(&self, descriptor: RawFd) -> Option<BorrowedFd<'_>> {
        // SAFETY: the object starts with its descriptor, which is open while it is there.
        unsafe {
            let is_ours = AtomicI32::from_ptr(self.vio.cast()).load(Relaxed) == descriptor;
            is_ours.then(|| BorrowedFd::borrow_raw(descriptor))
        }
    }

    /// Whether performance_schema counts this socket's reads and writes, and so would miss ours.
    pub fn is_instrumented(&self) -> bool {
        // SAFETY: the instrument is null or lasts as long as the socket is open.
        unsafe {
            let instrument = word(self.vio, INSTRUMENT).load(Relaxed);
            let flag = (instrument + self.dialect.is_instrument_enabled) as *mut u8;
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
