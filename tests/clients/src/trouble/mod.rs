//! Clients that stall a naive thread pool. The stall benchmark times a bystander among them, and
//! the tests check that everyone is answered.
//!
//! All of them expect the endpoint of a [`Table`] such as [`TABLE`].

mod busy;
mod locks;
mod probe;
mod slow;

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Client, Endpoint, Table};
pub use busy::{Dumps, Hogs, Sleepers};
pub use locks::Blockade;
pub use probe::{Probes, establish, probe};
pub use slow::{Partial, Silent, Unread};

/// Small enough to load in a moment.
pub const TABLE: Table = Table { rows: 10_000 };

/// How long a scan takes in the cases that use scans.
pub const SCAN_TIME: Duration = Duration::from_millis(40);

/// Making a trouble only logs its clients in, so that the logins are no part of what is measured.
pub trait Trouble {
    /// Sends what causes the trouble, and returns without waiting for the server.
    fn begin(&mut self) -> Result<()>;

    /// Lets the trouble pass, and checks that each of its clients gets the right answer.
    fn end(&mut self) -> Result<()>;
}

/// Opens connections until `wanted` of them have the same id modulo `groups`, which puts them in
/// one group of a pool that deals connections out in turn. Returns those, then the others, which
/// must stay open to the same effect in a pool that picks its emptiest group.
pub fn connect_to_one_group(
    endpoint: &Endpoint,
    wanted: usize,
    groups: u32,
) -> Result<(Vec<Client>, Vec<Client>)> {
    let clients = Client::connect_many(endpoint, wanted * groups as usize)?;
    let (chosen, others): (Vec<_>, _) = clients
        .into_iter()
        .partition(|client| client.id() % groups == 0);
    ensure!(
        chosen.len() == wanted,
        "another client connected at the same time"
    );
    Ok((chosen, others))
}

/// Times an action. A read that times out is a measurement, not a failure.
pub fn time_until_answer(action: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    match action() {
        Err(error) if !is_timeout(&error) => Err(error),
        _ => Ok(start.elapsed()),
    }
}

fn is_timeout(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::TimedOut)
}
