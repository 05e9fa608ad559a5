//! Makes a session ours that has logged in elsewhere, and lets one go to another release.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::{Attached, DataLock, MySqlSession, Objects, Stage};
use crate::host::Thd;
use crate::host::handover::{Seat, Transfer};
use crate::host::mysql::MySql;
use crate::host::mysql::api::Psi;
use crate::host::mysql::idle::IdleWait;
use crate::host::mysql::thread::resource_group;
use crate::host::owner::Owner;
use crate::os::Placement;
use crate::pool::Idle;

impl MySqlSession {
    /// From the calling thread, which has read the `header` of its next command and must then end.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread with this instrument, and no pool's.
    pub unsafe fn adopt(server: &'static MySql, thd: Thd, psi: Psi, header: &[u8]) -> bool {
        let objects = Objects { thd, psi };
        let move_in = |session: &Self| {
            // SAFETY: the caller's promise.
            unsafe { session.move_in(objects, resource_group::of_this_thread()) };
            session.wire.put_back(header);
            let api = &server.api;
            let attached = Attached {
                session,
                api,
                objects,
            };
            // SAFETY: attached, and the server has begun the wait.
            attached.detach(|wait| unsafe { wait.keep(thd) })
        };
        let session = |handle| Self::at(server, handle, Stage::Open(objects));
        Owner::adopt(session, true, move_in)
    }

    /// # Safety
    /// As for `Adopter::take`.
    pub unsafe fn take(server: &'static MySql, wait: &IdleWait, transfer: &Transfer) -> bool {
        let seat = &transfer.seat;
        let (thd, psi) = (seat.thd, seat.instrument);
        // SAFETY: the caller's promise. Once we have moved in, no killer can reach the giver.
        let move_in = |session: &Self| unsafe {
            let (idle, _giver) = transfer.accept();
            let placement = (seat.is_bound).then(|| Placement::from_parts(&seat.cpus, seat.nice));
            session.move_in(Objects { thd, psi }, placement);
            wait.keep(thd);
            let scope = session.scope(thd);
            Idle { scope, ..idle }
        };
        let session = |handle| Self::at(server, handle, Stage::Open(Objects { thd, psi }));
        Owner::adopt(session, false, move_in)
    }

    /// A KILL that comes before this is seen when the session is parked or served.
    unsafe fn move_in(&self, Objects { thd, .. }: Objects, placement: Option<Placement>) {
        let api = &self.server.api;
        // SAFETY: the THD is the caller's. The session outlives its pointer, which `close` clears.
        unsafe {
            self.id.store((api.id)(thd), Relaxed);
            self.resource_group.inherit(placement);
            self.resource_group.register(self.id.load(Relaxed));
            self.connect_wire(thd);
            let _data = DataLock::new(api, thd);
            (api.set_scheduler_data)(thd, (&raw const *self).cast::<c_void>());
        }
    }

    pub(super) fn describe_seat(&self) -> Option<Seat> {
        let Objects { thd, psi } = self.objects()?;
        let mut seat = Seat::new(thd, psi);
        if let Some(placement) = self.resource_group.placement() {
            (seat.is_bound, (seat.cpus, seat.nice)) = (true, placement.to_parts());
        }
        Some(seat)
    }

    /// # Safety
    /// As for `Client::let_go`.
    pub(super) unsafe fn move_out(&self) {
        let stage = std::mem::replace(&mut *self.stage.lock(), Stage::Closed);
        let wait = self
            .server
            .layout
            .get()
            .and_then(|it| it.idle_wait.as_ref());
        if let (Stage::Open(Objects { thd, .. }), Some(wait)) = (stage, wait) {
            // SAFETY: the caller's promise.
            unsafe { wait.restore_hook(thd) };
        }
        self.resource_group.unregister(self.id.load(Relaxed));
    }
}
