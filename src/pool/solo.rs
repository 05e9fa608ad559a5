//! Tells when one connection has had a worker to itself for a while, as a batch job does at night.
//!
//! Waking another worker for each of its disk waits would be for nobody. If somebody does come,
//! the monitor frees the seat as for a wait that the server does not report.

use std::cell::Cell;

use super::host::Wait;

const REQUESTS_IN_A_ROW: u8 = 16;

#[derive(Default)]
pub struct Solo {
    connection: Cell<Option<u64>>,
    requests: Cell<u8>,
}

impl Solo {
    /// For each request: the number of its connection, if nothing else was there to run.
    pub fn note(&self, lone: Option<u64>) {
        let goes_on = self.connection.replace(lone) == lone && lone.is_some();
        let before = if goes_on { self.requests.get() } else { 0 };
        self.requests.set(before.saturating_add(1));
    }

    pub fn keeps_seat_for(&self, wait: Wait) -> bool {
        self.requests.get() > REQUESTS_IN_A_ROW && (wait == Wait::DiskIo || wait.is_for_commit())
    }
}
