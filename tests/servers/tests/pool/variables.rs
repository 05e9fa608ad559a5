//! The variables exist, keep their values, and shape the pool.

use std::fs;

use anyhow::{Context, Result};
use sluice_clients::Client;
use sluice_harness::{Load, Server, ServerKind, process::allowed_cpus, wait_until, workspace_root};
use sluice_server_tests::{Case, cases, mysql};

use crate::support::{
    create_counters, endpoint, increment, pooled, pooled_client, pooled_clients, start_statement,
    sum_of_counters, wait_for_at_least, with_server, with_traffic,
};

pub const CASES: &[Case] = cases![
    options_and_set_global_reach_every_variable,
    set_persist_outlives_a_restart if mysql,
    the_options_of_the_servers_own_pool_start_unchanged,
    the_manual_lists_every_variable_and_status_value,
    size_changes_under_load,
    workers_come_on_demand_and_retire_after_idle_timeout,
    max_threads_bounds_the_workers,
];

/// A name, a value for the command line and another for `SET GLOBAL`.
const SETTINGS: &[(&str, u64, u64)] = &[
    ("size", 3, 5),
    ("stall_limit", 40, 50),
    ("oversubscribe", 7, 2),
    ("max_threads", 300, 400),
    ("idle_timeout", 30, 20),
    ("prio_kickup_timer", 700, 900),
    ("high_priority_connection", 1, 0),
    ("algorithm", 0, 1),
    ("max_transactions_limit", 64, 32),
    ("longrun_trx_limit", 500, 600),
    ("max_unused_threads", 8, 0),
    ("query_threads_per_group", 4, 1),
    ("connection_report_interval", 60, 0),
    ("high_prio_tickets", 5, 0),
    ("transaction_delay", 1, 0),
    ("queue_timeout", 60_000, 0),
    ("limits_dry_run", 1, 0),
    ("cancel_abandoned", 1, 0),
    ("spin_wait", 0, 50),
    ("batch_size", 1, 16),
    ("enabled", 1, 1),
    ("max_active_query_threads", 9, 0),
    ("dedicated_listener", 1, 0),
    ("dedicated_listeners", 1, 0),
    ("exact_stats", 1, 0),
];

fn options_and_set_global_reach_every_variable(kind: ServerKind) -> Result<()> {
    let mut builder = Server::builder(kind).load(Load::AtStartup);
    for (name, at_start, _) in SETTINGS {
        builder = builder.option(&format!("thread_pool_{name}"), at_start);
    }
    with_server(builder.option("thread_pool_priority", "low"), |server| {
        assert_eq!(server.status("Threadpool_groups")?, 3);
        let mut client = pooled_client(server)?;
        for &(name, at_start, later) in SETTINGS {
            let name = format!("thread_pool_{name}");
            assert_eq!(server.variable::<u64>(&name)?, at_start, "{name}");
            client.execute(&format!("SET GLOBAL {name} = {later}"))?;
            assert_eq!(server.variable::<u64>(&name)?, later, "{name}");
        }
        server.wait_for_status("Threadpool_groups", 5)?;

        let priority = "SELECT LOWER(@@SESSION.thread_pool_priority)";
        assert_eq!(client.value(priority)?, "low");
        client.execute("SET SESSION thread_pool_priority = 'high'")?;
        assert_eq!(client.value(priority)?, "high");
        assert_eq!(pooled_client(server)?.value(priority)?, "low");
        let nonsense = client.query("SET SESSION thread_pool_priority = 'urgent'")?;
        assert!(nonsense.error_code().is_some());
        Ok(())
    })
}

fn set_persist_outlives_a_restart(kind: ServerKind) -> Result<()> {
    let cpu = allowed_cpus()?[0];
    let mut server = pooled(kind).pin_to_cpus(&[cpu]).start()?;
    assert_eq!(server.variable::<u64>("thread_pool_size")?, 1);
    assert_eq!(server.variable::<u64>("thread_pool_stall_limit")?, 6);
    let mut client = pooled_client(&server)?;
    for &(name, value, _) in SETTINGS {
        client.execute(&format!("SET PERSIST thread_pool_{name} = {value}"))?;
    }
    client.execute("SET PERSIST thread_pool_size = 7")?;
    client.execute("SET PERSIST thread_pool_high_prio_mode = 'none'")?;
    client.execute("SET PERSIST thread_pool_low_priority_users = 'batch, reports'")?;
    server.restart()?;
    for &(name, value, _) in SETTINGS.iter().filter(|(name, ..)| *name != "size") {
        assert_eq!(
            server.variable::<u64>(&format!("thread_pool_{name}"))?,
            value,
            "{name}"
        );
    }
    assert_eq!(
        server.variable::<String>("thread_pool_high_prio_mode")?,
        "none"
    );
    assert_eq!(
        server.variable::<String>("thread_pool_low_priority_users")?,
        "batch, reports"
    );
    assert_eq!(server.variable::<u64>("thread_pool_size")?, 7);
    server.wait_for_status("Threadpool_groups", 7)?;
    pooled_client(&server)?;
    server.shutdown()
}

fn the_options_of_the_servers_own_pool_start_unchanged(kind: ServerKind) -> Result<()> {
    let options = if kind.is_mariadb() {
        "thread_handling=pool-of-threads thread_pool_size=4 thread_pool_stall_limit=100 \
         thread_pool_oversubscribe=5 thread_pool_max_threads=2000 thread_pool_idle_timeout=30 \
         thread_pool_priority=auto thread_pool_prio_kickup_timer=500 \
         thread_pool_dedicated_listener thread_pool_exact_stats"
    } else {
        "thread_pool_size=4 thread_pool_algorithm=1 thread_pool_stall_limit=10 \
         thread_pool_prio_kickup_timer=500 thread_pool_high_priority_connection=0 \
         thread_pool_max_unused_threads=2 thread_pool_max_active_query_threads=4 \
         thread_pool_max_transactions_limit=512 thread_pool_dedicated_listeners \
         thread_pool_transaction_delay=0 thread_pool_query_threads_per_group=4 \
         thread_pool_connection_report_interval=300 thread_pool_longrun_trx_limit=1000"
    };
    let builder = options
        .split(' ')
        .fold(Server::builder(kind), |builder, option| {
            builder.arg(format!("--{option}"))
        });
    with_server(builder.load(Load::AtStartup), |server| {
        assert_eq!(server.status("Threadpool_groups")?, 4);
        pooled_client(server).map(drop)
    })
}

fn the_manual_lists_every_variable_and_status_value(kind: ServerKind) -> Result<()> {
    let read = |page: &str| fs::read_to_string(workspace_root().join("docs").join(page));
    let pages = read("variables.md")? + &read("monitoring.md")? + &read("parallel-read.md")?;
    let row = |name: &str| {
        let mut rows = pages
            .lines()
            .filter(|line| line.starts_with("| `"))
            .map(|line| &line[1..]);
        rows.find(|row| {
            row.split('|')
                .next()
                .is_some_and(|first| first.contains(&format!("`{name}`")))
        })
    };
    with_server(pooled(kind), |server| {
        let variables: Vec<(String, String)> =
            server.rows("SHOW GLOBAL VARIABLES LIKE 'thread\\_pool\\_%'")?;
        assert!(variables.len() > 20);
        for (name, default) in variables {
            let name = name.trim_start_matches("thread_pool_");
            let row = row(name).with_context(|| format!("the manual lacks {name}"))?;
            let stated = row.split('|').nth(1).unwrap_or_default();
            let mut words = stated.split(|c: char| !c.is_ascii_alphanumeric());
            let default = if default.is_empty() {
                "empty"
            } else {
                &default
            };
            assert!(
                name == "size" || words.any(|word| word.eq_ignore_ascii_case(default)),
                "{name} is {default}, not{stated}"
            );
        }
        let values: Vec<(String, String)> = server.rows("SHOW GLOBAL STATUS LIKE 'Threadpool%'")?;
        assert!(values.len() > 20);
        for (name, _) in values {
            assert!(
                row(name.trim_start_matches("Threadpool_")).is_some(),
                "the manual lacks {name}"
            );
        }
        pooled_client(server).map(drop)
    })
}

fn size_changes_under_load(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 4)?;
        let mut operator = pooled_client(server)?;
        let mut idle = pooled_clients(server, 20)?;
        let transaction = |client: &mut Client, index: usize| {
            if index == 0 {
                *client = Client::connect(&endpoint(server))?;
            }
            client.execute("BEGIN")?;
            client.execute(&increment(index % 4))?;
            client.execute("COMMIT")
        };
        let rounds = with_traffic(pooled_clients(server, 16)?, transaction, |traffic| {
            for size in [8, 1, 16, 3, 64, 2, 1] {
                operator.execute(&format!("SET GLOBAL thread_pool_size = {size}"))?;
                server.wait_for_status("Threadpool_groups", size)?;
                traffic.wait_for_rounds(3)?;
                idle.iter_mut().try_for_each(Client::ping)?;
            }
            // From outside the pool, where MariaDB tells the plugin nothing.
            server.set_global("thread_pool_size", 4)?;
            server.wait_for_status("Threadpool_groups", 4)?;
            traffic.wait_for_rounds(3)
        })?;
        assert_eq!(sum_of_counters(server)?, rounds);
        server.wait_for_status("Threadpool_connections", 21)
    })
}

fn workers_come_on_demand_and_retire_after_idle_timeout(kind: ServerKind) -> Result<()> {
    const SLEEPERS: u64 = 20;
    let builder = pooled(kind)
        .option("loose_thread_pool_size", 2)
        .option("loose_thread_pool_idle_timeout", 1);
    with_server(builder, |server| {
        let mut sleepers = pooled_clients(server, SLEEPERS as usize)?;
        for sleeper in &mut sleepers {
            start_statement(server, sleeper, "DO SLEEP(600)")?;
        }
        server.wait_for_status("Threadpool_waiting_threads", SLEEPERS)?;
        wait_until("the busy workers are exactly the sleepers", || {
            let idle = server.status("Threadpool_idle_threads")?;
            Ok(server.status("Threadpool_threads")? == SLEEPERS + idle)
        })?;
        assert!(server.thread_count_named("sluice")? as u64 >= SLEEPERS);

        for sleeper in &mut sleepers {
            server.execute(&format!("KILL QUERY {}", sleeper.id()))?;
            sleeper.read_reply()?;
        }
        wait_until("the spare workers have left the process", || {
            let counted = server.status("Threadpool_threads")?;
            Ok(counted <= 4 && server.thread_count_named("sluice")? < 10)
        })?;
        sleepers.iter_mut().try_for_each(Client::ping)
    })
}

fn max_threads_bounds_the_workers(kind: ServerKind) -> Result<()> {
    const CLIENTS: usize = 60;
    let builder = pooled(kind)
        .option("loose_thread_pool_size", 1)
        .option("loose_thread_pool_max_threads", 4);
    with_server(builder, |server| {
        let mut clients = pooled_clients(server, CLIENTS)?;
        (clients.iter_mut()).try_for_each(|client| client.send("SELECT SLEEP(0.02)"))?;
        for client in &mut clients {
            assert_eq!(client.read_reply()?.value()?, "0");
        }
        wait_for_at_least(server, "Threadpool_thread_limit_hits", 1)?;
        // Workers stay for a minute, so this is the peak. The limit yields a little whenever
        // nothing finishes for a while, as on a busy machine.
        let workers = server.status("Threadpool_threads")?;
        assert!(workers < CLIENTS as u64 / 3, "{workers} workers");
        Ok(())
    })
}
