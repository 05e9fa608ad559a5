//! What a turn of load achieved.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

/// A distribution of response times, to three significant digits.
#[derive(Clone, Debug)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits is a valid precision"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.0
            .record(latency.as_micros() as u64)
            .expect("the histogram grows as needed");
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows as needed");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn median(&self) -> Duration {
        Duration::from_micros(self.0.value_at_quantile(0.5))
    }

    pub fn p99(&self) -> Duration {
        Duration::from_micros(self.0.value_at_quantile(0.99))
    }

    pub fn worst(&self) -> Duration {
        Duration::from_micros(self.0.max())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The length of the measured window.
    pub window: Duration,
    /// Statements that succeeded in the window.
    pub statements: u64,
    /// Statements that finished in the window or were still unanswered at its end, apart from
    /// those that the script marked as long.
    pub latencies: Latencies,
    /// The same for whole scripts, from when the first statement was due.
    pub script_latencies: Latencies,
    /// Connections that waited through the whole window and finished nothing.
    pub starved: usize,
    /// How far the caller's meter, usually the server's CPU clock, advanced in the window.
    pub metered: Duration,
    /// The whole turn, with its warm-up and the wait for the last replies.
    pub elapsed: Duration,
    /// Scripts that ran to their end without an error, in the whole turn.
    pub scripts: u64,
    /// Statements marked as long that succeeded, in the whole turn.
    pub long_statements: u64,
    /// Failed statements by error code, in the whole turn.
    pub errors: BTreeMap<u16, u64>,
}

impl Report {
    pub fn statements_per_second(&self) -> f64 {
        self.statements as f64 / self.window.as_secs_f64()
    }

    pub fn error_count(&self) -> u64 {
        self.errors.values().sum()
    }
}
