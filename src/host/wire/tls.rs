//! Reads and writes through a session's OpenSSL object. The server's own functions for that would
//! wait for the client.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_long, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::{LazyLock, OnceLock};

use rustix::fs::{OFlags, fcntl_getfl};

use super::Stuck;
use crate::host::symbols::{lookup, object_at, symbols};
use crate::os::forget_tls_errors;

type Ssl = *mut c_void;

/// `SSL_ERROR_SSL`
const PROTOCOL_ERROR: c_int = 1;
/// `SSL_CTRL_MODE`, `SSL_CTRL_CLEAR_MODE` and `SSL_MODE_AUTO_RETRY`
const ADD_MODE: c_int = 33;
const CLEAR_MODE: c_int = 78;
const AUTO_RETRY: c_long = 4;

symbols! {
    pub struct OpenSsl {
        read: unsafe extern "C" fn(Ssl, *mut MaybeUninit<u8>, c_int) -> c_int = c"SSL_read",
        write: unsafe extern "C" fn(Ssl, *const u8, c_int) -> c_int = c"SSL_write",
        error: unsafe extern "C" fn(Ssl, result: c_int) -> c_int = c"SSL_get_error",
        control: unsafe extern "C" fn(Ssl, c_int, c_long, *mut c_void) -> c_long = c"SSL_ctrl",
    }
}

/// `None` in a server without OpenSSL.
static OPENSSL: LazyLock<Option<OpenSsl>> = LazyLock::new(|| OpenSsl::resolve().ok());

/// The word of a `Vio` that points to its `SSL`. Each word of a dummy points to an object of its
/// own, whose table of methods is all probes; `has_data` calls one on the object that counts.
pub fn find_in_vio(has_data: &CStr) -> Option<usize> {
    const VIO_WORDS: usize = 128;
    /// Another library reads a number from its object, which is smaller than this.
    const SSL_WORDS: usize = 4096;
    thread_local!(static ASKED: Cell<usize> = const { Cell::new(0) });
    extern "C" fn probe(ssl: Ssl) -> usize {
        ASKED.set(ssl.addr());
        0
    }
    OPENSSL.as_ref()?;
    let methods = [probe as extern "C" fn(Ssl) -> usize; 64];
    let objects = vec![&methods; VIO_WORDS + SSL_WORDS];
    let vio: [_; VIO_WORDS] = std::array::from_fn(|word| objects.as_ptr().wrapping_add(word));
    // SAFETY: it takes a `Vio`, and only asks its `SSL` how much is pending.
    unsafe {
        lookup::<unsafe extern "C" fn(*const c_void) -> bool>(has_data)?(vio.as_ptr().cast())
    };
    vio.iter().position(|ssl| ssl.addr() == ASKED.get())
}

/// Only the session's owner uses it, and only while the socket is open.
pub struct Tls {
    api: &'static OpenSsl,
    ssl: Ssl,
}

impl Tls {
    /// `None` if the object was made by another library than the one whose functions we have.
    ///
    /// # Safety
    /// It must be null or an `SSL`, and outlive the result.
    pub unsafe fn of(ssl: Ssl) -> Option<Self> {
        static IS_OUR_LIBRARYS: OnceLock<bool> = OnceLock::new();
        let api = OPENSSL.as_ref().filter(|_| !ssl.is_null())?;
        let has_its_methods = || {
            // SAFETY: in every version these words include the pointer to a static table.
            let start = unsafe { *ssl.cast::<[usize; 4]>() };
            start.map(object_at).contains(&object_at(api.read as usize))
        };
        (IS_OUR_LIBRARYS.get_or_init(has_its_methods)).then_some(Self { api, ssl })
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
