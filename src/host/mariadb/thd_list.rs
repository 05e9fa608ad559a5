//! The server's list of sessions.

use std::ffi::c_void;

use crate::host::Thd;
use crate::host::symbols::array;

const LIST_WORDS: usize = 12;
/// Offsets in the list: what the last link points to, and its lock.
const END: usize = 0x08;
const LOCK: usize = 0x20;
/// The offset of a THD's link.
const NEXT: usize = 0x10;

/// Calls `visit` with each THD, which stays alive meanwhile. `None` if the list is not as expected.
pub fn for_each(mut visit: impl FnMut(Thd)) -> Option<()> {
    struct ReadLock(*mut libc::pthread_rwlock_t);
    impl Drop for ReadLock {
        fn drop(&mut self) {
            // SAFETY: this thread holds it.
            unsafe { libc::pthread_rwlock_unlock(self.0) };
        }
    }

    // SAFETY: the symbol is a list of this layout if it has this size, and a listed THD is not
    // freed while we hold its lock.
    unsafe {
        let words = array::<std::cell::UnsafeCell<usize>>(c"server_threads")?;
        let list =
            (words.len() == LIST_WORDS).then(|| words.as_ptr().cast_mut().cast::<c_void>())?;
        let lock = list.byte_add(LOCK).cast();
        let _held = (libc::pthread_rwlock_rdlock(lock) == 0).then(|| ReadLock(lock))?;
        let mut thd = *list.cast::<Thd>();
        while thd != list.byte_add(END) {
            visit(thd);
            thd = *thd.byte_add(NEXT).cast::<Thd>();
        }
    }
    Some(())
}
