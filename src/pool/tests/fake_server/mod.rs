//! A server whose statements do what a test tells them, and that checks the pool's promises to
//! a session. Its monitor thread never runs: tests tick the monitor themselves.
#![cfg_attr(loom, allow(dead_code))]

mod world;

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

#[cfg(loom)]
use loom::thread;
#[cfg(not(loom))]
use std::thread;

use super::fake_system::{Activity, Fault, Machine, Socket, appear};
use crate::pool::runtime::sync::{Condvar, Mailbox, Mutex};
use crate::pool::runtime::{self, Connection};
use crate::pool::*;
pub use world::World;

pub const TIMEOUT: Nanos = 100 * SECOND;

pub const DEFAULTS: Config = Config {
    is_enabled: true,
    switches_all: false,
    groups: 1,
    adaptive: true,
    slots: 1,
    oversubscribe: 3,
    max_threads: 65536,
    max_unused_threads: usize::MAX,
    stall_limit: 500 * MILLISECOND,
    idle_timeout: 60 * SECOND,
    kickup_timer: SECOND,
    max_transactions: 0,
    long_transaction: 2 * SECOND,
    transaction_delay: 0,
    queue_timeout: 0,
    is_dry_run: false,
    cancels_abandoned: false,
    spin_wait: 0,
    batch_size: 16,
    report_interval: 0,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    Quick,
    Begin,
    Commit,
    /// This and the next two last until `Client::release`.
    SlowCommit(Activity),
    Reported(Wait),
    Unreported(Activity),
    /// This and the next take a release for each half.
    BlockThenCompute,
    WaitThenRun,
    /// Begins a wait twice, and never ends it.
    UnbalancedWaits,
    /// Answers after `Pool::resume`, which `Client::resume` calls.
    Suspend,
    Panic,
    Quit,
}

impl Statement {
    /// Each kind has a shape of its own.
    fn packet(self) -> Vec<u8> {
        let sql = match self {
            Statement::Commit | Statement::SlowCommit(_) => "COMMIT".into(),
            Statement::Begin => "INSERT t SET a = 1".into(),
            _ => format!("SELECT a FROM `{self:?}`"),
        };
        [&[sql.len() as u8 + 1, 0, 0, 0, 3], sql.as_bytes()].concat()
    }
}

/// Where the pool calls a session between two requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Reading,
    Parking,
}

/// Without an activity it is a panic.
pub struct Trap(pub Place, pub Option<Activity>);

pub struct Server {
    pub config: std::sync::RwLock<Config>,
    pub timeout: AtomicU64,
    pub spawn_fault: Fault,
    pub warnings: std::sync::Mutex<Vec<String>>,
    /// Client numbers, in the order in which their statements began.
    pub started: std::sync::Mutex<Vec<RawFd>>,
    pub live_threads: AtomicUsize,
    pub has_successor: AtomicBool,
}

impl Host for Arc<Server> {
    fn config(&self) -> Config {
        *self.config.read().unwrap()
    }

    fn spawn(&self, kind: ThreadKind, body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        self.spawn_fault.check()?;
        if kind != ThreadKind::Monitor {
            let server = self.clone();
            server.live_threads.fetch_add(1, SeqCst);
            thread::Builder::new()
                .stack_size(256 * 1024)
                .spawn(move || {
                    body();
                    server.live_threads.fetch_sub(1, SeqCst);
                })?;
        }
        Ok(())
    }

    fn warn(&self, message: &str) {
        self.warnings.lock().unwrap().push(message.into());
    }

    fn note(&self, message: &str) {
        self.warn(message);
    }

    fn has_successor(&self) -> bool {
        self.has_successor.load(SeqCst)
    }
}

#[derive(Default)]
pub struct Dialogue {
    /// With their packets, which a worker must not have to allocate.
    pending: VecDeque<(Statement, Vec<u8>)>,
    pub begun: usize,
    pub answered: usize,
    pub is_logged_in: bool,
    pub is_closed: bool,
    pub timed_out: bool,
    pub is_suspended: bool,
    pub is_shown: bool,
    pub is_given: bool,
    pub is_cancelled: bool,
    pub refusals: Vec<Refusal>,
    is_refusing: bool,
    is_killed: bool,
    is_resumed: bool,
    is_served: bool,
    has_panicked: bool,
    is_holder: bool,
    was_read_ahead: bool,
    /// The next reply cannot be sent without waiting.
    is_socket_full: bool,
}

impl Dialogue {
    pub fn awaits_resume(&self) -> bool {
        self.is_suspended && !self.is_resumed
    }
}

pub struct Client {
    pub number: RawFd,
    server: Arc<Server>,
    socket: Arc<Socket>,
    handle: OnceLock<Handle>,
    priority: Priority,
    dialogue: Mutex<Dialogue>,
    changed: Condvar,
    release: Mailbox<()>,
    /// Outside the mutex, or loom would explore each of the owner's looks at it.
    has_reply: AtomicBool,
    trap: std::sync::Mutex<Option<Trap>>,
}

impl Client {
    pub fn send(&self, statement: Statement) {
        let mut dialogue = self.dialogue.lock();
        dialogue.pending.push_back((statement, statement.packet()));
        self.socket.write();
    }

    pub fn cancel(&self) {
        self.dialogue.lock().is_cancelled = true;
    }

    pub fn fill_socket(&self) {
        self.dialogue.lock().is_socket_full = true;
    }

    pub fn release(&self) {
        self.release.send(());
    }

    /// The next thread to get there stays until `release`, or panics.
    pub fn trip(&self, trap: Trap) {
        *self.trap.lock().unwrap() = Some(trap);
    }

    fn pass(&self, place: Place) {
        let trap = self.trap.lock().unwrap().take_if(|trap| trap.0 == place);
        match trap {
            Some(Trap(_, Some(activity))) => self.linger(activity),
            Some(Trap(_, None)) => {
                self.dialogue.lock().has_panicked = true;
                panic!("the pool's own work panicked")
            }
            None => {}
        }
    }

    /// As on MySQL, the socket reports nothing.
    pub fn kill(&self, pool: &Pool) {
        let mut dialogue = self.dialogue.lock();
        dialogue.is_killed = true;
        pool.kill(self.handle.get().unwrap());
    }

    pub fn resume(&self, pool: &Pool) {
        self.wait_for(|dialogue| dialogue.is_suspended);
        self.dialogue.lock().is_resumed = true;
        pool.resume(self.handle.get().unwrap());
    }

    pub fn connection(&self) -> Arc<Connection> {
        self.handle.get().unwrap().0.upgrade().unwrap()
    }

    pub fn look<R>(&self, read: impl FnOnce(&Dialogue) -> R) -> R {
        read(&self.dialogue.lock())
    }

    pub fn wait_for(&self, condition: impl Fn(&Dialogue) -> bool) {
        let patience = std::time::Duration::from_secs(30);
        let (start, mut dialogue) = (std::time::Instant::now(), self.dialogue.lock());
        while !condition(&dialogue) {
            assert!(
                start.elapsed() < patience,
                "client {} waited in vain",
                self.number
            );
            dialogue = self.changed.wait(dialogue, Some(patience));
        }
    }

    pub fn wait_for_answers(&self, count: usize) {
        self.wait_for(|dialogue| dialogue.answered >= count);
    }

    fn update<R>(&self, edit: impl FnOnce(&mut Dialogue) -> R) -> R {
        let result = edit(&mut self.dialogue.lock());
        self.changed.notify_one();
        result
    }

    fn answer_unless(&self, is_held: bool, dialogue: &mut Dialogue) {
        self.has_reply.store(is_held, SeqCst);
        dialogue.answered += usize::from(!is_held);
    }

    fn next_step(&self, dialogue: &mut Dialogue, task: Task) -> Step {
        assert!(
            !std::mem::replace(&mut dialogue.is_served, true),
            "served by two threads"
        );
        assert!(!dialogue.is_closed, "served after it closed");
        assert_eq!(
            task == Task::Login,
            !std::mem::replace(&mut dialogue.is_logged_in, true)
        );
        if std::mem::take(&mut dialogue.is_suspended) {
            assert!(
                std::mem::take(&mut dialogue.is_resumed),
                "served while suspended"
            );
            return Step::Answer;
        }
        if self.has_reply.swap(false, SeqCst) {
            return Step::Answer;
        }
        if dialogue.is_killed {
            return Step::Close;
        }
        if task == Task::Login {
            return Step::Rest;
        }
        let Some((statement, _)) = dialogue.pending.pop_front() else {
            dialogue.timed_out = task == Task::Expire;
            return if dialogue.timed_out {
                Step::Close
            } else {
                Step::Spurious
            };
        };
        self.socket.read();
        (dialogue.is_shown, dialogue.is_cancelled) = (false, false);
        if std::mem::take(&mut dialogue.is_refusing) {
            return Step::Answer;
        }
        self.server.started.lock().unwrap().push(self.number);
        Step::Run(statement)
    }

    fn run(&self, statement: Statement) -> Step {
        match statement {
            Statement::Reported(wait) => {
                begin_wait(wait);
                self.linger(Activity::Asleep);
                end_wait();
            }
            Statement::Unreported(activity) => self.linger(activity),
            Statement::SlowCommit(activity) => {
                self.linger(activity);
                self.dialogue.lock().is_holder = false;
            }
            Statement::BlockThenCompute => {
                self.linger(Activity::Asleep);
                self.linger(Activity::Computing);
            }
            Statement::WaitThenRun => {
                self.run(Statement::Reported(Wait::RowLock));
                self.linger(Activity::Preempted);
            }
            Statement::UnbalancedWaits => [Wait::Other; 2].into_iter().for_each(begin_wait),
            Statement::Begin | Statement::Commit => {
                self.dialogue.lock().is_holder = statement == Statement::Begin
            }
            Statement::Suspend => return Step::Suspend,
            Statement::Quit => return Step::Close,
            Statement::Panic => {
                self.update(|dialogue| {
                    dialogue.is_served = false;
                    dialogue.has_panicked = true;
                });
                panic!("a statement panicked")
            }
            Statement::Quick => {}
        }
        Step::Answer
    }

    fn linger(&self, activity: Activity) {
        appear(activity);
        self.update(|dialogue| dialogue.begun += 1);
        self.release.receive();
        appear(Activity::Preempted);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Run(Statement),
    Answer,
    Rest,
    Spurious,
    Suspend,
    Close,
}

struct FakeSession(Arc<Client>, Arc<Machine>);

impl Session for FakeSession {
    fn serve(&mut self, task: Task) -> Outcome {
        let FakeSession(client, machine) = self;
        let step = match client.update(|dialogue| client.next_step(dialogue, task)) {
            Step::Run(statement) => client.run(statement),
            step => step,
        };
        // A real server would block in its read, which only a fault excuses.
        let is_excused = || machine.arm_fault.was_injected() || client.look(|it| it.has_panicked);
        assert!(
            step != Step::Spurious || is_excused(),
            "served with nothing to read"
        );
        client.update(|dialogue| {
            dialogue.is_served = false;
            if step == Step::Answer {
                let is_held = std::mem::take(&mut dialogue.was_read_ahead);
                client.answer_unless(is_held, dialogue);
            }
            dialogue.is_suspended = step == Step::Suspend;
            dialogue.is_closed = step == Step::Close;
            match step {
                Step::Suspend => Outcome::Suspended,
                Step::Close => Outcome::Closed,
                _ => Outcome::Idle(Idle {
                    timeout: client.server.timeout.load(SeqCst),
                    is_holder: dialogue.is_holder,
                    priority: client.priority,
                    tickets: u32::MAX,
                    has_reply: client.has_reply.load(SeqCst),
                    ..Idle::default()
                }),
            }
        })
    }

    fn read_ahead(&mut self, may_keep_reply: bool, look: Look) {
        self.0.pass(Place::Reading);
        let mut dialogue = self.0.dialogue.lock();
        assert!(
            !(dialogue.is_served || dialogue.is_closed || self.0.has_reply.load(SeqCst)),
            "read by other than its owner"
        );
        dialogue.was_read_ahead = may_keep_reply;
        if let Some((_, packet)) = dialogue.pending.front() {
            look(packet);
        }
    }

    fn park(&mut self, arm: &mut dyn FnMut(RawFd)) {
        self.0.pass(Place::Parking);
        let is_sent = !self.0.has_reply.load(SeqCst)
            || self.0.update(|dialogue| {
                let is_held = std::mem::take(&mut dialogue.is_socket_full);
                self.0.answer_unless(is_held, dialogue);
                !is_held
            });
        if is_sent {
            arm(self.0.number);
        }
    }

    fn show_waiting(&mut self, _: Nanos) -> Timeouts {
        self.0.update(|dialogue| {
            assert!(
                !dialogue.is_served && !dialogue.pending.is_empty(),
                "it is not waiting"
            );
            dialogue.is_shown = true;
        });
        Timeouts::default()
    }

    fn take_text(&mut self) -> Option<Box<[u8]>> {
        None
    }

    fn give(&mut self, _: &Idle) -> bool {
        self.0.update(|dialogue| {
            assert!(
                !(dialogue.is_served || dialogue.is_closed || self.0.has_reply.load(SeqCst)),
                "given away while in use"
            );
            dialogue.is_given = true;
        });
        true
    }

    fn is_cancelled(&mut self) -> bool {
        self.0.look(|dialogue| dialogue.is_cancelled)
    }

    fn refuse(&mut self, refusal: Refusal, _: usize) -> bool {
        let mut dialogue = self.0.dialogue.lock();
        dialogue.refusals.push(refusal);
        dialogue.is_refusing = true;
        true
    }

    fn names(&mut self) -> Names {
        Names::default()
    }

    fn view(&self) -> Arc<dyn SessionView> {
        self.0.clone()
    }
}

impl SessionView for Client {
    fn is_resident(&self) -> bool {
        false
    }

    fn id(&self) -> u64 {
        self.number as u64
    }

    fn has_hung_up(&self) -> bool {
        false
    }

    fn interrupt(&self) {}
}
