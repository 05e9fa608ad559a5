//! Decides whether to spin for the next request before sleeping.
//!
//! Waking a halted CPU can take as long as a short statement. A spin pays only if the client
//! answers within it, so each one that is in vain doubles the sleeps until the next.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const MOST_SKIPPED: u32 = 1023;

/// Only one thread at a time spins on an epoll set, and a lost update would do no harm.
#[derive(Default)]
pub struct Spinner {
    backoff: AtomicU32,
    to_skip: AtomicU32,
}

impl Spinner {
    /// Returns whether `is_ready` said so in time.
    pub fn spin(&self, limit: Duration, mut is_ready: impl FnMut() -> bool) -> bool {
        if let Some(fewer) = self.to_skip.load(Relaxed).checked_sub(1) {
            self.to_skip.store(fewer, Relaxed);
            return false;
        }
        // This says nothing of whether a spin would have paid.
        if is_ready() {
            return true;
        }
        let (start, backoff) = (Instant::now(), self.backoff.load(Relaxed));
        while start.elapsed() < limit {
            if is_ready() {
                self.backoff.store(backoff * 3 / 4, Relaxed);
                return true;
            }
        }
        self.to_skip.store(backoff, Relaxed);
        self.backoff
            .store((2 * backoff + 1).min(MOST_SKIPPED), Relaxed);
        false
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Of so many waits for a client that never answers in time, those in which it looked.
    fn attempts(spinner: &Spinner, waits: usize) -> usize {
        let has_looked = |_: &usize| {
            let mut has_looked = false;
            assert!(!spinner.spin(Duration::ZERO, || std::mem::replace(&mut has_looked, true)));
            has_looked
        };
        (0..waits).filter(has_looked).count()
    }

    #[test]
    fn spins_in_vain_become_rare_and_come_back_once_they_pay() {
        let spinner = Spinner::default();
        assert_eq!(attempts(&spinner, 1024), 11);
        assert_eq!(attempts(&spinner, 10 * 1024 + 1023), 10);
        for _ in 0..30 {
            let mut is_ready = false;
            assert!(spinner.spin(Duration::MAX, || std::mem::replace(&mut is_ready, true)));
        }
        assert_eq!(attempts(&spinner, 2), 2);
    }
}
