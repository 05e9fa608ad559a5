//! The thread that finds client sessions outside the pool. It counts them, and has each move in at
//! its next command. It looks again each second, since a login may have been under way.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::handover::Transfer;
use super::log::{self, Level};
use super::{POOL, Server, copies, guard, threads};
use crate::pool::ThreadKind;

const PAUSE: Duration = Duration::from_secs(1);
pub const PATIENCE_OF_INSTALL: Duration = Duration::from_secs(5);
/// A SET holds a lock for which the holder of the session list may be waiting.
pub const PATIENCE_OF_SET: Duration = Duration::from_millis(200);

static STATE: Mutex<State> = Mutex::new(State {
    server: None,
    has_thread: false,
    asked: 0,
    answered: 0,
});
static CHANGED: Condvar = Condvar::new();
/// Set at the first census. `None` if this build lacks something that adoption needs.
static ADOPTER: OnceLock<Option<&'static dyn Adopter>> = OnceLock::new();
static OUTSIDE: AtomicUsize = AtomicUsize::new(0);
static ADOPTED: AtomicU64 = AtomicU64::new(0);

struct State {
    /// While the plugin is installed.
    server: Option<&'static dyn Server>,
    has_thread: bool,
    /// Calls of `hurry`, and those that a whole census has followed.
    asked: u64,
    answered: u64,
}

/// One family's way to move sessions into the pool.
pub trait Adopter: Sync {
    /// Counts the clients outside the pool, but for administrative ports and replication streams.
    fn visit_outsiders(&self, should_adopt: bool) -> usize;
    /// # Safety
    /// The giver must own the session, and wait for this to return.
    unsafe fn take(&self, transfer: &Transfer) -> bool;
}

/// `None` unless open connections are to move into the pool now.
pub fn adopter() -> Option<&'static dyn Adopter> {
    POOL.get()
        .filter(|pool| pool.takes_connections() && pool.config().switches_all)?;
    *ADOPTER.get()?
}

pub fn outside() -> usize {
    OUTSIDE.load(Relaxed)
}

pub fn adopted() -> u64 {
    ADOPTED.load(Relaxed)
}

pub fn note_adoption() {
    ADOPTED.fetch_add(1, Relaxed);
    _ = OUTSIDE.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
}

pub(super) fn start(server: &'static dyn Server) {
    STATE.lock().server = Some(server);
    hurry(PATIENCE_OF_INSTALL);
}

/// Does not wait for the thread.
pub fn stop() {
    STATE.lock().server = None;
    CHANGED.notify_all();
}

/// Has a census taken now, and waits for it.
pub fn hurry(patience: Duration) {
    let mut state = STATE.lock();
    let Some(server) = state.server else { return };
    if !state.has_thread {
        if let Err(error) = threads::spawn(server, ThreadKind::Census, Box::new(run)) {
            let loss =
                "open connections stay outside the pool until thread_pool_enabled is next set";
            return log::write(
                Level::Warning,
                &format!("cannot create a thread ({error}), so {loss}"),
            );
        }
        state.has_thread = true;
    }
    state.asked += 1;
    let asked = state.asked;
    CHANGED.notify_all();
    let is_pending = |state: &mut State| state.answered < asked && state.has_thread;
    CHANGED.wait_while_for(&mut state, is_pending, patience);
}

fn run() {
    let mut state = STATE.lock();
    while let Some(server) = state.server {
        let asked = state.asked;
        drop(state);
        guard(|| take(server));
        state = STATE.lock();
        state.answered = asked;
        CHANGED.notify_all();
        let is_quiet = |state: &mut State| state.asked == asked && state.server.is_some();
        CHANGED.wait_while_for(&mut state, is_quiet, PAUSE);
    }
    state.has_thread = false;
    CHANGED.notify_all();
}

fn take(server: &'static dyn Server) {
    let pooled = POOL.get().map_or(0, |pool| pool.connections());
    let mut outside = server.clients().saturating_sub(pooled);
    if outside > 0 && !server.is_stopping() {
        let warn = |reason: &String| {
            let line = format!("{reason}, so open connections stay outside the pool");
            log::write(Level::Warning, &line);
        };
        if let Some(family) = ADOPTER.get_or_init(|| server.adopter().inspect_err(warn).ok()) {
            let should_adopt = adopter().is_some();
            if should_adopt {
                copies::others().iter().for_each(|copy| (copy.give_idle)());
            }
            outside = family.visit_outsiders(should_adopt);
        }
    }
    OUTSIDE.store(outside, Relaxed);
}
