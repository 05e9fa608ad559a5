//! Connections in order of their inactivity timeouts.
//!
//! A request only moves a deadline later, so it leaves the index alone: an entry that comes up
//! early is put back then. No statement takes this lock in the steady state.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::{Connection, State};
use super::sync::Mutex;
use super::time::Nanos;

#[derive(Default)]
pub struct Timers(Mutex<BTreeMap<(Nanos, u64), Arc<Connection>>>);

impl Timers {
    /// Makes sure that the connection comes up at or before its deadline.
    pub fn cover_deadline(&self, connection: &Arc<Connection>, state: &mut State) {
        if state.timer.is_none_or(|due| due > state.deadline) {
            self.cancel(connection, state);
            state.timer = Some(state.deadline);
            self.0
                .lock()
                .insert((state.deadline, connection.number), connection.clone());
        }
    }

    pub fn cancel(&self, connection: &Connection, state: &mut State) {
        if let Some(due) = state.timer.take() {
            self.0.lock().remove(&(due, connection.number));
        }
    }

    pub fn pop_due(&self, now: Nanos) -> Option<(Nanos, Arc<Connection>)> {
        let mut entries = self.0.lock();
        let first = entries.first_entry().filter(|entry| entry.key().0 <= now)?;
        Some((first.key().0, first.remove()))
    }

    pub fn next_due(&self) -> Option<Nanos> {
        self.0.lock().first_key_value().map(|((due, _), _)| *due)
    }
}
