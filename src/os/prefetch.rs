//! Brings memory into the CPU's caches, many lines at a time rather than one miss after another.

const LINE: usize = 64;

/// Only a hint, so any address will do. Does nothing on processors other than x86-64.
pub fn prefetch(start: usize, length: usize) {
    for address in (start..start + length).step_by(LINE) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the instruction reads nothing and cannot fault.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(address as *const i8);
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = address;
    }
}
