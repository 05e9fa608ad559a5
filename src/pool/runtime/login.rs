//! Login threads. A login waits for the client at every step, so each has a thread to itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Runtime;
use super::connection::Connection;
use super::lifecycle::{self, Served};
use super::sync::{Mailbox, Mutex, Order};
use super::this_thread::must_retire;
use super::warnings::Warning;
use crate::pool::host::{Outcome, Task, ThreadKind};
use crate::pool::sched::Account;
use crate::pool::time::Nanos;

/// Threads kept for the next logins; more would only be left over from a burst.
const MAX_IDLE: usize = 16;

#[derive(Default)]
pub struct Logins {
    state: Mutex<State>,
    threads: AtomicUsize,
    /// Threads that were needed and could not be created.
    missing: AtomicUsize,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Arc<Connection>>,
    /// With the time that each became idle, the latest last.
    idle: VecDeque<(Arc<Mailbox<Order>>, Nanos)>,
}

impl Logins {
    pub fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    pub fn lack_threads(&self) -> bool {
        self.missing.load(Relaxed) > 0
    }

    pub fn retire_idle(&self, idle_before: Option<Nanos>) {
        let mut state = self.state.lock();
        while let Some((orders, _)) = state
            .idle
            .pop_front_if(|(_, since)| Some(*since) <= idle_before)
        {
            orders.send(Order::Exit);
        }
    }
}

pub fn queue_login(runtime: &Arc<Runtime>, connection: Arc<Connection>) {
    let mut state = runtime.logins.state.lock();
    state.waiting.push_back(connection);
    let idle = state.idle.pop_back();
    drop(state);
    match idle {
        Some((orders, _)) => orders.send(Order::Work),
        None if spawn_thread(runtime) => {}
        None => {
            runtime.logins.missing.fetch_add(1, Relaxed);
            runtime.alarm.ring();
        }
    }
}

/// For the monitor: tries again for a thread that could not be created.
pub fn retry_thread(runtime: &Arc<Runtime>) {
    let logins = &runtime.logins;
    let is_needed = || !logins.state.lock().waiting.is_empty();
    if logins.lack_threads() && (!is_needed() || spawn_thread(runtime)) {
        logins.missing.fetch_sub(1, Relaxed);
    }
}

fn spawn_thread(runtime: &Arc<Runtime>) -> bool {
    let its_runtime = runtime.clone();
    runtime.logins.threads.fetch_add(1, Relaxed);
    let body = Box::new(move || {
        its_runtime.catch_panic(|| serve_logins(&its_runtime));
        its_runtime.logins.threads.fetch_sub(1, Relaxed);
    });
    let result = runtime.host.spawn(ThreadKind::Login, body);
    if let Err(error) = &result {
        runtime.logins.threads.fetch_sub(1, Relaxed);
        runtime.warn(Warning::Spawn, error);
    }
    result.is_ok()
}

fn serve_logins(runtime: &Arc<Runtime>) {
    let orders = Arc::new(Mailbox::new());
    while !must_retire() {
        let mut state = runtime.logins.state.lock();
        if let Some(connection) = state.waiting.pop_front() {
            drop(state);
            log_in(runtime, &connection);
            continue;
        }
        if state.idle.len() >= MAX_IDLE {
            return;
        }
        state.idle.push_back((orders.clone(), runtime.system.now()));
        drop(state);
        if orders.receive() == Order::Exit {
            return;
        }
    }
}

pub fn log_in(runtime: &Arc<Runtime>, connection: &Arc<Connection>) {
    let entry = connection.entry();
    let settled = runtime.catch_panic(|| {
        let (entry, outcome) = (entry.clone(), connection.serve(Task::Login, None).0);
        let account = match &outcome {
            Outcome::Idle(idle) => Account::after_login(idle),
            _ => Account::default(),
        };
        lifecycle::settle(
            runtime,
            &Served {
                entry,
                outcome,
                account,
            },
            &runtime.context(),
        );
    });
    if settled.is_none() {
        lifecycle::recover(runtime, &entry);
    }
}
