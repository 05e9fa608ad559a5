//! What the pool tells the operator, at a rate that cannot fill a log.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::pool::time::{Nanos, SECOND};

const REPEAT_AFTER: u64 = 60 * SECOND;

#[derive(Clone, Copy)]
pub enum Warning {
    ThreadLimit,
    Spawn,
    Admit,
    Arm,
    Poll,
    Resize,
    RunState,
    Pause,
    ClockJump,
    Panic,
}

impl Warning {
    const COUNT: usize = Warning::Panic as usize + 1;

    fn text(self) -> (&'static str, &'static str) {
        match self {
            Warning::ThreadLimit => (
                "requests are waiting because thread_pool_max_threads is reached",
                "Lock holders and other statements still run. Look in SHOW PROCESSLIST for what the \
                 workers are blocked on, or raise the limit.",
            ),
            Warning::Spawn => (
                "cannot create a thread",
                "Work stays queued until one can be. Check the limits on processes and memory.",
            ),
            Warning::Admit => (
                "cannot take a new connection",
                "It goes to the server's own scheduler. Check the limits on open files and processes.",
            ),
            Warning::Arm => (
                "cannot watch a connection's socket",
                "It keeps a thread until that works again. Check fs.epoll.max_user_watches.",
            ),
            Warning::Poll => ("cannot poll for requests", "Trying again."),
            Warning::Resize => (
                "cannot add a group",
                "Its connections stay where they are until that works. Check the limit on open files.",
            ),
            Warning::RunState => (
                "cannot read the run state of workers",
                "One that blocks without the server saying so is now noticed after 10 ms, not 1. \
                 Let the server read /proc/*/task/*/stat in its AppArmor or SELinux profile.",
            ),
            Warning::Pause => (
                "the pool did not run for a while",
                "The server was stopped, or starved of CPU or memory. Idle timeouts counted that time.",
            ),
            Warning::ClockJump => (
                "the system clock jumped",
                "The pool's timeouts do not depend on it.",
            ),
            Warning::Panic => (
                "internal error",
                "New connections go to the server's own scheduler until the plugin is installed \
                 again. Please report this.",
            ),
        }
    }
}

/// When each warning may next be logged.
#[derive(Default)]
pub struct Warnings([AtomicU64; Warning::COUNT]);

impl Warnings {
    pub fn line_if_due(
        &self,
        warning: Warning,
        detail: &dyn Display,
        now: Nanos,
    ) -> Option<String> {
        let next = |due| (due <= now).then_some(now + REPEAT_AFTER);
        self.0[warning as usize]
            .fetch_update(Relaxed, Relaxed, next)
            .ok()?;
        let (problem, advice) = warning.text();
        Some(format!("{problem} ({detail}). {advice}"))
    }
}
