//! A switch for tests, which seldom have a backlog: it sends every request through the buffers.

use std::sync::{LazyLock, Once};

use crate::host::log::{self, Level};

const VARIABLE: &str = "SLUICE_TEST_BUFFERS";

pub fn is_on() -> bool {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os(VARIABLE).is_some());
    *IS_ON
}

/// The line shows a test that the switch has had its effect.
pub fn note_held_reply() {
    static FIRST: Once = Once::new();
    if is_on() {
        FIRST.call_once(|| log::write(Level::Note, &format!("{VARIABLE} has held a reply")));
    }
}
