//! Clients that connect, run one statement and leave, as fast as they can.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Client, Endpoint, Latencies, Report, joined};

#[derive(Clone, Copy, Debug)]
pub struct Churn {
    /// Clients at once. Each is a thread, since a login takes several round trips.
    pub clients: usize,
    pub most_visits: u64,
    pub longest: Duration,
}

impl Churn {
    /// Runs until either bound is reached. The report counts each visit as one statement.
    pub fn run(self, endpoint: &Endpoint) -> Result<Report> {
        let start = Instant::now();
        let begun = AtomicU64::new(0);
        let client = || -> Result<Latencies> {
            let mut own = Latencies::default();
            while start.elapsed() < self.longest && begun.fetch_add(1, Relaxed) < self.most_visits {
                let arrival = Instant::now();
                visit(endpoint)?;
                own.record(arrival.elapsed());
            }
            Ok(own)
        };
        let mut report = Report::default();
        thread::scope(|scope| -> Result<()> {
            let threads: Vec<_> = (0..self.clients).map(|_| scope.spawn(client)).collect();
            for thread in threads {
                report.latencies.merge(&joined(thread.join())?);
            }
            Ok(())
        })?;
        (report.statements, report.scripts) = (report.latencies.count(), report.latencies.count());
        (report.window, report.elapsed) = (start.elapsed(), start.elapsed());
        Ok(report)
    }
}

fn visit(endpoint: &Endpoint) -> Result<()> {
    let mut client = Client::connect(endpoint)?;
    let answer = client.number("SELECT 1")?;
    ensure!(answer == 1, "SELECT 1 gave {answer}");
    client.quit_and_wait()
}
