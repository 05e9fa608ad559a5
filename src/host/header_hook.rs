//! Takes a session from a thread of its own, when the server has read the header of its next command.
//!
//! The server's loop keeps the THD in a local and destroys it when it ends, so the thread must
//! never return there. The frames in between hold no lock and own nothing.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::getpid;
use rustix::thread::gettid;

use super::net::{After, Hooks, NET_BUFFER, NET_SEQUENCE, NET_UNREAD, NET_WRITE_POSITION, Net};
use super::{bytes_at, copies};

/// That of a compressed packet.
const LONGEST_HEADER: usize = 7;

unsafe extern "C-unwind" {
    /// It unwinds the stack by force, which no `catch_unwind` or destructor of ours may meet.
    pub fn pthread_exit(result: *mut c_void) -> !;
}

/// # Safety
/// The hooks must last for `'a`.
unsafe fn after<'a>(hooks: *mut Hooks) -> &'a AtomicUsize {
    // SAFETY: the caller's promise. The server loads it afresh after each read.
    unsafe { AtomicUsize::from_ptr((&raw mut (*hooks).after).cast()) }
}

/// Puts `ours` in the place of the server's hook, or of one that an earlier release has left.
///
/// # Safety
/// The hooks must be those of a live session that no release of ours serves.
pub unsafe fn set(hooks: *mut Hooks, servers: After, ours: After) {
    // SAFETY: the caller's promise.
    let after = unsafe { after(hooks) };
    let present = after.load(Relaxed);
    if present == servers as usize || (present != ours as usize && copies::is_in_another(present)) {
        _ = after.compare_exchange(present, ours as usize, Relaxed, Relaxed);
    }
}

/// # Safety
/// The hooks must be those of a live session.
pub unsafe fn unset(hooks: *mut Hooks, servers: After, ours: After) {
    // SAFETY: the caller's promise.
    _ = unsafe { after(hooks) }.compare_exchange(ours as usize, servers as usize, Relaxed, Relaxed);
}

/// The header that has just been read, if it starts a command. That rules out a login, LOAD DATA
/// LOCAL, a change of user and the later parts of a long packet.
///
/// # Safety
/// The server must be calling its `after` hook with this `NET` and length, after a good read.
pub unsafe fn header_of_command<'a>(net: Net, length: usize, sequence: u32) -> Option<&'a [u8]> {
    // SAFETY: fields of the public `NET`, whose buffer has the header at the write position.
    unsafe {
        let word = |offset| *net.byte_add(offset).cast::<usize>();
        let is_start = word(NET_UNREAD) == 0
            && word(NET_WRITE_POSITION) == 0
            && *net.byte_add(NET_SEQUENCE).cast::<u32>() == sequence;
        // Under `thread_handling=no-threads` the main thread serves the client.
        (is_start && length <= LONGEST_HEADER && gettid() != getpid())
            .then(|| bytes_at(*net.byte_add(NET_BUFFER).cast(), length))
    }
}
