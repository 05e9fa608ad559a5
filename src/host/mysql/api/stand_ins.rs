//! What takes the place of the functions that MySQL got between 8.0.28 and 8.0.33.

use std::ffi::{c_char, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::Psi;
use crate::host::Thd;
use crate::host::symbols::symbols;
use crate::host::version::Version;

const OPTION_BEGIN: i64 = 1 << 20;

symbols! {
    pub struct Parts {
        give_id: unsafe extern "C" fn(Thd) = c"_ZN3THD17set_new_thread_idEv",
        manager: &'static AtomicPtr<c_void> = c"_ZN18Global_THD_manager11thd_managerE",
        add_thd: unsafe extern "C" fn(manager: *mut c_void, Thd) = c"_ZN18Global_THD_manager7add_thdEP3THD",
        set_stack: unsafe extern "C" fn(Thd, top: *const c_char) = c"_Z20thd_set_thread_stackP3THDPKc",
        store_globals: unsafe extern "C" fn(Thd) = c"_Z17thd_store_globalsP3THD",
        options: unsafe extern "C" fn(Thd, mask: i64) -> i64 = c"thd_test_options",
        has_used_an_engine: unsafe extern "C" fn(Thd) -> bool = c"_Z25thd_is_transaction_activeP3THD",
    }
}

/// `None` on a later release, where a missing function has changed in a way that we do not know.
static PARTS: LazyLock<Option<Parts>> = LazyLock::new(|| {
    let is_early = crate::host::mysql::version() < Version::new(8, 0, 33);
    is_early.then(Parts::resolve)?.ok()
});

/// The server's own would replace the session's instrument with one of its making.
pub fn init_thd() -> Option<unsafe extern "C" fn(Thd, *const c_char)> {
    unsafe extern "C" fn init(thd: Thd, stack_top: *const c_char) {
        if let Some(parts) = &*PARTS {
            // SAFETY: the steps of the later `thd_init`, in its order.
            unsafe {
                (parts.give_id)(thd);
                (parts.add_thd)(parts.manager.load(Relaxed), thd);
                (parts.set_stack)(thd, stack_top);
                (parts.store_globals)(thd);
            }
        }
    }
    PARTS.is_some().then_some(init)
}

pub fn is_in_transaction() -> Option<unsafe extern "C" fn(Thd) -> bool> {
    unsafe extern "C" fn ask(thd: Thd) -> bool {
        // SAFETY: both only read the caller's THD.
        PARTS.as_ref().is_some_and(|parts| unsafe {
            (parts.options)(thd, OPTION_BEGIN) != 0 || (parts.has_used_an_engine)(thd)
        })
    }
    PARTS.is_some().then_some(ask)
}

/// These releases have no telemetry.
pub fn abort_telemetry() -> Option<unsafe extern "C" fn(Psi)> {
    extern "C" fn ignore(_: Psi) {}
    PARTS.is_some().then_some(ignore)
}
