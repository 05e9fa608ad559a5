//! Moves a connection between its states: parking, killing, resuming, expiring and closing.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::Pool;
use super::connection::{Connection, Handle, Phase, State};
use super::history::Conduct;
use super::host::{Idle, Outcome, Task};
use super::lane::Lane;
use super::policy::Policy;
use super::stats::Counter;
use super::time::Nanos;
use super::warnings::Warning;

impl Pool {
    /// The server has marked the session killed: have a worker close it, ahead of any queue.
    pub fn kill(self: &Arc<Self>, handle: &Handle) {
        let Some(connection) = handle.0.upgrade() else {
            return;
        };
        let mut state = connection.lock();
        state.kill_pending = true;
        match state.phase {
            Phase::Parked => self.expedite(&connection, &mut state, Task::Request),
            Phase::Queued(task) => self.expedite(&connection, &mut state, task),
            Phase::Running | Phase::Suspended | Phase::Closed => {}
        }
    }

    /// A suspended command can go on. Never blocks on the worker that is suspending it.
    pub fn resume(self: &Arc<Self>, handle: &Handle) {
        let Some(connection) = handle.0.upgrade() else {
            return;
        };
        let mut state = connection.lock();
        match state.phase {
            Phase::Suspended => self.expedite(&connection, &mut state, Task::Request),
            Phase::Running => state.resume_pending = true,
            Phase::Parked | Phase::Queued(_) | Phase::Closed => {}
        }
    }

    pub(super) fn expire_idle(self: &Arc<Self>, now: Nanos) {
        while let Some((due, connection)) = self.timers.pop_due(now) {
            let mut state = connection.lock();
            if state.timer != Some(due) {
                continue;
            }
            state.timer = None;
            match state.phase {
                Phase::Parked if state.deadline <= now => {
                    self.expedite(&connection, &mut state, Task::Expire);
                }
                Phase::Parked => self.timers.cover_deadline(&connection, &mut state),
                // Parking sets the timer again.
                _ => {}
            }
        }
    }

    /// Gives up ownership after `Session::serve`. `outcome` is `None` if that panicked, and
    /// `conduct` for a login.
    pub(super) fn settle(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        outcome: Option<Outcome>,
        conduct: Option<Conduct>,
        policy: &Policy,
    ) {
        match outcome {
            Some(Outcome::Idle(idle)) => self.park(connection, idle, conduct, policy),
            Some(Outcome::Suspended) => self.suspend(connection, conduct.unwrap_or_default()),
            Some(Outcome::Closed) => self.close(connection),
            // No panic unwinds through a command, so it came before one or after: carry on.
            None => self.expedite(connection, &mut connection.lock(), Task::Request),
        }
    }

    fn park(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        idle: Idle,
        conduct: Option<Conduct>,
        policy: &Policy,
    ) {
        let mut is_parked = false;
        let mut failure = None;
        connection.session.lock().park(&mut |socket| {
            let mut state = connection.lock();
            if std::mem::take(&mut state.kill_pending) {
                return;
            }
            match conduct {
                Some(conduct) => state.history.record(conduct, idle.is_holder),
                None => state.history.logged_in(),
            }
            if !idle.is_holder {
                self.end_transaction(&mut state);
            }
            let (adaptive, at_limit) = (policy.config.adaptive, policy.is_limited());
            state.lane = state.history.next_lane(idle, adaptive, at_limit);
            failure = self
                .arm(connection, &mut state, socket, policy.config.groups)
                .err();
            if failure.is_none() {
                state.deadline = policy.now.saturating_add(idle.timeout);
                self.timers.cover_deadline(connection, &mut state);
                (state.phase, state.since) = (Phase::Parked, policy.now);
                is_parked = true;
            }
        });
        if let Some(error) = failure {
            self.warn(Warning::Arm, &error);
        }
        if !is_parked {
            // It sends the rest of its reply, closes if it is killed, or waits for the next command.
            self.expedite(connection, &mut connection.lock(), Task::Request);
        }
    }

    /// A resize takes effect here, the one place where the socket is sure to be open.
    fn arm(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        state: &mut State,
        socket: RawFd,
        groups: usize,
    ) -> io::Result<()> {
        let wanted = Self::group_for(connection.number, groups);
        if wanted != state.home.group.index
            && let Ok(group) = self
                .group_or_new(wanted)
                .inspect_err(|error| self.warn(Warning::Resize, error))
        {
            let old = std::mem::replace(
                &mut state.home,
                group.join(self, Arc::downgrade(connection)),
            );
            if old.socket.is_some() {
                old.group.poller.remove(socket);
            }
            old.group.leave(old.key);
        }
        let token = connection.token(state);
        state
            .home
            .group
            .poller
            .arm(socket, token, state.home.socket.is_some())?;
        state.home.socket = Some(socket);
        Ok(())
    }

    fn suspend(self: &Arc<Self>, connection: &Arc<Connection>, conduct: Conduct) {
        let mut state = connection.lock();
        state.history.note(conduct);
        if std::mem::take(&mut state.resume_pending) {
            self.expedite(connection, &mut state, Task::Request);
        } else {
            state.phase = Phase::Suspended;
        }
    }

    /// Closing the socket has already taken it out of the poller.
    fn close(&self, connection: &Connection) {
        let mut state = connection.lock();
        state.phase = Phase::Closed;
        self.end_transaction(&mut state);
        self.timers.cancel(connection, &mut state);
        state.home.group.leave(state.home.key);
        state.home.group.counters.add(Counter::ConnectionsClosed);
        drop(state);
        self.forget(connection);
    }

    pub(super) fn end_transaction(&self, state: &mut State) {
        self.gauges.end_transaction(state.transaction.take());
        state.history.commit.share(&state.home.group.commit_size);
        if std::mem::take(&mut state.is_suspect) {
            if state.history.last_was_short() {
                self.gauges.suspects.note_short(self.system.now());
            } else {
                self.gauges.suspects.note_long();
            }
        }
        if let Some(lane) = state.paced_by.take() {
            state.home.group.lanes[lane as usize].allowance.earn();
            state.home.group.counters.add(Counter::PacedEnds);
        }
    }

    fn expedite(self: &Arc<Self>, connection: &Arc<Connection>, state: &mut State, task: Task) {
        let ticket = connection.queue(state, task, Lane::Urgent, self.system.now());
        let group = &state.home.group;
        self.enqueue(group, ticket);
        group.wake_sleeper();
    }
}
