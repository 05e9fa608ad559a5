//! Takes in sessions that have logged in elsewhere, and gives ours to a later release.

use std::sync::Arc;

use super::Runtime;
use super::connection::{Connection, Phase};
use super::lifecycle;
use crate::pool::host::Idle;
use crate::pool::sched::Account;
use crate::shape::Scratch;

/// For whoever has enrolled the connection. A request that is in hand joins the queue as any other.
pub fn take_in(
    runtime: &Arc<Runtime>,
    connection: &Arc<Connection>,
    has_request: bool,
    move_in: impl FnOnce() -> Idle,
) {
    let entry = connection.entry();
    let settled = runtime.catch_panic(|| {
        let idle = &move_in();
        let (account, cx) = (Account::after_move(idle), &runtime.context());
        connection.introduce(idle);
        if !has_request {
            return lifecycle::park(runtime, connection, idle, account, cx);
        }
        let group = {
            let mut state = connection.lock();
            state.account = account;
            state.home.group.clone()
        };
        let scratch = &mut Scratch::default();
        let arrival = lifecycle::receive(runtime, &entry, false, scratch, cx);
        group.change(runtime, cx, |state| state.arrive(arrival, scratch, cx));
    });
    if settled.is_none() {
        lifecycle::recover(runtime, &entry);
    }
}

/// For the owner of an idle connection. Returns whether the session has gone.
pub fn give(connection: &Connection, idle: &Idle) -> bool {
    let mut is_free = false;
    connection.park(&mut |socket| {
        let mut state = connection.lock();
        is_free = !state.kill_pending;
        if state.home.socket.take().is_some() {
            state.home.group.poller.remove(socket);
        }
    });
    is_free && connection.give(idle)
}

/// Parks each parked connection again, which gives it away. The others go when they are parked.
pub fn give_parked(runtime: &Arc<Runtime>) {
    for connection in runtime.registry.all() {
        let mut state = connection.lock();
        if state.phase != Phase::Parked || !runtime.has_successor() {
            continue;
        }
        connection.take_ownership(&mut state);
        let (account, cx) = (state.account, &runtime.context());
        let idle = account.as_idle(state.deadline.saturating_sub(cx.now));
        drop(state);
        let entry = connection.entry();
        let park = || lifecycle::park(runtime, &connection, &idle, account, cx);
        if runtime.catch_panic(park).is_none() {
            lifecycle::recover(runtime, &entry);
        }
    }
}
