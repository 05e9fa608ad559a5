//! The status values agree with a known workload.

use std::time::Instant;

use anyhow::Result;
use sluice_harness::ServerKind;
use sluice_server_tests::{Case, cases};

use crate::scheduling::{expect_held_back, kill_query, ticket};
use crate::support::{
    SlotHolder, one_slot, pooled_client, pooled_clients, start_statement, with_server,
};

pub const CASES: &[Case] = cases![
    requests_and_their_waits_are_counted,
    the_server_counts_our_threads
];

fn requests_and_their_waits_are_counted(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        let status = |name: &str| server.status(&format!("Threadpool_{name}"));
        let mut client = pooled_client(server)?;
        let before = status("requests")?;
        (0..100).try_for_each(|_| client.execute("DO 1"))?;
        assert_eq!(status("requests")?, before + 100);
        assert_eq!(status("queue_wait_le_10s")?, before + 100);

        let holder = SlotHolder::start(server)?;
        let slow = || -> Result<u64> { Ok(status("requests")? - status("queue_wait_le_100ms")?) };
        let (slow_before, waited_before, start) =
            (slow()?, status("queue_wait_us")?, Instant::now());
        client.send("DO 1")?;
        server.wait_for_status("Threadpool_queued_low", 1)?;
        // Stays unanswered for 200 ms, behind the first.
        expect_held_back(&mut client)?;
        holder.release(server)?;
        client.read_reply()?;
        ticket(&mut client)?;
        server.wait_for_status("Threadpool_connections", 1)?;
        assert!(slow()? > slow_before);
        let waited = u128::from(status("queue_wait_us")? - waited_before);
        assert!(
            (200_000..2 * start.elapsed().as_micros()).contains(&waited),
            "{waited}"
        );

        let bounds = ["100us", "1ms", "10ms", "100ms", "1s", "10s"];
        let buckets = bounds
            .iter()
            .map(|bound| status(&format!("queue_wait_le_{bound}")));
        assert!(buckets.collect::<Result<Vec<_>>>()?.is_sorted());
        assert_eq!(status("threads_created")?, status("threads")?);
        assert_eq!(
            server.status("Thread_pool_query_threads")?,
            status("threads")?
        );
        assert_eq!(status("admission_limit")?, 0);
        server.set_global("thread_pool_max_transactions_limit", 50)?;
        assert_eq!(status("admission_limit")?, 50);
        Ok(())
    })
}

fn the_server_counts_our_threads(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        let mut sleepers = pooled_clients(server, 20)?;
        let before = server.status("Threads_created")?;
        for sleeper in &mut sleepers {
            start_statement(server, sleeper, "DO SLEEP(600)")?;
        }
        assert!(server.status("Threads_created")? >= before + 15);
        sleepers
            .iter_mut()
            .try_for_each(|sleeper| kill_query(server, sleeper))
    })
}
