//! performance_schema's `idle` wait, for the time that a session is parked.
//!
//! The server begins it when it starts to read a command, which in a pool is after the wait. We
//! call its hook when we park the session, and have it skip the call at the next read. Likewise
//! we end the wait when a request is shown as waiting, which starts the statement's timer.

use super::SERVER;
use super::waiting::WAITING;
use crate::host::Thd;
use crate::host::net::{After, Before, Hooks, Net};

/// The offset of the pointer to the hooks in the public `NET`.
const NET_HOOKS: usize = 0x290;
/// Words in a THD from its idle wait to the flag without which the hooks do nothing.
const WAIT_TO_FLAG: usize = 6;
const WORD: usize = size_of::<usize>();

pub struct IdleWait {
    /// Offsets in a THD.
    net: usize,
    hooks: usize,
    flag: usize,
    servers_begin: Before,
    pub servers_end: After,
}

impl IdleWait {
    /// # Safety
    /// `thd` must be a new THD of `size` bytes with its `NET` at `net`, and no instrument current.
    pub unsafe fn find(thd: Thd, size: usize, net: usize) -> Option<Self> {
        let fits = |offset: usize, length| offset.is_multiple_of(WORD) && offset <= size - length;
        fits(net + NET_HOOKS, WORD).then_some(())?;
        // SAFETY: inside the THD.
        let address = unsafe { *thd.byte_add(net + NET_HOOKS).cast::<usize>() };
        let hooks = address.wrapping_sub(thd as usize);
        fits(hooks, size_of::<Hooks>()).then_some(())?;
        // SAFETY: inside the THD, and any bytes are valid for these fields.
        let found = unsafe { &*thd.byte_add(hooks).cast::<Hooks>() };
        let servers_begin = found.before.filter(|_| found.thd == thd)?;
        Some(Self {
            net,
            hooks,
            // SAFETY: hooks that point back at the THD are the server's.
            flag: unsafe { find_flag(servers_begin, size) }?,
            servers_begin,
            servers_end: found.after?,
        })
    }

    /// # Safety
    /// The session's instrument must be current, and its next step `do_command` or `abandon`.
    pub unsafe fn begin(&self, thd: Thd) {
        // SAFETY: fields that only the session's own thread changes, set as `do_command` does.
        unsafe {
            self.set_flag(thd, true);
            (self.servers_begin)(thd.byte_add(self.net), thd, 0);
            self.keep(thd);
        }
    }

    /// In place of `begin`, for a wait that has begun elsewhere.
    ///
    /// # Safety
    /// The THD must be the caller's, and its next step `do_command` or `abandon`.
    pub unsafe fn keep(&self, thd: Thd) {
        // SAFETY: the caller's promise.
        unsafe {
            self.set_flag(thd, false);
            (*self.hooks(thd)).before = Some(skip_once);
        }
    }

    /// For whoever will `keep` the wait.
    ///
    /// # Safety
    /// The THD must be the caller's.
    pub unsafe fn restore_hook(&self, thd: Thd) {
        // SAFETY: the caller's promise.
        unsafe { (*self.hooks(thd)).before = Some(self.servers_begin) };
    }

    /// # Safety
    /// The THD must be the calling thread's to run.
    pub unsafe fn is_awaiting_command(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise.
        unsafe { *thd.byte_add(self.flag).cast::<u8>() != 0 }
    }

    /// The `NET` and its hooks, if the session is a client's of the classic protocol.
    ///
    /// # Safety
    /// The THD must be alive. Any thread may ask.
    pub unsafe fn hooks_in_use(&self, thd: Thd) -> Option<(Net, *mut Hooks)> {
        let (net, hooks) = (thd.wrapping_byte_add(self.net), self.hooks(thd));
        // SAFETY: inside the THD.
        let word = |offset| unsafe { net.byte_add(offset).cast::<usize>().read_volatile() };
        (word(0) != 0 && word(NET_HOOKS) == hooks.addr()).then_some((net, hooks))
    }

    /// # Safety
    /// As for `begin`, which must have been called.
    pub unsafe fn end_early(&self, thd: Thd) {
        // SAFETY: the call that follows a read. It clears the flag.
        unsafe {
            self.set_flag(thd, true);
            (self.servers_end)(thd.byte_add(self.net), thd, 0, false);
            (*self.hooks(thd)).after = Some(skip_end_once);
        }
    }

    /// Ends the wait of a session that closes without reading a command.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread.
    pub unsafe fn abandon(&self, thd: Thd) {
        // SAFETY: the call that follows a failed read. It clears the flag.
        unsafe {
            let Hooks {
                before: begin,
                after: end,
                ..
            } = *self.hooks(thd);
            if let (Some(begin), Some(end)) = (begin, end)
                && std::ptr::fn_addr_eq(begin, skip_once as Before)
            {
                self.restore_hook(thd);
                self.set_flag(thd, true);
                end(thd.byte_add(self.net), thd, 0, true);
            }
        }
    }

    pub fn hooks(&self, thd: Thd) -> *mut Hooks {
        thd.wrapping_byte_add(self.hooks).cast()
    }

    /// # Safety
    /// The THD must be the calling thread's to run.
    unsafe fn set_flag(&self, thd: Thd, is_idle: bool) {
        // SAFETY: the caller's promise.
        unsafe { thd.byte_add(self.flag).cast::<bool>().write(is_idle) };
    }
}

/// Only once, so that each end of a wait has exactly one beginning.
unsafe extern "C-unwind" fn skip_once(_: Net, thd: Thd, _: usize) {
    let layout = SERVER.get().and_then(|server| server.layout.get());
    if let Some(wait) = layout.and_then(|layout| layout.idle_wait.as_ref()) {
        // SAFETY: the server calls this on the session's own thread.
        unsafe { wait.restore_hook(thd) };
    }
}

unsafe extern "C-unwind" fn skip_end_once(_: Net, thd: Thd, _: usize, _: bool) {
    let layout = SERVER.get().and_then(|server| server.layout.get());
    if let Some(wait) = layout.and_then(|layout| layout.idle_wait.as_ref()) {
        // SAFETY: the server calls this on the session's own thread.
        unsafe {
            (*wait.hooks(thd)).after = Some(wait.servers_end);
            wait.set_flag(thd, false);
            WAITING.as_ref().inspect(|waiting| waiting.end_stage(thd));
        }
    }
}

/// The one word of a zeroed dummy THD that makes the hook store a wait.
///
/// # Safety
/// `begin` must be the server's hook, and no instrument current.
unsafe fn find_flag(begin: Before, size: usize) -> Option<usize> {
    // With a low byte of zero, or it would be taken for the flag.
    const UNTOUCHED: usize = usize::MAX << 8;
    // The hook looks at the socket's instrument, near the start of the `NET`'s `Vio`.
    let mut vio = [0_usize; 8];
    let mut net = [vio.as_mut_ptr()];
    let mut dummy = vec![0_usize; size / WORD];
    let flag = (WAIT_TO_FLAG..dummy.len()).find(|&flag| {
        let wait = flag - WAIT_TO_FLAG;
        (dummy[wait], dummy[flag]) = (UNTOUCHED, 1);
        // SAFETY: the dummy is as large as a THD, and has no instrument to record anything in.
        unsafe { begin(net.as_mut_ptr().cast(), dummy.as_mut_ptr().cast(), 0) };
        let is_stored = dummy[wait] != UNTOUCHED;
        (dummy[wait], dummy[flag]) = (0, 0);
        is_stored
    });
    flag.map(|flag| flag * WORD)
}
