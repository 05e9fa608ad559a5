//! Login threads. A login waits for the client at every step, so each has a thread to itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Pool;
use super::connection::Connection;
use super::crew::Order;
use super::host::{Task, ThreadKind};
use super::sync::{Mailbox, Mutex};
use super::time::Nanos;
use super::warnings::Warning;
use super::worker::must_retire;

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

    pub fn dismiss_idle(&self, idle_before: Option<Nanos>) {
        let mut state = self.state.lock();
        while let Some((orders, _)) = state
            .idle
            .pop_front_if(|(_, since)| Some(*since) <= idle_before)
        {
            orders.send(Order::Exit);
        }
    }
}

impl Pool {
    pub(super) fn queue_login(self: &Arc<Self>, connection: Arc<Connection>) {
        let mut state = self.logins.state.lock();
        state.waiting.push_back(connection);
        let idle = state.idle.pop_back();
        drop(state);
        match idle {
            Some((orders, _)) => orders.send(Order::Work),
            None => {
                if !self.spawn_login_thread() {
                    self.logins.missing.fetch_add(1, Relaxed);
                    self.wake_monitor();
                }
            }
        }
    }

    /// The monitor's retry after a failure.
    pub(super) fn start_login_thread(self: &Arc<Self>) {
        let is_needed = !self.logins.state.lock().waiting.is_empty();
        if !is_needed || self.spawn_login_thread() {
            self.logins.missing.fetch_sub(1, Relaxed);
        }
    }

    fn spawn_login_thread(self: &Arc<Self>) -> bool {
        let pool = self.clone();
        self.logins.threads.fetch_add(1, Relaxed);
        let body = Box::new(move || {
            pool.serve_logins();
            pool.logins.threads.fetch_sub(1, Relaxed);
        });
        let result = self.host.spawn(ThreadKind::Login, body);
        if let Err(error) = &result {
            self.logins.threads.fetch_sub(1, Relaxed);
            self.warn(Warning::Spawn, error);
        }
        result.is_ok()
    }

    fn serve_logins(self: &Arc<Self>) {
        let orders = Arc::new(Mailbox::new());
        loop {
            let mut state = self.logins.state.lock();
            if let Some(connection) = state.waiting.pop_front() {
                drop(state);
                self.catch_panic(|| self.log_in(&connection));
                if must_retire() {
                    return;
                }
                continue;
            }
            if state.idle.len() >= MAX_IDLE {
                return;
            }
            state.idle.push_back((orders.clone(), self.system.now()));
            drop(state);
            if orders.receive() == Order::Exit {
                return;
            }
        }
    }

    pub(super) fn log_in(self: &Arc<Self>, connection: &Arc<Connection>) {
        let outcome = self.catch_panic(|| connection.session.lock().serve(Task::Login));
        self.settle(connection, outcome, None, &self.policy());
    }
}
