//! A session's share of `global_connection_memory_limit`.
//!
//! It stays at the peak of a command until `do_command` settles it before its next read, which in
//! a pool is after the idle time. So we settle it when we park the session.

use std::ffi::{c_int, c_void};

use crate::host::Thd;
use crate::host::symbols::symbols;

type Counter = *mut c_void;

const WORD: usize = size_of::<usize>();
/// The offset in the counter of its pointer back to the THD.
const OWNER: usize = 8;

symbols! {
    pub struct Symbols {
        /// Fails only for a new session that is over a limit, and has then marked it killed.
        settle: unsafe extern "C" fn(Counter) -> c_int = c"_ZN11Thd_mem_cnt5resetEv",
        subtract: unsafe extern "C" fn(Counter, usize) = c"_ZN11Thd_mem_cnt8free_cntEm",
        subtract_in_thd: unsafe extern "C" fn(Thd, usize) = c"_Z16thd_mem_cnt_freeP3THDm",
        forget_last_reply: unsafe extern "C" fn(Thd) = c"_ZN3THD22reset_for_next_commandEv",
        raise_error: unsafe extern "C" fn(Counter) = c"_ZNK11Thd_mem_cnt20set_thd_error_statusEv",
        send_reply: unsafe extern "C" fn(Thd) = c"_ZN3THD21send_statement_statusEv",
    }
}

pub struct MemoryCounter {
    symbols: Symbols,
    offset: usize,
}

impl MemoryCounter {
    /// Subtracts from a dummy as if it were a THD, and as if it were a counter.
    ///
    /// # Safety
    /// `thd` must be a new THD of `size` bytes.
    pub unsafe fn find(thd: Thd, size: usize) -> Option<Self> {
        let symbols = Symbols::resolve().ok()?;
        let changed_by = |subtract: unsafe extern "C" fn(*mut c_void, usize)| {
            let mut dummy = vec![1_usize; size / WORD];
            // SAFETY: it changes one number, and the dummy is as large as a THD.
            unsafe { subtract(dummy.as_mut_ptr().cast(), 1) };
            dummy.iter().position(|&word| word == 0)
        };
        let words = changed_by(symbols.subtract_in_thd)?.checked_sub(changed_by(symbols.subtract)?);
        let offset = words
            .map(|it| it * WORD)
            .filter(|it| it + OWNER + WORD <= size)?;
        // SAFETY: an aligned word inside the THD.
        let owner = unsafe { *thd.byte_add(offset + OWNER).cast::<Thd>() };
        (owner == thd).then_some(Self { symbols, offset })
    }

    /// Returns whether the session may go on.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread, and between two commands.
    pub unsafe fn settle(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise. `do_command` does it again, which changes nothing.
        unsafe { (self.symbols.settle)(thd.byte_add(self.offset)) == 0 }
    }

    /// Tells the client which limit it is over.
    ///
    /// # Safety
    /// As for `settle`, which must just have failed.
    pub unsafe fn send_error(&self, thd: Thd) {
        // SAFETY: the steps that `do_command` takes after that failure.
        unsafe {
            (self.symbols.forget_last_reply)(thd);
            (self.symbols.raise_error)(thd.byte_add(self.offset));
            (self.symbols.send_reply)(thd);
        }
    }
}
