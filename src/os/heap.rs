//! Counts the library's heap, which the server's own memory accounting does not see.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

/// By CPU, so that no cache line is shared. A block may be freed on another than it came from.
static BYTES: [CachePadded<AtomicIsize>; 64] = [const { CachePadded::new(AtomicIsize::new(0)) }; _];

pub fn heap_bytes() -> usize {
    let bytes = BYTES.iter().map(|part| part.load(Relaxed));
    bytes.fold(0, isize::wrapping_add).max(0) as usize
}

fn count(bytes: isize) {
    // SAFETY: it takes nothing and allocates nothing. Its -1 for a failure is as good as any CPU.
    let cpu = unsafe { libc::sched_getcpu() } as usize;
    BYTES[cpu % BYTES.len()].fetch_add(bytes, Relaxed);
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        #[cfg(all(test, not(loom)))]
        crate::pool::note_allocation();
        count(layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
