//! Owns the connections. Touched when one opens or closes, never for a statement.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::connection::{Connection, Handle};
use super::sync::Mutex;
use super::warnings::Warning;
use super::{Runtime, monitor};
use crate::pool::host::{Session, ThreadKind};

#[derive(Default)]
pub struct Registry {
    state: Mutex<State>,
    /// A copy for readers.
    len: AtomicUsize,
}

#[derive(Default)]
struct State {
    connections: BTreeMap<u64, Arc<Connection>>,
    next_number: u64,
    has_monitor: bool,
}

impl Registry {
    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub fn all(&self) -> Vec<Arc<Connection>> {
        self.state.lock().connections.values().cloned().collect()
    }

    pub fn get(&self, number: u64) -> Option<Arc<Connection>> {
        self.state.lock().connections.get(&number).cloned()
    }

    pub fn remove(&self, number: u64) {
        let mut state = self.state.lock();
        state.connections.remove(&number);
        self.len.store(state.connections.len(), Relaxed);
    }

    /// The monitor goes last, and under the lock that would start the next one.
    pub fn retire_monitor(&self, is_last: impl FnOnce() -> bool) -> bool {
        let mut state = self.state.lock();
        state.has_monitor = !is_last();
        !state.has_monitor
    }
}

/// `None` if the pool does not take the client.
pub fn enrol(
    runtime: &Arc<Runtime>,
    session: impl FnOnce(Handle) -> Box<dyn Session>,
) -> Option<Arc<Connection>> {
    let enrolled = try_enrol(runtime, session);
    enrolled
        .inspect_err(|error| runtime.warn(Warning::Admit, error))
        .ok()?
        .inspect(|connection| runtime.capping.introduce(connection))
}

fn try_enrol(
    runtime: &Arc<Runtime>,
    session: impl FnOnce(Handle) -> Box<dyn Session>,
) -> io::Result<Option<Arc<Connection>>> {
    let mut state = runtime.registry.state.lock();
    if !runtime.takes_connections() {
        return Ok(None);
    }
    let (number, cx) = (state.next_number, runtime.context());
    let group = runtime.group_for(number, cx.config.groups)?;
    if !state.has_monitor {
        runtime.alarm.prepare(&*runtime.system)?;
        let its_runtime = runtime.clone();
        let body = Box::new(move || monitor::run(&its_runtime));
        runtime.host.spawn(ThreadKind::Monitor, body)?;
        state.has_monitor = true;
    }
    let connection = Arc::new_cyclic(|weak| {
        let home = group.join(runtime, weak.clone(), true, &cx);
        Connection::new(number, session(Handle(weak.clone())), home, cx.now)
    });
    state.next_number += 1;
    state.connections.insert(number, connection.clone());
    runtime.registry.len.store(state.connections.len(), Relaxed);
    Ok(Some(connection))
}
