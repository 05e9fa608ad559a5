//! What INFORMATION_SCHEMA's tables hold.

use anyhow::Result;
use sluice_harness::ServerKind;

use super::workload::{SLEEPS, Workload, two_groups};
use super::{agrees, expect, observer, show};
use crate::support::{pooled_client, wait_until_drained, with_server};

pub const GROUPS: &str = "information_schema.THREAD_POOL_GROUPS";
pub const QUEUES: &str = "information_schema.THREAD_POOL_QUEUES";
pub const STATS: &str = "information_schema.THREAD_POOL_STATS";
pub const WAITS: &str = "information_schema.THREAD_POOL_WAITS";

pub fn mariadb_tables_agree_with_a_known_workload(kind: ServerKind) -> Result<()> {
    with_server(two_groups(kind), |server| {
        let reader = &mut observer(server)?;
        let unused = "0 0 0 0 0 0 0 0, 1 0 0 0 0 0 0 0";
        assert_eq!(show(reader, &format!("SELECT * FROM {GROUPS}"))?, unused);

        let workload = Workload::start(server)?;
        let sql = format!("SELECT group_id, connections, queue_length, has_listener FROM {GROUPS}");
        expect(reader, &sql, "0 4 0 1, 1 4 0 1")?;
        // One computes, three are blocked and two poll.
        let sql =
            format!("SELECT SUM(active_threads), SUM(threads - standby_threads) FROM {GROUPS}");
        expect(reader, &sql, "1 6")?;
        expect(reader, &agrees("threads", GROUPS, "threads"), "1")?;
        expect(
            reader,
            &agrees("thread_creations", STATS, "threads_created"),
            "1",
        )?;
        expect(
            reader,
            &agrees("dequeues_by_worker", STATS, "requests"),
            "1",
        )?;
        let waits = |reason| format!("SELECT count FROM {WAITS} WHERE reason = '{reason}'");
        expect(reader, &waits("SLEEP"), &SLEEPS.to_string())?;
        expect(reader, &waits("ROW_LOCK"), "1")?;
        expect(
            reader,
            &agrees(
                "IF(reason = 'UNKNOWN', count, 0)",
                WAITS,
                "unreported_blocks",
            ),
            "1",
        )?;
        assert_eq!(show(reader, &format!("SELECT * FROM {QUEUES}"))?, "");

        let (low, high) = (workload.low.id(), workload.high.id());
        let queued = workload.queue_two(server)?;
        let sql = format!("SELECT group_id, position, priority, connection_id FROM {QUEUES}");
        expect(reader, &sql, &format!("0 0 0 {high}, 0 1 1 {low}"))?;
        server.set_global("thread_pool_stall_limit", 50)?;
        let sql = format!("SELECT queue_length, is_stalled FROM {GROUPS}");
        expect(reader, &sql, "2 1, 0 0")?;
        let sql = format!(
            "SELECT connection_id FROM {QUEUES} WHERE queueing_time_microseconds \
             BETWEEN 50000 AND 600000000 ORDER BY queueing_time_microseconds DESC"
        );
        expect(reader, &sql, &format!("{low}, {high}"))?;
        queued.finish(server)?;
        wait_until_drained(server)?;

        let mut client = pooled_client(server)?;
        let requests = server.status("Threadpool_requests")?;
        reader.execute("FLUSH THREAD_POOL_STATS")?;
        reader.execute("FLUSH THREAD_POOL_WAITS")?;
        client.execute("DO SLEEP(0.001)")?;
        let sql = format!("SELECT COUNT(*), SUM(group_id), SUM(dequeues_by_worker) FROM {STATS}");
        expect(reader, &sql, "2 1 1")?;
        expect(reader, &waits("SLEEP"), "1")?;
        expect(reader, &waits("ROW_LOCK"), "0")?;
        server.wait_for_status("Threadpool_requests", requests + 1)
    })
}
