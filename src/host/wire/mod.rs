//! Lets the pool read a request before the server runs it, and send the reply afterwards.

mod hooks;
mod packets;
mod tls;
mod vio;

use std::io;
use std::mem::{MaybeUninit, take};
use std::os::fd::RawFd;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::log::{self, Level};
use crate::pool::{Idle, Outcome};
use hooks::Lent;
pub use tls::watch_login;
pub use vio::{Dialect, Names, Vio};
use vio::{Originals, Socket};

/// The server reads the rest of a longer request itself.
const MOST_READ_AHEAD: usize = 2048;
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

/// One session's. Only the session's owner uses it.
#[derive(Default)]
pub struct Wire {
    /// Unset until the login, and for good if we do not know its kind.
    socket: OnceLock<Socket>,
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
    /// Some bytes are lost, so the server must close the session.
    is_broken: bool,
}

impl Buffers {
    fn unread(&self) -> &[u8] {
        &self.input[self.input_taken..]
    }
}

impl Wire {
    /// # Safety
    /// `vio` must be null or that of this session, which the calling thread has logged in since
    /// `watch_login`. The wire must not be used after the session has closed.
    pub unsafe fn connect(&self, vio: Vio, dialect: &'static Dialect) {
        let originals = ORIGINALS.get_or_init(|| {
            Originals::resolve(dialect).or_else(|| {
                let loss = "this build does not export its socket functions, so thread_pool_batch_size has no effect";
                log::write(Level::Warning, loss);
                None
            })
        });
        if let Some(originals) = originals.as_ref().filter(|_| !vio.is_null())
            // SAFETY: the caller's promise.
            && let Some(socket) = unsafe { Socket::of(vio, originals) }
        {
            self.socket.get_or_init(|| socket);
        }
    }

    /// Returns how much it took off the socket.
    pub fn read_ahead(&self, descriptor: RawFd) -> Option<u32> {
        let socket = self.socket.get().filter(|it| !it.is_instrumented())?;
        let mut space = [MaybeUninit::uninit(); MOST_READ_AHEAD];
        let received = socket.receive(descriptor, &mut space);
        let bytes = received.map_or(&[][..], |(bytes, _)| bytes);
        *self.buffers.lock() = Buffers {
            input: bytes.to_vec(),
            may_hold: packets::is_statement(bytes),
            is_broken: received == Err(Stuck::ForGood),
            ..Buffers::default()
        };
        received.ok().map(|(_, taken)| taken as u32)
    }

    /// Returns whether nothing is left to send. `serve` sees to any rest, and to errors.
    pub fn send_reply(&self, descriptor: RawFd) -> bool {
        let buffers = &mut *self.buffers.lock();
        if let Some(socket) = self.socket.get().filter(|_| !buffers.reply.is_empty()) {
            match socket.send(descriptor, &buffers.reply) {
                Ok(sent) => buffers.reply = buffers.reply[sent..].to_vec(),
                Err(stuck) => buffers.is_broken = stuck == Stuck::ForGood,
            }
        }
        buffers.reply.is_empty()
    }

    /// Calls `run_commands` until nothing that was read ahead is left.
    pub fn serve(&self, mut run_commands: impl FnMut() -> Outcome) -> Outcome {
        let buffers = self.buffers.lock();
        let (has_reply, idle) = (!buffers.reply.is_empty(), buffers.idle);
        let is_buffered = has_reply || !buffers.input.is_empty() || buffers.is_broken;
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
                let reply = take(&mut buffers.reply);
                let has_reply = !reply.is_empty();
                *buffers = Buffers {
                    reply,
                    idle: Some(idle),
                    ..Buffers::default()
                };
                return Outcome::Idle(Idle { has_reply, ..idle });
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
