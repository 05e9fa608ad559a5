//! The functions that a `Vio` points to while its request is buffered. They pass on whatever the
//! wire has no buffer for, so the server sees the same bytes in the same order.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null;

use super::vio::{Functions, Socket, Vio};
use super::{ORIGINALS, Wire, closing, refusal};
use crate::host::{bytes_at, guard};

thread_local! {
    /// The wire whose request this thread is running.
    static CURRENT: Cell<*const Wire> = const { Cell::new(null()) };
}

/// Makes a wire the calling thread's current one, until it is dropped.
pub struct Lent;

impl Lent {
    pub fn new(wire: &Wire, socket: &Socket) -> Self {
        CURRENT.set(wire);
        socket.point_to(hooks_for(socket));
        Self
    }

    pub fn end(self, socket: Option<&Socket>) {
        if let Some(socket) = socket {
            socket.point_to(socket.original);
            // SAFETY: a session that has its socket is open.
            unsafe { refusal::end() };
        }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        CURRENT.set(null());
        refusal::forget();
    }
}

pub fn hooks_for(socket: &Socket) -> Functions {
    if socket.is_tls {
        hooks::<true>()
    } else {
        hooks::<false>()
    }
}

/// A set for each kind, since a copy of a `Vio` has no wire to say which it is.
fn hooks<const IS_TLS: bool>() -> Functions {
    Functions {
        read: read::<IS_TLS>,
        write: write::<IS_TLS>,
        is_connected: is_connected::<IS_TLS>,
        close: Some(close::<IS_TLS>),
    }
}

/// Does nothing for a call from another thread, or on a copy of the `Vio`, as semisync makes one.
fn if_current<R>(vio: Vio, action: impl FnOnce(&Wire) -> Option<R>) -> Option<R> {
    // SAFETY: `Wire::serve` is borrowing the wire for as long as it is current.
    let wire = unsafe { CURRENT.get().as_ref() }?;
    wire.socket.get().filter(|socket| socket.vio == vio)?;
    guard(|| action(wire))?
}

fn original(is_tls: bool) -> Option<Functions> {
    ORIGINALS.get()?.as_ref()?.of_kind(is_tls)
}

unsafe extern "C" fn read<const IS_TLS: bool>(vio: Vio, start: *mut u8, length: usize) -> isize {
    // SAFETY: the server passes a buffer of that length, and a `Vio` that had its own function.
    unsafe {
        let space = || std::slice::from_raw_parts_mut(start.cast(), length);
        if_current(vio, |wire| wire.read(space()))
            .unwrap_or_else(|| original(IS_TLS).map_or(-1, |it| (it.read)(vio, start, length)))
    }
}

unsafe extern "C" fn write<const IS_TLS: bool>(vio: Vio, start: *const u8, length: usize) -> isize {
    // SAFETY: as for `read`.
    unsafe {
        if_current(vio, |wire| wire.write(bytes_at(start, length)))
            .unwrap_or_else(|| original(IS_TLS).map_or(-1, |it| (it.write)(vio, start, length)))
    }
}

/// The server takes unread input for a sign of life, even after the client has closed its socket.
unsafe extern "C" fn is_connected<const IS_TLS: bool>(vio: Vio) -> bool {
    if_current(vio, |wire| Some(wire.has_unread_input())) == Some(true)
        // SAFETY: the `Vio` had that function.
        || original(IS_TLS).is_some_and(|it| unsafe { (it.is_connected)(vio) })
}

/// Unlike the others, this one stays for the life of the socket.
unsafe extern "C" fn close<const IS_TLS: bool>(vio: Vio) -> c_int {
    if_current(vio, |wire| Some(wire.flush()));
    guard(|| closing::announce(vio));
    // SAFETY: the `Vio` had that function.
    (original(IS_TLS).and_then(|it| it.close)).map_or(-1, |close| unsafe { close(vio) })
}
