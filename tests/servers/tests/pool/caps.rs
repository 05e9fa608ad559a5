//! The operator finds a statement or a user in the tables, and caps it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_clients::{Client, Transport};
use sluice_harness::{Load, Server, ServerKind, wait_until, workspace_root};
use sluice_server_tests::{Case, cases};

use crate::queue::Cork;
use crate::scheduling::kill_query;
use crate::support::{
    codes::*, count_sessions, create_counters, endpoint, increment, pooled, pooled_client,
    pooled_client_over, pooled_clients, start_statement, sum_of_counters, wait_for_at_least,
    with_server, with_traffic,
};

pub const CASES: &[Case] = cases![
    the_manuals_incident_finds_and_caps_the_bad_statement,
    a_cap_counts_what_runs_and_holds_no_thread_for_the_rest,
    a_shape_can_be_refused_from_an_option_file,
    no_cap_stops_a_release_a_holder_or_the_operator,
    a_dry_run_only_counts,
    uninstall_lifts_caps_and_timeouts,
    a_malformed_list_names_its_item_and_changes_nothing,
    the_tables_add_up_and_show_no_literal,
];

/// `name` is shapes, users or requests.
pub fn table(server: &Server, name: &str) -> Result<String> {
    if !server.kind().is_mariadb() {
        return Ok(format!("performance_schema.tp_{name}"));
    }
    server.execute("INSTALL SONAME 'sluice.so'")?;
    Ok(format!("information_schema.THREAD_POOL_{name}"))
}

fn expect(server: &Server, sql: &str, expected: &str) -> Result<()> {
    let mut last = Vec::new();
    wait_until(&format!("{sql} gives {expected}"), || {
        last = server.rows::<String>(sql)?;
        Ok(last.join(", ") == expected)
    })
    .with_context(|| format!("it last gave {last:?}"))
}

/// One statement in five is dear.
pub fn shared_round(client: &mut Client, index: usize) -> Result<()> {
    (0..4).try_for_each(|_| client.execute("SELECT n FROM counters WHERE id = 0"))?;
    let reply = client.query(&format!(
        "SELECT BENCHMARK(40000, SHA2('secret {index}', 512))"
    ))?;
    ensure!(
        matches!(reply.error_code(), None | Some(REFUSED)),
        "{reply:?}"
    );
    Ok(())
}

fn the_manuals_incident_finds_and_caps_the_bad_statement(kind: ServerKind) -> Result<()> {
    let page = fs::read_to_string(workspace_root().join("docs/slow-queries.md"))?;
    let family = if kind.is_mariadb() {
        "-- MariaDB"
    } else {
        "-- MySQL"
    };
    let first_screen = page.lines().take(40).collect::<Vec<_>>().join("\n");
    let block = |start: &str| {
        let mut blocks = first_screen
            .split("```sql\n")
            .filter_map(|it| Some(it.split_once(";\n```")?.0));
        blocks
            .find(|it| it.starts_with(start))
            .context("the page has no such block")
    };
    let (find, cap) = (block(family)?, block("SET GLOBAL")?);
    let example_id = cap.split(['\'', '=']).nth(2).context("no id")?;
    with_server(pooled(kind), |server| {
        create_counters(server, 1)?;
        let shapes = table(server, "shapes")?;
        let mut dba = pooled_client(server)?;
        with_traffic(pooled_clients(server, 32)?, shared_round, |traffic| {
            traffic.wait_for_rounds(1)?;
            let worst = dba.rows(find)?.remove(0);
            assert!(
                worst.contains(&Some("select benchmark(?, sha2(?))".into())),
                "{worst:?}"
            );
            let id = worst[0].as_deref().context("no id")?;
            dba.execute(&cap.replace(example_id, id))?;
            let running =
                format!("SELECT running FROM {shapes} WHERE shape_id = '{id}' AND cap = 1");
            expect(server, &running, "1")?;
            wait_for_at_least(server, "Threadpool_capped", 16)?;
            // Each look is at a moment, or at two statements that follow each other.
            let sampled = (0..20).map(|_| server.value::<u64>(&running));
            assert!(sampled.sum::<Result<u64>>()? <= 30);
            dba.execute(&format!(
                "SET GLOBAL thread_pool_statement_limits = '{id}=0'"
            ))?;
            traffic.wait_for_rounds(5)?;
            wait_for_at_least(server, "Threadpool_refused_statement_limit", 4 * 32)
        })
        .map(drop)
    })
}

fn a_cap_counts_what_runs_and_holds_no_thread_for_the_rest(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let requests = table(server, "requests")?;
        let states = format!(
            "SELECT CONCAT(state, COUNT(DISTINCT shape_id), ' ', COUNT(*)) FROM {requests} GROUP BY state ORDER BY state"
        );
        let mut clients = pooled_clients(server, 40)?;
        let (early, late) = clients.split_at_mut(3);
        (early.iter_mut()).try_for_each(|it| start_statement(server, it, "DO SLEEP(600)"))?;
        server.set_global("thread_pool_user_limits", "' `root` = 2,\n other=1'")?;
        let threads = server.status("Threadpool_threads_created")?;
        late.iter_mut()
            .try_for_each(|it| it.send("DO SLEEP(601)"))?;
        expect(server, &states, "CAPPED1 37, RUNNING1 3")?;
        assert!(server.status("Threadpool_threads_created")? < threads + 10);
        assert_eq!(server.status("Threadpool_cap_waits")?, 37);

        kill_query(server, &mut early[0])?;
        expect(server, &states, "CAPPED1 37, RUNNING1 2")?;
        kill_query(server, &mut early[1])?;
        expect(server, &states, "CAPPED1 36, RUNNING1 2")?;
        server.set_global("thread_pool_user_limits", "'root=10'")?;
        expect(server, &states, "CAPPED1 28, RUNNING1 10")?;
        (clients[2..].iter()).try_for_each(|it| server.execute(&format!("KILL {}", it.id())))?;
        server.wait_for_status("Threadpool_connections", 2)?;

        // No place has leaked.
        server.set_global("thread_pool_user_limits", "'root=1'")?;
        clients[0].execute("DO 1")?;
        server.wait_for_status("Threadpool_capped", 0)
    })
}

fn a_shape_can_be_refused_from_an_option_file(kind: ServerKind) -> Result<()> {
    // Of `increment`, for root in the schema test. It must never change.
    const ID: &str = "91c90baf240e62a1";
    let builder = Server::builder(kind).load(Load::AtStartup).tls();
    with_server(
        builder.option("thread_pool_statement_limits", format!("{ID} = 0")),
        |server| {
            create_counters(server, 1)?;
            for transport in [Transport::Plain, Transport::Tls, Transport::Compressed] {
                let mut client = pooled_client_over(server, transport)?;
                let long = format!(
                    "/* {} */ update counters set n=n+7 where id=0",
                    "x".repeat(200)
                );
                let mut statement = client.prepare("UPDATE counters SET n = n + 1 WHERE id = ?")?;
                client.send_execute(&mut statement, 0)?;
                for reply in [
                    client.read_reply()?,
                    client.query(&increment(0))?,
                    client.query(&long)?,
                ] {
                    let error = reply.rows().err().context("it ran")?;
                    ensure!(
                        error.message.contains("thread_pool_statement_limits"),
                        "{error}"
                    );
                }
                client.execute("UPDATE counters SET n = n + 1")?;
            }
            assert_eq!(sum_of_counters(server)?, 3);
            let shapes = table(server, "shapes")?;
            expect(
                server,
                &format!(
                    "SELECT CONCAT(refused, ' ', executions) FROM {shapes} WHERE shape_id = '{ID}'"
                ),
                "9 0",
            )
        },
    )
}

fn no_cap_stops_a_release_a_holder_or_the_operator(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 2)?;
        let (mut holder, mut waiter) = (pooled_client(server)?, pooled_client(server)?);
        holder.execute("BEGIN")?;
        holder.execute(&increment(0))?;
        server.set_global("thread_pool_user_limits", "'root=1'")?;
        start_statement(server, &mut waiter, &increment(0))?;
        holder.execute(&increment(1))?;
        assert!(!waiter.answers_within(Duration::ZERO)?);

        for limit in [1, 0] {
            server.set_global("thread_pool_user_limits", format!("'root={limit}'"))?;
            let mut operator = pooled_client(server)?;
            let kill = format!("KILL QUERY {}", holder.id());
            let statements = [
                "select @@version_comment limit 1",
                "SHOW PROCESSLIST",
                "UNLOCK TABLES",
                "ROLLBACK",
                &kill,
            ];
            statements
                .iter()
                .try_for_each(|sql| operator.execute(sql))?;
            operator.quit_and_wait()?;
        }
        holder.execute("COMMIT")?;
        waiter.read_reply()?.rows()?;
        assert_eq!(holder.query("DO 1")?.error_code(), Some(REFUSED));
        holder.execute("SET GLOBAL thread_pool_user_limits = DEFAULT")?;
        assert_eq!(holder.number("SELECT SUM(n) FROM counters")?, 3);
        Ok(())
    })
}

fn a_dry_run_only_counts(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let mut client = pooled_client(server)?;
        let cork = Cork::new(server, pooled_client(server)?)?;
        client.send("DO 1")?;
        server.wait_for_status("Threadpool_capped", 1)?;
        server.set_global("thread_pool_limits_dry_run", "ON")?;
        client.read_reply()?.rows()?;
        client.execute("DO 2")?;
        server.wait_for_status("Threadpool_dry_run_cap_waits", 1)?;
        server.set_global("thread_pool_user_limits", "'root=0'")?;
        client.execute("DO 3")?;
        server.wait_for_status("Threadpool_dry_run_refusals", 1)?;
        cork.pull(server)?;

        server.set_global("thread_pool_queue_timeout", 10)?;
        server.set_global("thread_pool_transaction_delay", 600_000)?;
        client.send("DO 4")?;
        server.wait_for_status("Threadpool_dry_run_timeouts", 1)?;
        server.set_global("thread_pool_transaction_delay", 0)?;
        client.read_reply()?.rows()?;
        assert_eq!(server.status("Threadpool_dry_run_timeouts")?, 1);
        Ok(())
    })
}

fn uninstall_lifts_caps_and_timeouts(kind: ServerKind) -> Result<()> {
    let server = pooled(kind).start()?;
    let (mut client, mut hasty) = (pooled_client(&server)?, pooled_client(&server)?);
    hasty.execute("SET thread_pool_queue_timeout = 1")?;
    let cork = Cork::new(&server, pooled_client(&server)?)?;
    client.send("DO 1")?;
    server.wait_for_status("Threadpool_capped", 1)?;
    server.set_global("thread_pool_transaction_delay", 100)?;
    server.uninstall_plugin()?;
    client.read_reply()?.rows()?;
    hasty.execute("DO 1")?;
    drop(cork);
    server.shutdown()
}

fn a_malformed_list_names_its_item_and_changes_nothing(kind: ServerKind) -> Result<()> {
    with_server(
        pooled(kind).option("loose_thread_pool_user_limits", "root=0, oops"),
        |server| {
            assert!(
                server
                    .error_log()
                    .contains("thread_pool_user_limits is ignored: oops")
            );
            let mut client = pooled_client(server)?;
            client.execute("DO 1")?;
            client.execute("SET GLOBAL thread_pool_user_limits = 'batch=8'")?;
            for (variable, value, cause) in [
                (
                    "user_limits",
                    "'root=0, reports=two'",
                    "reports=two: a whole number",
                ),
                ("user_limits", "REPEAT('a', 1025)", "longer than 1024 bytes"),
                ("statement_limits", "'select 1=2'", "select 1=2: a shape id"),
            ] {
                let reply =
                    client.query(&format!("SET GLOBAL thread_pool_{variable} = {value}"))?;
                let error = reply.rows().err().context("it was taken")?;
                ensure!(error.message.contains(cause), "{error}");
            }
            assert_eq!(
                server.variable::<String>("thread_pool_user_limits")?,
                "batch=8"
            );
            client.execute("DO 1")
        },
    )
}

fn the_tables_add_up_and_show_no_literal(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let [shapes, users, requests] =
            ["shapes", "users", "requests"].map(|it| table(server, it).unwrap());
        create_counters(server, 1)?;
        server.execute("CREATE USER app@'127.0.0.1'")?;
        server.execute("GRANT SELECT ON test.* TO app@'127.0.0.1'")?;
        pooled_client(server)?.execute("DO 1")?;
        let mut clients = Client::connect_many(&endpoint(server).with_user("app"), 4)?;
        for client in &mut clients {
            client.execute("SELECT n FROM counters WHERE id IN (41, 42) OR 'secret' = ''")?;
            client.execute("SET sql_mode = NO_BACKSLASH_ESCAPES")?;
            client.execute(r"DO 'c:\', 'secret'")?;
        }
        let rows = |columns: &str, table: &str| {
            format!("SELECT CONCAT_WS('|', {columns}) FROM {table} WHERE user = 'app' ORDER BY 1")
        };
        expect(
            server,
            &rows(
                "shape_text, schema_name, executions, cpu_time_us > 0, running, waiting, refused, cap",
                &shapes,
            ),
            "do ?...|test|4|1|0|0|0, select n from counters where id in(?) or ?=?|test|4|1|0|0|0, \
             set sql_mode=no_backslash_escapes|test|4|1|0|0|0",
        )?;
        server.set_global("thread_pool_user_limits", "'app=1'")?;
        (clients[1..].iter_mut()).try_for_each(|it| it.send(crate::support::ENDLESS_WORK))?;
        let columns =
            "executions, running, waiting, cap, cpu_time_us > 100000, queue_time_us > 100000";
        expect(server, &rows(columns, &users), "12|1|2|1|1|1")?;
        assert_eq!(
            count_sessions(
                server,
                &format!("id IN (SELECT connection_id FROM {requests})")
            )?,
            3
        );

        server.set_global("thread_pool_user_limits", "''")?;
        let others = clients[0].query(&format!(
            "SELECT COUNT(*) FROM {shapes} WHERE user <> 'app'"
        ))?;
        match kind.is_mariadb() {
            true => assert_eq!(others.value()?, "0"),
            false => assert_eq!(others.error_code(), Some(1142)),
        }
        let manual = fs::read_to_string(workspace_root().join("docs/tables.md"))?;
        let mut root = Client::connect(&endpoint(server))?;
        for table in [&shapes, &users, &requests] {
            for column in root.rows(&format!("DESCRIBE {table}"))? {
                let name = column[0].as_ref().context("no name")?;
                assert!(manual.contains(&format!("`{name}`")), "{table}.{name}");
            }
        }
        (clients.iter()).try_for_each(|it| server.execute(&format!("KILL {}", it.id())))
    })
}
