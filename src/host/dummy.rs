//! A stand-in for a THD, on which the server's own functions show where its fields are.

use std::cell::Cell;

use super::{Thd, only};

/// Several times the size of a real THD.
pub const DUMMY_BYTES: usize = 128 * 1024;
pub const WORD: usize = size_of::<usize>();

/// Zeroed memory, in which every mutex and condition is valid and every pointer null.
pub struct Dummy(pub Box<[Cell<usize>]>);

impl Dummy {
    pub fn new() -> Self {
        Self(vec![Cell::new(0); DUMMY_BYTES / WORD].into())
    }

    pub fn thd(&self) -> Thd {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn int(&self, offset: usize) -> &Cell<i32> {
        assert!(offset < DUMMY_BYTES && offset.is_multiple_of(4));
        // SAFETY: aligned, within the block, and in cells either way.
        unsafe { &*self.thd().byte_add(offset).cast() }
    }

    /// That of an address, if it is inside and aligned for a `T`.
    pub fn offset_of<T>(&self, address: *const T) -> Option<usize> {
        let offset = address.addr().checked_sub(self.thd().addr())?;
        (offset < DUMMY_BYTES && address.is_aligned()).then_some(offset)
    }

    /// The offset that a getter of an int reads.
    pub fn int_read_by(get: impl FnOnce(Thd) -> i32) -> Option<usize> {
        let dummy = Self::new();
        (0..DUMMY_BYTES)
            .step_by(4)
            .for_each(|offset| dummy.int(offset).set(offset as i32));
        let offset = usize::try_from(get(dummy.thd())).ok()?;
        (offset > 0 && offset < DUMMY_BYTES && offset.is_multiple_of(4)).then_some(offset)
    }

    /// The offset of the one word that is like this.
    pub fn only_word(&self, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let found = (0..self.0.len()).filter(|&index| is_wanted(self.0[index].get()));
        Some(WORD * only(found)?)
    }
}

/// For a probe that would also tell performance_schema something about the calling thread.
pub fn without_instrument<R: Send>(probe: impl FnOnce() -> Option<R> + Send) -> Option<R> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, probe);
        thread.ok()?.join().ok()?
    })
}
