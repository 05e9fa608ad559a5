//! Threads that one owner starts, can stop in mid-statement, and waits for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{Builder, Scope};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Error, Interrupt, Result, codes};

/// Most statements end sooner than this by themselves, which is cleaner than an interruption.
const GRACE: Duration = Duration::from_millis(5);

pub struct Team {
    stack_size: usize,
    state: Mutex<State>,
    all_left: Condvar,
}

#[derive(Default)]
struct State {
    threads: usize,
    sessions: Vec<Arc<dyn Interrupt>>,
    stopped_by: Option<Error>,
}

impl Team {
    pub fn new(stack_size: usize) -> Self {
        Self {
            stack_size,
            state: Mutex::default(),
            all_left: Condvar::new(),
        }
    }

    /// A panic in `body` stops the team.
    pub fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        body: impl FnOnce() + Send + 'scope,
    ) -> Result<()> {
        self.state.lock().threads += 1;
        let builder = Builder::new().name("sluice-scan".into());
        let thread = builder.stack_size(self.stack_size).spawn_scoped(scope, || {
            if catch_unwind(AssertUnwindSafe(body)).is_err() {
                self.stop(Error::internal("a thread panicked; see the error log"));
            }
            self.leave();
        });
        thread.map(drop).map_err(|error| {
            self.leave();
            let reason = format!("cannot create a thread: {error}");
            Error::new(codes::CANNOT_CREATE_THREAD, reason)
        })
    }

    fn leave(&self) {
        let mut state = self.state.lock();
        state.threads -= 1;
        if state.threads == 0 {
            self.all_left.notify_all();
        }
    }

    pub fn enlist(&self, session: Arc<dyn Interrupt>) {
        self.state.lock().sessions.push(session);
    }

    /// Fails once the team has been stopped, with the first reason.
    pub fn check(&self) -> Result<()> {
        self.state.lock().stopped_by.clone().map_or(Ok(()), Err)
    }

    pub fn stop(&self, reason: Error) {
        self.state.lock().stopped_by.get_or_insert(reason);
    }

    pub fn has_left_within(&self, limit: Duration) -> bool {
        let mut state = self.state.lock();
        (self.all_left).wait_while_for(&mut state, |state| state.threads > 0, limit);
        state.threads == 0
    }

    /// Stops the team and waits until it has left.
    pub fn dismiss(&self, reason: Error) {
        self.stop(reason);
        // An interruption that comes just before a statement is lost, so it is repeated.
        while !self.has_left_within(GRACE) {
            let sessions = self.state.lock().sessions.clone();
            sessions.iter().for_each(|session| session.interrupt());
        }
    }
}
