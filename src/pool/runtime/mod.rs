//! Acts on what `sched` decides: threads, epoll, the connections' states, sleeping and waking.
//! `docs/architecture.md` has the states, the order of the locks and the wake-up protocol.

mod abandoned;
mod alarm;
mod capping;
mod clocks;
mod connection;
mod cpu_clock;
mod dialogue;
pub(super) mod effort;
mod gauges;
mod group;
mod ledger;
mod lifecycle;
mod login;
mod monitor;
mod moving;
mod recent;
mod registry;
mod review;
mod stealing;
pub(super) mod sync;
mod this_thread;
mod timers;
mod warnings;
mod worker;

use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

pub use capping::set_limits;
pub use connection::{Entry, Handle, Phase};
pub use ledger::{Label, Rows, Tally};
pub use lifecycle::{kill, resume};
pub use login::queue_login;
pub use moving::{give_parked, take_in};
pub use registry::enrol;
pub use this_thread::{begin_wait, end_wait, retire_this_thread};
#[cfg(test)]
pub use {connection::Connection, login::log_in, monitor::Monitor};

use super::host::{Host, System};
use super::sched::Context;
use abandoned::Sweep;
use alarm::Alarm;
use capping::Capping;
use gauges::Gauges;
use group::Group;
use login::Logins;
use registry::Registry;
use sync::{Hint, Mutex};
use timers::Timers;
use warnings::{Warning, Warnings};

pub const MAX_GROUPS: usize = if cfg!(loom) { 2 } else { 512 };

/// What the monitor calls about once a second.
pub type Chore = Box<dyn FnMut(&Runtime) + Send>;

/// What all of the pool's threads share.
pub struct Runtime {
    pub host: Box<dyn Host>,
    pub system: Box<dyn System>,
    pub registry: CachePadded<Registry>,
    pub logins: Logins,
    pub gauges: CachePadded<Gauges>,
    pub timers: Timers,
    pub capping: CachePadded<Capping>,
    sweep: Sweep,
    pub alarm: CachePadded<Alarm>,
    /// Created on first use and never removed, so reading needs no lock.
    groups: Box<[OnceLock<Arc<Group>>]>,
    /// No group has this index or a higher one.
    groups_end: Hint,
    #[cfg(all(test, not(loom)))]
    pub contention: effort::Contention,
    is_serving: AtomicBool,
    warnings: Warnings,
    chore: Mutex<Chore>,
}

impl Runtime {
    pub fn new(host: Box<dyn Host>, system: Box<dyn System>, chore: Chore) -> Arc<Self> {
        Arc::new(Self {
            host,
            system,
            registry: CachePadded::default(),
            logins: Logins::default(),
            gauges: CachePadded::default(),
            timers: Timers::default(),
            capping: CachePadded::default(),
            sweep: Sweep::default(),
            alarm: CachePadded::default(),
            groups: (0..MAX_GROUPS).map(|_| OnceLock::new()).collect(),
            groups_end: Hint::default(),
            #[cfg(all(test, not(loom)))]
            contention: Default::default(),
            is_serving: AtomicBool::new(false),
            warnings: Warnings::default(),
            chore: Mutex::new(chore),
        })
    }

    pub fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, Relaxed);
        self.alarm.ring();
    }

    pub fn is_serving(&self) -> bool {
        self.is_serving.load(Relaxed)
    }

    pub fn takes_connections(&self) -> bool {
        self.is_serving() && self.host.config().is_enabled
    }

    fn has_successor(&self) -> bool {
        !self.is_serving() && self.host.has_successor()
    }

    fn is_drained(&self) -> bool {
        !self.is_serving() && self.registry.len() == 0
    }

    pub fn context(&self) -> Context {
        let (mut config, now) = (self.host.config(), self.system.now());
        if config.switches_all && !(config.is_enabled && self.is_serving()) {
            config = config.bypassed();
        }
        Context {
            config,
            load: self.gauges.load(&config, now),
            now,
        }
    }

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

    fn warn(&self, warning: Warning, detail: &dyn Display) {
        if let Some(line) = self
            .warnings
            .line_if_due(warning, detail, self.system.now())
        {
            self.host.warn(&line);
        }
    }

    pub fn group(&self, index: usize) -> Option<&Arc<Group>> {
        self.groups.get(index)?.get()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        (self.groups[..self.groups_end.get() as usize].iter()).filter_map(OnceLock::get)
    }

    /// The group that a connection belongs in, when there are so many.
    fn group_for(&self, connection: u64, groups: usize) -> io::Result<&Arc<Group>> {
        let index = (connection % groups as u64) as usize;
        if let Some(group) = self.group(index) {
            return Ok(group);
        }
        let group = Arc::new(Group::new(index, self.system.new_poller()?));
        self.groups_end.raise_to(index as u64 + 1);
        Ok(self.groups[index].get_or_init(|| group))
    }
}
