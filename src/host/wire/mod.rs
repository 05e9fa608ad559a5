//! Lets the pool read a request before the server runs it, and send the reply afterwards.
//!
//! For the length of such a request, the session's `Vio` points to the functions here. They pass
//! on whatever they have no buffer for, so the server sees the same bytes in the same order.

mod packets;
mod vio;

use std::cell::Cell;
use std::ffi::c_int;
use std::io;
use std::mem::{MaybeUninit, take};
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::null;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::guard;
use super::log::{self, Level};
use crate::pool::{Idle, Outcome};
pub use vio::{Dialect, Vio};
use vio::{Functions, Plain, PlainVio};

/// The server reads the rest of a longer request itself.
const MOST_READ_AHEAD: usize = 2048;
/// The server's default buffer. Beside a longer reply, the system call is cheap.
const LONGEST_HELD: usize = 16 * 1024;
const HOOKS: Functions = Functions {
    read,
    write,
    close: Some(close),
};

static PLAIN: OnceLock<Option<Plain>> = OnceLock::new();

thread_local! {
    /// The wire whose request this thread is running.
    static CURRENT: Cell<*const Wire> = const { Cell::new(null()) };
}

/// One session's. Only the session's owner uses it.
#[derive(Default)]
pub struct Wire {
    /// Unset until the login, and for good with TLS.
    socket: OnceLock<PlainVio>,
    buffers: Mutex<Buffers>,
}

/// Empty, and so without memory, while the session is parked.
#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    input_taken: usize,
    /// The input starts with a statement whose reply has not begun.
    may_hold: bool,
    reply: Vec<u8>,
    /// How the request ended whose reply that is.
    idle: Option<Idle>,
    /// A part of a reply is lost, so the server must close the session.
    is_broken: bool,
}

impl Buffers {
    fn unread(&self) -> &[u8] {
        &self.input[self.input_taken..]
    }
}

impl Wire {
    /// # Safety
    /// `vio` must be null or that of this session, which has logged in. The wire must not be used
    /// after the session has closed.
    pub unsafe fn connect(&self, vio: Vio, dialect: &Dialect) {
        let plain = PLAIN.get_or_init(|| {
            Plain::resolve(dialect).or_else(|| {
                let loss = "this build does not export its socket functions, so thread_pool_batch_size has no effect";
                log::write(Level::Warning, loss);
                None
            })
        });
        if let Some(plain) = plain.as_ref().filter(|_| !vio.is_null())
            // SAFETY: the caller's promise.
            && let Some(socket) = unsafe { PlainVio::of(vio, plain) }
        {
            self.socket.get_or_init(|| socket);
        }
    }

    /// Returns how much it has read. The server meets any error or end again when it reads.
    pub fn read_ahead(&self, socket: RawFd) -> Option<u32> {
        self.if_still(socket).filter(|it| !it.is_instrumented())?;
        let mut space = [MaybeUninit::uninit(); MOST_READ_AHEAD];
        let ((bytes, _), _) = recv(borrow(socket), &mut space, RecvFlags::DONTWAIT).ok()?;
        *self.buffers.lock() = Buffers {
            input: bytes.to_vec(),
            may_hold: packets::is_statement(bytes),
            ..Buffers::default()
        };
        Some(bytes.len() as u32)
    }

    /// Returns whether nothing is left to send. `serve` sees to any rest, and to errors.
    pub fn send_reply(&self, socket: RawFd) -> bool {
        let reply = &mut self.buffers.lock().reply;
        if !reply.is_empty() && self.if_still(socket).is_some() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            *reply = reply[send(borrow(socket), reply, flags).unwrap_or(0)..].to_vec();
        }
        reply.is_empty()
    }

    fn if_still(&self, socket: RawFd) -> Option<&PlainVio> {
        self.socket.get().filter(|it| it.has_socket(socket))
    }

    /// Calls `run_commands` until nothing that was read ahead is left.
    pub fn serve(&self, mut run_commands: impl FnMut() -> Outcome) -> Outcome {
        let buffers = self.buffers.lock();
        let (has_reply, idle) = (!buffers.reply.is_empty(), buffers.idle);
        let is_buffered = has_reply || !buffers.input.is_empty();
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
            if buffers.unread().is_empty() && !buffers.is_broken {
                lent.end(Some(socket));
                let (reply, idle) = (take(&mut buffers.reply), Some(idle));
                *buffers = Buffers {
                    reply,
                    idle,
                    ..Buffers::default()
                };
                return outcome;
            }
        }
    }

    pub fn has_reply(&self) -> bool {
        !self.buffers.lock().reply.is_empty()
    }

    /// Sends a held reply as the server would have, waiting up to `net_write_timeout`. Returns
    /// whether the client has been sent everything so far.
    pub fn flush(&self) -> bool {
        let reply = take(&mut self.buffers.lock().reply);
        let mut rest = &reply[..];
        while let Some(socket) = self.socket.get().filter(|_| !rest.is_empty()) {
            let write = socket.plain.functions.write;
            // SAFETY: the server's own function, on the open `Vio` of a session that we own.
            match unsafe { write(socket.vio, rest.as_ptr(), rest.len()) } {
                sent @ 1.. => rest = &rest[sent as usize..],
                -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
        let is_broken = &mut self.buffers.lock().is_broken;
        *is_broken |= !rest.is_empty();
        !*is_broken
    }

    /// `None` leaves the read to the server.
    fn read(&self, space: &mut [MaybeUninit<u8>]) -> Option<isize> {
        let mut buffers = self.buffers.lock();
        let length = buffers.unread().len().min(space.len());
        if length == 0 || buffers.is_broken {
            drop(buffers);
            // As if the client had hung up.
            return (!self.flush()).then_some(0);
        }
        space[..length].write_copy_of_slice(&buffers.unread()[..length]);
        buffers.input_taken += length;
        Some(length as isize)
    }

    /// `None` leaves the write to the server.
    fn write(&self, bytes: &[u8]) -> Option<isize> {
        let mut buffers = self.buffers.lock();
        if take(&mut buffers.may_hold)
            && buffers.unread().is_empty()
            && bytes.len() <= LONGEST_HELD
            && packets::is_whole_reply(bytes)
        {
            buffers.reply = bytes.to_vec();
            return Some(bytes.len() as isize);
        }
        drop(buffers);
        (!self.flush()).then_some(-1)
    }
}

/// Makes a wire the calling thread's current one, until it is dropped.
struct Lent;

impl Lent {
    fn new(wire: &Wire, socket: &PlainVio) -> Self {
        CURRENT.set(wire);
        socket.point_to(HOOKS);
        Self
    }

    fn end(self, socket: Option<&PlainVio>) {
        socket.inspect(|socket| socket.point_to(socket.plain.functions));
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        CURRENT.set(null());
    }
}

fn borrow<'a>(socket: RawFd) -> BorrowedFd<'a> {
    // SAFETY: sessions pass a socket only while they keep it open.
    unsafe { BorrowedFd::borrow_raw(socket) }
}

/// Does nothing for a call from another thread, or on a copy of the `Vio`, as semisync makes one.
fn if_current<R>(vio: Vio, action: impl FnOnce(&Wire) -> Option<R>) -> Option<R> {
    // SAFETY: `Wire::serve` is borrowing the wire for as long as it is current.
    let wire = unsafe { CURRENT.get().as_ref() }?;
    wire.socket.get().filter(|socket| socket.vio == vio)?;
    guard(|| action(wire))?
}

fn servers() -> Option<Functions> {
    Some(PLAIN.get()?.as_ref()?.functions)
}

unsafe extern "C" fn read(vio: Vio, start: *mut u8, length: usize) -> isize {
    // SAFETY: the server passes a buffer of that length, and a `Vio` that had its own function.
    unsafe {
        let space = || std::slice::from_raw_parts_mut(start.cast(), length);
        if_current(vio, |wire| wire.read(space()))
            .unwrap_or_else(|| servers().map_or(-1, |it| (it.read)(vio, start, length)))
    }
}

unsafe extern "C" fn write(vio: Vio, start: *const u8, length: usize) -> isize {
    // SAFETY: as for `read`.
    unsafe {
        if_current(vio, |wire| wire.write(super::bytes_at(start, length)))
            .unwrap_or_else(|| servers().map_or(-1, |it| (it.write)(vio, start, length)))
    }
}

unsafe extern "C" fn close(vio: Vio) -> c_int {
    if_current(vio, |wire| Some(wire.flush()));
    // SAFETY: the `Vio` had that function.
    (servers().and_then(|it| it.close)).map_or(-1, |close| unsafe { close(vio) })
}
