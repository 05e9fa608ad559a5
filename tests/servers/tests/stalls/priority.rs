//! Low-priority work has a bounded wait.

use anyhow::Result;
use sluice_clients::{Load, Script, trouble::probe};
use sluice_harness::{PATIENCE, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::fixture::Fixture;

pub const CASES: &[Case] = cases![clients_that_raise_their_own_priority_do_not_starve_the_others];

fn clients_that_raise_their_own_priority_do_not_starve_the_others(kind: ServerKind) -> Result<()> {
    const PUSHY_CLIENTS: usize = 200;
    let fixture =
        Fixture::start_with(Fixture::builder(kind).option("thread_pool_prio_kickup_timer", 100))?;
    let mut modest = fixture.client()?;
    modest.execute("SET SESSION thread_pool_priority = low")?;
    for raise in [
        "SET SESSION thread_pool_priority = high",
        "SET SESSION thread_pool_high_priority_connection = 1",
        "BEGIN",
    ] {
        let mut load = Load::connect(&fixture.endpoint, 0)?;
        for _ in 0..PUSHY_CLIENTS {
            let mut client = fixture.client()?;
            client.execute(raise)?;
            probe(&mut client)?;
            load.adopt(client)?;
        }
        // Short enough to be cheap, and long enough that the high queue never runs dry.
        let script = Script::fixed(&["DO BENCHMARK(500, SHA2('pushy', 512))"]);
        let pushing = load.spawn(script, 2 * PATIENCE);
        fixture.wait_for_at_least("queued_high", 1)?;

        let kickups = fixture.count("kickups")?;
        wait_until("a low-priority statement has been moved up", || {
            probe(&mut modest)?;
            Ok(fixture.count("kickups")? > kickups)
        })?;
        assert!(
            !pushing.is_finished(),
            "the answer came only once the load had ended"
        );
        assert_eq!(pushing.stop()?.error_count(), 0);
    }
    fixture.wait_until_at_rest()
}
