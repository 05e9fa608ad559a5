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
    /// The sum and the count of those, for each connection.
    pub by_connection: Vec<(Duration, u32)>,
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

    /// The slowest connection's mean time for a script, over the mean of all scripts.
    pub fn unfairness(&self) -> f64 {
        let (mut total, mut count, mut slowest) = (Duration::ZERO, 0, Duration::ZERO);
        for &(time, scripts) in &self.by_connection {
            (total, count) = (total + time, count + scripts);
            slowest = slowest.max(time.checked_div(scripts).unwrap_or_default());
        }
        (total.checked_div(count)).map_or(0.0, |mean| slowest.div_duration_f64(mean))
    }

    /// Adds a load that ran beside this one. Its statements count by their rate.
    pub(super) fn absorb(&mut self, other: Self) {
        let statements = other.statements_per_second() * self.window.as_secs_f64();
        self.statements += statements.round() as u64;
        self.latencies.merge(&other.latencies);
        self.script_latencies.merge(&other.script_latencies);
        self.by_connection.extend(other.by_connection);
        self.starved += other.starved;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.scripts += other.scripts;
        self.long_statements += other.long_statements;
        for (code, count) in other.errors {
            *self.errors.entry(code).or_default() += count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_side_by_side_add_their_rates_and_show_the_slowest_connection() {
        let report = |seconds, scripts| Report {
            window: Duration::from_secs(seconds),
            statements: 100,
            by_connection: vec![(Duration::from_secs(2), scripts), Default::default()],
            ..Report::default()
        };
        let mut both = report(1, 7);
        both.absorb(report(2, 1));
        assert_eq!(both.statements_per_second(), 150.0);
        assert_eq!(both.unfairness(), 4.0);
    }
}
