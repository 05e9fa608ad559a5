//! Reads and writes through a session's OpenSSL object. The server's own functions for that would
//! wait for the client.

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null, null_mut};
use std::sync::LazyLock;

use rustix::fs::{OFlags, fcntl_getfl};

use super::Stuck;
use crate::host::symbols::symbols;
use crate::os::forget_tls_errors;

type Ssl = *mut c_void;
type OnNew = extern "C" fn(Ssl, *mut c_void, *mut c_void, c_int, c_long, *mut c_void);

/// `CRYPTO_EX_INDEX_SSL`
const SSL_CLASS: c_int = 0;
/// `SSL_ERROR_SSL`
const PROTOCOL_ERROR: c_int = 1;
/// `SSL_CTRL_MODE`, `SSL_CTRL_CLEAR_MODE` and `SSL_MODE_AUTO_RETRY`
const ADD_MODE: c_int = 33;
const CLEAR_MODE: c_int = 78;
const AUTO_RETRY: c_long = 4;

symbols! {
    pub struct OpenSsl {
        watch_class: unsafe extern "C" fn(c_int, c_long, *mut c_void, OnNew, *const c_void, *const c_void) -> c_int
            = c"CRYPTO_get_ex_new_index",
        read: unsafe extern "C" fn(Ssl, *mut MaybeUninit<u8>, c_int) -> c_int = c"SSL_read",
        write: unsafe extern "C" fn(Ssl, *const u8, c_int) -> c_int = c"SSL_write",
        error: unsafe extern "C" fn(Ssl, result: c_int) -> c_int = c"SSL_get_error",
        control: unsafe extern "C" fn(Ssl, c_int, c_long, *mut c_void) -> c_long = c"SSL_ctrl",
    }
}

/// `None` in a server without OpenSSL.
static OPENSSL: LazyLock<Option<OpenSsl>> = LazyLock::new(|| {
    let api = OpenSsl::resolve().ok()?;
    // SAFETY: a public function. The other callbacks may be null, and ours is never unloaded.
    unsafe { (api.watch_class)(SSL_CLASS, 0, null_mut(), on_new, null(), null()) };
    Some(api)
});

thread_local! {
    /// The first object that OpenSSL has made on this thread since `watch_login`.
    static FIRST: Cell<Option<NonNull<c_void>>> = const { Cell::new(None) };
}

extern "C" fn on_new(
    ssl: Ssl,
    _: *mut c_void,
    _: *mut c_void,
    _: c_int,
    _: c_long,
    _: *mut c_void,
) {
    FIRST.set(FIRST.get().or(NonNull::new(ssl)));
}

/// The calling thread is about to log a client in.
pub fn watch_login() {
    LazyLock::force(&OPENSSL);
    FIRST.set(None);
}

/// Only the session's owner uses it, and only while the socket is open.
pub struct Tls {
    api: &'static OpenSsl,
    ssl: Ssl,
}

impl Tls {
    /// `None` if the handshake was made by another library than the one whose functions we have.
    ///
    /// # Safety
    /// `is_the_sessions` may accept only the address of an object that outlives the result.
    pub unsafe fn of_this_login(is_the_sessions: impl FnOnce(usize) -> bool) -> Option<Self> {
        let (api, ssl) = (OPENSSL.as_ref()?, FIRST.take()?.as_ptr());
        is_the_sessions(ssl.addr()).then_some(Self { api, ssl })
    }

    /// OpenSSL keeps any part of a record.
    pub fn receive<'a>(
        &self,
        socket: BorrowedFd,
        space: &'a mut [MaybeUninit<u8>],
    ) -> Result<&'a [u8], Stuck> {
        let Self { api, ssl } = *self;
        // SAFETY: the object is alive and ours, and writes as much of `space` as it says.
        unsafe {
            let length = self.without_waiting(socket, || {
                // Or it would go on for as long as the client sends records without data.
                let mode = (api.control)(ssl, ADD_MODE, 0, null_mut());
                (api.control)(ssl, CLEAR_MODE, AUTO_RETRY, null_mut());
                let result = (api.read)(ssl, space.as_mut_ptr(), space.len() as c_int);
                (api.control)(ssl, ADD_MODE, mode, null_mut());
                result
            })?;
            Ok(space[..length].assume_init_ref())
        }
    }

    /// After `Stuck::ForNow` a part may have gone, and the next write must be of this same slice.
    pub fn send(&self, socket: BorrowedFd, bytes: &[u8]) -> Result<usize, Stuck> {
        // SAFETY: the object is alive and ours.
        self.without_waiting(socket, || unsafe {
            (self.api.write)(self.ssl, bytes.as_ptr(), bytes.len() as c_int)
        })
    }

    fn without_waiting(
        &self,
        socket: BorrowedFd,
        transfer: impl FnOnce() -> c_int,
    ) -> Result<usize, Stuck> {
        // The socket blocks if the session's timeouts are so long that the server takes them for none.
        if !fcntl_getfl(socket).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK)) {
            return Err(Stuck::ForNow);
        }
        forget_tls_errors();
        let result = transfer();
        if result > 0 {
            return Ok(result as usize);
        }
        // SAFETY: the object is alive and ours.
        let is_fatal = unsafe { (self.api.error)(self.ssl, result) } == PROTOCOL_ERROR;
        forget_tls_errors();
        // OpenSSL reports such an error once. After that it may ask the server to retry for ever.
        Err(if is_fatal {
            Stuck::ForGood
        } else {
            Stuck::ForNow
        })
    }
}
