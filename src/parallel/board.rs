//! The ranges of one scan that are still to be read, and the answers of those that have been.
//!
//! Each thread has a pile. It takes its newest range, which lies next to the one that it has just
//! read; a thread whose pile is empty steals another's oldest, which is the largest.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

use super::range::Range;
use super::thread::Usage;
use super::{Cell, Counter, POLL, Result};

/// Bounds the cost of wrong estimates and bad guesses, and the memory of MariaDB's sessions, which
/// grows with each statement.
const MAX_CUTS_PER_THREAD: usize = 128;

pub struct Board {
    /// Ranges in flight while nobody waits for the disk.
    running: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    piles: Vec<VecDeque<Range>>,
    in_flight: usize,
    cuts_left: usize,
    usage: Usage,
    answers: Vec<(Vec<bool>, Vec<u8>)>,
    is_dealt: bool,
    is_over: bool,
}

impl Board {
    pub fn new(threads: usize, running: usize) -> Self {
        let state = State {
            piles: vec![VecDeque::new(); threads],
            cuts_left: threads * MAX_CUTS_PER_THREAD,
            ..State::default()
        };
        Self {
            running,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Starts the scan, with one range for each of the first piles.
    pub fn deal(&self, ranges: impl IntoIterator<Item = Range>) {
        let mut state = self.state.lock();
        let piles = state.piles.len();
        for (seat, range) in ranges.into_iter().enumerate() {
            state.piles[seat % piles].push_back(range);
        }
        state.is_dealt = true;
        self.changed.notify_all();
    }

    /// Returns false if the scan was given up first.
    pub fn wait_for_deal(&self) -> bool {
        let mut state = self.state.lock();
        (self.changed).wait_while(&mut state, |state| !state.is_dealt && !state.is_over);
        !state.is_over
    }

    /// The next range for a thread, which must `finish` it or stop the scan. None when the scan is
    /// over. While it waits, `check` is polled, if there is one.
    pub fn take(
        &self,
        seat: usize,
        check: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Option<Range>> {
        let mut state = self.state.lock();
        while !state.is_over {
            if state.in_flight < self.limit(&state)
                && let Some(range) = state.pop(seat)
            {
                state.in_flight += 1;
                if state.in_flight > self.running {
                    Counter::ReadAheads.add();
                }
                return Ok(Some(range));
            }
            match check {
                Some(check) => {
                    check()?;
                    self.changed.wait_for(&mut state, POLL);
                }
                None => self.changed.wait(&mut state),
            }
        }
        Ok(None)
    }

    /// Threads that are blocked for half their time leave room for as many again.
    fn limit(&self, state: &State) -> usize {
        let Usage { runnable, blocked } = state.usage;
        let room = self.running as f64 * blocked.div_duration_f64(runnable);
        // Before the first range ends this is NaN, which converts to zero.
        self.running.saturating_add(room.round() as usize)
    }

    /// Whether a thread that finishes now might find nothing to do.
    pub fn is_running_low(&self) -> bool {
        let state = self.state.lock();
        state.piles.iter().map(VecDeque::len).sum::<usize>() < self.limit(&state)
    }

    pub fn may_cut(&self) -> bool {
        let mut state = self.state.lock();
        let left = state.cuts_left.checked_sub(1);
        left.map(|left| state.cuts_left = left).is_some()
    }

    /// Puts back a part of the range that the thread holds.
    pub fn put(&self, seat: usize, range: Range) {
        self.state.lock().piles[seat].push_back(range);
        self.changed.notify_one();
    }

    pub fn finish(&self, range: Range, answer: Cell, usage: Usage) {
        Counter::Ranges.add();
        let mut state = self.state.lock();
        let limit = self.limit(&state);
        state.in_flight -= 1;
        // Older ranges count for less and less: a table may be cached in parts.
        state.usage.runnable = state.usage.runnable * 3 / 4 + usage.runnable;
        state.usage.blocked = state.usage.blocked * 3 / 4 + usage.blocked;
        state.answers.extend(answer.map(|it| (range.path, it)));
        state.is_over |= state.is_complete();
        if state.is_over || self.limit(&state) > limit {
            self.changed.notify_all();
        }
    }

    pub fn give_up(&self) {
        self.state.lock().is_over = true;
        self.changed.notify_all();
    }

    /// The answers other than NULL, in key order. None unless every range has been read.
    pub fn answers(&self) -> Option<Vec<Vec<u8>>> {
        let mut state = self.state.lock();
        state.is_complete().then(|| {
            state.answers.sort();
            state.answers.drain(..).map(|(_, it)| it).collect()
        })
    }
}

impl State {
    fn is_complete(&self) -> bool {
        self.is_dealt && self.in_flight == 0 && self.piles.iter().all(VecDeque::is_empty)
    }

    fn pop(&mut self, seat: usize) -> Option<Range> {
        self.piles[seat].pop_back().or_else(|| {
            let piles = self.piles.iter_mut().filter(|pile| !pile.is_empty());
            let least_cut = piles.min_by_key(|pile| pile[0].path.len())?;
            Counter::Steals.add();
            least_cut.pop_front()
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::parallel::Error;

    /// None where a thread would have to wait.
    fn take(board: &Board, seat: usize) -> Option<Range> {
        let impatient = || Err(Error::internal("would wait"));
        board.take(seat, Some(&impatient)).ok().flatten()
    }

    fn usage(runnable: u64, blocked: u64) -> Usage {
        let [runnable, blocked] = [runnable, blocked].map(Duration::from_millis);
        Usage { runnable, blocked }
    }

    #[test]
    fn a_thief_takes_the_largest_range_and_answers_come_in_key_order() {
        let board = Board::new(2, 2);
        board.deal([Range::at(&[])]);
        take(&board, 0).unwrap();
        board.put(0, Range::at(&[true]));
        board.put(0, Range::at(&[false, true]));
        let stolen = take(&board, 1).unwrap();
        assert_eq!(stolen.path, [true]);
        board.finish(stolen, Some(b"c".into()), usage(1, 0));
        board.finish(Range::at(&[false, false]), Some(b"a".into()), usage(1, 0));
        assert_eq!(board.answers(), None);
        board.finish(take(&board, 0).unwrap(), Some(b"b".into()), usage(1, 0));
        assert_eq!(board.answers().unwrap(), [b"a", b"b", b"c"]);
    }

    #[test]
    fn more_ranges_are_in_flight_while_threads_wait_for_the_disk() {
        let in_flight_after = |usage| {
            let board = Board::new(8, 2);
            board.deal(vec![Range::at(&[]); 20]);
            board.finish(take(&board, 0).unwrap(), None, usage);
            (0..8).filter_map(|seat| take(&board, seat)).count()
        };
        assert_eq!(in_flight_after(usage(0, 0)), 2);
        assert_eq!(in_flight_after(usage(100, 5)), 2);
        assert_eq!(in_flight_after(usage(100, 100)), 4);
        assert_eq!(in_flight_after(usage(0, 100)), 8);
    }

    #[test]
    fn a_scan_that_is_given_up_has_no_answer() {
        let board = Board::new(2, 2);
        board.deal([Range::at(&[])]);
        take(&board, 0).unwrap();
        board.give_up();
        assert!(board.take(1, None).unwrap().is_none());
        assert_eq!(board.answers(), None);
    }
}
