//! Makes the server fail a statement unrun.
//!
//! The session's password counts as expired for that one command, and the error for that becomes
//! ours. So the server reads the whole request as usual. A reply of our own would leave it without
//! the parameter types that clients send only with their first execute.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{LazyLock, OnceLock};

use crate::host::symbols::lookup;
use crate::pool::Refusal;

pub type Error = (c_uint, &'static CStr);
type Handler = unsafe extern "C" fn(code: c_uint, *const c_char, flags: usize);

const ER_QUERY_INTERRUPTED: c_uint = 1317;
const ER_TOO_MANY_CONCURRENT_TRXS: c_uint = 1637;
const ER_MUST_CHANGE_PASSWORD: c_uint = 1820;

static SERVERS_HANDLER: OnceLock<Handler> = OnceLock::new();

thread_local! {
    /// The flag that we have set, and the error that it stands for.
    static PENDING: Cell<Option<(*mut bool, Error)>> = const { Cell::new(None) };
}

pub fn error_for(refusal: Refusal, statement_timeout: Error) -> Error {
    let ours = |text| (ER_TOO_MANY_CONCURRENT_TRXS, text);
    match refusal {
        Refusal::Cancelled => (ER_QUERY_INTERRUPTED, c"Query execution was interrupted"),
        Refusal::StatementTimeout => statement_timeout,
        Refusal::QueueTimeout => {
            ours(c"The statement was not run: it waited for longer than thread_pool_queue_timeout")
        }
        Refusal::UserLimit => {
            ours(c"The statement was not run: thread_pool_user_limits is 0 for this user")
        }
        Refusal::StatementLimit => {
            ours(c"The statement was not run: thread_pool_statement_limits is 0 for its shape")
        }
        Refusal::Abandoned => {
            ours(c"The statement was not run: its client hung up, and thread_pool_cancel_abandoned is ON")
        }
    }
}

/// The first call must follow the server's start-up, at the end of which it sets its handler.
pub fn is_possible() -> bool {
    static IS_HOOKED: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: both families declare it so. Ours passes every error on, and is never unloaded.
        unsafe {
            let servers = lookup::<&Option<Handler>>(c"error_handler_hook").and_then(|it| *it);
            let hook = lookup::<&AtomicPtr<c_void>>(c"error_handler_hook");
            let replace = |(servers, hook): (_, &AtomicPtr<_>)| {
                SERVERS_HANDLER.get_or_init(|| servers);
                hook.store(handle_error as *mut c_void, SeqCst);
            };
            servers.zip(hook).map(replace).is_some()
        }
    });
    *IS_HOOKED
}

/// A password that has really expired fails the statement anyway.
///
/// # Safety
/// The flag must be that of the session that this thread runs. `end` or `forget` must follow
/// before the thread has done with it.
pub unsafe fn begin(is_expired: *mut bool, error: Error) {
    // SAFETY: the caller's promise.
    if !unsafe { is_expired.replace(true) } {
        PENDING.set(Some((is_expired, error)));
    }
}

/// # Safety
/// The session must still be open.
pub unsafe fn end() -> Option<Error> {
    let (is_expired, error) = PENDING.take()?;
    // SAFETY: the caller's promise, and that of `begin`.
    unsafe { is_expired.write(false) };
    Some(error)
}

pub fn forget() {
    PENDING.set(None);
}

unsafe extern "C" fn handle_error(code: c_uint, text: *const c_char, flags: usize) {
    // SAFETY: only an open session raises that error. The call is the one that the server made.
    unsafe {
        let ours = (code == ER_MUST_CHANGE_PASSWORD).then(|| end()).flatten();
        let (code, text) = ours.map_or((code, text), |(code, text)| (code, text.as_ptr()));
        SERVERS_HANDLER
            .get()
            .inspect(|handle| handle(code, text, flags));
    }
}
