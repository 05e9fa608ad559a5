//! One MariaDB client, shaped like a connection of the built-in pool so that the server's own
//! `tp_callback` does the login, the commands and the closing.

mod moving;

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU64,
    Ordering::{Acquire, Relaxed},
};

use parking_lot::Mutex;

use super::api::*;
use super::waiting::WAITING;
use super::{MariaDb, instrument, thd_list};
use crate::host::handover::{Former, Seat};
use crate::host::owner::Client;
use crate::host::variables::session_priority;
use crate::host::wire::{Wire, has_hung_up};
use crate::host::{Thd, bytes_at, guard, with_pool};
use crate::os::{forget_tls_errors, set_errno};
use crate::pool::{
    Handle, Idle, Look, Names, Nanos, Outcome, Priority, Refusal, SECOND, SessionView, Task,
    Timeouts,
};
use crate::shape::{Scope, Sought};
use crate::users::Account;

/// The callbacks only take notes. The pool acts on them after `tp_callback` has returned, so no
/// other worker can have the session while the server is still using it.
static VTABLE: ConnectionVtable = ConnectionVtable {
    delete,
    set_io_timeout,
    start_io,
    ..ConnectionVtable::INERT
};

#[repr(C)]
pub struct MariaDbSession {
    /// First, so that the server's pointer to it is a pointer to us.
    connection: Connection,
    server: &'static MariaDb,
    pub handle: Handle,
    socket: RawFd,
    id: u64,
    instrument: AtomicPtr<c_void>,
    timeout: AtomicU64,
    /// A command that suspends makes no callback, and so leaves none.
    outcome: Mutex<Option<Outcome>>,
    pub is_resumed: AtomicBool,
    is_closed: AtomicBool,
    wire: Wire,
    /// A killer or the built-in pool's timer may be using it for as long as the THD lives.
    former: Mutex<Option<Former>>,
}

impl MariaDbSession {
    /// # Safety
    /// `connect` must be an accepted client that the server has handed over.
    pub unsafe fn new(server: &'static MariaDb, handle: Handle, connect: *mut Connect) -> Self {
        // SAFETY: the caller's promise.
        let Connect { socket, id, .. } = *unsafe { &*connect };
        let connection = Connection::new(&VTABLE, null_mut(), connect);
        Self::with(connection, server, handle, socket, id)
    }

    fn with(
        connection: Connection,
        server: &'static MariaDb,
        handle: Handle,
        socket: RawFd,
        id: u64,
    ) -> Self {
        Self {
            connection,
            server,
            handle,
            socket,
            id,
            former: Mutex::new(None),
            instrument: AtomicPtr::default(),
            timeout: AtomicU64::new(0),
            outcome: Mutex::new(None),
            is_resumed: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            wire: Wire::default(),
        }
    }

    /// `None` if the THD belongs to another scheduler.
    ///
    /// # Safety
    /// The THD must stay alive for `'a`; its session is freed after it.
    pub unsafe fn of<'a>(server: &MariaDb, thd: Thd) -> Option<&'a Self> {
        // SAFETY: every scheduler's object starts with a vtable pointer, and only ours has this one.
        unsafe {
            let connection = server.layout.connection(thd);
            let is_ours = !connection.is_null() && std::ptr::eq((*connection).vtable, &VTABLE);
            is_ours.then(|| &*connection.cast())
        }
    }

    fn thd(&self) -> Thd {
        self.connection.thd.load(Relaxed)
    }

    fn as_connection(&self) -> *const Connection {
        (&raw const *self).cast()
    }

    /// Shutdown kills the listed sessions once, and may have done so before this one was listed.
    fn hang_up_if_stopping(&self) {
        if self.server.api.is_stopping.load(Relaxed) {
            // SAFETY: the socket is open. Before the login nobody else knows it.
            self.wire
                .while_open(|| unsafe { libc::shutdown(self.socket, libc::SHUT_RD) });
        }
    }

    /// # Safety
    /// The session must be logged in, and the caller's.
    unsafe fn connect_wire(&self) {
        let MariaDb { api, layout, .. } = self.server;
        let (thd, handle) = (self.thd(), self.handle.clone());
        // SAFETY: the caller's promise.
        unsafe {
            self.wire
                .connect(thd, layout.vio(thd), layout.status(thd), &VIO);
            let wake = move || _ = with_pool(|pool| pool.kill(&handle));
            self.wire.watch_for_close(wake, || (api.is_alive)(thd));
        }
    }

    /// # Safety
    /// The THD must be the caller's, and between two commands.
    unsafe fn scope(&self) -> Scope {
        let (MariaDb { api, layout, .. }, thd, mut length) = (self.server, self.thd(), 0);
        // SAFETY: the caller's promise.
        unsafe {
            let user = bytes_at((api.account_name)(thd, &mut length), length);
            Scope::new(user, layout.schema(thd), layout.is_compressed(thd))
        }
    }

    /// # Safety
    /// The THD must be attached to the calling thread, and between two commands.
    unsafe fn note_idle(&self) -> Idle {
        let (MariaDb { api, layout, .. }, thd) = (self.server, self.thd());
        self.instrument.store(instrument::current(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe {
            // `tp_callback` leaves this until the next command, and an UNINSTALL waits for it.
            if (api.must_release_audit)(thd) {
                (api.release_audit)(thd);
            }
            let chosen = layout.priority(thd);
            // Under autocommit=0 no flag says that a transaction has begun, but auto priority does.
            let in_implicit_transaction = match chosen {
                Priority::Auto => self.connection.priority.load(Relaxed) == Connection::HIGH,
                _ => (api.options)(thd, OPTION_NOT_AUTOCOMMIT) != 0,
            };
            let [user, host] = [api.account_name, api.account_host].map(|part| {
                let mut length = 0;
                bytes_at(part(thd, &mut length), length)
            });
            let (priority, tickets) =
                session_priority(thd, Some(chosen), || Account { user, host });
            Idle {
                timeout: self.timeout.load(Relaxed),
                is_holder: in_implicit_transaction
                    || (api.options)(thd, OPTION_BEGIN) != 0
                    || (api.has_explicit_locks)((api.mdl_context)(thd)),
                priority,
                tickets,
                scope: self.scope(),
                ..Idle::default()
            }
        }
    }
}

impl Client for MariaDbSession {
    unsafe fn serve(&self, task: Task) -> Outcome {
        // A panic may have kept that outcome from our owner.
        if self.is_closed.load(Relaxed) {
            return Outcome::Closed;
        }
        let api = &self.server.api;
        // Looking costs 1% of a point select.
        if !api.tls_acceptor.load(Relaxed).is_null() {
            forget_tls_errors();
        }
        match task {
            Task::Login => self.hang_up_if_stopping(),
            // SAFETY: the session is logged in and ours. The call below then closes it, or runs
            // the command that arrived just in time.
            Task::Expire => unsafe { (api.time_out)(self.as_connection()) },
            // SAFETY: the caller's promise.
            Task::Request if self.wire.is_due_for_rehearsal() => unsafe {
                self.read_ahead(true, &mut |_| Sought::Nothing)
            },
            Task::Request => {}
        }
        set_errno(0);
        let outcome = self.wire.serve(|| {
            // SAFETY: the session is ours, not closed, and does not move.
            unsafe { (api.serve)(self.as_connection()) };
            self.outcome.lock().take().unwrap_or(Outcome::Suspended)
        });
        if task == Task::Login && matches!(outcome, Outcome::Idle(_)) {
            // SAFETY: the session has logged in, and is still ours.
            unsafe { self.connect_wire() };
            self.hang_up_if_stopping();
        }
        outcome
    }

    unsafe fn read_ahead(&self, may_keep_reply: bool, look: Look) {
        // SAFETY: the caller's promise.
        WAITING
            .as_ref()
            .inspect(|it| unsafe { it.forget_cancel(&self.server.api, self.thd()) });
        self.wire
            .while_open(|| self.wire.read_ahead(self.socket, may_keep_reply, look));
    }

    unsafe fn park(&self, arm: &mut dyn FnMut(RawFd)) {
        self.wire.while_open(|| {
            if self.wire.send_reply(self.socket) {
                arm(self.socket);
            }
        });
    }

    unsafe fn show_waiting(&self, waited: Nanos) -> Timeouts {
        let (thd, instrument) = (self.thd(), self.instrument.load(Relaxed));
        let net = self.server.layout.net(thd);
        self.wire.note_wait(waited);
        // SAFETY: the caller's promise.
        (WAITING.as_ref()).map_or_else(Timeouts::default, |it| unsafe {
            it.show(net, thd, instrument, waited)
        })
    }

    unsafe fn is_cancelled(&self) -> bool {
        // SAFETY: the caller's promise.
        (WAITING.as_ref())
            .is_some_and(|it| unsafe { it.is_cancelled(&self.server.api, self.thd()) })
    }

    unsafe fn refuse(&self, refusal: Refusal, statement_at: usize) -> bool {
        self.wire.refuse(refusal, statement_at)
    }

    unsafe fn names(&self) -> Names {
        let (MariaDb { api, layout, .. }, thd, mut length) = (self.server, self.thd(), 0);
        // SAFETY: the caller's promise.
        unsafe {
            Names::new(
                bytes_at((api.account_name)(thd, &mut length), length),
                layout.schema(thd),
            )
        }
    }

    fn take_text(&self) -> Option<Box<[u8]>> {
        self.wire.take_text()
    }

    fn seat(&self) -> Option<Seat> {
        Some(Seat::new(self.thd(), self.instrument.load(Relaxed)))
    }

    unsafe fn let_go(&self) {
        self.is_closed.store(true, Relaxed);
        self.wire.stop_watching();
    }

    fn take_resume(&self) -> bool {
        // Pairs with the store in `resume`, which follows its last use of the THD.
        self.is_resumed.swap(false, Acquire)
    }
}

impl SessionView for MariaDbSession {
    fn address(&self) -> usize {
        self.wire.thd_address()
    }

    /// The THD may be freed at any moment, so only the wait callback can tell; a dump makes it.
    fn is_resident(&self) -> bool {
        false
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn has_hung_up(&self) -> bool {
        // SAFETY: a watched socket is open meanwhile.
        self.wire.is_watched()
            && !self.is_closed.load(Relaxed)
            && self.wire.while_open(|| unsafe { has_hung_up(self.socket) }) == Some(true)
    }

    fn interrupt(&self) {
        // SAFETY: the list keeps each THD alive, as it does for KILL.
        thd_list::for_each(|thd| unsafe {
            if self.server.layout.connection(thd) == self.as_connection() {
                WAITING.as_ref().inspect(|waiting| waiting.interrupt(thd));
            }
        });
    }
}

/// # Safety
/// The server must be calling through `VTABLE`, from inside `serve`.
unsafe fn session<'a>(connection: *const Connection) -> &'a MariaDbSession {
    // SAFETY: the caller's promise.
    unsafe { &*connection.cast() }
}

unsafe extern "C" fn delete(connection: *const Connection) {
    // SAFETY: a virtual call.
    let session = unsafe { session(connection) };
    session.is_closed.store(true, Relaxed);
    guard(|| {
        *session.outcome.lock() = Some(Outcome::Closed);
        session.former.lock().take();
    });
}

unsafe extern "C" fn set_io_timeout(connection: *const Connection, seconds: c_int) {
    let timeout = Nanos::try_from(seconds).map_or(Nanos::MAX, |seconds| seconds * SECOND);
    // SAFETY: a virtual call.
    unsafe { session(connection) }
        .timeout
        .store(timeout, Relaxed);
}

unsafe extern "C" fn start_io(connection: *const Connection) -> c_int {
    // SAFETY: a virtual call, made while the THD is still attached.
    let noted = guard(|| unsafe {
        let session = session(connection);
        let idle = session.note_idle();
        *session.outcome.lock() = Some(Outcome::Idle(idle));
    });
    c_int::from(noted.is_none())
}
