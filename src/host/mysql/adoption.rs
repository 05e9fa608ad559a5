//! Finds the sessions that have a thread of their own, and ends each thread at its next command.

use std::ffi::{c_char, c_int};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use super::api::{Psi, VIO};
use super::idle::IdleWait;
use super::layout::Layout;
use super::session::{DataLock, MySqlSession};
use super::{MySql, thread};
use crate::host::census::{self, Adopter};
use crate::host::handover::{self, Transfer};
use crate::host::header_hook::{self, pthread_exit};
use crate::host::net::{NET_SOCKET, Net};
use crate::host::symbols::symbols;
use crate::host::wire::can_put_back;
use crate::host::{Thd, copies, guard};

symbols! {
    pub struct Symbols {
        /// Holds a lock of the list during each call.
        for_each_thd: unsafe extern "C" fn(unsafe extern "C" fn(Thd, *mut Visit), *mut Visit)
            = c"_Z14do_for_all_thdPFvP3THDmEm",
        /// It is attached to the calling thread, and not listed.
        new_thd: unsafe extern "C" fn() -> Thd = c"_Z19create_internal_thdv",
        delete_thd: unsafe extern "C" fn(Thd) = c"_Z20destroy_internal_thdP3THD",
        give_hooks: unsafe extern "C" fn(Thd) = c"_Z25init_net_server_extensionP3THD",
        instrument: unsafe extern "C" fn(Thd) -> Psi = c"_Z11thd_get_psiP3THD",
        /// Null if there is no admin port.
        admin_address: &'static AtomicPtr<c_char> = c"my_admin_bind_addr_str",
        admin_port: &'static AtomicU32 = c"mysqld_admin_port",
    }
}

static ADOPTION: OnceLock<Adoption> = OnceLock::new();

pub struct Adoption {
    server: &'static MySql,
    symbols: Symbols,
    layout: &'static Layout,
    wait: &'static IdleWait,
}

pub struct Visit<'a> {
    adoption: &'a Adoption,
    should_adopt: bool,
    outside: usize,
}

/// For one of our threads, with no session attached.
pub fn prepare(server: &'static MySql) -> Result<&'static dyn Adopter, String> {
    let symbols = Symbols::resolve()?;
    // SAFETY: the THD is new and ours alone, and this thread has no instrument.
    let layout = server.layout.get_or_init(|| unsafe {
        let thd = (symbols.new_thd)();
        (server.api.set_stack)(thd, thread::stack_top());
        (symbols.give_hooks)(thd);
        let layout = Layout::calibrate(&server.api, thd);
        (symbols.delete_thd)(thd);
        layout
    });
    let wait = (layout.idle_wait.as_ref()).ok_or("this build's THD is not laid out as expected")?;
    Ok(ADOPTION.get_or_init(|| Adoption {
        server,
        symbols,
        layout,
        wait,
    }))
}

impl Adopter for Adoption {
    fn visit_outsiders(&self, should_adopt: bool) -> usize {
        unsafe extern "C" fn visit(thd: Thd, visit: *mut Visit) {
            // SAFETY: the value below, and the list keeps the THD alive.
            guard(|| unsafe {
                let visit = &mut *visit;
                visit.outside += usize::from(visit.adoption.visit(thd, visit.should_adopt));
            });
        }
        let mut state = Visit {
            adoption: self,
            should_adopt,
            outside: 0,
        };
        // SAFETY: the state outlives the call.
        unsafe { (self.symbols.for_each_thd)(visit, &mut state) };
        state.outside
    }

    unsafe fn take(&self, transfer: &Transfer) -> bool {
        // SAFETY: the caller's promise.
        unsafe { MySqlSession::take(self.server, self.wait, transfer) }
    }
}

impl Adoption {
    /// Returns whether it is a client outside the pool.
    ///
    /// # Safety
    /// The THD must stay alive meanwhile.
    unsafe fn visit(&self, thd: Thd, should_adopt: bool) -> bool {
        let api = &self.server.api;
        // SAFETY: the caller's promise. The list's lock comes before a THD's data mutex.
        unsafe {
            // System threads and the X Protocol have no hooks.
            let Some((net, hooks)) = self.wait.hooks_in_use(thd) else {
                return false;
            };
            if !(api.scheduler_data)(thd).is_null() {
                return !copies::others().is_empty() && {
                    let _data = DataLock::new(api, thd);
                    super::copy_serving(api, thd).is_some_and(|it| !handover::is_ours(it))
                };
            }
            let is_outside = !self.layout.is_resident(thd) && !self.is_on_admin_port(net);
            if is_outside && should_adopt {
                header_hook::set(hooks, self.wait.servers_end, after_header);
            }
            is_outside
        }
    }

    /// The server has no accessor for this.
    ///
    /// # Safety
    /// The `NET` must be alive.
    unsafe fn is_on_admin_port(&self, net: Net) -> bool {
        if self.symbols.admin_address.load(Relaxed).is_null() {
            return false;
        }
        // SAFETY: the caller's promise. The number of a closed socket gives an error or another's port.
        let address = unsafe {
            let socket = net.byte_add(NET_SOCKET).cast::<c_int>().read_volatile();
            rustix::net::getsockname(BorrowedFd::borrow_raw(socket.max(0)))
        };
        let address = address.ok().map(std::net::SocketAddr::try_from);
        let port = address.and_then(Result::ok).map(|it| u32::from(it.port()));
        port == Some(self.symbols.admin_port.load(Relaxed))
    }

    /// Returns whether the pool has the session now.
    ///
    /// # Safety
    /// The server must be calling its `after` hook with these, after a good read.
    unsafe fn adopt(&self, net: Net, thd: Thd, length: usize) -> bool {
        // SAFETY: the caller's promise: this is the session's own thread.
        unsafe {
            let header = header_hook::header_of_command(net, length, 0);
            let Some(header) = header.filter(|_| self.wait.is_awaiting_command(thd)) else {
                return false;
            };
            // If it must stay, the next census tries again.
            header_hook::unset(self.wait.hooks(thd), self.wait.servers_end, after_header);
            census::adopter().is_some()
                && (self.server.api.scheduler_data)(thd).is_null()
                && !self.is_on_admin_port(net)
                && can_put_back(self.layout.vio(thd), &VIO)
                && MySqlSession::adopt(self.server, thd, (self.symbols.instrument)(thd), header)
        }
    }
}

unsafe extern "C-unwind" fn after_header(net: Net, thd: Thd, length: usize, has_failed: bool) {
    let Some(adoption) = ADOPTION.get() else {
        return;
    };
    // SAFETY: the server's own call. An adopted session has left this thread, with its instrument.
    unsafe {
        if !has_failed && guard(|| adoption.adopt(net, thd, length)) == Some(true) {
            (adoption.server.api.thread_end)();
            pthread_exit(null_mut());
        }
        (adoption.wait.servers_end)(net, thd, length, has_failed);
    }
}
