//! Connections in order of their inactivity timeouts.
//!
//! A request only moves a deadline later, so it leaves the index alone: an entry that comes up
//! early is put back then. No statement takes this lock in the steady state.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::{Connection, State};
use super::effort::{self, Effort};
use super::sync::{Mutex, MutexGuard};
use crate::pool::time::Nanos;

/// By due time and connection number.
type Entries = BTreeMap<(Nanos, u64), Arc<Connection>>;

#[derive(Default)]
pub struct Timers(Mutex<Entries>);

impl Timers {
    /// Makes sure that the connection comes up at or before its deadline.
    pub fn cover_deadline(&self, connection: &Arc<Connection>, state: &mut State) {
        if state.timer.is_none_or(|due| due > state.deadline) {
            self.cancel(connection, state);
            state.timer = Some(state.deadline);
            self.entries()
                .insert((state.deadline, connection.number), connection.clone());
        }
    }

    pub fn cancel(&self, connection: &Connection, state: &mut State) {
        if let Some(due) = state.timer.take() {
            self.entries().remove(&(due, connection.number));
        }
    }

    pub fn pop_due(&self, now: Nanos) -> Option<(Nanos, Arc<Connection>)> {
        let mut entries = self.entries();
        let first = entries.first_entry().filter(|entry| entry.key().0 <= now)?;
        Some((first.key().0, first.remove()))
    }

    pub fn next_due(&self) -> Option<Nanos> {
        self.entries().first_key_value().map(|((due, _), _)| *due)
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        effort::note(Effort::TimerOperation);
        self.0.lock()
    }
}
