//! Counts things in progress, and forgets the old ones, so that a limit on them cannot be
//! used up for good by a few that never end.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::pool::time::Nanos;

const COUNT_BITS: u32 = 20;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
const PERIOD_MASK: u64 = u64::MAX >> (2 * COUNT_BITS);

/// An entry counts for between half of the window and all of it. Changing the window starts afresh.
#[derive(Default)]
pub struct Recent(AtomicU64);

/// Returned by `enter`, for `leave`.
#[derive(Debug)]
pub struct Entry {
    period: u64,
}

/// The entries from one half-window and from the one before, packed into a word.
#[derive(Clone, Copy)]
struct Tally {
    period: u64,
    current: u64,
    previous: u64,
}

impl Tally {
    fn unpack(word: u64) -> Self {
        Self {
            period: word >> (2 * COUNT_BITS),
            current: word >> COUNT_BITS & COUNT_MASK,
            previous: word & COUNT_MASK,
        }
    }

    fn pack(self) -> u64 {
        (self.period << COUNT_BITS | self.current.min(COUNT_MASK)) << COUNT_BITS | self.previous
    }

    fn advanced_to(self, now: Nanos, window: Nanos) -> Self {
        let period = (now / (window / 2).max(1)) & PERIOD_MASK;
        match period.wrapping_sub(self.period) & PERIOD_MASK {
            // The second is a caller whose reading of the clock was overtaken.
            0 | PERIOD_MASK => self,
            1 => Self {
                period,
                current: 0,
                previous: self.current,
            },
            _ => Self {
                period,
                current: 0,
                previous: 0,
            },
        }
    }
}

impl Recent {
    pub fn count(&self, now: Nanos, window: Nanos) -> usize {
        let tally = Tally::unpack(self.0.load(Relaxed)).advanced_to(now, window);
        (tally.current + tally.previous) as usize
    }

    pub fn enter(&self, now: Nanos, window: Nanos) -> Entry {
        let mut period = 0;
        self.update(|tally| {
            *tally = tally.advanced_to(now, window);
            tally.current += 1;
            period = tally.period;
        });
        Entry { period }
    }

    pub fn leave(&self, entry: Entry) {
        self.update(
            |tally| match tally.period.wrapping_sub(entry.period) & PERIOD_MASK {
                0 => tally.current = tally.current.saturating_sub(1),
                1 => tally.previous = tally.previous.saturating_sub(1),
                _ => {}
            },
        );
    }

    fn update(&self, mut edit: impl FnMut(&mut Tally)) {
        self.0.update(Relaxed, Relaxed, |word| {
            let mut tally = Tally::unpack(word);
            edit(&mut tally);
            tally.pack()
        });
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_entry_counts_until_it_leaves_or_grows_old() {
        let recent = Recent::default();
        let (old, leaver) = (recent.enter(10, 100), recent.enter(20, 100));
        let young = recent.enter(60, 100);
        assert_eq!(recent.count(99, 100), 3);
        recent.leave(leaver);
        assert_eq!(recent.count(99, 100), 2);
        assert_eq!(recent.count(100, 100), 1);

        let youngest = recent.enter(110, 100);
        recent.leave(old);
        assert_eq!(recent.count(110, 100), 2);
        recent.leave(young);
        recent.leave(youngest);
        assert_eq!(recent.count(110, 100), 0);
    }
}
