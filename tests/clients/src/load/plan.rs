//! How a turn is paced, and when it ends.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// Every connection sends its next statement as soon as it has a reply.
    Closed,
    /// Scripts fall due at random, at this mean rate, whatever the server does. The time of a
    /// script's first statement runs from when it was due.
    Open { scripts_per_second: f64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub pace: Pace,
    pub warm_up: Duration,
    pub window: Duration,
    /// A closed loop stretches its warm-up and its window up to this length, until there has been
    /// time for a lap: one statement a connection in the warm-up, one script in the window.
    ///
    /// In less than a lap, a scheduler that serves connections in rotation is measured on the
    /// first statements of a transaction only, and one that serves whole transactions in order
    /// seems to starve the connections that it has not reached yet.
    pub longest_window: Duration,
}

impl Plan {
    /// A closed loop of a fixed length, measured from its start.
    pub fn closed(window: Duration) -> Self {
        Self {
            pace: Pace::Closed,
            warm_up: Duration::ZERO,
            window,
            longest_window: window,
        }
    }

    /// A closed loop that warms up, and stretches to a lap.
    pub fn lap(window: Duration, longest_window: Duration) -> Self {
        Self {
            pace: Pace::Closed,
            warm_up: window / 5,
            window,
            longest_window,
        }
    }

    pub fn open(scripts_per_second: f64, window: Duration) -> Self {
        Self {
            pace: Pace::Open { scripts_per_second },
            ..Self::lap(window, window)
        }
    }
}
