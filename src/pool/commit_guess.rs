//! Tells a commit that will wait for the disk from a transaction's other requests, before it runs.
//!
//! A client ends each transaction with the same bytes. TLS and compression hide those, but not
//! their number. A wrong guess only changes when a request runs, and is not repeated.

/// Quick ends in a row after which a connection's commits are no longer taken to wait.
const MEMORY: u8 = 2;

#[derive(Debug, Default)]
pub struct CommitGuess {
    /// Of the request that ends a transaction.
    size: Option<u32>,
    /// Of the request in hand, if it was measured.
    arrived: Option<u32>,
    slow_ends: u8,
}

impl CommitGuess {
    /// For each request inside a transaction. Measuring it costs a system call.
    pub fn is_slow_commit(&mut self, measure: impl FnOnce() -> Option<u32>) -> bool {
        let is_slow = self.slow_ends > 0;
        self.arrived = (is_slow || self.size.is_none()).then(measure).flatten();
        is_slow && self.size.is_some() && self.arrived == self.size
    }

    pub fn transaction_goes_on(&mut self) {
        if self.arrived.take() == self.size {
            self.size = None;
        }
    }

    pub fn transaction_ended(&mut self, was_slow: bool) {
        let arrived = self.arrived.take();
        if was_slow {
            (self.size, self.slow_ends) = (arrived.or(self.size), MEMORY);
        } else {
            (self.size, self.slow_ends) = (self.size.or(arrived), self.slow_ends.saturating_sub(1));
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// For a transaction with requests of these sizes: those taken for its commit, and how many
    /// were measured.
    fn run(guess: &mut CommitGuess, sizes: &[u32], ends_slowly: bool) -> (Vec<usize>, usize) {
        let (mut taken, mut measured) = (Vec::new(), 0);
        for (index, &size) in sizes.iter().enumerate() {
            let measure = || {
                measured += 1;
                Some(size)
            };
            if guess.is_slow_commit(measure) {
                taken.push(index);
            }
            if index + 1 < sizes.len() {
                guess.transaction_goes_on();
            }
        }
        guess.transaction_ended(ends_slowly);
        (taken, measured)
    }

    #[test]
    fn one_slow_commit_gives_the_next_away_wherever_it_comes() {
        let guess = &mut CommitGuess::default();
        assert_eq!(run(guess, &[50, 60, 11], true).0, []);
        assert_eq!(run(guess, &[70, 13], false).0, []);
        assert_eq!(run(guess, &[50, 50, 90, 11], true).0, [3]);
    }

    #[test]
    fn readers_are_measured_only_once() {
        let guess = &mut CommitGuess::default();
        assert_eq!(run(guess, &[50, 11], false), (vec![], 2));
        assert_eq!(run(guess, &[50, 11], false), (vec![], 0));
    }

    #[test]
    fn a_transaction_is_misjudged_at_most_once() {
        let guess = &mut CommitGuess::default();
        run(guess, &[11], true);
        assert_eq!(run(guess, &[11, 11, 11, 11], true).0, [0]);
    }
}
