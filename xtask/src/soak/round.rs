//! One stretch of load: its actors, their common beat, and how it ends.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::{
        Mutex, MutexGuard, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use rustix::process::Signal;
use sluice_clients::{Endpoint, Transport};
use sluice_harness::Server;

/// A name, and a function that runs on a thread of its own until the round is over.
pub type Actor<'a> = (
    &'static str,
    Box<dyn FnOnce(&Round<'_>, &mut Rng) -> Result<()> + Send + 'a>,
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Leave,
    Crash,
    Shutdown,
}

pub struct Round<'a> {
    pub server: &'a Server,
    pub endpoint: Endpoint,
    pub tally: &'a Tally,
    /// The connection ids that the killer may choose from.
    pub targets: Mutex<Vec<u32>>,
    /// Those that were sent a KILL, and so have an excuse for failing.
    pub victims: Mutex<HashSet<u32>>,
    /// Read while a client names one of the plugin's variables. MySQL 8.0.28 crashes if any
    /// plugin's is named amid its INSTALL.
    pub variables: RwLock<()>,
    beat: Duration,
    start: Instant,
    is_over: AtomicBool,
    is_server_ending: AtomicBool,
}

impl<'a> Round<'a> {
    pub fn new(server: &'a Server, tally: &'a Tally, beat: Duration) -> Self {
        Self {
            server,
            endpoint: Endpoint::local(server.port()).with_database("test"),
            tally,
            targets: Mutex::default(),
            victims: Mutex::default(),
            variables: RwLock::default(),
            beat,
            start: Instant::now(),
            is_over: AtomicBool::new(false),
            is_server_ending: AtomicBool::new(false),
        }
    }

    /// Waits for the next beat, and says whether to go on. Everyone acts on the same beat, so that
    /// requests collide even at a low rate.
    pub fn next_beat(&self) -> bool {
        let into_beat = self.start.elapsed().as_nanos() % self.beat.as_nanos();
        thread::sleep(self.beat - Duration::from_nanos(into_beat as u64));
        !self.is_over.load(SeqCst)
    }

    /// As `next_beat`, but returns at some point in the rush that follows it.
    pub fn amid_next_beat(&self, random: &mut Rng) -> bool {
        let goes_on = self.next_beat();
        thread::sleep(self.beat.mul_f64(random.f64() / 10.0));
        goes_on
    }

    pub fn play(
        &self,
        actors: Vec<Actor<'_>>,
        random: &mut Rng,
        length: Duration,
        ending: Ending,
    ) -> Result<()> {
        let first_failure = Mutex::new(None);
        let check = |outcome: Result<()>| {
            if let Err(error) = outcome {
                lock(&first_failure).get_or_insert(error);
                self.is_over.store(true, SeqCst);
            }
        };
        thread::scope(|scope| {
            for (name, act) in actors {
                let (mut random, check) = (random.fork(), &check);
                scope.spawn(move || {
                    let outcome = act(self, &mut random);
                    if !self.is_server_ending.load(SeqCst) {
                        check(outcome.context(name));
                    }
                });
            }
            while self.amid_next_beat(random) && self.start.elapsed() < length {}
            if ending != Ending::Leave && !self.is_over.load(SeqCst) {
                check(self.end_server(ending));
            }
            self.is_over.store(true, SeqCst);
        });
        lock(&first_failure).take().map_or(Ok(()), Err)
    }

    fn end_server(&self, ending: Ending) -> Result<()> {
        self.is_server_ending.store(true, SeqCst);
        let (event, signal) = match ending {
            Ending::Crash => ("kill -9", Signal::KILL),
            _ => ("shutdowns under load", Signal::TERM),
        };
        self.tally.add(event);
        self.server.signal(signal)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn any_transport(random: &mut Rng) -> Transport {
    [Transport::Plain, Transport::Compressed, Transport::Tls][random.usize(..3)]
}

/// How often each thing happened.
#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<&'static str, u64>>);

impl Tally {
    pub fn add(&self, event: &'static str) {
        *lock(&self.0).entry(event).or_default() += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = lock(&self.0);
        let mut counts = counts.iter();
        counts.try_for_each(|(event, count)| writeln!(f, "{count:9} {event}"))
    }
}
