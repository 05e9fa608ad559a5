//! A set of group numbers that threads share without a lock.

use super::MAX_GROUPS;
use super::sync::{AtomicU64, Ordering::Relaxed};

const WORDS: usize = MAX_GROUPS.div_ceil(64);

/// Orders nothing by itself: each use is a hint, or is ordered by a mutex.
pub struct GroupSet([AtomicU64; WORDS]);

impl Default for GroupSet {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

impl GroupSet {
    /// Reads first, so that a group that is already a member dirties no shared cache line.
    pub fn insert(&self, group: usize) {
        let (word, bit) = self.locate(group);
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
    }

    /// True for the one caller that removed it.
    pub fn remove(&self, group: usize) -> bool {
        let (word, bit) = self.locate(group);
        word.fetch_and(!bit, Relaxed) & bit != 0
    }

    pub fn contains(&self, group: usize) -> bool {
        let (word, bit) = self.locate(group);
        word.load(Relaxed) & bit != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.load(Relaxed) == 0)
    }

    /// Each member once, from `first` round, so that callers do not all pick the same one.
    pub fn iter_from(&self, first: usize) -> impl Iterator<Item = usize> {
        let (start, shift) = (first / 64, first % 64);
        (0..WORDS).flat_map(move |step| {
            let index = (start + step) % WORDS;
            let mut bits = self.0[index].load(Relaxed).rotate_right(shift as u32);
            std::iter::from_fn(move || {
                let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
                bits &= bits - 1;
                Some(index * 64 + (bit + shift) % 64)
            })
        })
    }

    fn locate(&self, group: usize) -> (&AtomicU64, u64) {
        (&self.0[group / 64], 1 << (group % 64))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn iteration_starts_at_the_given_group_and_misses_none() {
        let set = GroupSet::default();
        for group in [0, 5, 63, 64, 500] {
            set.insert(group);
        }
        assert_eq!(set.iter_from(6).collect::<Vec<_>>(), [63, 0, 5, 64, 500]);
        assert!(set.remove(63));
        assert!(!set.remove(63));
        assert_eq!(set.iter_from(448).collect::<Vec<_>>(), [500, 0, 5, 64]);
    }
}
