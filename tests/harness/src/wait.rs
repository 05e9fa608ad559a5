//! Waiting for a condition instead of for a time.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// How long anything may take before it counts as hung. Generous: only a failure waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition` until it holds. `what` completes the phrase "waiting until ...".
pub fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    let patience = PATIENCE * crate::valgrind::slowdown();
    let mut pause = Duration::from_millis(1);
    while !condition().with_context(|| format!("while waiting until {what}"))? {
        ensure!(
            started.elapsed() < patience,
            "gave up after {patience:?} of waiting until {what}"
        );
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(40));
    }
    Ok(())
}
