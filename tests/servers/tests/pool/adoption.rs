//! INSTALL and `enabled` reach the connections that are open, in both directions.

use anyhow::Result;
use sluice_clients::{Client, DumpFrom, Prepared, Replication, Transport};
use sluice_harness::{Server, ServerBuilder, ServerKind, wait_until};
use sluice_server_tests::{Case, cases, mariadb};

use crate::support::{
    ENDLESS_WORK, SlotHolder, WAITING, codes, count_sessions, create_counters, endpoint,
    expect_closed, expect_pooled, expect_unpooled, increment, one_group, one_slot, pooled,
    pooled_clients, start_statement, sum_of_counters, wait_for_at_least, wait_for_session,
    with_server, with_traffic,
};

pub const CASES: &[Case] = cases![
    five_hundred_leave_their_threads_and_keep_their_state,
    five_hundred_leave_the_built_in_pool_and_keep_their_state if mariadb,
    a_first_command_of_any_kind_moves_its_session,
    a_first_command_waits_its_turn_and_a_holder_is_known,
    statements_prepared_before_get_their_shapes,
    administrators_and_replication_streams_stay,
    the_switch_mode_new_leaves_open_connections_alone,
    off_and_uninstall_let_everything_run_at_once,
    switching_under_load_and_kills_loses_nothing,
];

const TRANSPORTS: [Transport; 3] = [Transport::Plain, Transport::Tls, Transport::Compressed];

/// A client with some of all that a session can hold.
pub struct Tenant {
    pub client: Client,
    row: usize,
    statement: Prepared,
    instrument: String,
}

impl Tenant {
    const INSTRUMENT: &str = "SELECT COALESCE(MAX(thread_id), 0) FROM performance_schema.threads \
         WHERE processlist_id = CONNECTION_ID()";

    /// Each is inside a transaction that has changed its own row of `counters`.
    pub fn many(server: &Server, count: usize) -> Result<Vec<Self>> {
        create_counters(server, count)?;
        let tenant = |row: usize| {
            let mut client = Client::connect_over(&endpoint(server), TRANSPORTS[row % 3])?;
            client.execute("CREATE TEMPORARY TABLE own (n INT) ENGINE=MEMORY")?;
            client.execute(&format!("SET @row = {row} * GET_LOCK('lock {row}', 0)"))?;
            client.execute("SET autocommit = 0")?;
            client.execute(&increment(row))?;
            Ok(Self {
                statement: client.prepare("UPDATE counters SET n = n + 1 WHERE id = ?")?,
                instrument: client.value(Self::INSTRUMENT)?,
                client,
                row,
            })
        };
        (0..count).map(tenant).collect()
    }

    pub fn increment(&mut self) -> Result<()> {
        (self.client).send_execute(&mut self.statement, self.row as i64)?;
        Ok(self.client.read_reply()?.rows().map(drop)?)
    }

    pub fn check_and_commit(&mut self, increments: usize) -> Result<()> {
        let (client, row) = (&mut self.client, self.row);
        let state = client.value(&format!(
            "SELECT CONCAT_WS(' ', @row, n, (SELECT COUNT(*) FROM own), \
             IS_USED_LOCK('lock {row}') = CONNECTION_ID()) FROM counters WHERE id = {row}"
        ))?;
        assert_eq!(state, format!("{row} {increments} 0 1"));
        assert_eq!(client.value(Self::INSTRUMENT)?, self.instrument);
        client.execute("COMMIT")
    }
}

pub fn bare(kind: ServerKind) -> ServerBuilder {
    Server::builder(kind)
        .tls()
        .option("max_connections", 1000)
        .option("performance_schema", "ON")
        .option("thread_cache_size", 0)
        .option("innodb_flush_log_at_trx_commit", 0)
        .option("sync_binlog", 0)
}

fn five_hundred_leave_their_threads_and_keep_their_state(kind: ServerKind) -> Result<()> {
    adopt_five_hundred(bare(kind))
}

fn five_hundred_leave_the_built_in_pool_and_keep_their_state(kind: ServerKind) -> Result<()> {
    adopt_five_hundred(bare(kind).vendor_pool())
}

fn adopt_five_hundred(builder: ServerBuilder) -> Result<()> {
    const COUNT: u64 = 500;
    with_server(builder, |server| {
        let threads = server.thread_count()?;
        let mut tenants = Tenant::many(server, COUNT as usize)?;
        server.install_plugin()?;
        assert_eq!(server.status("Threadpool_connections_outside")?, COUNT);
        tenants.iter_mut().try_for_each(Tenant::increment)?;
        server.wait_for_status("Threadpool_connections", COUNT)?;
        server.wait_for_status("Threadpool_connections_outside", 0)?;
        assert_eq!(server.status("Threadpool_adopted")?, COUNT);
        wait_until("their threads have ended", || {
            Ok(server.thread_count()? < threads + 50)
        })?;

        assert_eq!(sum_of_counters(server)?, 0);
        (tenants.iter_mut()).try_for_each(|it| it.check_and_commit(2))?;
        assert_eq!(sum_of_counters(server)?, 2 * COUNT);
        (tenants.into_iter()).try_for_each(|it| it.client.quit())?;
        // Only MySQL counts the harness's own.
        server.wait_for_status("Threads_connected", (!server.kind().is_mariadb()).into())?;
        assert_eq!(server.status("Aborted_clients")?, 0);
        Ok(())
    })
}

fn a_first_command_of_any_kind_moves_its_session(kind: ServerKind) -> Result<()> {
    type FirstCommand = fn(&Server, &mut Client, Transport) -> Result<()>;
    let commands: [FirstCommand; 6] = [
        |_, client, _| client.ping(),
        |_, client, _| {
            let length = client.number(&format!("SELECT LENGTH('{}')", "x".repeat(17_000_000)))?;
            assert_eq!(length, 17_000_000);
            Ok(())
        },
        |_, client, transport| {
            let both = ["SELECT 1", "SELECT 2"];
            match transport {
                // The server's first reply would overwrite the rest of a compressed packet.
                Transport::Compressed => both.iter().try_for_each(|sql| client.send(sql))?,
                _ => client.send_together(&both)?,
            }
            assert_eq!(client.read_reply()?.value()?, "1");
            assert_eq!(client.read_reply()?.value()?, "2");
            Ok(())
        },
        |server, client, transport| {
            let before = server.status("Threadpool_adopted")?;
            let rest = client.send_half("SELECT 'a statement that comes in two halves'")?;
            // Half a TLS record shows the server nothing.
            if transport != Transport::Tls {
                wait_for_at_least(server, "Threadpool_adopted", before + 1)?;
            }
            client.send_rest(rest)?;
            client.read_reply()?.value().map(drop)
        },
        |server, client, _| {
            start_statement(server, client, "DO SLEEP(600)")?;
            server.execute(&format!("KILL QUERY {}", client.id()))?;
            client.read_reply().map(drop)
        },
        |_, client, _| {
            let too_deep = client.query("CALL deep(255)")?.error_code();
            assert_eq!(too_deep, Some(codes::STACK_OVERRUN));
            Ok(())
        },
    ];
    let builder = bare(kind).option("max_allowed_packet", "64M");
    let builder = builder.option("max_sp_recursion_depth", 255);
    with_server(builder.option("thread_stack", "256K"), |server| {
        server.execute("CREATE PROCEDURE deep(n INT) IF n > 0 THEN CALL deep(n - 1); END IF")?;
        let connect = |transport| Client::connect_over(&endpoint(server), transport);
        let mut clients = Vec::new();
        for (command, transport) in commands.iter().flat_map(|it| TRANSPORTS.map(|on| (it, on))) {
            clients.push((command, transport, connect(transport)?));
        }
        let [mut killed, leaver, mut expiring] =
            [(); 3].map(|()| connect(Transport::Plain).unwrap());
        server.install_plugin()?;
        for (command, transport, client) in &mut clients {
            command(server, client, *transport)?;
            expect_pooled(server, || client.ping())?;
        }
        server.execute(&format!("KILL {}", killed.id()))?;
        expect_closed(server, &mut killed)?;
        leaver.quit_and_wait()?;
        expiring.execute("SET wait_timeout = 1")?;
        expect_closed(server, &mut expiring)
    })
}

fn a_first_command_waits_its_turn_and_a_holder_is_known(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_enabled", "OFF");
    with_server(builder.tls(), |server| {
        create_counters(server, 1)?;
        let mut plain = Client::connect_over(&endpoint(server), Transport::Tls)?;
        let mut holders = Client::connect_many(&endpoint(server), 2)?;
        holders[0].execute("SET autocommit = 0")?;
        holders[0].execute(&increment(0))?;
        holders[1].execute("DO GET_LOCK('held', 0)")?;
        server.wait_for_status("Threadpool_connections_outside", 3)?;
        server.set_global("thread_pool_enabled", "ON")?;

        let slot = SlotHolder::start(server)?;
        plain.send("DO 1")?;
        wait_for_session(server, plain.id(), WAITING)?;
        holders.iter_mut().try_for_each(|it| it.send("DO 2"))?;
        wait_until("all three wait", || {
            Ok(count_sessions(server, WAITING)? == 3)
        })?;
        assert_eq!(server.status("Threadpool_queued_high")?, 2);
        assert_eq!(server.status("Threadpool_queued_low")?, 1);
        server.execute(&format!("KILL QUERY {}", plain.id()))?;
        slot.release(server)?;
        assert_eq!(
            plain.read_reply()?.error_code(),
            Some(codes::QUERY_INTERRUPTED)
        );
        (holders.iter_mut()).try_for_each(|it| Ok(it.read_reply()?.rows().map(drop)?))
    })
}

fn statements_prepared_before_get_their_shapes(kind: ServerKind) -> Result<()> {
    with_server(bare(kind).option("loose_thread_pool_size", 1), |server| {
        let mut clients = Vec::new();
        for transport in TRANSPORTS {
            let mut client = Client::connect_over(&endpoint(server), transport)?;
            let statement = client.prepare("DO BENCHMARK(?, SHA2('sluice', 512))")?;
            clients.push((client, statement));
        }
        server.install_plugin()?;
        // A cap of 0 on the shape of the same text shows that the executes have that shape.
        Client::connect(&endpoint(server))?.execute("DO BENCHMARK(1, SHA2('other', 512))")?;
        let table = crate::caps::table(server, "shapes")?;
        let shape: String = server.value(&format!(
            "SELECT shape_id FROM {table} WHERE UPPER(shape_text) LIKE 'DO BENCHMARK%'"
        ))?;
        server.set_global("thread_pool_statement_limits", format!("'{shape}=0'"))?;
        for (client, statement) in &mut clients {
            for expected in [None, Some(codes::REFUSED)] {
                client.send_execute(statement, 1)?;
                assert_eq!(client.read_reply()?.error_code(), expected);
            }
        }
        Ok(())
    })
}

fn administrators_and_replication_streams_stay(kind: ServerKind) -> Result<()> {
    let mariadb = kind.is_mariadb();
    let options = Replication { mariadb }.primary_options().into_iter();
    with_server(options.fold(bare(kind), ServerBuilder::arg), |server| {
        let mut admin = server.connect_admin()?;
        let [mut reader, mut client] =
            [(); 2].map(|()| Client::connect(&endpoint(server)).unwrap());
        reader.start_binlog_dump(7, DumpFrom::Position)?;
        reader.read_binlog_event()?;
        server.install_plugin()?;
        assert_eq!(server.status("Threadpool_connections_outside")?, 1);
        expect_unpooled(server, || Ok(admin.ping()?))?;
        client.execute("CREATE TABLE followed (id INT)")?;
        while !String::from_utf8_lossy(&reader.read_binlog_event()?).contains("followed") {}
        assert_eq!(server.status("Threadpool_connections")?, 1);
        Ok(())
    })
}

fn the_switch_mode_new_leaves_open_connections_alone(kind: ServerKind) -> Result<()> {
    let builder = one_slot(kind).option("loose_thread_pool_switch_mode", "new");
    with_server(builder, |server| {
        let mut pooled = pooled_clients(server, 1)?.remove(0);
        let slot = SlotHolder::start(server)?;
        server.set_global("thread_pool_enabled", "OFF")?;
        let mut outsider = Client::connect(&endpoint(server))?;
        pooled.send("DO 1")?;
        wait_for_session(server, pooled.id(), WAITING)?;
        slot.release(server)?;
        pooled.read_reply()?.rows()?;

        server.set_global("thread_pool_enabled", "ON")?;
        expect_unpooled(server, || outsider.ping())?;
        server.wait_for_status("Threadpool_connections_outside", 1)?;
        server.set_global("thread_pool_switch_mode", "'ALL'")?;
        wait_until("it has moved", || {
            outsider.ping()?;
            Ok(server.status("Threadpool_adopted")? == 1)
        })
    })
}

fn off_and_uninstall_let_everything_run_at_once(kind: ServerKind) -> Result<()> {
    const COUNT: usize = 12;
    let running = format!("info LIKE 'SELECT BENCHMARK%' AND NOT ({WAITING})");
    let server = one_group(kind).start()?;
    let mut clients = pooled_clients(&server, COUNT)?;
    for (variable, value, way_back) in [
        (
            "user_limits",
            "'root=1'",
            "SET GLOBAL thread_pool_enabled = OFF",
        ),
        (
            "max_transactions_limit",
            "1",
            "SET GLOBAL thread_pool_enabled = OFF",
        ),
        (
            "transaction_delay",
            "300000",
            "SET GLOBAL thread_pool_enabled = OFF",
        ),
        ("max_threads", "2", "UNINSTALL PLUGIN thread_pool"),
    ] {
        let variable = format!("thread_pool_{variable}");
        server.set_global("thread_pool_enabled", "ON")?;
        server.set_global("thread_pool_longrun_trx_limit", 600_000)?;
        server.set_global(&variable, value)?;
        let (early, late) = clients.split_at_mut(COUNT - 2);
        early.iter_mut().try_for_each(|it| it.send(ENDLESS_WORK))?;
        wait_until("some wait", || Ok(count_sessions(&server, WAITING)? >= 4))?;
        server.execute(way_back)?;
        late.iter_mut().try_for_each(|it| it.send(ENDLESS_WORK))?;
        wait_until("all run", || {
            Ok(count_sessions(&server, &running)? == COUNT as u64)
        })?;
        for client in &clients {
            server.execute(&format!("KILL QUERY {}", client.id()))?;
        }
        clients
            .iter_mut()
            .try_for_each(|it| it.read_reply().map(drop))?;
        _ = server.set_global(&variable, "DEFAULT");
    }
    server.shutdown()
}

fn switching_under_load_and_kills_loses_nothing(kind: ServerKind) -> Result<()> {
    const WRITERS: usize = 6;
    with_server(pooled(kind).tls().option("sync_binlog", 0), |server| {
        create_counters(server, WRITERS)?;
        let connect = |row: usize| match (kind, TRANSPORTS[row % 3]) {
            // There a killed TLS session's own thread can go on to poll another's socket, for ever.
            (ServerKind::MySql8028, Transport::Tls) => Client::connect(&endpoint(server)),
            (_, transport) => Client::connect_over(&endpoint(server), transport),
        };
        // Not SLEEP: on MariaDB a KILL that meets its start blocks every other SLEEP for 2 s.
        server.execute("DO GET_LOCK('never', 0)")?;
        let write = |client: &mut Client, row| {
            let mut visitor = connect(row)?;
            let transaction = ["BEGIN", &increment(row), "COMMIT"];
            (transaction.iter()).try_for_each(|sql| visitor.execute(sql))?;
            visitor.send("DO GET_LOCK('never', 600)")?;
            client.execute(&format!("KILL {}", visitor.id()))
        };
        let writers = (0..WRITERS).map(connect).collect::<Result<_>>()?;
        let rounds = with_traffic(writers, write, |traffic| {
            wait_until("many have moved", || {
                for value in ["OFF", "ON"] {
                    server.set_global("thread_pool_enabled", value)?;
                    traffic.wait_for_rounds(1)?;
                }
                Ok(server.status("Threadpool_adopted")? >= 30)
            })
        })?;
        assert_eq!(sum_of_counters(server)?, rounds);
        Ok(())
    })
}
