//! Starts the pool's threads, and waits for them at shutdown.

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

pub fn spawn(
    server: &'static dyn Server,
    kind: ThreadKind,
    body: Box<dyn FnOnce() + Send>,
) -> io::Result<()> {
    let name = match kind {
        ThreadKind::Worker => "sluice-worker",
        ThreadKind::Login => "sluice-login",
        ThreadKind::Monitor => "sluice-monitor",
    };
    let live = Live::new();
    let builder = std::thread::Builder::new().name(name.into());
    let thread = builder
        .stack_size(server.stack_size() + STACK_MARGIN)
        .spawn(move || {
            server.run_thread(kind, Box::new(|| _ = guard(body)));
            drop(live);
        });
    thread.map(drop)
}

/// Returns whether they all did.
pub fn wait_for_exit() -> bool {
    let mut live = LIVE.lock();
    ALL_EXITED.wait_while_for(&mut live, |live| *live > 0, EXIT_PATIENCE);
    *live == 0
}
