//! What MySQL needs of a thread that runs its code.

pub mod resource_group;

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::{NonNull, null};

use super::api::{Api, Psi};
use crate::host::symbols;
use crate::pool::ThreadKind;

thread_local! {
    static STACK_TOP: Cell<*const c_char> = const { Cell::new(null()) };
    /// This thread's copy of performance_schema's "current instrument", if the build exports it.
    static INSTRUMENT: Cell<Option<NonNull<Psi>>> = const { Cell::new(None) };
}

pub fn run(api: &Api, kind: ThreadKind, body: Box<dyn FnOnce()>) {
    resource_group::leave_inherited();
    let top: c_char = 0;
    STACK_TOP.set(&top);
    INSTRUMENT.set(symbols::address(c"THR_PFS").map(NonNull::cast));
    // SAFETY: a new thread. In a release build `thread_init` has nothing that can fail.
    unsafe {
        (api.thread_init)();
        if matches!(kind, ThreadKind::Worker | ThreadKind::Login) {
            (api.count_thread_created)();
        }
        body();
        (api.thread_end)();
    }
}

pub fn is_ours() -> bool {
    !stack_top().is_null()
}

/// Where the server's stack overrun check measures from.
pub fn stack_top() -> *const c_char {
    STACK_TOP.get()
}

/// The server's own setter also renames the thread, at the cost of a system call each statement.
///
/// # Safety
/// `psi` must be null, or an instrument that is current on no other thread.
pub unsafe fn set_instrument(api: &Api, psi: Psi) {
    // SAFETY: the variable is this thread's own, and the setter does the same store.
    unsafe {
        match INSTRUMENT.get() {
            Some(current) => current.write(psi),
            None => (api.threads().set_current)(psi),
        }
    }
}
