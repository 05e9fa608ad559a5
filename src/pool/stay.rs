//! Lets a worker stay with a connection whose every statement blocks, as autocommitted writes do.
//!
//! Such a connection needs a thread nearly all the time anyway. Keeping the same one saves the
//! trip through epoll, the seat and the monitor's attention, and finds the session still in cache.

use std::sync::Arc;

use super::Pool;
use super::connection::Connection;
use super::crew::Role;
use super::group::Group;
use super::history::Conduct;
use super::host::{Idle, Priority};
use super::policy::Policy;
use super::seating::MAX_SEATS;
use super::time::{MILLISECOND, Nanos};

/// How long a worker waits for the connection's next request.
const STAY: Nanos = 5 * MILLISECOND;

/// Beyond this, only seats let more in, and those go when they compete for the CPU.
pub fn has_room_to_block(group: &Group) -> bool {
    group.census().of(Role::Blocked) < MAX_SEATS
}

impl Pool {
    /// Those who stay pass every queue and limit, so none may be in force.
    pub(super) fn allows_stay(
        &self,
        group: &Group,
        connection: &Connection,
        idle: Idle,
        policy: &Policy,
    ) -> bool {
        let config = &policy.config;
        let state = connection.lock();
        state.history.keeps_blocking()
            && !state.kill_pending
            && !idle.is_holder
            && !idle.has_reply
            && idle.priority != Priority::Low
            && state.home.group.index == Self::group_for(connection.number, config.groups)
            && config.adaptive
            && config.max_transactions == 0
            && config.transaction_delay == 0
            && !policy.is_limited()
            && !self.has_queued(group)
            && has_room_to_block(group)
    }

    /// Returns whether a request came. If not, the last one has yet to be settled.
    pub(super) fn stay(
        &self,
        group: &Group,
        connection: &Arc<Connection>,
        conduct: Conduct,
    ) -> bool {
        let mut socket = None;
        connection
            .session
            .lock()
            .park(&mut |open| socket = Some(open));
        // Only a kill closes it meanwhile, and a killed session may be served at any time.
        let has_come = socket.is_some_and(|socket| group.poller.wait_for(socket, STAY));
        let mut state = connection.lock();
        state.history.note_stay(has_come);
        if has_come {
            state.history.record(conduct, false);
            state.since = self.system.now();
            self.end_transaction(&mut state);
        }
        has_come
    }
}
