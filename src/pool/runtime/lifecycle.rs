//! Moves a connection between its states: reading, parking, killing, resuming, expiring and closing.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::connection::{Connection, Entry, Handle, Phase, State};
use super::warnings::Warning;
use super::{Runtime, capping, moving};
use crate::pool::host::{Idle, Names, Outcome, Task};
use crate::pool::sched::{Account, Context, Counter, Request, Work};
use crate::pool::time::Nanos;
use crate::shape::{Scratch, ShapeId, User};

/// A request that has been served, and whose connection has yet to be given up.
pub struct Served {
    pub entry: Entry,
    pub outcome: Outcome,
    pub account: Account,
}

pub fn kill(runtime: &Runtime, handle: &Handle) {
    let Some(connection) = handle.0.upgrade() else {
        return;
    };
    let mut state = connection.lock();
    state.kill_pending = true;
    match state.phase {
        Phase::Parked => expedite(runtime, &connection, &mut state, Task::Request),
        Phase::Queued(task) => expedite(runtime, &connection, &mut state, task),
        Phase::Running | Phase::Suspended | Phase::Closed => {}
    }
}

pub fn resume(runtime: &Runtime, handle: &Handle) {
    let Some(connection) = handle.0.upgrade() else {
        return;
    };
    let mut state = connection.lock();
    match state.phase {
        Phase::Suspended => expedite(runtime, &connection, &mut state, Task::Request),
        Phase::Running => state.resume_pending = true,
        Phase::Parked | Phase::Queued(_) | Phase::Closed => {}
    }
}

pub fn expire_idle(runtime: &Runtime, now: Nanos) {
    while let Some((due, connection)) = runtime.timers.pop_due(now) {
        let mut state = connection.lock();
        if state.timer != Some(due) {
            continue;
        }
        state.timer = None;
        match state.phase {
            Phase::Parked if state.deadline <= now => {
                expedite(runtime, &connection, &mut state, Task::Expire)
            }
            Phase::Parked => runtime.timers.cover_deadline(&connection, &mut state),
            // Parking sets the timer again.
            _ => {}
        }
    }
}

/// A request that has been read, on its way to a group.
pub struct Arrival {
    /// `None` if it waits for a cap.
    pub request: Option<Request<Entry>>,
    pub counter: Option<Counter>,
    pub user: User,
    pub names: Arc<Names>,
    /// That of a statement, whose text is still in the reader's `Scratch`.
    pub shape: Option<ShapeId>,
}

/// For the owner of a connection that has become readable: gives it up to a queue.
pub fn receive(
    runtime: &Runtime,
    entry: &Entry,
    may_keep_reply: bool,
    scratch: &mut Scratch,
    cx: &Context,
) -> Arrival {
    let connection = &entry.connection;
    let read = || connection.read_ahead(may_keep_reply, scratch);
    let reading = cx.config.reads_ahead().then(read).flatten();
    let statement = reading.filter(|it| it.statement_at.is_some());
    let state = &mut *connection.lock();
    (state.is_statement, state.is_last) =
        (statement.is_some(), reading.is_none_or(|it| it.is_last));
    let work = match reading {
        _ if state.kill_pending => Work::Continuation,
        Some(reading) => Work::Statement(reading.shape),
        None => Work::Unreadable,
    };
    let request = connection.queue(state, Task::Request, work, cx.now);
    let (request, counter) = capping::admit(runtime, state, request, cx);
    Arrival {
        request,
        counter,
        user: state.account.user(),
        names: state.names.clone(),
        shape: statement.map(|it| it.shape.id),
    }
}

/// For the owner, after `Session::serve`.
pub fn end_request(runtime: &Runtime, connection: &Connection, cx: &Context) {
    let mut state = connection.lock();
    (state.work, state.refusal, state.is_statement) = (None, None, false);
    if let Some(place) = state.place.take() {
        drop(state);
        capping::release(runtime, place, cx);
    }
}

/// Gives up ownership after `Session::serve`.
pub fn settle(runtime: &Arc<Runtime>, served: &Served, cx: &Context) {
    let connection = &served.entry.connection;
    match &served.outcome {
        Outcome::Idle(idle) => park(runtime, connection, idle, served.account, cx),
        Outcome::Suspended => suspend(runtime, connection, served.account),
        Outcome::Closed => close(runtime, connection),
    }
}

/// For an owner that has panicked. No panic unwinds through a command, so another can carry on.
pub fn recover(runtime: &Runtime, entry: &Entry) {
    let mut state = entry.connection.lock();
    if state.phase == Phase::Running && !entry.is_stale() {
        expedite(runtime, &entry.connection, &mut state, Task::Request);
    }
}

pub fn park(
    runtime: &Arc<Runtime>,
    connection: &Arc<Connection>,
    idle: &Idle,
    account: Account,
    cx: &Context,
) {
    if runtime.has_successor() && moving::give(connection, idle) {
        return close(runtime, connection);
    }
    let mut armed = None;
    connection.park(&mut |socket| {
        let mut state = connection.lock();
        if std::mem::take(&mut state.kill_pending) {
            return;
        }
        state.account = account;
        if !idle.is_holder {
            runtime.gauges.end_transaction(state.transaction.take());
        }
        if armed
            .insert(arm(runtime, connection, &mut state, socket, cx))
            .is_ok()
        {
            state.deadline = cx.now.saturating_add(idle.timeout);
            runtime.timers.cover_deadline(connection, &mut state);
            (state.phase, state.since) = (Phase::Parked, cx.now);
        }
    });
    if let Some(Err(error)) = &armed {
        runtime.warn(Warning::Arm, error);
    }
    if !matches!(armed, Some(Ok(()))) {
        // It sends the rest of its reply, closes if it is killed, or waits for the next command.
        let mut state = connection.lock();
        state.account = account;
        expedite(runtime, connection, &mut state, Task::Request);
    }
}

/// A resize takes effect here, the one place where the socket is sure to be open.
fn arm(
    runtime: &Arc<Runtime>,
    connection: &Arc<Connection>,
    state: &mut State,
    socket: RawFd,
    cx: &Context,
) -> io::Result<()> {
    match runtime.group_for(connection.number, cx.config.groups) {
        Ok(group) if group.index == state.home.group.index => {}
        Ok(group) => {
            let home = group.join(runtime, Arc::downgrade(connection), false, cx);
            let old = std::mem::replace(&mut state.home, home);
            if old.socket.is_some() {
                old.group.poller.remove(socket);
            }
            old.group.leave(old.key, false);
            state.account.forget_turns();
        }
        Err(error) => runtime.warn(Warning::Resize, &error),
    }
    let (token, home) = (connection.token(state), &mut state.home);
    home.group
        .poller
        .arm(socket, token, home.socket.is_some())?;
    home.socket = Some(socket);
    Ok(())
}

fn suspend(runtime: &Runtime, connection: &Arc<Connection>, account: Account) {
    let mut state = connection.lock();
    state.account = account;
    if std::mem::take(&mut state.resume_pending) {
        expedite(runtime, connection, &mut state, Task::Request);
    } else {
        state.phase = Phase::Suspended;
    }
}

/// Closing the socket has already taken it out of the poller.
fn close(runtime: &Runtime, connection: &Connection) {
    let mut state = connection.lock();
    state.phase = Phase::Closed;
    runtime.gauges.end_transaction(state.transaction.take());
    runtime.timers.cancel(connection, &mut state);
    state.home.group.leave(state.home.key, true);
    drop(state);
    runtime.registry.remove(connection.number);
    if runtime.is_drained() {
        runtime.alarm.ring();
    }
}

fn expedite(runtime: &Runtime, connection: &Arc<Connection>, state: &mut State, task: Task) {
    let request = connection.queue(state, task, Work::Continuation, runtime.system.now());
    state.home.group.post(request);
}
