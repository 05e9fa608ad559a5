//! Every range is read from one snapshot.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use sluice_clients::Client;
use sluice_harness::{ServerKind, wait_until};

use super::fixture::{connect, counter, create_numbers, eager, sized, with_functions};
use crate::support::with_traffic;

const ACCOUNTS: usize = 1000;
const TOTAL: u64 = 4500;
const SUM: &str = "SELECT parallel_sum('test.t', 'n')";

/// Moves money to another account, which may be a new one.
fn transfer((client, random): &mut (Client, Rng), _: usize) -> Result<()> {
    let (from, to) = (
        random.usize(1..=ACCOUNTS / 2),
        random.usize(ACCOUNTS / 2 + 1..=ACCOUNTS),
    );
    let amount = random.i32(-99..99);
    client.execute("BEGIN")?;
    // Locks are taken in one order, so there is no deadlock.
    client.execute(&format!("UPDATE t SET n = n - {amount} WHERE id = {from}"))?;
    if random.u8(..8) == 0 {
        client.execute(&format!(
            "INSERT INTO t VALUES (-{from}, {amount}, 0) ON DUPLICATE KEY UPDATE n = n + {amount}"
        ))?;
    } else {
        client.execute(&format!("UPDATE t SET n = n + {amount} WHERE id = {to}"))?;
    }
    client.execute("COMMIT")?;
    // Leaves some CPU time for the scans, which give way to everyone.
    thread::sleep(Duration::from_micros(random.u64(..3000)));
    Ok(())
}

pub fn sums_during_transfers_give_the_total(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, client| {
        create_numbers(server, "t", ACCOUNTS)?;
        // Few ranges, since the risk lies in how the snapshots begin.
        client.execute("SET thread_pool_parallel_read_min_rows = 600")?;
        // Two writers leave gaps for a read lock. Six seldom do.
        for (writers, write_lock_timeout) in [(2, 0), (6, 200)] {
            server.set_global(
                "thread_pool_parallel_read_write_lock_timeout",
                write_lock_timeout,
            )?;
            let writers = (0..writers).map(|seed| Ok((connect(server)?, Rng::with_seed(seed))));
            let before = counter(server, "parallel")?;
            let goal = before + 40;
            let mut sums = 0;
            let transfers = with_traffic(writers.collect::<Result<_>>()?, transfer, |traffic| {
                traffic.wait_for_rounds(1)?;
                while let split = counter(server, "parallel")?
                    && (split < goal || sums < sized(0, 500))
                {
                    wait_until("another sum has been split", || {
                        sums += 1;
                        assert_eq!(client.number(SUM)?, TOTAL);
                        Ok(counter(server, "parallel")? > split)
                    })?;
                }
                Ok(())
            })?;
            let split = counter(server, "parallel")? - before;
            let locks = counter(server, "write_locks")?;
            ensure!(
                write_lock_timeout > 0 || locks == 0,
                "a write lock was not allowed"
            );
            println!(
                "{kind}: {sums} sums beside {transfers} transfers; {split} split, {locks} by a write lock"
            );
        }
        assert_eq!(counter(server, "restarted")?, 0);
        Ok(())
    })
}

pub fn sums_survive_changes_to_the_table(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, client| {
        create_numbers(server, "t", ACCOUNTS)?;
        // The same total, under a key that sorts differently.
        server.execute("CREATE TABLE other (id VARCHAR(9) PRIMARY KEY, n INT, secret INT)")?;
        server.execute("INSERT INTO other SELECT id, 9 - n, secret FROM t")?;
        server.execute("ANALYZE TABLE other")?;
        let change = |admin: &mut Client, _| {
            admin.execute("RENAME TABLE t TO spare, other TO t, spare TO other")?;
            admin.execute("DO SLEEP(RAND() / 50)")?;
            admin.execute("ALTER TABLE t FORCE")
        };
        with_traffic(vec![connect(server)?], change, |traffic| {
            for _ in 0..sized(40, 400) {
                let reply = client.query(SUM)?;
                // A plain SELECT can get this too, if the rebuild ends just as it starts.
                if reply.error_code() != Some(1412) {
                    assert_eq!(reply.value()?, TOTAL.to_string());
                }
            }
            traffic.wait_for_rounds(1)
        })?;
        println!(
            "{kind}: {} split, {} restarted",
            counter(server, "parallel")?,
            counter(server, "restarted")?
        );
        Ok(())
    })
}
