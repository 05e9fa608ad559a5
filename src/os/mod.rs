//! Linux behind the pool's `System` trait.

mod cache;
mod epoll;
mod errno;
mod heap;
mod openssl;
mod placement;
mod probe;
mod spin;
mod timer;

use std::io;
use std::time::Instant;

pub use errno::set_errno;
pub use heap::heap_bytes;
pub use openssl::forget_tls_errors;
pub use placement::{Placement, StandIn};

use crate::pool::{Nanos, Poller, Probe, System, Timer};

pub struct Linux {
    epoch: Instant,
}

impl Linux {
    pub fn new() -> Self {
        Self {
            epoch: Instant::now(),
        }
    }
}

impl System for Linux {
    fn now(&self) -> Nanos {
        self.epoch.elapsed().as_nanos() as Nanos
    }

    fn prefetch(&self, address: usize, length: usize) {
        cache::prefetch(std::ptr::without_provenance(address), length);
    }

    fn new_poller(&self) -> io::Result<Box<dyn Poller>> {
        Ok(Box::new(epoll::Epoll::new()?))
    }

    fn new_timer(&self) -> io::Result<Box<dyn Timer>> {
        Ok(Box::new(timer::TimerFd::new()?))
    }

    fn probe_this_thread(&self) -> Box<dyn Probe> {
        Box::new(probe::ThreadProbe::of_this_thread())
    }
}
