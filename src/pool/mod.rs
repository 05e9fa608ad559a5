//! The scheduler. It knows no server: see `host` for what it asks of one, and
//! `docs/architecture.md` for its states and wake-up protocol.
#![forbid(unsafe_code)]

mod alarm;
mod clocks;
mod commit_guess;
mod connection;
mod crew;
mod delay;
mod dispatch;
mod effort;
mod errand;
mod follow_up;
mod gauges;
mod group;
mod group_set;
mod history;
mod host;
mod lane;
mod lifecycle;
mod login;
mod monitor;
mod observer;
mod outbox;
mod pacing;
mod patrol;
mod policy;
mod recent;
mod report;
mod seating;
mod siding;
mod sighting;
mod solo;
mod spills;
mod stats;
mod stay;
mod surge;
mod sync;
#[cfg(test)]
mod tests;
mod time;
mod timers;
mod views;
mod warnings;
mod worker;

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

pub use connection::{Handle, Phase};
pub use crew::Role;
pub use host::*;
pub use lane::Lane;
pub use stats::Counter;
pub use time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
pub use views::*;
pub use worker::{begin_wait, end_wait, retire_this_thread};

use alarm::Alarm;
use connection::Connection;
use delay::Delayed;
use gauges::Gauges;
use group::Group;
use group_set::GroupSet;
use lane::Queue;
use login::Logins;
use policy::Policy;
use report::Reporter;
use sync::Mutex;
use timers::Timers;
use warnings::{Warning, Warnings};

pub const MAX_GROUPS: usize = if cfg!(loom) { 2 } else { 512 };

pub struct Pool {
    host: Box<dyn Host>,
    system: Box<dyn System>,
    /// Created on first use and never removed, so reading needs no lock.
    groups: Box<[OnceLock<Arc<Group>>]>,
    shared_lanes: [Queue; Lane::SHARED],
    /// Groups that may be asleep with nothing to do.
    idle: CachePadded<GroupSet>,
    /// Groups that may have work to steal.
    backlogged: CachePadded<GroupSet>,
    /// Groups that the monitor visits each tick.
    watched: CachePadded<GroupSet>,
    gauges: CachePadded<Gauges>,
    roster: CachePadded<Mutex<Roster>>,
    /// These two are copies for readers; they change under the roster's lock.
    is_serving: AtomicBool,
    connection_count: AtomicUsize,
    logins: Logins,
    timers: Timers,
    delayed: Delayed,
    monitor_alarm: CachePadded<Alarm>,
    warnings: Warnings,
    reporter: Mutex<Reporter>,
}

/// Touched when a connection opens or closes, never for a statement.
#[derive(Default)]
struct Roster {
    /// Owns the connections, by number.
    connections: BTreeMap<u64, Arc<Connection>>,
    next_number: u64,
    has_monitor: bool,
}

impl Pool {
    /// Starts no thread and takes no connection until `set_serving`.
    pub fn new(host: Box<dyn Host>, system: Box<dyn System>) -> Arc<Self> {
        Arc::new(Self {
            reporter: Mutex::new(Reporter::starting_at(system.now())),
            host,
            system,
            groups: (0..MAX_GROUPS).map(|_| OnceLock::new()).collect(),
            shared_lanes: std::array::from_fn(|_| Queue::new()),
            idle: GroupSet::new().into(),
            backlogged: GroupSet::new().into(),
            watched: GroupSet::new().into(),
            gauges: CachePadded::default(),
            roster: CachePadded::default(),
            is_serving: AtomicBool::new(false),
            connection_count: AtomicUsize::new(0),
            logins: Logins::default(),
            timers: Timers::default(),
            delayed: Delayed::default(),
            monitor_alarm: Alarm::new().into(),
            warnings: Warnings::default(),
        })
    }

    /// A pool that is not serving keeps its connections, and its threads exit after the last.
    pub fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, Relaxed);
        self.wake_monitor();
    }

    pub fn is_serving(&self) -> bool {
        self.is_serving.load(Relaxed)
    }

    pub fn takes_connections(&self) -> bool {
        self.is_serving() && self.config().is_enabled
    }

    pub fn config(&self) -> Config {
        self.host.config()
    }

    /// Takes a new client and has it logged in. On `false` no session was made, and the client
    /// is still the caller's.
    #[must_use]
    pub fn admit(self: &Arc<Self>, session: impl FnOnce(Handle) -> Box<dyn Session>) -> bool {
        match self.enrol(session) {
            Ok(connection) => connection
                .map(|connection| self.queue_login(connection))
                .is_some(),
            Err(error) => {
                self.warn(Warning::Admit, &error);
                false
            }
        }
    }

    /// Runs `body`, and on a panic logs it and stops taking connections.
    pub fn catch_panic<R>(&self, body: impl FnOnce() -> R) -> Option<R> {
        let payload = match catch_unwind(AssertUnwindSafe(body)) {
            Ok(result) => return Some(result),
            Err(payload) => payload,
        };
        self.set_serving(false);
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        self.warn(Warning::Panic, &text.unwrap_or("panic"));
        None
    }

    fn enrol(
        self: &Arc<Self>,
        session: impl FnOnce(Handle) -> Box<dyn Session>,
    ) -> io::Result<Option<Arc<Connection>>> {
        let mut roster = self.roster.lock();
        if !self.takes_connections() {
            return Ok(None);
        }
        let (number, now) = (roster.next_number, self.system.now());
        let group = self.group_or_new(Self::group_for(number, self.config().groups))?;
        if !roster.has_monitor {
            self.monitor_alarm.prepare(&*self.system)?;
            let pool = self.clone();
            self.host
                .spawn(ThreadKind::Monitor, Box::new(move || monitor::run(&pool)))?;
            roster.has_monitor = true;
        }
        let connection = Arc::new_cyclic(|weak| {
            Connection::new(
                number,
                session(Handle(weak.clone())),
                group.join(self, weak.clone()),
                now,
            )
        });
        group.counters.add(Counter::ConnectionsStarted);
        roster.next_number += 1;
        roster.connections.insert(number, connection.clone());
        self.connection_count
            .store(roster.connections.len(), Relaxed);
        Ok(Some(connection))
    }

    fn forget(&self, connection: &Connection) {
        let mut roster = self.roster.lock();
        roster.connections.remove(&connection.number);
        self.connection_count
            .store(roster.connections.len(), Relaxed);
        drop(roster);
        if self.is_drained() {
            self.wake_monitor();
        }
    }

    fn is_drained(&self) -> bool {
        !self.is_serving() && self.connections() == 0
    }

    /// The monitor goes last, and under the lock that would start the next one.
    fn retire_monitor(&self) -> bool {
        let mut roster = self.roster.lock();
        let is_last = self.is_drained() && self.census().total() == 0 && self.logins.threads() == 0;
        roster.has_monitor = !is_last;
        is_last
    }

    fn wake_monitor(&self) {
        self.monitor_alarm.ring();
    }

    fn policy(&self) -> Policy {
        let (config, now) = (self.host.config(), self.system.now());
        Policy {
            config,
            load: self.gauges.load(&config, now),
            now,
        }
    }

    fn group_for(number: u64, groups: usize) -> usize {
        (number % groups as u64) as usize
    }

    fn group(&self, index: usize) -> Option<&Arc<Group>> {
        self.groups[index].get()
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().filter_map(OnceLock::get)
    }

    fn group_or_new(&self, index: usize) -> io::Result<&Arc<Group>> {
        if let Some(group) = self.group(index) {
            return Ok(group);
        }
        let group = Arc::new(Group::new(index, self.system.new_poller()?));
        Ok(self.groups[index].get_or_init(|| group))
    }

    fn has_too_many_threads(&self, policy: &Policy) -> bool {
        self.gauges.workers() > policy.config.max_threads
    }

    /// At the limit, a thread that is idle in one group gives way to one needed in another.
    fn make_room_for_thread(self: &Arc<Self>) {
        if self.has_too_many_threads(&self.policy()) {
            let mut with_idle = self
                .groups()
                .filter(|group| group.census().of(Role::Idle) > 0);
            with_idle.any(|group| group.dismiss_idle(self, Nanos::MAX));
        }
    }
}
