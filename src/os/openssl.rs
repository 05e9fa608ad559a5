//! The part of OpenSSL's state that belongs to a thread, and not to a connection.

use std::ffi::{c_ulong, c_void};
use std::mem::transmute;
use std::sync::LazyLock;

type Peek = extern "C" fn() -> c_ulong;
type Clear = extern "C" fn();

/// `None` in a server with another TLS library.
static ERROR_QUEUE: LazyLock<Option<(Peek, Clear)>> = LazyLock::new(|| {
    // SAFETY: the names are C strings, and the types are those of OpenSSL's public functions.
    unsafe {
        let [peek, clear] = [c"ERR_peek_error", c"ERR_clear_error"]
            .map(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        transmute::<*mut c_void, Option<Peek>>(peek)
            .zip(transmute::<*mut c_void, Option<Clear>>(clear))
    }
});

/// OpenSSL takes any error in the thread's queue for a failure of its next read or write that
/// would block. So one that a session's plugin or function left there would disconnect another.
pub fn forget_tls_errors() {
    if let Some((peek, clear)) = *ERROR_QUEUE
        && peek() != 0
    {
        clear();
    }
}
