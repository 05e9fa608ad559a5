//! What performance_schema's tables hold, and who may read them.

use anyhow::Result;
use sluice_clients::{Client, Reply, Unfinished};
use sluice_harness::ServerKind;

use super::workload::{SLEEPS, Workload, two_groups};
use super::{agrees, expect, observer, show, tables, unprivileged_client};
use crate::support::{endpoint, pooled, wait_until_drained, with_server};

pub const GROUP_STATE: &str = "performance_schema.tp_thread_group_state";
pub const GROUP_STATS: &str = "performance_schema.tp_thread_group_stats";
pub const THREADS: &str = "performance_schema.tp_thread_state";
pub const CONNECTIONS: &str = "performance_schema.tp_connections";

const TABLE_ACCESS_DENIED: u16 = 1142;

pub fn mysql_tables_agree_with_a_known_workload(kind: ServerKind) -> Result<()> {
    with_server(two_groups(kind), |server| {
        let reader = &mut observer(server)?;
        // Replicas must not hear of the tables.
        server.uninstall_plugin()?;
        server.install_plugin()?;
        assert_eq!(server.variable::<String>("gtid_executed")?, "");
        let sql = format!(
            "SELECT tp_group_id, thread_count, stall_limit, prio_kickup_timer, algorithm, \
             waiting_thread_number, oldest_queued FROM {GROUP_STATE}"
        );
        let unused = "0 6 1000 High Concurrency NULL NULL";
        assert_eq!(show(reader, &sql)?, format!("0 {unused}, 1 {unused}"));

        let workload = Workload::start(server)?;
        let sql = format!(
            "SELECT connection_count, queued_queries, queued_transactions FROM {GROUP_STATE}"
        );
        expect(reader, &sql, "4 0 0, 4 0 0")?;
        // One computes, three are blocked and two poll.
        let sql = format!(
            "SELECT SUM(active_thread_count), SUM(stalled_thread_count), \
             SUM(thread_count - consumer_threads - reserve_threads) FROM {GROUP_STATE}"
        );
        expect(reader, &sql, "1 1 6")?;
        let sql = format!(
            "SELECT state, process_count FROM {GROUP_STATE} g JOIN {THREADS} t \
             ON (t.tp_group_id, tp_thread_number) = (g.tp_group_id, waiting_thread_number)"
        );
        expect(reader, &sql, "POLLING 0, POLLING 0")?;
        let sql = format!(
            "SELECT c.state, active_flag, t.state, wait_type, marked_stalled, process_count > 0 \
             FROM {CONNECTIONS} c LEFT JOIN {THREADS} t ON (t.tp_group_id, tp_thread_number) \
             = (c.tp_group_id, tp_processing_thread_number) ORDER BY connection_id"
        );
        let idle = "ARMED 0 NULL NULL NULL NULL";
        let busy = |doing| format!("ATTACHED 1 PROCESSING_QUEUED {doing} 1");
        let expected = [
            idle,
            &busy("Waiting for row lock 0"),
            idle,
            &busy("Waiting for sleep 0"),
            idle,
            &busy("NULL 1"),
            idle,
            &busy("Waiting for unknown event 0"),
        ];
        expect(reader, &sql, &expected.join(", "))?;
        let sql = format!(
            "SELECT ROUND((time_of_expiry - time_of_arm) / 1e6), \
             UNIX_TIMESTAMP() - time_of_arm / 1e6 BETWEEN -2 AND 600 \
             FROM {CONNECTIONS} WHERE connection_id = {}",
            workload.idle.id()
        );
        expect(reader, &sql, "5000 1")?;
        for (sum, table, status) in [
            ("thread_count", GROUP_STATE, "threads"),
            ("connect_thread_count", GROUP_STATE, "login_threads"),
            ("1", THREADS, "threads"),
            ("exec_count", THREADS, "requests"),
            ("queries_executed", GROUP_STATS, "requests"),
            ("threads_started", GROUP_STATS, "threads_created"),
        ] {
            expect(reader, &agrees(sum, table, status), "1")?;
        }
        let sql = format!("SELECT SUM(sleep_waits), SUM(row_lock_waits) FROM {GROUP_STATS}");
        expect(reader, &sql, &format!("{SLEEPS} 1"))?;
        expect_rows_found_by_position(reader)?;

        let (low, high) = (workload.low.id(), workload.high.id());
        let queued = workload.queue_two(server)?;
        let sql = format!(
            "SELECT queued_queries, queued_transactions, oldest_queued BETWEEN 20 AND 600000, \
             effective_max_transactions_limit FROM {GROUP_STATE}"
        );
        expect(reader, &sql, "1 1 1 1, 0 0 NULL 1")?;
        let sql = format!(
            "SELECT connection_id FROM {CONNECTIONS} WHERE state = 'QUEUED' \
             ORDER BY time_of_event_arrival"
        );
        expect(reader, &sql, &format!("{low}, {high}"))?;
        queued.finish(server)?;
        wait_until_drained(server)?;

        let mut silent = Unfinished::silent(&endpoint(server))?;
        let logging_in = format!("{} ESTABLISHED", silent.read_greeting()?);
        let sql = format!("SELECT connection_id, state FROM {CONNECTIONS}");
        expect(reader, &sql, &logging_in)?;
        let sql = format!("SELECT connections_started, connections_closed FROM {GROUP_STATS}");
        expect(reader, &sql, "5 4, 4 4")
    })
}

/// An update through a checked view makes the server fetch each row again by its position.
fn expect_rows_found_by_position(reader: &mut Client) -> Result<()> {
    reader.execute(&format!(
        "CREATE TABLE copies (id INT PRIMARY KEY, n INT) \
         SELECT connection_id id, connection_id n FROM {CONNECTIONS}"
    ))?;
    reader.execute(&format!(
        "CREATE VIEW checked AS SELECT n FROM copies JOIN {CONNECTIONS} ON id = connection_id \
         WHERE n % 1000 = connection_id WITH CHECK OPTION"
    ))?;
    let reply = reader.query("UPDATE checked SET n = n + 1000")?;
    assert_eq!(reply, Reply::Ok { affected_rows: 8 });
    Ok(())
}

pub fn reading_takes_the_select_privilege(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let mut viewer = unprivileged_client(server)?;
        for table in tables(kind) {
            let sql = format!("SELECT * FROM {table}");
            assert_eq!(viewer.query(&sql)?.error_code(), Some(TABLE_ACCESS_DENIED));
            server.execute(&format!("GRANT SELECT ON {table} TO viewer@'127.0.0.1'"))?;
            assert!(!viewer.rows(&sql)?.is_empty());
            let reply = observer(server)?.query(&format!("DELETE FROM {table}"))?;
            assert_eq!(reply.error_code(), Some(TABLE_ACCESS_DENIED));
        }
        Ok(())
    })
}
