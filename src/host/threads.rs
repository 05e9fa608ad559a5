//! Starts the pool's threads, and waits for them at shutdown.

use std::ffi::CStr;
use std::io;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Server, guard};
use crate::pool::ThreadKind;

/// Room for our own frames and thread-locals, beyond what the server's overrun check allows it.
pub const STACK_MARGIN: usize = 128 * 1024;
/// A stuck thread must not keep the server from exiting.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

static LIVE: Mutex<usize> = Mutex::new(0);
static ALL_EXITED: Condvar = Condvar::new();

/// Counts a thread from before it is created until it has made its last call into the server.
struct Live;

impl Live {
    fn new() -> Self {
        *LIVE.lock() += 1;
        Self
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let mut live = LIVE.lock();
        *live -= 1;
        if *live == 0 {
            ALL_EXITED.notify_all();
        }
    }
}

/// A thread that has yet to be started.
pub struct NewThread {
    pub name: &'static CStr,
    pub stack_size: usize,
    /// Does not panic.
    pub body: Box<dyn FnOnce() + Send>,
}

impl NewThread {
    pub fn start(self) -> io::Result<()> {
        let builder = std::thread::Builder::new().name(self.name.to_string_lossy().into());
        let thread = builder.stack_size(self.stack_size).spawn(self.body);
        thread.map(drop)
    }
}

pub fn spawn(
    server: &'static dyn Server,
    kind: ThreadKind,
    body: Box<dyn FnOnce() + Send>,
) -> io::Result<()> {
    let name = match kind {
        ThreadKind::Worker => c"sluice-worker",
        ThreadKind::Login => c"sluice-login",
        ThreadKind::Monitor => c"sluice-monitor",
        ThreadKind::Sweep => c"sluice-sweep",
        ThreadKind::Census => c"sluice-census",
    };
    let live = Live::new();
    let thread = NewThread {
        name,
        stack_size: server.stack_size() + STACK_MARGIN,
        body: Box::new(move || {
            server.run_thread(kind, Box::new(|| _ = guard(body)));
            drop(live);
        }),
    };
    server.start_thread(kind, thread)
}

/// Returns whether they all did.
pub fn wait_for_exit() -> bool {
    let mut live = LIVE.lock();
    ALL_EXITED.wait_while_for(&mut live, |live| *live > 0, EXIT_PATIENCE);
    *live == 0
}
