//! With `SLUICE_JITTER=N`, a thread stalls before one lock in N, as on a crowded machine.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

static ONE_IN: LazyLock<Option<NonZeroU32>> = LazyLock::new(|| {
    let value = std::env::var("SLUICE_JITTER").ok()?;
    Some(value.parse().expect("SLUICE_JITTER is a count above zero"))
});

pub fn maybe_stall() {
    if ONE_IN.is_some_and(|count| fastrand::u32(..count.get()) == 0) {
        std::thread::sleep(Duration::from_micros(1 << fastrand::u32(..13)));
    }
}
