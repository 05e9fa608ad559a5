//! Sockets, pollers, thread probes and a clock that moves only when a test says so.
#![cfg_attr(loom, allow(dead_code))]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::pool::runtime::sync::{Condvar, Mutex, thread_local};
use crate::pool::{Nanos, Patience, Poller, Probe, SECOND, System, Timer};

const BATCH: usize = 128;

/// Makes a kind of system call fail while it is set.
#[derive(Default)]
pub struct Fault {
    is_failing: AtomicBool,
    was_injected: AtomicBool,
}

impl Fault {
    pub fn set(&self, is_failing: bool) {
        self.was_injected.store(true, Relaxed);
        self.is_failing.store(is_failing, Relaxed);
    }

    pub fn was_injected(&self) -> bool {
        self.was_injected.load(Relaxed)
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_failing.load(Relaxed) {
            Err(io::ErrorKind::PermissionDenied.into())
        } else {
            Ok(())
        }
    }
}

/// What the pool has asked of the system.
#[derive(Default)]
pub struct Calls {
    pub polls: AtomicU64,
    pub interrupts: AtomicU64,
    pub probes: AtomicU64,
    pub run_states: AtomicU64,
}

#[derive(Default)]
pub struct Machine {
    elapsed: AtomicU64,
    sockets: std::sync::RwLock<Vec<Arc<Socket>>>,
    pub calls: Calls,
    pub new_poller_fault: Fault,
    pub arm_fault: Fault,
    pub poll_fault: Fault,
    pub run_state_fault: Fault,
}

impl Machine {
    pub fn now(&self) -> Nanos {
        1000 * SECOND + self.elapsed.load(Relaxed)
    }

    pub fn advance(&self, span: Nanos) {
        self.elapsed.fetch_add(span, Relaxed);
    }

    pub fn new_socket(&self) -> (RawFd, Arc<Socket>) {
        let socket = Arc::new(Socket::default());
        let mut sockets = self.sockets.write().unwrap();
        sockets.push(socket.clone());
        (sockets.len() as RawFd - 1, socket)
    }

    fn socket(&self, descriptor: RawFd) -> Arc<Socket> {
        self.sockets.read().unwrap()[descriptor as usize].clone()
    }
}

#[derive(Default)]
pub struct Socket(Mutex<SocketState>);

#[derive(Default)]
struct SocketState {
    unread: usize,
    armed: Option<(Arc<Events>, u64)>,
}

impl Socket {
    pub fn write(&self) {
        self.update(|state| state.unread += 1);
    }

    pub fn read(&self) {
        self.update(|state| state.unread -= 1);
    }

    fn update(&self, edit: impl FnOnce(&mut SocketState)) {
        let mut state = self.0.lock();
        edit(&mut state);
        let has_data = state.unread > 0;
        if let Some((events, token)) = state.armed.take_if(|_| has_data) {
            events.post(Some(token));
        }
    }
}

/// `None` is an interrupt.
#[derive(Default)]
struct Events {
    ready: Mutex<VecDeque<Option<u64>>>,
    posted: Condvar,
}

impl Events {
    fn post(&self, event: Option<u64>) {
        self.ready.lock().push_back(event);
        self.posted.notify_one();
    }
}

struct FakePoller {
    machine: Arc<Machine>,
    events: Arc<Events>,
}

impl Poller for FakePoller {
    fn arm(&self, socket: RawFd, token: u64, _: bool) -> io::Result<()> {
        self.machine.arm_fault.check()?;
        self.machine
            .socket(socket)
            .update(|state| state.armed = Some((self.events.clone(), token)));
        Ok(())
    }

    fn remove(&self, socket: RawFd) {
        self.machine
            .socket(socket)
            .update(|state| state.armed = None);
    }

    fn poll(&self, tokens: &mut Vec<u64>, most: usize, patience: Patience) -> io::Result<()> {
        self.machine.calls.polls.fetch_add(1, Relaxed);
        self.machine.poll_fault.check()?;
        let mut ready = self.events.ready.lock();
        while patience != Patience::None && ready.is_empty() {
            ready = self.events.posted.wait(ready, None);
        }
        let count = ready.len().min(most).min(BATCH);
        tokens.extend(ready.drain(..count).flatten());
        if !ready.is_empty() {
            self.events.posted.notify_one();
        }
        Ok(())
    }

    fn interrupt(&self) {
        self.machine.calls.interrupts.fetch_add(1, Relaxed);
        self.events.post(None);
    }
}

/// Fires only when it is set to the present.
struct FakeTimer {
    has_fired: Mutex<bool>,
    fired: Condvar,
}

impl Timer for FakeTimer {
    fn set(&self, after: Nanos) {
        *self.has_fired.lock() = after == 0;
        self.fired.notify_one();
    }

    fn wait(&self) {
        let mut has_fired = self.has_fired.lock();
        while !std::mem::take(&mut *has_fired) {
            has_fired = self.fired.wait(has_fired, None);
        }
    }
}

/// What a thread looks like from outside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// Runnable, with a clock that stands still.
    #[default]
    Preempted,
    Computing,
    Asleep,
}

#[derive(Default)]
struct Timesheet {
    activity: Activity,
    since: Nanos,
    cpu_before: Nanos,
    sleeps: u64,
}

#[derive(Clone)]
struct FakeProbe {
    machine: Arc<Machine>,
    sheet: Arc<std::sync::Mutex<Timesheet>>,
}

thread_local! {
    static PROBE: RefCell<Option<FakeProbe>> = const { RefCell::new(None) };
}

/// Sets what the calling worker looks like from now on.
pub fn appear(activity: Activity) {
    if let Some(probe) = PROBE.with(|probe| probe.borrow().clone()) {
        let (cpu_before, since) = (probe.cpu_time(), probe.machine.now());
        let sleeps = probe.sleeps() + u64::from(activity == Activity::Asleep);
        *probe.sheet.lock().unwrap() = Timesheet {
            sleeps,
            activity,
            since,
            cpu_before,
        };
    }
}

impl Probe for FakeProbe {
    fn cpu_time(&self) -> Nanos {
        self.machine.calls.probes.fetch_add(1, Relaxed);
        let sheet = self.sheet.lock().unwrap();
        let is_computing = sheet.activity == Activity::Computing;
        sheet.cpu_before
            + if is_computing {
                self.machine.now() - sheet.since
            } else {
                0
            }
    }

    fn sleeps(&self) -> u64 {
        self.sheet.lock().unwrap().sleeps
    }

    fn is_runnable(&self) -> io::Result<bool> {
        self.machine.calls.probes.fetch_add(1, Relaxed);
        self.machine.calls.run_states.fetch_add(1, Relaxed);
        self.machine.run_state_fault.check()?;
        Ok(self.sheet.lock().unwrap().activity != Activity::Asleep)
    }
}

impl System for Arc<Machine> {
    fn now(&self) -> Nanos {
        Machine::now(self)
    }

    fn new_poller(&self) -> io::Result<Box<dyn Poller>> {
        self.new_poller_fault.check()?;
        Ok(Box::new(FakePoller {
            machine: self.clone(),
            events: Arc::default(),
        }))
    }

    fn new_timer(&self) -> io::Result<Box<dyn Timer>> {
        Ok(Box::new(FakeTimer {
            has_fired: Mutex::default(),
            fired: Condvar::default(),
        }))
    }

    fn probe_this_thread(&self) -> Box<dyn Probe> {
        let probe = FakeProbe {
            machine: self.clone(),
            sheet: Arc::default(),
        };
        PROBE.with(|own| own.replace(Some(probe.clone())));
        Box::new(probe)
    }
}
