//! Hints to the CPU's caches.

/// Starts to load this memory, which need not be mapped, into the second-level cache.
#[cfg(target_arch = "x86_64")]
pub fn prefetch(start: *const u8, length: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    const LINE: usize = 64;
    for offset in (0..length).step_by(LINE) {
        // SAFETY: every x86-64 CPU has the instruction, and no address makes it fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(offset).cast()) };
    }
}

/// The gain has not been measured elsewhere.
#[cfg(not(target_arch = "x86_64"))]
pub fn prefetch(_: *const u8, _: usize) {}
