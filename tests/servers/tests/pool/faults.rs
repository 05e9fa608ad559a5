//! What happens when the system fails the pool. `docs/promises.md` states each outcome.

use std::time::{Duration, Instant};

use anyhow::Result;
use sluice_clients::{Client, Transport, Unfinished};
use sluice_harness::mysql::prelude::Queryable;
use sluice_harness::{Load, PATIENCE, Server, ServerKind, Signal, wait_until};
use sluice_server_tests::{Case, cases, mysql};

use crate::support::{
    SlotHolder, create_counters, endpoint, expect_closed, expect_pooled, expect_unpooled,
    increment, one_group, one_slot, pooled, pooled_client, pooled_client_over, pooled_clients,
    start_statement, sum_of_counters, wait_for_at_least, wait_for_session, with_server,
    with_traffic,
};

pub const CASES: &[Case] = cases![
    a_server_that_is_stopped_and_continued_loses_nothing,
    timeouts_ignore_a_jump_of_the_clock,
    work_waits_until_threads_can_be_created,
    open_connections_need_no_descriptors,
    requests_outlast_failing_epoll_calls,
    a_panic_in_a_callback_drops_no_connection,
    a_panic_between_requests_drops_no_connection,
    a_worker_that_blocks_while_it_reads_ahead_is_replaced,
    a_denied_run_state_is_asked_for_once,
    what_a_freed_socket_leaves_in_the_heap_loses_no_request if mysql,
];

fn times_logged(server: &Server, text: &str) -> usize {
    let log = server.error_log();
    let is_match = |line: &&str| line.contains("Sluice:") && line.contains(text);
    log.lines().filter(is_match).count()
}

fn wait_for_log(server: &Server, text: &str) -> Result<()> {
    wait_until(&format!("the log says {text:?}"), || {
        Ok(times_logged(server, text) > 0)
    })
}

fn unpooled_client(server: &Server) -> Result<Client> {
    let mut client = Client::connect(&endpoint(server))?;
    expect_unpooled(server, || client.ping())?;
    Ok(client)
}

/// Has `client` wait for a row, until the harness's own connection commits.
fn block(server: &Server, client: &mut Client) -> Result<()> {
    create_counters(server, 1)?;
    server.execute("BEGIN")?;
    server.execute(&increment(0))?;
    start_statement(server, client, &increment(0))?;
    server.wait_for_status("Innodb_row_lock_current_waits", 1)?;
    wait_for_at_least(server, "Threadpool_waiting_threads", 1)
}

fn work_waits_until_threads_can_be_created(kind: ServerKind) -> Result<()> {
    with_server(
        one_group(kind).shim().option("connect_timeout", 600),
        |server| {
            server.shim("fail threads", 1)?;
            unpooled_client(server)?;
            wait_for_log(server, "cannot take a new connection")?;
            server.shim("fail threads", 0)?;

            // More sleepers than workers, and more silent clients than login threads.
            let mut clients = pooled_clients(server, 12)?;
            server.shim("fail threads", 1)?;
            let workers = server.status("Threadpool_threads")?;
            assert!(workers < clients.len() as u64);
            for client in &mut clients {
                client.send("DO SLEEP(600)")?;
            }
            let mut newcomers = (0..=server.status("Threadpool_login_threads")?)
                .map(|_| Unfinished::silent(&endpoint(server)))
                .collect::<Result<Vec<_>>>()?;
            let everyone = (clients.len() + newcomers.len()) as u64;
            server.wait_for_status("Threadpool_connections", everyone)?;
            wait_for_log(server, "cannot create a thread")?;
            assert!(server.status("Threadpool_waiting_threads")? <= workers);

            server.shim("fail threads", 0)?;
            for newcomer in &mut newcomers {
                newcomer.read_greeting()?;
            }
            for client in &mut clients {
                wait_for_session(server, client.id(), "state = 'User sleep'")?;
                server.execute(&format!("KILL QUERY {}", client.id()))?;
                client.read_reply()?;
                client.ping()?;
            }
            assert_eq!(times_logged(server, "cannot create a thread"), 1);
            Ok(())
        },
    )
}

fn open_connections_need_no_descriptors(kind: ServerKind) -> Result<()> {
    // MySQL's InnoDB opens a file for each checkpoint, and for the first flush of a temporary
    // tablespace. It ends the server if it cannot, so it must have neither left to do.
    let mut builder = one_group(kind);
    if !kind.is_mariadb() {
        builder = builder.load(Load::AtStartup).option("innodb_read_only", 1);
    }
    with_server(builder, |server| {
        if !kind.is_mariadb() {
            server.set_global("innodb_max_dirty_pages_pct", 0)?;
            server.wait_for_status("Innodb_buffer_pool_pages_dirty", 0)?;
        }
        // Enough to accept a client, and one short of a group for it.
        server.limit_descriptors(Some(2))?;
        let _outsider = unpooled_client(server)?;
        wait_for_log(server, "cannot take a new connection")?;
        server.limit_descriptors(None)?;

        let mut clients = pooled_clients(server, 4)?;
        server.limit_descriptors(Some(0))?;
        // No group can be added, and the monitor cannot read a blocked worker's state.
        server.set_global("thread_pool_size", 4)?;
        let rest = clients[0].send_half("SELECT 7")?;
        wait_for_at_least(server, "Threadpool_waiting_threads", 1)?;
        for client in &mut clients[1..] {
            expect_pooled(server, || client.ping())?;
        }
        clients[0].send_rest(rest)?;
        assert_eq!(clients[0].read_reply()?.value()?, "7");
        assert_eq!(server.epoll_sets()?.len(), 1);

        server.limit_descriptors(None)?;
        wait_until("the connections have spread over the new groups", || {
            clients.iter_mut().try_for_each(Client::ping)?;
            Ok(server.epoll_sets()?.len() == 4)
        })?;
        pooled_client(server).map(drop)
    })
}

fn requests_outlast_failing_epoll_calls(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).shim(), |server| {
        create_counters(server, 1)?;
        let mut idle = pooled_clients(server, 3)?;
        let set = server.epoll_sets()?[0] as i64;
        server.shim("break descriptor", set)?;
        let mut newcomer = Client::connect(&endpoint(server))?;
        wait_for_log(server, "cannot watch a connection's socket")?;
        for client in idle.iter_mut().chain([&mut newcomer]) {
            client.send(&increment(0))?;
        }
        wait_for_log(server, "cannot poll for requests")?;
        // It needs no epoll set, since it has kept a worker.
        newcomer.read_reply()?.rows()?;

        server.shim("mend descriptor", set)?;
        for client in &mut idle {
            client.read_reply()?.rows()?;
        }
        assert_eq!(sum_of_counters(server)?, 4);
        expect_pooled(server, || newcomer.ping())?;
        // One that was yet to be parked when the set broke has kept a worker too.
        idle.iter_mut().try_for_each(Client::ping)?;
        server.wait_for_status("Threadpool_waiting_threads", 0)?;
        assert_eq!(times_logged(server, "cannot poll for requests"), 1);
        Ok(())
    })
}

fn timeouts_ignore_a_jump_of_the_clock(kind: ServerKind) -> Result<()> {
    const DAY: i64 = 86_400;
    with_server(one_group(kind).shim(), |server| {
        let mut patient = pooled_client(server)?;
        patient.execute("SET SESSION wait_timeout = 600")?;
        let now = || server.value::<i64>("SELECT UNIX_TIMESTAMP()");
        for shift in [DAY, 0] {
            let mut hasty = pooled_client(server)?;
            let (before, started) = (now()?, Instant::now());
            hasty.execute("SET SESSION wait_timeout = 1")?;
            server.shim("shift the clock", shift)?;
            assert!((now()? - before).abs() > DAY / 2);
            expect_closed(server, &mut hasty)?;
            wait_for_log(server, "the system clock jumped")?;
            assert!(started.elapsed() >= Duration::from_millis(900), "too early");
        }
        expect_pooled(server, || patient.ping())
    })
}

fn a_server_that_is_stopped_and_continued_loses_nothing(kind: ServerKind) -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(3);
    with_server(pooled(kind), |server| {
        create_counters(server, 8)?;
        let writers = pooled_clients(server, 8)?;
        let (mut silent, mut punctual) = (pooled_client(server)?, pooled_client(server)?);
        let write = |client: &mut Client, row| client.execute(&increment(row));
        let commits = with_traffic(writers, write, |traffic| {
            traffic.wait_for_rounds(5)?;
            for client in [&mut silent, &mut punctual] {
                client.execute(&format!("SET SESSION wait_timeout = {}", TIMEOUT.as_secs()))?;
            }
            server.signal(Signal::STOP)?;
            // The length of the stop is the fault: both timeouts pass during it.
            std::thread::sleep(TIMEOUT / 3);
            punctual.send("SET SESSION wait_timeout = 600")?;
            assert!(!punctual.answers_within(TIMEOUT)?, "the server runs");
            server.signal(Signal::CONT)?;

            punctual.read_reply()?.rows()?;
            assert!(silent.closes_within(PATIENCE)?);
            punctual.ping()?;
            wait_for_log(server, "the pool did not run for a while")?;
            traffic.wait_for_rounds(5)
        })?;
        assert_eq!(sum_of_counters(server)?, commits);
        Ok(())
    })
}

fn a_panic_in_a_callback_drops_no_connection(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).shim(), |server| {
        let (mut waiter, mut bystander) = (pooled_client(server)?, pooled_client(server)?);
        block(server, &mut waiter)?;
        // The next callback is the one that ends the wait, deep inside InnoDB.
        server.shim("panic in a callback", 0)?;
        server.execute("COMMIT")?;
        waiter.read_reply()?.rows()?;
        assert_eq!(sum_of_counters(server)?, 2);
        wait_for_log(server, "internal error")?;
        let serving = server.status_text("Threadpool_serving")?;
        assert_eq!(serving.as_deref(), Some("OFF"));
        expect_pooled(server, || waiter.ping())?;
        expect_pooled(server, || bystander.ping())?;
        unpooled_client(server)?;

        server.uninstall_plugin()?;
        server.install_plugin()?;
        pooled_client(server).map(drop)
    })
}

fn a_panic_between_requests_drops_no_connection(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).shim(), |server| {
        create_counters(server, 4)?;
        let write = |client: &mut Client, row| client.execute(&increment(row));
        let commits = with_traffic(pooled_clients(server, 4)?, write, |traffic| {
            // Each strikes at another point of the worker's loop.
            (0..20).try_for_each(|_| {
                server.shim("panic between requests", 0)?;
                traffic.wait_for_rounds(2)
            })
        })?;
        wait_for_log(server, "internal error")?;
        assert_eq!(sum_of_counters(server)?, commits);
        Ok(())
    })
}

fn a_worker_that_blocks_while_it_reads_ahead_is_replaced(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).shim().tls(), |server| {
        let mut stuck = pooled_client_over(server, Transport::Tls)?;
        let mut bystander = pooled_client(server)?;
        server.shim("block reading ahead", 1)?;
        stuck.send("SELECT 7")?;
        wait_until("the worker is blocked", || {
            Ok(server.value::<u64>("SELECT shim('tell the blocked reads', 0)")? > 0)
        })?;
        bystander.ping()?;
        server.shim("block reading ahead", 0)?;
        assert_eq!(stuck.read_reply()?.value()?, "7");
        Ok(())
    })
}

fn a_denied_run_state_is_asked_for_once(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_algorithm", 1);
    with_server(builder.shim(), |server| {
        let mut bystander = pooled_client(server)?;
        server.shim("deny run states", 0)?;
        for _ in 0..3 {
            let blocked = SlotHolder::start(server)?;
            wait_for_at_least(server, "Threadpool_waiting_threads", 1)?;
            bystander.ping()?;
            blocked.release(server)?;
        }
        wait_for_log(server, "cannot read the run state")?;
        let denials: u64 = server.value("SELECT shim('tell the denials', 0)")?;
        assert_eq!(denials, 1);
        Ok(())
    })
}

/// MySQL leaves part of its object for a Unix socket unwritten.
fn what_a_freed_socket_leaves_in_the_heap_loses_no_request(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).shim(), |server| {
        pooled_client(server)?;
        server.shim("litter the heap", 0)?;
        let mut client = server.connect_by_socket()?;
        expect_pooled(server, || {
            Ok(client.query_drop("DO 'in' IN ('a littered heap')")?)
        })
    })
}
