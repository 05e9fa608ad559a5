//! Concurrent InnoDB commits. With the binlog off MariaDB suspends a committing statement and
//! resumes it from another thread, so its scheduler must take part.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use sluice_clients::{Client, Transport};
use sluice_harness::{ServerBuilder, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::support::{
    create_counters, endpoint, increment, pooled, pooled_client_over, pooled_clients,
    sum_of_counters, with_server, with_traffic,
};

pub const CASES: &[Case] = cases![
    concurrent_commits_without_the_binlog_all_count,
    concurrent_commits_with_the_binlog_all_count,
    kills_among_commits_lose_no_acknowledged_write,
    kills_among_logged_commits_lose_no_acknowledged_write,
    slow_commits_gather_with_or_without_tls_and_all_count,
];

const WRITERS: usize = 16;

fn concurrent_commits_without_the_binlog_all_count(kind: ServerKind) -> Result<()> {
    commit_concurrently(pooled(kind).arg("--skip-log-bin"))
}

fn concurrent_commits_with_the_binlog_all_count(kind: ServerKind) -> Result<()> {
    let builder = pooled(kind).option("log_bin", "binlog");
    commit_concurrently(builder.option("sync_binlog", 1))
}

fn commit_concurrently(builder: ServerBuilder) -> Result<()> {
    with_server(builder, |server| {
        create_counters(server, WRITERS)?;
        // An autocommit, then a transaction with a statement already waiting behind its commit.
        let commit_twice = |client: &mut Client, row| {
            client.execute(&increment(row))?;
            client.send_together(&["BEGIN", &increment(row), "COMMIT", "SELECT 7"])?;
            for _ in 0..3 {
                client.read_reply()?.rows()?;
            }
            assert_eq!(client.read_reply()?.value()?, "7");
            Ok(())
        };
        let writers = pooled_clients(server, WRITERS)?;
        let rounds = with_traffic(writers, commit_twice, |traffic| traffic.wait_for_rounds(50))?;
        assert_eq!(sum_of_counters(server)?, 2 * rounds);
        Ok(())
    })
}

fn slow_commits_gather_with_or_without_tls_and_all_count(kind: ServerKind) -> Result<()> {
    let builder = pooled(kind).tls().option("log_bin", "binlog");
    // However fast the disk is, a commit takes a millisecond.
    let builder = if kind.is_mariadb() {
        builder
            .option("binlog_commit_wait_count", 1000)
            .option("binlog_commit_wait_usec", 1000)
    } else {
        builder.option("binlog_group_commit_sync_delay", 1000)
    };
    with_server(builder, |server| {
        server.set_global("thread_pool_size", 1)?;
        create_counters(server, WRITERS)?;
        let gathered = || server.status("Threadpool_gathered_commits");
        let transact = |client: &mut Client, row| {
            ["BEGIN", &increment(row), "COMMIT"]
                .into_iter()
                .try_for_each(|sql| client.execute(sql))
        };
        let mut rounds = 0;
        for transport in [Transport::Plain, Transport::Tls] {
            let writers = (0..WRITERS).map(|_| pooled_client_over(server, transport));
            let before = gathered()?;
            rounds += with_traffic(writers.collect::<Result<_>>()?, transact, |_| {
                wait_until("commits gather", || Ok(gathered()? >= before + 50))
            })?;
        }
        assert_eq!(sum_of_counters(server)?, rounds);
        Ok(())
    })
}

fn kills_among_commits_lose_no_acknowledged_write(kind: ServerKind) -> Result<()> {
    kill_among_commits(pooled(kind).arg("--skip-log-bin"))
}

/// These block every time, and so start without a slot.
fn kills_among_logged_commits_lose_no_acknowledged_write(kind: ServerKind) -> Result<()> {
    kill_among_commits(pooled(kind).option("log_bin", "binlog"))
}

fn kill_among_commits(builder: ServerBuilder) -> Result<()> {
    const KILLS: usize = 150;
    with_server(builder, |server| {
        create_counters(server, WRITERS)?;
        let writers = pooled_clients(server, WRITERS)?;
        let ids: Vec<_> = writers.iter().map(|w| AtomicU32::new(w.id())).collect();
        let failures = AtomicU64::new(0);
        let write_or_reconnect = |client: &mut Client, row: usize| {
            if client.execute(&increment(row)).is_err() {
                failures.fetch_add(1, Relaxed);
                *client = Client::connect(&endpoint(server))?;
                ids[row].store(client.id(), Relaxed);
            }
            Ok(())
        };
        let rounds = with_traffic(writers, write_or_reconnect, |traffic| {
            for (turn, id) in ids.iter().cycle().take(KILLS).enumerate() {
                if turn % WRITERS == 0 {
                    // Every victim of the last lap has noticed and has a new id by then.
                    traffic.wait_for_rounds(4)?;
                }
                let scope = if turn % 3 == 0 { "QUERY" } else { "CONNECTION" };
                server.execute(&format!("KILL {scope} {}", id.load(Relaxed)))?;
            }
            traffic.wait_for_rounds(4)
        })?;
        // A write that was cut off may or may not have committed.
        let failures = failures.into_inner();
        assert!((KILLS as u64 * 2 / 3..=KILLS as u64).contains(&failures));
        assert!((rounds - failures..=rounds).contains(&sum_of_counters(server)?));
        Ok(())
    })
}
