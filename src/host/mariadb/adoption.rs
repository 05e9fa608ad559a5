//! Finds the sessions that have a thread of their own or are in the built-in pool, and takes each
//! over at its next command.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::api::*;

use super::session::MariaDbSession;
use super::{MariaDb, instrument, thd_list};
use crate::host::census::{self, Adopter};
use crate::host::handover::{Former, Transfer};
use crate::host::header_hook::{self, pthread_exit};
use crate::host::net::{After, Before, Hooks, Net};
use crate::host::symbols::symbols;
use crate::host::wire::can_put_back;
use crate::host::{Thd, guard};

const COM_SLEEP: c_int = 0;

symbols! {
    pub struct Symbols {
        after_header: After = c"_Z20net_after_header_psiP6st_netPvmc",
        extra_scheduler: &'static AtomicPtr<Scheduler> = c"extra_thread_scheduler",
        set_thread_state: unsafe extern "C" fn(*mut c_void) -> c_int = c"set_mysys_var",
        set_current_thd: unsafe extern "C" fn(Thd) = c"_Z15set_current_thdP3THD",
        built_in: &'static Class = c"_ZTV21TP_connection_generic",
    }
}

/// A whole vtable: objects point past its offset and type information.
#[repr(C)]
pub struct Class {
    head: [usize; 2],
    functions: ConnectionVtable,
}

static ADOPTION: OnceLock<Adoption> = OnceLock::new();

thread_local! {
    /// What a worker of the built-in pool has last set as a connection's timeout.
    static TIMEOUT: Cell<(*const Connection, c_int)> = const { Cell::new((null(), 0)) };
}

pub struct Adoption {
    server: &'static MariaDb,
    symbols: Symbols,
    /// The built-in pool's, with the calls that end a command replaced.
    class: Class,
}

pub fn prepare(server: &'static MariaDb) -> Result<&'static dyn Adopter, String> {
    let symbols = Symbols::resolve()?;
    thd_list::for_each(|_| {}).ok_or("this build's list of sessions is not as expected")?;
    let class = Class {
        head: symbols.built_in.head,
        functions: ConnectionVtable {
            set_io_timeout,
            start_io,
            ..symbols.built_in.functions
        },
    };
    Ok(ADOPTION.get_or_init(|| Adoption {
        server,
        symbols,
        class,
    }))
}

impl Adopter for Adoption {
    fn visit_outsiders(&self, should_adopt: bool) -> usize {
        let mut outside = 0;
        // SAFETY: the list keeps the THD alive.
        thd_list::for_each(|thd| outside += usize::from(unsafe { self.visit(thd, should_adopt) }));
        outside
    }

    unsafe fn take(&self, transfer: &Transfer) -> bool {
        // SAFETY: the caller's promise.
        unsafe { MariaDbSession::take(self.server, transfer) }
    }
}

impl Adoption {
    /// Returns whether it is a client outside the pool.
    ///
    /// # Safety
    /// The THD must be listed meanwhile. Its scheduler's object is freed only after that.
    unsafe fn visit(&self, thd: Thd, should_adopt: bool) -> bool {
        let MariaDb { api, layout, .. } = self.server;
        // SAFETY: the caller's promise.
        unsafe {
            let is_left_alone = MariaDbSession::of(self.server, thd).is_some()
                || (api.command)(thd) == COM_BINLOG_DUMP
                || self.is_on_extra_port(thd);
            // System threads have no hooks.
            let Some(hooks) = layout.hooks(thd).filter(|_| !is_left_alone) else {
                return false;
            };
            let connection = layout.connection(thd);
            if should_adopt && connection.is_null() {
                header_hook::set(hooks, self.symbols.after_header, after_header);
            } else if should_adopt {
                self.set_class(connection, &self.class);
            }
            true
        }
    }

    unsafe fn is_on_extra_port(&self, thd: Thd) -> bool {
        // SAFETY: the callers' promises.
        let scheduler = unsafe { self.server.layout.scheduler(thd) };
        scheduler.load(Relaxed) == self.symbols.extra_scheduler.load(Relaxed)
    }

    /// Leaves alone an object that is not the built-in pool's.
    unsafe fn set_class(&self, connection: *const Connection, class: &Class) {
        // SAFETY: the callers' promises. Every scheduler's object starts with a vtable pointer.
        unsafe {
            let vtable = AtomicPtr::<ConnectionVtable>::from_ptr(connection.cast_mut().cast());
            let built_in = self.symbols.built_in.functions.delete;
            if std::ptr::fn_addr_eq((*vtable.load(Relaxed)).delete, built_in) {
                let functions = (&raw const class.functions).cast_mut();
                vtable.store(functions, std::sync::atomic::Ordering::Release);
            }
        }
    }

    /// Returns whether the pool has the session now.
    ///
    /// # Safety
    /// The server must be calling its `after` hook with these, after a good read.
    unsafe fn adopt_thread(&self, net: Net, thd: Thd, length: usize) -> bool {
        let MariaDb { api, layout, .. } = self.server;
        // SAFETY: the caller's promise: this is the session's own thread.
        unsafe {
            // This server has counted the packet by now.
            let header = header_hook::header_of_command(net, length, 1);
            let header = header.filter(|_| (api.command)(thd) == COM_SLEEP);
            let Some((header, hooks)) = header.zip(layout.hooks(thd)) else {
                return false;
            };
            // If it must stay, the next census tries again.
            header_hook::unset(hooks, self.symbols.after_header, after_header);
            let may_move = census::adopter().is_some()
                && layout.connection(thd).is_null()
                && !self.is_on_extra_port(thd)
                && can_put_back(layout.vio(thd), &VIO);
            let Some(unset_instrument) = may_move.then(instrument::unsetter).flatten() else {
                return false;
            };
            let leave = || self.leave_thread(hooks, unset_instrument);
            MariaDbSession::adopt_thread(self.server, thd, header, leave)
        }
    }

    /// No `my_thread_end`: the thread's state and instrument now belong to the session.
    unsafe fn leave_thread(&self, hooks: *mut Hooks, unset_instrument: impl FnOnce()) {
        unsafe extern "C-unwind" fn ignore(_: Net, _: Thd, _: usize) {}
        unset_instrument();
        // SAFETY: on the session's own thread. `tp_callback` begins each idle wait itself.
        unsafe {
            (*hooks).before = Some(ignore as Before);
            (self.symbols.set_thread_state)(null_mut());
            (self.symbols.set_current_thd)(null_mut());
        }
    }

    /// # Safety
    /// The built-in pool must be calling `start_io` on this object.
    unsafe fn adopt_pooled(&self, connection: *const Connection) -> bool {
        let (timed, seconds) = TIMEOUT.replace((null(), 0));
        if timed != connection {
            // We came between the two calls, and take it after its next command.
            return false;
        }
        // SAFETY: the caller's promise. The old timer and KILL may still hold the object, so the
        // session keeps it until it closes.
        unsafe {
            self.set_class(connection, self.symbols.built_in);
            let former = || Former::new(connection.cast_mut().cast(), delete_built_in);
            census::adopter().is_some()
                && MariaDbSession::adopt_pooled(self.server, &*connection, seconds, former)
        }
    }
}

unsafe extern "C" fn delete_built_in(connection: *mut c_void) {
    if let Some(adoption) = ADOPTION.get() {
        // SAFETY: the call that the server would have made when the session closed.
        unsafe { (adoption.symbols.built_in.functions.delete)(connection.cast()) };
    }
}

unsafe extern "C-unwind" fn after_header(net: Net, thd: Thd, length: usize, has_failed: bool) {
    let Some(adoption) = ADOPTION.get() else {
        return;
    };
    // SAFETY: the server's own call. An adopted session has left this thread.
    unsafe {
        if !has_failed && guard(|| adoption.adopt_thread(net, thd, length)) == Some(true) {
            pthread_exit(null_mut());
        }
        (adoption.symbols.after_header)(net, thd, length, has_failed);
    }
}

unsafe extern "C" fn set_io_timeout(connection: *const Connection, seconds: c_int) {
    TIMEOUT.set((connection, seconds));
    if let Some(adoption) = ADOPTION.get() {
        // SAFETY: the server's own call.
        unsafe { (adoption.symbols.built_in.functions.set_io_timeout)(connection, seconds) };
    }
}

/// The socket is disarmed in the old epoll set, and stays so.
unsafe extern "C" fn start_io(connection: *const Connection) -> c_int {
    let Some(adoption) = ADOPTION.get() else {
        return 1;
    };
    // SAFETY: the server's own call.
    unsafe {
        match guard(|| adoption.adopt_pooled(connection)) {
            Some(true) => 0,
            _ => (adoption.symbols.built_in.functions.start_io)(connection),
        }
    }
}
