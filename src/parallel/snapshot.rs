//! Gives several sessions the same view of one table.
//!
//! Neither server can share a snapshot. But snapshots that begin while no transaction has changes
//! to the table pending, and none can make any, all see the same rows in it. So:
//!
//! 1. The helpers open their sessions and say that they are ready.
//! 2. The locker locks the table. If that takes too long, the lead interrupts it.
//! 3. The window opens, and everyone begins a snapshot.
//! 4. The locker closes the window, and only then unlocks. A session belongs to the scan only if
//!    it found the window still open after its snapshot had begun.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::link::Link;
use super::team::Team;
use super::{Call, Counter, Interrupt, Result, Rights};

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT";

/// The longest that the table stays locked for a slow thread.
const WINDOW: Duration = Duration::from_millis(20);
/// Lock timeouts come in whole seconds, so the lead keeps the time.
const TICK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Waiting,
    Open,
    Closed,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// Helpers that are still opening their sessions.
    unready: usize,
    /// Sessions that have yet to try for a snapshot.
    expected: usize,
    helpers_in: usize,
    lock_attempt: Option<(Instant, Arc<dyn Interrupt>)>,
}

pub struct Gate {
    state: Mutex<State>,
    phase_changed: Condvar,
    /// For the locker alone, so that each arrival does not wake every helper.
    count_changed: Condvar,
}

impl Gate {
    pub fn new(helpers: usize) -> Self {
        let state = State {
            unready: helpers,
            expected: 1,
            ..State::default()
        };
        Self {
            state: Mutex::new(state),
            phase_changed: Condvar::new(),
            count_changed: Condvar::new(),
        }
    }

    /// For a helper that has no thread or no session.
    pub fn excuse(&self) {
        self.count(|state| state.unready -= 1);
    }

    /// Returns the helper's seat, counted from 1, if it shares the snapshot.
    pub fn enter_as_helper(&self, link: &mut Link) -> Option<usize> {
        self.count(|state| {
            (state.unready, state.expected) = (state.unready - 1, state.expected + 1)
        });
        let mut state = self.state.lock();
        (self.phase_changed).wait_while(&mut state, |state| state.phase == Phase::Waiting);
        drop(state);
        self.run_in_window(link, &[BEGIN], |state| {
            state.helpers_in += 1;
            state.helpers_in
        })
    }

    /// Returns whether the lead and at least one helper share a snapshot. The lead also runs
    /// `while_locked`, which must need no more than a shared metadata lock.
    pub fn enter_as_lead(
        &self,
        link: &mut Link,
        while_locked: &str,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<bool> {
        self.supervise(Phase::Waiting, check)?;
        let is_in = self
            .run_in_window(link, &[BEGIN, while_locked], |_| ())
            .is_some();
        self.supervise(Phase::Open, check)?;
        Ok(is_in && self.state.lock().helpers_in > 0)
    }

    fn supervise(&self, phase: Phase, check: &dyn Fn() -> Result<()>) -> Result<()> {
        loop {
            check()?;
            let mut state = self.state.lock();
            (self.phase_changed).wait_while_for(&mut state, |state| state.phase == phase, TICK);
            if state.phase != phase {
                return Ok(());
            }
            let attempt = state.lock_attempt.clone();
            drop(state);
            if let Some((_, locker)) = attempt.filter(|(deadline, _)| Instant::now() >= *deadline) {
                locker.interrupt();
            }
        }
    }

    fn run_in_window<R>(
        &self,
        link: &mut Link,
        statements: &[&str],
        admit: impl FnOnce(&mut State) -> R,
    ) -> Option<R> {
        let was_open = self.state.lock().phase == Phase::Open;
        let has_run = was_open && statements.iter().all(|sql| link.execute(sql).is_ok());
        self.count(|state| {
            state.expected -= 1;
            (has_run && state.phase == Phase::Open).then(|| admit(state))
        })
    }

    fn count<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let result = change(&mut self.state.lock());
        self.count_changed.notify_one();
        result
    }

    pub fn close(&self) {
        self.count(|state| state.phase = Phase::Closed);
        self.phase_changed.notify_all();
    }

    /// The locker's whole job. Writers overtake a pending read lock, so waiting for one stalls
    /// nobody, but may never succeed. A pending write lock stalls everyone who wants the table.
    pub fn lock(&self, call: Call, team: &Team, table: &str, rows: u64) {
        // A few percent of what the plain statement would take.
        let read_patience = Duration::from_nanos(rows.saturating_mul(10)).clamp(3 * TICK, WINDOW);
        let write_patience = call.settings.write_lock_timeout;
        let attempt = |mode, patience| self.attempt(call, team, table, mode, patience);
        if attempt("READ", read_patience).is_err()
            && !write_patience.is_zero()
            && attempt("WRITE", write_patience).is_ok()
        {
            Counter::WriteLocks.add();
        }
        self.close();
    }

    /// Each attempt has a new session, because MySQL may refuse an interrupted one for good.
    fn attempt(
        &self,
        call: Call,
        team: &Team,
        table: &str,
        mode: &str,
        patience: Duration,
    ) -> Result<()> {
        let mut link = Link::open(call, team, Rights::All)?;
        // InnoDB's own table lock also waits for a prepared XA transaction whose client has gone.
        link.execute("SET autocommit = 0, innodb_table_locks = 1")?;
        let mut state = self.state.lock();
        let is_gathering = |state: &mut State| state.unready > 0 && state.phase == Phase::Waiting;
        self.count_changed.wait_while(&mut state, is_gathering);
        state.lock_attempt = Some((Instant::now() + patience, link.interrupter()));
        drop(state);

        let locked = link.execute(&format!("LOCK TABLES {table} {mode}"));
        let mut state = self.state.lock();
        state.lock_attempt = None;
        locked?;
        if state.phase == Phase::Waiting {
            state.phase = Phase::Open;
            self.phase_changed.notify_all();
            let is_in_use = |state: &mut State| state.expected > 0 && state.phase == Phase::Open;
            (self.count_changed).wait_while_for(&mut state, is_in_use, WINDOW);
        }
        drop(state);
        self.close();
        // Should this fail, closing the session unlocks.
        let _ = link.execute("UNLOCK TABLES");
        Ok(())
    }
}
