//! Busy clients that run beside a test.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
};

use anyhow::{Result, ensure};
use sluice_harness::wait_until;

pub struct Traffic {
    rounds: Vec<AtomicU64>,
    stopped: AtomicBool,
}

impl Traffic {
    /// Waits until every client has finished `more` further rounds.
    pub fn wait_for_rounds(&self, more: u64) -> Result<()> {
        let goals: Vec<_> = self.rounds.iter().map(|n| n.load(Relaxed) + more).collect();
        wait_until("every client has made progress", || {
            ensure!(!self.stopped.load(Relaxed), "a client has failed");
            let mut progress = self.rounds.iter().zip(&goals);
            Ok(progress.all(|(rounds, &goal)| rounds.load(Relaxed) >= goal))
        })
    }
}

/// Ends the traffic when any thread leaves, by an error or a panic too.
struct StopOnExit<'a>(&'a Traffic);

impl Drop for StopOnExit<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Relaxed);
    }
}

/// Repeats `round` for each client, with its index and on a thread each, while `test` runs.
/// Returns the number of rounds that were finished.
pub fn with_traffic<C: Send>(
    clients: Vec<C>,
    round: impl Fn(&mut C, usize) -> Result<()> + Sync,
    test: impl FnOnce(&Traffic) -> Result<()>,
) -> Result<u64> {
    let traffic = Traffic {
        rounds: clients.iter().map(|_| AtomicU64::new(0)).collect(),
        stopped: AtomicBool::new(false),
    };
    let keep_busy = |index: usize, mut client: C| -> Result<()> {
        let _stop = StopOnExit(&traffic);
        while !traffic.stopped.load(Relaxed) {
            round(&mut client, index)?;
            traffic.rounds[index].fetch_add(1, Relaxed);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let stop = StopOnExit(&traffic);
        let threads: Vec<_> = (clients.into_iter().enumerate())
            .map(|(index, client)| scope.spawn(move || keep_busy(index, client)))
            .collect();
        let outcome = test(&traffic);
        drop(stop);
        for thread in threads {
            thread.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        outcome
    })?;
    Ok(traffic.rounds.iter().map(|n| n.load(Relaxed)).sum())
}
