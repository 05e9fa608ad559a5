//! A session's share of `global_connection_memory_limit`.
//!
//! It stays at the peak of a command until `do_command` settles it before its next read, which in
//! a pool is after the idle time. So we settle it when we park the session.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use crate::host::Thd;
use crate::host::symbols::{address, lookup, symbols};

type Counter = *mut c_void;
type Subtract = unsafe extern "C" fn(*mut c_void, usize);

const WORD: usize = size_of::<usize>();
/// The offset in the counter of its pointer back to the THD.
const OWNER: usize = 8;

symbols! {
    pub struct Symbols {
        /// Fails only for a new session that is over a limit, and has then marked it killed.
        settle: unsafe extern "C" fn(Counter) -> c_int = c"_ZN11Thd_mem_cnt5resetEv" | c"_ZN16Thd_mem_cnt_conn5resetEv",
        subtract_in_thd: Subtract = c"_Z16thd_mem_cnt_freeP3THDm",
        forget_last_reply: unsafe extern "C" fn(Thd) = c"_ZN3THD22reset_for_next_commandEv",
        raise_error: unsafe extern "C" fn(Counter) = c"_ZNK11Thd_mem_cnt20set_thd_error_statusEv"
            | c"_ZN16Thd_mem_cnt_conn20set_thd_error_statusEv",
        send_reply: unsafe extern "C" fn(Thd) = c"_ZN3THD21send_statement_statusEv",
    }
}

pub struct MemoryCounter {
    symbols: Symbols,
    offset: usize,
    /// Before 8.0.30 the THD only points to its counter, which counts if it has this vtable.
    counting_class: Option<usize>,
}

impl MemoryCounter {
    /// # Safety
    /// `thd` must be a new THD of `size` bytes.
    pub unsafe fn find(thd: Thd, size: usize) -> Option<Self> {
        let symbols = Symbols::resolve().ok()?;
        // The functions follow an offset and the type information.
        let counting_class =
            address(c"_ZTV16Thd_mem_cnt_conn").map(|table| table.addr().get() + 2 * WORD);
        let offset = match counting_class {
            Some(_) => find_pointer(&symbols, size),
            // SAFETY: the caller's promise.
            None => unsafe { find_field(&symbols, thd, size) },
        }?;
        Some(Self {
            symbols,
            offset,
            counting_class,
        })
    }

    /// # Safety
    /// The THD must be attached to the calling thread.
    unsafe fn counter(&self, thd: Thd) -> Option<Counter> {
        let field = thd.wrapping_byte_add(self.offset);
        let Some(class) = self.counting_class else {
            return Some(field);
        };
        // SAFETY: the server calls through this pointer before each command.
        unsafe { Some(*field.cast::<Counter>()).filter(|it| *it.cast::<usize>() == class) }
    }

    /// Returns whether the session may go on.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread, and between two commands.
    pub unsafe fn settle(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise. `do_command` does it again, which changes nothing.
        unsafe { (self.counter(thd)).is_none_or(|it| (self.symbols.settle)(it) == 0) }
    }

    /// Tells the client which limit it is over.
    ///
    /// # Safety
    /// As for `settle`, which must just have failed.
    pub unsafe fn send_error(&self, thd: Thd) {
        // SAFETY: the steps that `do_command` takes after that failure.
        unsafe {
            (self.symbols.forget_last_reply)(thd);
            (self.counter(thd)).inspect(|&it| (self.symbols.raise_error)(it));
            (self.symbols.send_reply)(thd);
        }
    }
}

/// Subtracts from a dummy as if it were a THD, and as if it were a counter.
///
/// # Safety
/// As for `MemoryCounter::find`.
unsafe fn find_field(symbols: &Symbols, thd: Thd, size: usize) -> Option<usize> {
    // SAFETY: the type is that of the mangled name.
    let subtract = unsafe { lookup::<Subtract>(c"_ZN11Thd_mem_cnt8free_cntEm") }?;
    let changed_by = |subtract: Subtract| {
        let mut dummy = vec![1_usize; size / WORD];
        // SAFETY: it changes one number, and the dummy is as large as a THD.
        unsafe { subtract(dummy.as_mut_ptr().cast(), 1) };
        dummy.iter().position(|&word| word == 0)
    };
    let words = changed_by(symbols.subtract_in_thd)?.checked_sub(changed_by(subtract)?);
    let offset = words
        .map(|it| it * WORD)
        .filter(|it| it + OWNER + WORD <= size)?;
    // SAFETY: an aligned word inside the THD.
    let owner = unsafe { *thd.byte_add(offset + OWNER).cast::<Thd>() };
    (owner == thd).then_some(offset)
}

/// Each word of a dummy points at a probe of its own, and subtracting calls the one that counts.
fn find_pointer(symbols: &Symbols, size: usize) -> Option<usize> {
    /// Begins as an object with virtual functions does.
    #[repr(C)]
    struct Probe(&'static [extern "C" fn(&Probe); 16], Cell<bool>);
    extern "C" fn note(probe: &Probe) {
        probe.1.set(true);
    }
    let probes = Vec::from_iter((0..size / WORD).map(|_| Probe(&[note; _], Cell::new(false))));
    let mut dummy = Vec::from_iter(&probes);
    // SAFETY: it makes one virtual call through one word, and the dummy is as large as a THD.
    unsafe { (symbols.subtract_in_thd)(dummy.as_mut_ptr().cast(), 1) };
    Some(WORD * probes.iter().position(|probe| probe.1.get())?)
}
