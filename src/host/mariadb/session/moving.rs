//! Makes a session ours that has logged in elsewhere.

use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::{MariaDbSession, VTABLE, set_io_timeout};
use crate::host::Thd;
use crate::host::handover::{Former, Transfer};
use crate::host::mariadb::MariaDb;
use crate::host::mariadb::api::{Connection, NET_STATUS};
use crate::host::net::NET_SOCKET;
use crate::host::owner::Owner;
use crate::pool::{Handle, Idle};

const IN_TRANSACTION: c_uint = 1;

impl MariaDbSession {
    /// From the calling thread, which has read the `header` of its next command and must then end.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread until `leave`, and no pool's.
    pub unsafe fn adopt_thread(
        server: &'static MariaDb,
        thd: Thd,
        header: &[u8],
        leave: impl FnOnce(),
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let move_in = |session: &Self| {
                let status = *server
                    .layout
                    .net(thd)
                    .byte_add(NET_STATUS)
                    .cast::<*const c_uint>();
                if status.as_ref().is_some_and(|it| it & IN_TRANSACTION != 0) {
                    session.connection.priority.store(Connection::HIGH, Relaxed);
                }
                let idle = session.note_idle();
                leave();
                session.move_in(None);
                session.wire.put_back(header);
                idle
            };
            Owner::adopt(|handle| Self::open(server, handle, thd), true, move_in)
        }
    }

    /// # Safety
    /// The built-in pool must be calling `start_io` on `old`, whose timeout it has set to `seconds`.
    pub unsafe fn adopt_pooled(
        server: &'static MariaDb,
        old: &Connection,
        seconds: c_int,
        former: impl FnOnce() -> Former,
    ) -> bool {
        let thd = old.thd.load(Relaxed);
        // SAFETY: the caller's promise: the THD is still attached.
        unsafe {
            let move_in = |session: &Self| {
                (session.connection.priority).store(old.priority.load(Relaxed), Relaxed);
                set_io_timeout(session.as_connection(), seconds);
                let idle = session.note_idle();
                session.move_in(Some(former()));
                idle
            };
            Owner::adopt(|handle| Self::open(server, handle, thd), false, move_in)
        }
    }

    /// # Safety
    /// As for `Adopter::take`.
    pub unsafe fn take(server: &'static MariaDb, transfer: &Transfer) -> bool {
        let seat = &transfer.seat;
        // SAFETY: the caller's promise.
        unsafe {
            let move_in = |session: &Self| {
                let (idle, former) = transfer.accept();
                session.instrument.store(seat.instrument, Relaxed);
                session.move_in(Some(former));
                let scope = session.scope();
                Idle { scope, ..idle }
            };
            Owner::adopt(
                |handle| Self::open(server, handle, seat.thd),
                false,
                move_in,
            )
        }
    }

    unsafe fn open(server: &'static MariaDb, handle: Handle, thd: Thd) -> Self {
        let connection = Connection::new(&VTABLE, thd, null_mut());
        // SAFETY: the THD is the caller's.
        unsafe {
            let socket = *server.layout.net(thd).byte_add(NET_SOCKET).cast();
            Self::with(connection, server, handle, socket, (server.api.id)(thd))
        }
    }

    /// A KILL that comes before this has shut the socket down, which the pool will see.
    unsafe fn move_in(&self, former: Option<Former>) {
        let (MariaDb { layout, table, .. }, thd) = (self.server, self.thd());
        *self.former.lock() = former;
        // SAFETY: the THD is the caller's. Our table's functions must find our object in it.
        unsafe {
            layout.set_connection(thd, self.as_connection());
            (layout.scheduler(thd)).store((&raw const *table).cast_mut(), Release);
            self.connect_wire();
        }
    }
}
