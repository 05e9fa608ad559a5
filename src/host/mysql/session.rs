//! One MySQL client: login, attaching to a worker, running commands, and closing.
//! The order of the calls matters throughout; `docs/server-interfaces.md` says why.

mod moving;

use std::ffi::{c_uint, c_void};
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::account::{Login, user_name};
use super::api::*;
use super::idle::IdleWait;
use super::layout::Layout;
use super::thread::resource_group::{Binding, THIS_THREAD};
use super::waiting::WAITING;
use super::{MySql, thread};
use crate::host::Thd;
use crate::host::handover::{self, Handover, Seat};
use crate::host::owner::Client;
use crate::host::wire::{Wire, has_hung_up, redirect_signal};
use crate::os::{forget_tls_errors, set_errno};
use crate::pool::{
    Handle, Idle, Look, Names, Nanos, Outcome, Refusal, SECOND, SessionView, Task, Timeouts,
};
use crate::shape::{Scope, Sought};

#[derive(Clone, Copy)]
struct Objects {
    thd: Thd,
    psi: Psi,
}

#[derive(Clone, Copy)]
enum Stage {
    Accepted(Channel),
    Open(Objects),
    Closed,
}

// SAFETY: the server lets a session change threads between commands, and the pool gives it to
// one at a time.
unsafe impl Send for Stage {}

#[repr(C)]
pub struct MySqlSession {
    /// First, so that every release can tell whose session this is.
    copy: &'static Handover,
    server: &'static MySql,
    pub handle: Handle,
    id: AtomicU64,
    /// The thread that performance_schema has on record, which takes a system call to change.
    os_thread: AtomicI32,
    resource_group: Arc<Binding>,
    /// Closed before the THD is freed, so holding the lock keeps an open THD alive.
    stage: Mutex<Stage>,
    wire: Wire,
    login: Login,
}

/// A session that is attached to the calling thread.
struct Attached<'a> {
    session: &'a MySqlSession,
    api: &'a Api,
    objects: Objects,
}

impl Client for MySqlSession {
    unsafe fn serve(&self, task: Task) -> Outcome {
        if task == Task::Request && self.wire.is_due_for_rehearsal() {
            // SAFETY: the caller's promise.
            unsafe { self.read_ahead(true, &mut |_| Sought::Nothing) };
        }
        forget_tls_errors();
        set_errno(0);
        let stage = *self.stage.lock();
        let objects = match stage {
            Stage::Accepted(channel) => {
                return self.open(channel).map_or(Outcome::Closed, Attached::log_in);
            }
            Stage::Open(objects) => objects,
            Stage::Closed => return Outcome::Closed,
        };
        // SAFETY: the caller's promise.
        let has_expired = task == Task::Expire && unsafe { self.is_silent() };
        // The server then tells the client, logs it and counts it as it does for its own threads.
        if has_expired && !self.wire.time_out_next_read() {
            return self.attach(objects).expire();
        }
        self.wire.serve(|| self.attach(objects).run_commands())
    }

    unsafe fn read_ahead(&self, may_keep_reply: bool, look: Look) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some((waiting, open)) = WAITING.as_ref().zip(self.objects()) {
                waiting.forget_cancel(open.thd);
            }
            self.with_socket(|socket| self.wire.read_ahead(socket, may_keep_reply, look));
        }
    }

    unsafe fn park(&self, arm: &mut dyn FnMut(RawFd)) {
        let send_and_arm = |socket| {
            if self.wire.send_reply(socket) {
                arm(socket);
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.with_socket(send_and_arm) };
    }

    unsafe fn show_waiting(&self, waited: Nanos) -> Timeouts {
        let Some((waiting, Objects { thd, psi })) = WAITING.as_ref().zip(self.objects()) else {
            return Timeouts::default();
        };
        let MySql { api, layout } = self.server;
        self.wire.note_wait(waited);
        // SAFETY: the caller's promise.
        unsafe {
            thread::set_instrument(api, psi);
            if let Some(idle) = layout.get().and_then(|layout| layout.idle_wait.as_ref()) {
                idle.end_early(thd);
            }
            let timeouts = waiting.show(api, thd);
            thread::set_instrument(api, null_mut());
            timeouts
        }
    }

    unsafe fn is_cancelled(&self) -> bool {
        // SAFETY: the caller's promise.
        (WAITING.as_ref().zip(self.objects()))
            .is_some_and(|(it, open)| unsafe { it.is_cancelled(open.thd) })
    }

    unsafe fn refuse(&self, refusal: Refusal, statement_at: usize) -> bool {
        self.wire.refuse(refusal, statement_at)
    }

    unsafe fn names(&self) -> Names {
        let MySql { api, layout } = self.server;
        // SAFETY: the caller's promise.
        let names = |Objects { thd, .. }| unsafe {
            Names::new(
                user_name(api, thd),
                layout.get().map_or(&[], |it| it.schema(thd)),
            )
        };
        self.objects().map(names).unwrap_or_default()
    }

    fn take_text(&self) -> Option<Box<[u8]>> {
        self.wire.take_text()
    }

    fn seat(&self) -> Option<Seat> {
        self.describe_seat()
    }

    unsafe fn let_go(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.move_out() };
    }
}

impl SessionView for MySqlSession {
    fn address(&self) -> usize {
        self.wire.thd_address()
    }

    fn is_resident(&self) -> bool {
        let stage = self.stage.lock();
        // SAFETY: the lock keeps the THD alive.
        matches!(*stage, Stage::Open(objects) if unsafe { self.server.is_resident(objects.thd) })
    }

    fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    fn has_hung_up(&self) -> bool {
        let mut has_gone = false;
        if let Stage::Open(Objects { thd, .. }) = *self.stage.lock() {
            // SAFETY: the lock keeps the THD alive, and `while_open` its socket open.
            unsafe {
                while_open(&self.server.api, thd, |socket| {
                    has_gone = has_hung_up(socket)
                })
            };
        }
        has_gone
    }

    fn interrupt(&self) {
        if let (Stage::Open(Objects { thd, .. }), Some(waiting)) = (*self.stage.lock(), &*WAITING) {
            // SAFETY: the lock keeps the THD alive, and `while_open` holds its data mutex.
            unsafe { while_open(&self.server.api, thd, |_| waiting.interrupt(thd)) };
        }
    }
}

impl MySqlSession {
    /// # Safety
    /// `channel` must be an accepted client that the server has handed over.
    pub unsafe fn new(server: &'static MySql, handle: Handle, channel: Channel) -> Self {
        Self::at(server, handle, Stage::Accepted(channel))
    }

    fn at(server: &'static MySql, handle: Handle, stage: Stage) -> Self {
        Self {
            copy: handover::ours(),
            server,
            handle,
            id: AtomicU64::new(0),
            os_thread: AtomicI32::new(0),
            resource_group: Arc::default(),
            stage: Mutex::new(stage),
            wire: Wire::default(),
            login: Login::default(),
        }
    }

    fn objects(&self) -> Option<Objects> {
        match *self.stage.lock() {
            Stage::Open(objects) => Some(objects),
            _ => None,
        }
    }

    /// # Safety
    /// The caller must be the session's owner.
    unsafe fn with_socket(&self, action: impl FnOnce(RawFd)) {
        if let Some(Objects { thd, .. }) = self.objects() {
            // SAFETY: only the owner frees the THD.
            unsafe { while_open(&self.server.api, thd, action) };
        }
    }

    /// # Safety
    /// The THD must be logged in, and the caller's.
    unsafe fn connect_wire(&self, thd: Thd) {
        if let Some(layout) = self.server.layout.get() {
            // SAFETY: the caller's promise.
            unsafe {
                let signal_thread = self.server.api.signal_thread.load(Relaxed);
                redirect_signal(layout.vio(thd), &VIO, signal_thread);
                (self.wire).connect(thd, layout.vio(thd), layout.status(thd), &VIO);
            }
        }
    }

    /// # Safety
    /// The THD must be the caller's, and between two commands.
    unsafe fn scope(&self, thd: Thd) -> Scope {
        let layout = self.server.layout.get();
        // SAFETY: the caller's promise.
        unsafe {
            Scope::new(
                user_name(&self.server.api, thd),
                layout.map_or(&[], |layout| layout.schema(thd)),
                layout.is_some_and(|it| it.is_compressed(thd)),
            )
        }
    }

    /// Whether the session is not killed, and its client has sent nothing.
    ///
    /// # Safety
    /// The caller must be the session's owner.
    unsafe fn is_silent(&self) -> bool {
        let mut is_silent = false;
        let at_once = Timespec::default();
        // SAFETY: the caller's promise, and `with_socket` keeps the socket open.
        unsafe {
            self.with_socket(|socket| {
                let socket = BorrowedFd::borrow_raw(socket);
                is_silent =
                    poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&at_once)) != Ok(1);
            });
        }
        is_silent
    }

    /// Makes the THD. On failure the server has already told the client.
    fn open(&self, channel: Channel) -> Option<Attached<'_>> {
        let api = &self.server.api;
        let threads = api.threads();
        *self.stage.lock() = Stage::Closed;
        // SAFETY: the channel is ours and is used up here. No other thread knows the THD until
        // `init_thd` lists it. The session outlives the THD's pointer to it, which `close` clears.
        unsafe {
            // First, so that the THD's memory is accounted to the session.
            let psi = (threads.new)(api.connection_key.load(Relaxed), 0, null(), 0);
            thread::set_instrument(api, psi);
            let ChannelHead {
                socket, socket_psi, ..
            } = *channel.cast::<ChannelHead>();
            let thd = (api.create_thd)(channel);
            (api.destroy_channel)(channel);
            if thd.is_null() {
                (api.count_aborted_connect)();
                release_slot(api, psi);
                return None;
            }
            self.server.layout.get_or_init(|| {
                thread::set_instrument(api, null_mut());
                let layout = Layout::calibrate(api, thd);
                thread::set_instrument(api, psi);
                layout
            });
            if socket == (api.socket)(thd) && !socket_psi.is_null() {
                (api.sockets().set_owner)(socket_psi);
            }
            (api.set_psi)(thd, psi);
            (api.set_scheduler_data)(thd, (&raw const *self).cast::<c_void>());
            (api.init_thd)(thd, thread::stack_top());
            self.id.store((api.id)(thd), Relaxed);
            self.resource_group.register(self.id());
            self.resource_group.attach(self.id());
            (threads.set_id)(psi, self.id());
            (threads.set_thd)(psi, thd);
            (api.threads().set_os_id)(psi);

            let objects = Objects { thd, psi };
            *self.stage.lock() = Stage::Open(objects);
            Some(Attached {
                session: self,
                api,
                objects,
            })
        }
    }

    fn attach(&self, objects: Objects) -> Attached<'_> {
        let (api, Objects { thd, psi }) = (&self.server.api, objects);
        self.resource_group.attach(self.id());
        let this_thread = THIS_THREAD.with(|id| id.as_raw_pid());
        // SAFETY: the session is open and ours, and this thread has no other attached.
        unsafe {
            (api.set_stack)(thd, thread::stack_top());
            thread::set_instrument(api, psi);
            if self.os_thread.swap(this_thread, Relaxed) != this_thread {
                (api.threads().set_os_id)(psi);
            }
            (api.store_globals)(thd);
            (api.clear_errors)(thd);
        }
        Attached {
            session: self,
            api,
            objects,
        }
    }
}

impl Attached<'_> {
    fn log_in(self) -> Outcome {
        let api = self.api;
        if self.is_stopping() || !self.authenticate() {
            // SAFETY: only a counter.
            unsafe { (api.count_aborted_connect)() };
            return self.close(0);
        }
        // SAFETY: attached, and logged in.
        unsafe { self.session.connect_wire(self.objects.thd) };
        if self.is_alive() && !self.has_buffered_input() {
            self.rest()
        } else {
            self.run_commands()
        }
    }

    /// The server reads a TLS handshake with no timeout, so a client that pauses in one would keep
    /// this thread for ever. A read that times out makes it fall back on `connect_timeout`.
    fn authenticate(&self) -> bool {
        let limit_reads =
            |limit| self.with_socket(|socket| _ = set_socket_timeout(socket, Timeout::Recv, limit));
        limit_reads(Some(Duration::from_millis(100)));
        // SAFETY: attached.
        let has_failed = unsafe { (self.api.log_in)(self.objects.thd) };
        if !has_failed {
            limit_reads(None);
        }
        !has_failed
    }

    /// Does nothing if the session is killed.
    fn with_socket(&self, action: impl FnOnce(BorrowedFd)) {
        // SAFETY: attached, and `while_open` keeps the socket open.
        unsafe {
            while_open(self.api, self.objects.thd, |socket| {
                action(BorrowedFd::borrow_raw(socket))
            })
        }
    }

    fn run_commands(self) -> Outcome {
        let (api, thd) = (self.api, self.objects.thd);
        loop {
            // SAFETY: attached.
            let must_close = !self.is_alive()
                || unsafe {
                    (api.set_reading)(thd, 0);
                    (api.do_command)(thd)
                };
            if must_close || !self.is_alive() || self.is_stopping() {
                return self.log_out(0);
            }
            if !self.has_buffered_input() {
                return self.rest();
            }
        }
    }

    /// For a socket whose reads we cannot make time out.
    fn expire(self) -> Outcome {
        let thd = self.objects.thd;
        // SAFETY: attached, and between two commands.
        unsafe {
            self.layout().inspect(|it| it.restart_sequence(thd));
            (self.api.set_killed)(thd);
        }
        self.log_out(ER_CLIENT_INTERACTION_TIMEOUT)
    }

    /// What `do_command` does before it waits for the client.
    fn rest(self) -> Outcome {
        let thd = self.objects.thd;
        // SAFETY: attached, and between two commands.
        unsafe {
            if let Some(layout) = self.layout()
                && let Some(memory) = layout.memory.as_ref().filter(|it| !it.settle(thd))
            {
                layout.restart_sequence(thd);
                memory.send_error(thd);
                return self.log_out(0);
            }
        }
        // SAFETY: the instrument is still current, and a command or the close comes next.
        Outcome::Idle(self.detach(|wait| unsafe { wait.begin(thd) }))
    }

    /// Shutdown marks the listed sessions killed once, and later closes their sockets with no
    /// callback. A new session misses the mark, and a reset or a change of user erases it.
    fn is_stopping(&self) -> bool {
        // SeqCst: it must not come before the server's store that erased the mark.
        self.api
            .is_stopping
            .load(std::sync::atomic::Ordering::SeqCst)
            != 0
    }

    fn layout(&self) -> Option<&'static Layout> {
        self.session.server.layout.get()
    }

    fn is_alive(&self) -> bool {
        // SAFETY: attached.
        unsafe { (self.api.is_alive)(self.objects.thd) }
    }

    /// Input that TLS has decrypted, or compression has unpacked, never shows on the socket.
    fn has_buffered_input(&self) -> bool {
        let (thd, layout) = (self.objects.thd, self.layout());
        // SAFETY: attached.
        unsafe {
            (self.api.has_buffered_input)(thd) != 0
                || layout.is_some_and(|it| it.has_unpacked_input(thd))
        }
    }

    fn idle_wait(&self) -> Option<&IdleWait> {
        self.layout()?.idle_wait.as_ref()
    }

    fn detach(self, begin_wait: impl FnOnce(&IdleWait)) -> Idle {
        let (api, thd) = (self.api, self.objects.thd);
        let layout = self.layout();
        // SAFETY: attached until `reset_globals`, and ours with its instrument current after that.
        unsafe {
            let (priority, tickets) = self.session.login.priority(api, thd);
            let idle = Idle {
                timeout: (api.wait_timeout)(thd).saturating_mul(SECOND),
                is_holder: (api.is_in_transaction)(thd)
                    || layout.is_some_and(|layout| layout.has_metadata_locks(api, thd)),
                priority,
                tickets,
                scope: self.session.scope(thd),
                ..Idle::default()
            };
            (api.set_reading)(thd, 1);
            (api.reset_globals)(thd);
            self.idle_wait().map(begin_wait);
            thread::set_instrument(api, null_mut());
            self.session.resource_group.detach();
            idle
        }
    }

    fn log_out(self, error: c_uint) -> Outcome {
        let thd = self.objects.thd;
        self.session.wire.flush();
        // SAFETY: attached, and logged in.
        unsafe {
            self.idle_wait().inspect(|wait| wait.abandon(thd));
            (self.api.end_connection)(thd);
        }
        self.close(error)
    }

    /// The server's own order. The shorter `destroy_thd` loses the session's counters.
    fn close(self, error: c_uint) -> Outcome {
        let (api, Objects { thd, psi }) = (self.api, self.objects);
        *self.session.stage.lock() = Stage::Closed;
        // SAFETY: attached. Neither we nor a killer can reach the THD through the session any more.
        unsafe {
            let data = DataLock::new(api, thd);
            (api.set_scheduler_data)(thd, null());
            drop(data);
            (api.close_connection)(thd, error, false, false);
            (api.release_resources)(thd);
            (api.remove_thd)(api.thd_manager.load(Relaxed), thd);
            if !psi.is_null() {
                (api.abort_telemetry)(psi);
            }
            (api.set_psi)(thd, null_mut());
            (api.threads().set_thd)(psi, null_mut());
            (api.delete_thd)(thd);
            self.session.resource_group.unregister(self.session.id());
            release_slot(api, psi);
        }
        Outcome::Closed
    }
}

/// Runs `action` unless the session is killed. KILL marks it and closes its socket under the
/// data mutex, after which the number may be another client's.
///
/// # Safety
/// The THD must be alive, and its data mutex not held by this thread.
unsafe fn while_open(api: &Api, thd: Thd, action: impl FnOnce(RawFd)) {
    // SAFETY: the caller's promise.
    unsafe {
        let _data = DataLock::new(api, thd);
        let socket = (api.socket)(thd);
        if (api.killed)(thd) != KILL_CONNECTION && socket >= 0 {
            action(socket);
        }
    }
}

/// The last step for any client: shutdown goes on as soon as the count is zero.
///
/// # Safety
/// `psi` must be the client's instrument or null, and is not to be used again.
unsafe fn release_slot(api: &Api, psi: Psi) {
    // SAFETY: the caller's promise.
    unsafe {
        thread::set_instrument(api, null_mut());
        (api.threads().delete)(psi);
        (api.dec_connection_count)();
    }
}

/// A THD's data mutex, held.
pub struct DataLock<'a>(&'a Api, Thd);

impl<'a> DataLock<'a> {
    /// # Safety
    /// The THD must be alive, and its data mutex not held by this thread.
    pub unsafe fn new(api: &'a Api, thd: Thd) -> Self {
        // SAFETY: the caller's promise.
        unsafe { (api.lock_data)(thd) };
        Self(api, thd)
    }
}

impl Drop for DataLock<'_> {
    fn drop(&mut self) {
        // SAFETY: a THD is not freed while its data mutex is held.
        unsafe { (self.0.unlock_data)(self.1) };
    }
}
