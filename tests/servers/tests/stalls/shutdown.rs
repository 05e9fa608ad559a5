//! `SHUTDOWN` ends the server with exit code 0, whatever its clients are doing.

use std::thread;

use anyhow::Result;
use sluice_clients::{
    Churn, Client, Load, Unfinished,
    trouble::{Blockade, Hogs, Partial, Silent, TABLE, Trouble},
};
use sluice_harness::{PATIENCE, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::fixture::{Fixture, sized};

pub const CASES: &[Case] = cases![
    shutdown_amid_new_connections_is_clean_every_time,
    shutdown_ends_idle_queued_running_and_half_logged_in_clients,
];

fn shutdown_ends_idle_queued_running_and_half_logged_in_clients(kind: ServerKind) -> Result<()> {
    let server = Fixture::builder(kind)
        .tls()
        .option("connect_timeout", 10 * PATIENCE.as_secs())
        .option("innodb_lock_wait_timeout", 600)
        .option("thread_pool_max_threads", 130);
    let mut fixture = Fixture::start_with(server)?;
    let endpoint = &fixture.endpoint;
    let _idle = Client::connect_many(endpoint, 20)?;
    let _in_handshake = Unfinished::mid_tls_handshake(endpoint)?;
    let mut troubles: [Box<dyn Trouble>; 4] = [
        Box::new(Hogs::new(endpoint, 1)?),
        Box::new(Partial::new(endpoint)?),
        Box::new(Silent::new(endpoint)),
        Box::new(Blockade::convoy(endpoint, 200)?),
    ];
    troubles
        .iter_mut()
        .try_for_each(|trouble| trouble.begin())?;
    fixture.wait_for_at_least("thread_limit_hits", 1)?;
    wait_until("statements are queued", || {
        let queues = ["queued_high", "queued_low", "queued_long"];
        Ok(queues
            .map(|name| fixture.count(name))
            .into_iter()
            .sum::<Result<u64>>()?
            > 0)
    })?;

    let mut operator = fixture.client()?;
    operator.send("SHUTDOWN")?;
    assert!(
        operator.answers_within(PATIENCE)?,
        "SHUTDOWN was never run: {}",
        fixture.counters()?
    );
    fixture.server.wait_for_exit()
}

fn shutdown_amid_new_connections_is_clean_every_time(kind: ServerKind) -> Result<()> {
    let mut fixture = Fixture::start_with(Fixture::builder(kind).option("thread_pool_size", 2))?;
    let endpoint = fixture.endpoint.clone();
    for round in 0..sized(3, 100) {
        if round > 0 {
            fixture.server.start_again()?;
        }
        let mut operator = fixture.client()?;
        let writers = Load::connect(&endpoint, 16)?.spawn(TABLE.commits(), PATIENCE);
        thread::scope(|scope| -> Result<()> {
            let churn = Churn {
                clients: 8,
                most_visits: u64::MAX,
                longest: PATIENCE,
            };
            let endpoint = &endpoint;
            let visitors = scope.spawn(move || churn.run(endpoint));
            wait_until("both loads are under way", || {
                Ok(writers.scripts() > 50 && fixture.status("Connections")? > 100)
            })?;
            operator.send("SHUTDOWN")?;
            fixture.server.wait_for_exit()?;
            let visits = visitors.join().expect("visitors do not panic");
            assert!(visits.is_err(), "the visitors had left before the shutdown");
            Ok(())
        })?;
    }
    Ok(())
}
