//! Tells a commit that will wait for the disk from a transaction's other requests, before it runs.
//!
//! A client ends each transaction with the same bytes. TLS and compression hide those, but not
//! their number. A wrong guess only changes when a request runs.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Quick ends in a row after which a connection's commits are no longer taken to wait.
const MEMORY: u8 = 2;

/// The size of a group's last slow commit, for connections whose own is not known yet.
#[derive(Default)]
pub struct CommonSize(AtomicU32);

#[derive(Debug, Default)]
pub struct CommitGuess {
    /// Of the last request that ended a transaction slowly.
    size: Option<u32>,
    /// Of the request in hand, if it was measured.
    arrived: Option<u32>,
    has_guessed: bool,
    slow_ends: u8,
}

impl CommitGuess {
    /// For each request inside a transaction. Measuring it costs a system call.
    pub fn is_slow_commit(
        &mut self,
        common: &CommonSize,
        measure: impl FnOnce() -> Option<u32>,
    ) -> bool {
        self.arrived = (self.slow_ends > 0).then(measure).flatten();
        let expected = self.size.unwrap_or_else(|| common.0.load(Relaxed));
        self.arrived == Some(expected) && !std::mem::replace(&mut self.has_guessed, true)
    }

    pub fn transaction_ended(&mut self, was_slow: bool) {
        self.has_guessed = false;
        let arrived = self.arrived.take();
        if was_slow {
            (self.size, self.slow_ends) = (arrived.or(self.size), MEMORY);
        } else {
            self.slow_ends = self.slow_ends.saturating_sub(1);
        }
    }

    pub fn share(&self, common: &CommonSize) {
        if let Some(size) = self.size.filter(|&size| size != common.0.load(Relaxed)) {
            common.0.store(size, Relaxed);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// For a transaction with requests of these sizes: those taken for its commit, and how many
    /// were measured.
    fn run(
        guess: &mut CommitGuess,
        common: &CommonSize,
        sizes: &[u32],
        ends_slowly: bool,
    ) -> (Vec<usize>, usize) {
        let mut measured = 0;
        let is_taken = |&index: &usize| {
            guess.is_slow_commit(common, || {
                measured += 1;
                Some(sizes[index])
            })
        };
        let taken = (0..sizes.len()).filter(is_taken).collect();
        guess.transaction_ended(ends_slowly);
        guess.share(common);
        (taken, measured)
    }

    #[test]
    fn two_slow_commits_give_the_next_away_and_then_one_is_enough_for_a_neighbour() {
        let (guess, common) = (&mut CommitGuess::default(), &CommonSize::default());
        assert_eq!(run(guess, common, &[50, 60, 11], true).0, []);
        assert_eq!(run(guess, common, &[50, 11], true).0, []);
        assert_eq!(run(guess, common, &[70, 13], false).0, []);
        assert_eq!(run(guess, common, &[50, 50, 90, 11], true).0, [3]);

        let neighbour = &mut CommitGuess::default();
        assert_eq!(run(neighbour, common, &[50, 11], true).0, []);
        assert_eq!(run(neighbour, common, &[50, 11], true).0, [1]);
    }

    #[test]
    fn a_connection_that_has_gone_over_to_reading_is_not_measured() {
        let (guess, common) = (&mut CommitGuess::default(), &CommonSize::default());
        let ends = [false, true, false, false, false];
        assert_eq!(
            ends.map(|is_slow| run(guess, common, &[50, 11], is_slow).1),
            [0, 0, 2, 2, 0]
        );
    }

    #[test]
    fn a_transaction_is_misjudged_at_most_once() {
        let (guess, common) = (&mut CommitGuess::default(), &CommonSize(11.into()));
        run(guess, common, &[11], true);
        assert_eq!(run(guess, common, &[11, 11, 11, 11], true).0, [0]);
    }
}
