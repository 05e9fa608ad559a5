//! Steps for tests that run real threads on the fake clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fake_server::{Client, Statement, World};
use super::fake_system::Activity;
use crate::pool::{MILLISECOND, Phase, WorkerState};

/// Lets other threads run. A yield would cost a whole time slice on a busy machine.
pub fn pause() {
    std::thread::sleep(Duration::from_micros(20));
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "waited in vain");
        pause();
    }
}

impl World {
    pub fn clients(&mut self, count: usize) -> Vec<Arc<Client>> {
        (0..count).map(|_| self.connect()).collect()
    }

    /// Runs a statement to its end, and until the pool has parked the connection.
    pub fn run(&self, client: &Client, statement: Statement) {
        let answered = client.look(|dialogue| dialogue.answered);
        client.send(statement);
        client.wait_for_answers(answered + 1);
        self.wait_until_parked(client);
    }

    pub fn wait_until_parked(&self, client: &Client) {
        eventually(|| client.connection().lock().phase == Phase::Parked);
    }

    /// Starts a statement that lasts until it is released.
    pub fn start(&self, client: &Client, statement: Statement) {
        let begun = client.look(|dialogue| dialogue.begun);
        client.send(statement);
        client.wait_for(|dialogue| dialogue.begun > begun);
    }

    /// Takes the slot with a statement that gives the monitor no reason to free it.
    pub fn occupy(&self, client: &Client) {
        self.start(client, Statement::Unreported(Activity::Preempted));
    }

    /// Has the requests arrive together, so that none has the group to itself.
    pub fn send_together(&self, blocker: &Client, send: impl FnOnce()) {
        self.occupy(blocker);
        self.take_started();
        send();
        // Past the interval at which a busy worker polls.
        self.machine.advance(MILLISECOND);
        blocker.release();
    }

    pub fn ticks(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds {
            self.tick(MILLISECOND);
        }
    }

    pub fn workers(&self, state: WorkerState) -> usize {
        self.pool.totals().workers(&[state])
    }

    pub fn queued(&self) -> usize {
        self.pool.totals().queued(|it| it.low)
    }

    /// Waits until no worker is between requests, other than asleep.
    pub fn settle(&self) {
        eventually(|| self.workers(WorkerState::Searching) == 0);
    }

    /// A worker keeps its slot for a while after its client has the answer, and a tick would see that.
    pub fn wait_until_idle(&self) {
        let busy = [WorkerState::Searching, WorkerState::Running];
        eventually(|| self.pool.totals().workers(&busy) == 0);
    }

    /// Waits until `count` are parked and one polls. The clock moves by some milliseconds.
    pub fn let_spare_pollers_park(&mut self, count: usize) {
        eventually(|| {
            self.pool
                .totals()
                .workers(&[WorkerState::Parked, WorkerState::Polling])
                == count + 1
        });
        while let parked = self.workers(WorkerState::Parked)
            && parked < count
        {
            eventually(|| self.pool.0.groups().all(|group| group.has_sleeper()));
            self.tick(10 * MILLISECOND);
            eventually(|| self.workers(WorkerState::Parked) > parked);
        }
    }

    pub fn take_started(&self) -> Vec<i32> {
        self.server.started.lock().unwrap().drain(..).collect()
    }
}
