//! Tells how large a block from the server's `my_malloc` is, so that no search runs past it.

use std::ffi::{CStr, c_int, c_uint, c_void};

use crate::host::symbols::lookup;

type Allocate = unsafe extern "C" fn(instrument: c_uint, usize, flags: c_int) -> *mut c_void;
type Free = unsafe extern "C" fn(*mut c_void);

const WORD: usize = size_of::<usize>();

pub struct AllocatorNames {
    pub allocate: &'static CStr,
    pub free: &'static CStr,
    /// The header has the size this many words before the block. MariaDB keeps flags in its low bits.
    pub size_is_back: usize,
}

#[derive(Clone, Copy)]
pub struct Allocator {
    size_is_back: usize,
}

impl Allocator {
    /// `None` unless a trial block has its size where we expect it.
    pub fn check(names: &AllocatorNames) -> Option<Self> {
        const TRIAL_WORDS: usize = 123;
        let size_is_back = names.size_is_back;
        let allocator = Self { size_is_back };
        // SAFETY: both families declare them so, and the block is ours until it is freed.
        unsafe {
            let free: Free = lookup(names.free)?;
            let block = lookup::<Allocate>(names.allocate)?(0, TRIAL_WORDS * WORD, 0);
            let is_expected = !block.is_null() && allocator.words_in(block) == TRIAL_WORDS;
            free(block);
            is_expected.then_some(allocator)
        }
    }

    /// # Safety
    /// `block` must be a live block from `my_malloc`.
    pub unsafe fn words_in(self, block: *mut c_void) -> usize {
        // SAFETY: a word of the block's header.
        unsafe { *block.cast::<usize>().sub(self.size_is_back) / WORD }
    }

    #[cfg(all(test, not(loom)))]
    pub fn with_size_back(size_is_back: usize) -> Self {
        Self { size_is_back }
    }
}
