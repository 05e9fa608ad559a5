//! Lets the pool read a request before the server runs it, and send the reply afterwards.

mod allocation;
mod buffer;
mod closing;
mod hooks;
mod packets;
mod refusal;
mod rehearsal;
mod tally;
mod tls;
mod vio;

use std::ffi::c_void;
use std::io;
use std::mem::{MaybeUninit, take};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{
    AtomicPtr,
    Ordering::{Relaxed, SeqCst},
    fence,
};
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::Thd;
use super::log::{self, Level};
use crate::os::set_errno;
use crate::pool::{Idle, Look, Nanos, Outcome, Refusal};
use crate::shape::{self, Sought};
pub use allocation::AllocatorNames;
use buffer::Buffer;
use closing::Watch;
use hooks::Lent;
use tally::{Counts, Tally};
pub use vio::{Dialect, Names, Vio};
use vio::{Originals, Socket};

/// The server's default buffer. Beside a longer reply, the system call is cheap.
const LONGEST_HELD: usize = 16 * 1024;

static ORIGINALS: OnceLock<Option<Originals>> = OnceLock::new();

/// Why a read or a write that may not wait did nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stuck {
    /// The server meets any error or end again when it tries.
    ForNow,
    ForGood,
}

/// Whether the client has closed its socket and left nothing in it.
///
/// # Safety
/// The socket must stay open meanwhile.
pub unsafe fn has_hung_up(socket: RawFd) -> bool {
    // SAFETY: the caller's promise.
    let socket = unsafe { BorrowedFd::borrow_raw(socket) };
    let peeked = recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
    matches!(peeked, Ok((_, 0)) | Err(Errno::CONNRESET))
}

fn originals(dialect: &'static Dialect) -> Option<&'static Originals> {
    ORIGINALS
        .get_or_init(|| Originals::resolve(dialect))
        .as_ref()
}

/// # Safety
/// As for `Wire::connect`.
unsafe fn socket_of(vio: Vio, dialect: &'static Dialect) -> Option<Socket> {
    // SAFETY: the caller's promise.
    unsafe { Socket::of(vio, originals(dialect).filter(|_| !vio.is_null())?) }
}

/// Whether `Wire::put_back` would work for this session.
///
/// # Safety
/// As for `Wire::connect`.
pub unsafe fn can_put_back(vio: Vio, dialect: &'static Dialect) -> bool {
    // SAFETY: the caller's promise.
    unsafe { socket_of(vio, dialect) }.is_some()
}

/// Early MySQL 8.0 signals the thread that made a socket when it closes that amid a poll, and
/// crashes if that thread has ended. This names one that lasts instead of the calling one. The
/// poll needs no signal, since the socket is shut down first.
///
/// # Safety
/// As for `Wire::connect`.
pub unsafe fn redirect_signal(vio: Vio, dialect: &'static Dialect, thread: libc::pthread_t) {
    if let Some(originals) = originals(dialect).filter(|_| !vio.is_null()) {
        // SAFETY: the caller's promise.
        unsafe { originals.replace(vio, libc::pthread_self() as usize, thread as usize) };
    }
}

/// One session's. Only the session's owner uses it.
#[derive(Default)]
pub struct Wire {
    /// Unset until the login, and for good if we do not know its kind.
    socket: OnceLock<Socket>,
    thd: AtomicPtr<c_void>,
    /// Without it no reply is held.
    tally: OnceLock<Tally>,
    watch: OnceLock<Arc<Watch>>,
    buffers: Mutex<Buffers>,
}

/// That of a request that has been shown as waiting, until its reply begins.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wait {
    #[default]
    Untold,
    Since(Instant),
    Lasted(Duration),
}

/// Empty, and so without memory, while the session is parked.
#[derive(Default)]
struct Buffers {
    input: Buffer,
    input_taken: usize,
    /// Begins when the server has read more than so many further bytes.
    refusal: Option<(Refusal, u16)>,
    wait: Wait,
    /// The input starts with a statement whose reply the pool can wait for.
    may_hold: bool,
    /// At the first write.
    sought: Sought,
    statement_id: Option<u32>,
    text: Option<Box<[u8]>>,
    /// From before the statement with which the input starts, until its reply begins.
    counts: Option<Counts>,
    reply: Buffer,
    /// How the request ended whose reply that is.
    idle: Option<Idle>,
    /// Some bytes are lost, so the server must close the session.
    is_broken: bool,
    /// The next read fails as if it had waited for `wait_timeout`.
    has_timed_out: bool,
}

impl Buffers {
    fn unread(&self) -> &[u8] {
        &self.input[self.input_taken..]
    }

    fn are_in_use(&self) -> bool {
        !self.input.is_empty()
            || !self.reply.is_empty()
            || self.is_broken
            || self.has_timed_out
            || self.wait != Wait::Untold
            || self.refusal.is_some()
            || self.sought != Sought::Nothing
    }
}

impl Wire {
    /// # Safety
    /// The session must be logged in, and the caller's. `vio` must be null or the THD's, and
    /// `status` its block of counters. The wire must not be used after the session has closed.
    pub unsafe fn connect(
        &self,
        thd: Thd,
        vio: Vio,
        status: Option<*const c_void>,
        dialect: &'static Dialect,
    ) {
        self.thd.store(thd, Relaxed);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(socket) = socket_of(vio, dialect) {
                self.socket.get_or_init(|| socket);
            }
            if let Some(tally) = status.and_then(|status| Tally::of(thd, status, dialect)) {
                self.tally.get_or_init(|| tally);
            }
        }
        if originals(dialect).is_none() || self.tally.get().is_none() {
            static FIRST: Once = Once::new();
            let loss = "this build's sockets or counters are not as expected, so thread_pool_batch_size has no effect";
            FIRST.call_once(|| log::write(Level::Warning, loss));
        }
    }

    /// From now on `on_close` is called before any thread closes the socket. The server marks a
    /// session killed before that, so `is_alive` shows a close that has begun already.
    pub fn watch_for_close(
        &self,
        on_close: impl Fn() + Send + Sync + 'static,
        is_alive: impl FnOnce() -> bool,
    ) {
        let Some(socket) = self.socket.get() else {
            return;
        };
        self.watch
            .get_or_init(|| Watch::start(socket.vio, Box::new(on_close)));
        fence(SeqCst);
        socket.point_close_to(hooks::hooks_for(socket));
        fence(SeqCst);
        if !is_alive() {
            closing::announce(socket.vio);
        }
    }

    /// Leaves the `Vio` as the server made it, for another release.
    pub fn stop_watching(&self) {
        if let Some(socket) = self.socket.get().filter(|_| self.is_watched()) {
            socket.point_close_to(socket.original);
            closing::forget(socket.vio);
        }
    }

    /// Has the server read again what it has read of the next request.
    pub fn put_back(&self, bytes: &[u8]) {
        self.buffers.lock().input = Buffer::of(bytes);
    }

    pub fn thd_address(&self) -> usize {
        self.thd.load(Relaxed).addr()
    }

    /// As `Session::take_text`.
    pub fn take_text(&self) -> Option<Box<[u8]>> {
        self.buffers.lock().text.take()
    }

    pub fn is_watched(&self) -> bool {
        self.watch.get().is_some()
    }

    /// Runs `action` unless a watched socket has been closed, and puts off its closing meanwhile.
    pub fn while_open<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        match self.watch.get() {
            Some(watch) => watch.while_open(action),
            None => Some(action()),
        }
    }

    /// Whether a test wants the next request read ahead, although the pool's settings say otherwise.
    pub fn is_due_for_rehearsal(&self) -> bool {
        rehearsal::is_on() && !self.buffers.lock().are_in_use()
    }

    /// Has the server's next read time out. Returns false if it cannot.
    pub fn time_out_next_read(&self) -> bool {
        let is_possible = self.socket.get().is_some();
        self.buffers.lock().has_timed_out = is_possible;
        is_possible
    }

    /// As `Session::read_ahead`.
    pub fn read_ahead(&self, descriptor: RawFd, may_hold: bool, look: Look) {
        let Some(socket) = self.socket.get() else {
            return;
        };
        let buffers = &mut *self.buffers.lock();
        // The server reads the rest of a longer request itself.
        let mut space = [MaybeUninit::uninit(); shape::MOST_READ];
        let (header, rest) = space.split_at_mut(buffers.unread().len());
        let put_back = header.write_copy_of_slice(buffers.unread()).len();
        // performance_schema would miss the bytes that we took.
        let (received, is_taken) = match socket.is_instrumented() {
            true => (socket.peek(descriptor, rest).map(<[u8]>::len), false),
            false => (socket.receive(descriptor, rest).map(<[u8]>::len), true),
        };
        // SAFETY: those two have filled so much.
        let seen = unsafe { space[..put_back + received.unwrap_or(0)].assume_init_ref() };
        let taken = if is_taken { seen } else { &seen[..put_back] };
        *buffers = Buffers {
            input: Buffer::of(taken),
            may_hold: (may_hold || rehearsal::is_on()) && packets::is_statement(taken),
            sought: received.map_or(Sought::Nothing, |_| look(seen)),
            is_broken: received == Err(Stuck::ForGood),
            ..Buffers::default()
        };
    }

    /// Has the slow log count the wait of the next request.
    pub fn note_wait(&self, waited: Nanos) {
        let arrival = Instant::now().checked_sub(Duration::from_nanos(waited));
        self.buffers.lock().wait = arrival.map_or(Wait::Untold, Wait::Since);
    }

    /// As `Session::refuse`.
    pub fn refuse(&self, refusal: Refusal, statement_at: usize) -> bool {
        let is_possible = self.expiry_flag().is_some() && refusal::is_possible();
        self.buffers.lock().refusal = is_possible.then_some((refusal, statement_at as u16));
        is_possible
    }

    fn expiry_flag(&self) -> Option<*mut bool> {
        // SAFETY: only the owner of an open session uses its wire.
        unsafe { (self.socket.get()?.dialect.expiry_flag)(self.thd.load(Relaxed)) }
    }

    /// Returns whether nothing is left to send. `serve` sees to any rest, and to errors.
    pub fn send_reply(&self, descriptor: RawFd) -> bool {
        let buffers = &mut *self.buffers.lock();
        if let Some(socket) = self.socket.get().filter(|_| !buffers.reply.is_empty()) {
            match socket.send(descriptor, &buffers.reply) {
                Ok(sent) => buffers.reply = Buffer::of(&buffers.reply[sent..]),
                Err(stuck) => buffers.is_broken = stuck == Stuck::ForGood,
            }
        }
        buffers.reply.is_empty()
    }

    /// Calls `run_commands` until nothing that was read ahead is left.
    pub fn serve(&self, mut run_commands: impl FnMut() -> Outcome) -> Outcome {
        let mut buffers = self.buffers.lock();
        let (has_reply, idle) = (!buffers.reply.is_empty(), buffers.idle);
        let is_buffered = buffers.are_in_use();
        let may_hold = take(&mut buffers.may_hold);
        if let Wait::Since(arrival) = buffers.wait {
            buffers.wait = Wait::Lasted(arrival.elapsed());
        }
        buffers.counts = self.tally.get().filter(|_| may_hold).map(Tally::counts);
        drop(buffers);
        let Some(socket) = self.socket.get().filter(|_| is_buffered) else {
            return run_commands();
        };
        if let Some(idle) = idle.filter(|_| has_reply && self.flush()) {
            return Outcome::Idle(idle);
        }
        let lent = Lent::new(self, socket);
        loop {
            let outcome = run_commands();
            let Outcome::Idle(idle) = outcome else {
                // A closed session's `Vio` is gone.
                lent.end(matches!(outcome, Outcome::Suspended).then_some(socket));
                return outcome;
            };
            let buffers = &mut *self.buffers.lock();
            if buffers.unread().is_empty() && !buffers.is_broken && buffers.refusal.is_none() {
                lent.end(Some(socket));
                let reply = take(&mut buffers.reply);
                let (has_reply, statement_id) = (!reply.is_empty(), buffers.statement_id);
                *buffers = Buffers {
                    reply,
                    text: buffers.text.take(),
                    idle: Some(idle),
                    ..Buffers::default()
                };
                return Outcome::Idle(Idle {
                    has_reply,
                    statement_id,
                    ..idle
                });
            }
        }
    }

    /// Sends a held reply as the server would have, waiting up to `net_write_timeout`. Returns
    /// whether the client has been sent everything so far.
    pub fn flush(&self) -> bool {
        let mut buffers = self.buffers.lock();
        let reply = take(&mut buffers.reply);
        if buffers.is_broken {
            return false;
        }
        drop(buffers);
        let mut rest = &reply[..];
        while let Some(socket) = self.socket.get().filter(|_| !rest.is_empty()) {
            let write = socket.original.write;
            // SAFETY: the server's own function, on the open `Vio` of a session that we own.
            match unsafe { write(socket.vio, rest.as_ptr(), rest.len()) } {
                sent @ 1.. => rest = &rest[sent as usize..],
                -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
        self.buffers.lock().is_broken = !rest.is_empty();
        rest.is_empty()
    }

    fn has_unread_input(&self) -> bool {
        !self.buffers.lock().unread().is_empty()
    }

    /// `None` leaves the read to the server.
    fn read(&self, space: &mut [MaybeUninit<u8>]) -> Option<isize> {
        let mut buffers = self.buffers.lock();
        let length = buffers.unread().len().min(space.len());
        // The server reads no further than the command in hand, so it has run those before.
        if let Some((refusal, at)) = buffers.refusal.take() {
            let rest = usize::from(at).checked_sub(space.len());
            buffers.refusal = rest.map(|rest| (refusal, rest as u16));
            if let (None, Some(flag), Some(socket)) = (rest, self.expiry_flag(), self.socket.get())
            {
                let error = refusal::error_for(refusal, socket.dialect.statement_timeout);
                // SAFETY: `Lent` ends it, if the reply does not.
                unsafe { refusal::begin(flag, error) };
            }
        }
        if length > 0 && !buffers.is_broken {
            space[..length].write_copy_of_slice(&buffers.unread()[..length]);
            buffers.input_taken += length;
            return Some(length as isize);
        }
        let has_timed_out = take(&mut buffers.has_timed_out);
        drop(buffers);
        let (result, errno) = if !self.flush() {
            // As if the client had hung up.
            (0, 0)
        } else if has_timed_out {
            (-1, libc::ETIMEDOUT)
        } else {
            return None;
        };
        set_errno(errno);
        Some(result)
    }

    /// `None` leaves the write to the server.
    fn write(&self, bytes: &[u8]) -> Option<isize> {
        let mut buffers = self.buffers.lock();
        // SAFETY: the server is writing a reply of this session, whose statement has begun.
        unsafe {
            refusal::end();
            if let (Wait::Lasted(waited), Some(socket)) =
                (take(&mut buffers.wait), self.socket.get())
            {
                (socket.dialect.backdate)(self.thd.load(Relaxed), waited);
            }
        }
        match (take(&mut buffers.sought), self.socket.get()) {
            (Sought::Id, _) => buffers.statement_id = shape::prepared_id(bytes),
            (Sought::Text(_), Some(socket)) => {
                // SAFETY: as above.
                let text = unsafe { (socket.dialect.statement_text)(self.thd.load(Relaxed)) };
                let start = &text[..text.len().min(shape::MOST_READ)];
                buffers.text = (!start.is_empty()).then(|| start.into());
            }
            _ => {}
        }
        if let Some((before, tally)) = buffers.counts.take().zip(self.tally.get())
            && buffers.unread().is_empty()
            && bytes.len() <= LONGEST_HELD
            && let Some(ending) = packets::ending_of(bytes)
            && tally.has_committed_nothing(before, ending)
        {
            rehearsal::note_held_reply();
            buffers.reply = Buffer::of(bytes);
            return Some(bytes.len() as isize);
        }
        drop(buffers);
        (!self.flush()).then_some(-1)
    }
}
