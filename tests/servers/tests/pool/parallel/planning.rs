//! Which way a call goes, and what it takes from others.

use anyhow::{Result, ensure};
use sluice_harness::{ServerKind, wait_until};

use super::fixture::{connect, counter, create_numbers, eager, expect, with_functions};

const SUM: &str = "parallel_sum('test.t', 'n')";
const PLAIN_SUM: &str = "SUM(n) FROM t";

pub fn each_call_takes_the_better_way(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, client| {
        create_numbers(server, "t", 5000)?;
        let count_goes = if kind.is_mariadb() {
            "parallel"
        } else {
            "plain"
        };
        expect(
            server,
            client,
            count_goes,
            "parallel_count('test.t')",
            "5000",
        )?;
        // On MySQL both start threads of their own.
        assert_eq!(client.number("SELECT COUNT(*) FROM t")?, 5000);
        assert_eq!(client.rows("CHECK TABLE t")?[0][3].as_deref(), Some("OK"));

        server.execute("CREATE INDEX by_secret ON t (secret)")?;
        expect(server, client, "parallel", SUM, PLAIN_SUM)?;
        expect(
            server,
            client,
            "plain",
            "parallel_sum('test.t', 'n', 'secret', '=', 17)",
            "7",
        )?;
        expect(
            server,
            client,
            "plain",
            "parallel_max('test.t', 'id')",
            "5000",
        )?;
        for (setting, way) in [
            ("thread_pool_parallel_read_threads = 1", "plain"),
            ("thread_pool_parallel_read_threads = 256", "parallel"),
            ("thread_pool_parallel_read_threads = DEFAULT", "parallel"),
            (
                "GLOBAL thread_pool_parallel_read_max_threads = 1",
                "no_threads",
            ),
            (
                "GLOBAL thread_pool_parallel_read_max_threads = 2",
                "parallel",
            ),
            ("thread_pool_parallel_read_min_rows = 200000", "plain"),
            ("thread_pool_parallel_read_min_rows = 0", "parallel"),
        ] {
            client.execute(&format!("SET {setting}"))?;
            expect(server, client, way, SUM, PLAIN_SUM)?;
        }

        // Two threads do not repay the comparing of text keys. One value cannot be cut at all.
        for sql in [
            "CREATE TABLE named (PRIMARY KEY (name)) SELECT CAST(id AS CHAR(9)) AS name, n FROM t",
            "CREATE TABLE dated (PRIMARY KEY (one, day)) SELECT 1 AS one, DATE '2000-01-01' + INTERVAL id DAY AS day, n FROM t",
            "ANALYZE TABLE named, dated",
            "SET thread_pool_parallel_read_threads = 2, thread_pool_parallel_read_min_rows = 100",
        ] {
            client.execute(sql)?;
        }
        for (table, way) in [("t", "parallel"), ("named", "plain"), ("dated", "plain")] {
            expect(
                server,
                client,
                way,
                &format!("parallel_sum('test.{table}', 'n')"),
                "22500",
            )?;
        }

        // Neither lock can be had past a writer, and the call neither waits for it nor sees its change.
        let mut writer = connect(server)?;
        writer.execute("BEGIN")?;
        writer.execute("UPDATE t SET n = 1000 WHERE id = 1")?;
        for timeout in [0, 20] {
            server.set_global("thread_pool_parallel_read_write_lock_timeout", timeout)?;
            expect(server, client, "no_snapshot", SUM, "22500")?;
        }
        writer.execute("ROLLBACK")?;
        // Nor past one that is prepared, and whose client has gone.
        for sql in [
            "XA START 'x'",
            "UPDATE t SET n = 1000 WHERE id = 1",
            "XA END 'x'",
            "XA PREPARE 'x'",
        ] {
            writer.execute(sql)?;
        }
        writer.quit()?;
        server.wait_for_status("Threadpool_connections", 1)?;
        expect(server, client, "no_snapshot", SUM, "22500")?;
        server.execute("XA COMMIT 'x'")?;
        assert_eq!(counter(server, "write_locks")?, 0);

        // The write lock is granted when the writer that held up the read lock ends.
        server.set_global("thread_pool_parallel_read_write_lock_timeout", 1000)?;
        let mut writer = connect(server)?;
        wait_until("a write lock has been taken", || {
            writer.execute("BEGIN")?;
            writer.execute("UPDATE t SET n = 1 WHERE id = 1")?;
            client.send(&format!("SELECT {SUM}"))?;
            writer.execute("DO SLEEP(0.1)")?;
            writer.execute("ROLLBACK")?;
            assert_eq!(client.read_reply()?.value()?, "23499");
            Ok(counter(server, "write_locks")? > 0)
        })
    })
}

/// MySQL counts our sessions against `max_connections`.
pub fn scans_leave_room_for_clients(kind: ServerKind) -> Result<()> {
    with_functions(
        eager(kind).option("max_connections", 20),
        |server, client| {
            create_numbers(server, "t", 5000)?;
            client.execute("SET thread_pool_parallel_read_threads = 256")?;
            expect(server, client, "parallel", SUM, PLAIN_SUM)?;
            let peak = server.status("Max_used_connections")?;
            ensure!(peak <= 12, "{peak} connections were in use");
            let mut crowd = Vec::new();
            while let Ok(newcomer) = connect(server) {
                crowd.push(newcomer);
            }
            expect(server, client, "no_threads", SUM, PLAIN_SUM)
        },
    )
}
