//! A statement that waits in the pool shows in the server's own tools, and can be ended there.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_clients::{Client, Prepared, Reply, Transport};
use sluice_harness::{Server, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::scheduling::kill_query;
use crate::support::{
    ENDLESS_WORK, SlotHolder, WAITING, codes::*, count_sessions, create_counters, increment,
    one_slot, pooled, pooled_client, pooled_client_over, pooled_clients, start_statement,
    sum_of_counters, wait_for_at_least, wait_for_session, wait_until_gone, with_server,
};

pub const CASES: &[Case] = cases![
    no_write_that_is_cancelled_timed_out_or_refused_is_stored,
    a_refusal_spares_the_commands_around_it,
    a_waiting_statement_shows_as_running,
    its_time_includes_the_wait,
    kill_query_ends_only_a_statement_that_has_been_sent,
    the_servers_own_timeout_counts_the_wait,
    a_session_may_have_a_queue_timeout_of_its_own,
    abandoned_statements_are_dropped_or_interrupted,
];

/// Leaves the user room for one statement, which a sleeper takes.
pub struct Cork(Client);

impl Cork {
    pub fn new(server: &Server, mut sleeper: Client) -> Result<Self> {
        server.set_global("thread_pool_user_limits", "'root=1'")?;
        start_statement(server, &mut sleeper, "DO SLEEP(600)")?;
        Ok(Self(sleeper))
    }

    pub fn pull(mut self, server: &Server) -> Result<Client> {
        server.set_global("thread_pool_user_limits", "''")?;
        kill_query(server, &mut self.0)?;
        Ok(self.0)
    }
}

struct Writer {
    client: Client,
    prepared: Option<Prepared>,
    row: usize,
}

impl Writer {
    /// Long enough to be deflated.
    fn send(&mut self) -> Result<()> {
        match &mut self.prepared {
            Some(statement) => self.client.send_execute(statement, self.row as i64),
            None => {
                (self.client).send(&format!("{} /* {} */", increment(self.row), "-".repeat(99)))
            }
        }
    }

    fn write(&mut self) -> Result<()> {
        self.send()?;
        assert_eq!(self.client.read_reply()?, Reply::Ok { affected_rows: 1 });
        Ok(())
    }
}

fn no_write_that_is_cancelled_timed_out_or_refused_is_stored(kind: ServerKind) -> Result<()> {
    const WRITERS: usize = 100;
    with_server(pooled(kind).tls(), |server| {
        create_counters(server, WRITERS)?;
        let transports = [Transport::Plain, Transport::Tls, Transport::Compressed];
        let writer = |row: usize| {
            let client = pooled_client_over(server, transports[row % 3])?;
            Ok(Writer {
                client,
                prepared: None,
                row,
            })
        };
        let mut writers = (0..WRITERS).map(writer).collect::<Result<Vec<_>>>()?;
        let (mut sleeper, mut stored) = (pooled_client(server)?, 0);
        for (cause, code, text) in [
            ("killed", QUERY_INTERRUPTED, "interrupted"),
            ("queue_timeout", REFUSED, "thread_pool_queue_timeout"),
            ("user_limit", REFUSED, "thread_pool_user_limits"),
        ] {
            for writer in &mut writers {
                writer.client.execute("BEGIN")?;
                writer.client.execute(&increment(writer.row))?;
                // The refused execute is then the only one that brings the parameter's type.
                let sql = "UPDATE counters SET n = n + 1 WHERE id = ?";
                writer.prepared = (writer.row % 2 == 0)
                    .then(|| writer.client.prepare(sql))
                    .transpose()?;
            }
            let cork = Cork::new(server, sleeper)?;
            writers.iter_mut().try_for_each(Writer::send)?;
            server.wait_for_status("Threadpool_capped", WRITERS as u64)?;
            match cause {
                "killed" => (writers.iter())
                    .try_for_each(|it| server.execute(&format!("KILL QUERY {}", it.client.id())))?,
                "queue_timeout" => server.set_global("thread_pool_queue_timeout", 1)?,
                _ => server.set_global("thread_pool_user_limits", "'root=0'")?,
            }
            for writer in &mut writers {
                let error = writer.client.read_reply()?.rows().err().context("it ran")?;
                ensure!(
                    error.code == code && error.message.contains(text),
                    "{error}"
                );
                let warnings = writer.client.rows("SHOW ERRORS")?;
                assert_eq!(warnings[0][1], Some(code.to_string()));
            }
            server.wait_for_status(&format!("Threadpool_refused_{cause}"), WRITERS as u64)?;
            server.set_global("thread_pool_queue_timeout", 0)?;
            sleeper = cork.pull(server)?;
            assert_eq!(sum_of_counters(server)?, stored, "a transaction has ended");
            for writer in &mut writers {
                writer.write()?;
                writer.client.execute("COMMIT")?;
            }
            stored += 2 * WRITERS as u64;
            assert_eq!(sum_of_counters(server)?, stored);
        }
        Ok(())
    })
}

/// With sockets that performance_schema instruments too, at which the pool only peeks.
fn a_refusal_spares_the_commands_around_it(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).option("performance_schema", "ON"), |server| {
        create_counters(server, 1)?;
        for is_instrumented in ["NO", "YES"] {
            server.execute(&format!(
                "UPDATE performance_schema.setup_instruments SET enabled = '{is_instrumented}' \
                 WHERE name LIKE 'wait/io/socket/%'"
            ))?;
            let mut client = pooled_client(server)?;
            server.set_global("thread_pool_user_limits", "'root=0'")?;
            let (close, ping) = (b"\x19\x07\0\0\0", b"\x0e");
            let update = [b"\x03", increment(0).as_bytes()].concat();
            client.send_commands(&[close, ping, &update, ping])?;
            let codes = [(); 3].map(|()| client.read_reply().unwrap().error_code());
            assert_eq!(codes, [None, Some(REFUSED), None]);
            server.set_global("thread_pool_user_limits", "''")?;
            client.execute(&increment(0))?;
        }
        assert_eq!(sum_of_counters(server)?, 2);
        Ok(())
    })
}

fn a_waiting_statement_shows_as_running(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        let mut clients = pooled_clients(server, 5)?;
        wait_for_session(server, clients[0].id(), "command = 'Sleep' AND time >= 2")?;
        let holder = SlotHolder::start(server)?;
        let running = server.status("Threads_running")?;
        clients.iter_mut().try_for_each(|it| it.send("DO 1"))?;
        wait_until("all show as waiting", || {
            Ok(count_sessions(server, WAITING)? == 5)
        })?;
        assert_eq!(server.status("Threads_running")?, running + 5);
        assert_eq!(
            count_sessions(server, &format!("{WAITING} AND time >= 2"))?,
            0
        );
        wait_for_session(server, clients[0].id(), &format!("{WAITING} AND time = 1"))?;
        assert!(server.status("Threadpool_oldest_wait_us")? > 0);

        server.execute(&format!("KILL {}", clients[4].id()))?;
        holder.release(server)?;
        wait_until_gone(server, clients[4].id())?;
        for client in &mut clients[..4] {
            client.read_reply()?.rows()?;
            wait_for_session(
                server,
                client.id(),
                "command = 'Sleep' AND COALESCE(state, '') = ''",
            )?;
        }
        server.wait_for_status("Threadpool_oldest_wait_us", 0)?;
        server.wait_for_status("Threads_running", running - 1)
    })
}

fn its_time_includes_the_wait(kind: ServerKind) -> Result<()> {
    const WAIT: Duration = Duration::from_millis(600);
    let builder = pooled(kind)
        .option("performance_schema", "ON")
        .option("performance_schema_instrument", "stage/%=ON")
        .option("slow_query_log", "ON")
        .option("slow_query_log_file", "slow.log")
        .option("long_query_time", 0.5);
    with_server(builder, |server| {
        server.execute("UPDATE performance_schema.setup_consumers SET enabled = 'YES'")?;
        let (mut text, mut binary) = (pooled_client(server)?, pooled_client(server)?);
        let mut statement = binary.prepare("DO 'binary', ?")?;
        let cork = Cork::new(server, pooled_client(server)?)?;
        text.send("DO 'text'")?;
        binary.send_execute(&mut statement, 1)?;
        wait_until("both show as waiting", || {
            Ok(count_sessions(server, WAITING)? == 2)
        })?;
        assert!(!text.answers_within(WAIT)?);
        cork.pull(server)?;
        for (mut client, mark) in [(text, "'text'"), (binary, "'binary'")] {
            client.read_reply()?.rows()?;
            client.ping()?;
            let longest = |table: &str, condition: &str| -> Result<Duration> {
                let picoseconds: u64 = server.value(&format!(
                    "SELECT COALESCE(MAX(timer_wait), 0) FROM performance_schema.{table} \
                     JOIN performance_schema.threads USING (thread_id) \
                     WHERE processlist_id = {} AND {condition}",
                    client.id()
                ))?;
                Ok(Duration::from_nanos(picoseconds / 1000))
            };
            let stage = "event_name = 'stage/thread_pool/waiting in thread pool'";
            assert!(longest("events_stages_history_long", stage)? >= WAIT * 9 / 10);
            assert!(longest("events_statements_history", "TRUE")? >= WAIT * 9 / 10);

            if kind.is_mariadb() && mark == "'binary'" {
                // It logs an execute before it writes the reply.
                continue;
            }
            let log = fs::read_to_string(server.dir().join("data/slow.log"))?;
            let entry = log
                .split("# Query_time: ")
                .find(|entry| entry.contains(mark));
            let mut words = entry.with_context(|| log.clone())?.split_whitespace();
            let [query_time, lock_time] =
                [0, 1].map(|skipped| words.nth(skipped)?.parse::<f64>().ok());
            assert!(
                query_time >= Some(WAIT.as_secs_f64()) && lock_time < Some(0.5),
                "{log}"
            );
        }
        Ok(())
    })
}

fn kill_query_ends_only_a_statement_that_has_been_sent(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        create_counters(server, 3)?;
        let mut clients = pooled_clients(server, 3)?;
        let kill = |client: &Client| server.execute(&format!("KILL QUERY {}", client.id()));
        clients[2].execute("BEGIN")?;
        clients[2].execute(&increment(2))?;
        let holder = SlotHolder::start(server)?;
        clients.iter().try_for_each(kill)?;
        for (client, sql) in clients
            .iter_mut()
            .zip([&increment(0), &increment(1), "COMMIT"])
        {
            client.send(sql)?;
            wait_for_session(server, client.id(), WAITING)?;
        }
        clients[1..].iter().try_for_each(kill)?;
        holder.release(server)?;
        let codes = clients
            .iter_mut()
            .map(|it| Ok(it.read_reply()?.error_code()));
        assert_eq!(
            codes.collect::<Result<Vec<_>>>()?,
            [None, Some(QUERY_INTERRUPTED), None]
        );
        assert_eq!(
            server.rows::<u64>("SELECT n FROM counters ORDER BY id")?,
            [1, 0, 1]
        );
        Ok(())
    })
}

fn the_servers_own_timeout_counts_the_wait(kind: ServerKind) -> Result<()> {
    let (setting, code) = match kind.is_mariadb() {
        true => ("SET max_statement_time = 0.5", MARIADB_STATEMENT_TIMEOUT),
        false => ("SET max_execution_time = 500", MYSQL_STATEMENT_TIMEOUT),
    };
    with_server(pooled(kind), |server| {
        create_counters(server, 1)?;
        let (mut reader, mut writer) = (pooled_client(server)?, pooled_client(server)?);
        [&mut reader, &mut writer]
            .into_iter()
            .try_for_each(|it| it.execute(setting))?;
        let cork = Cork::new(server, pooled_client(server)?)?;
        writer.send(&increment(0))?;
        server.wait_for_status("Threadpool_capped", 1)?;
        assert_eq!(
            reader.query("SELECT n FROM counters")?.error_code(),
            Some(code)
        );
        cork.pull(server)?;
        // MySQL's is for SELECT only.
        assert_eq!(
            writer.read_reply()?.error_code(),
            kind.is_mariadb().then_some(code)
        );
        wait_for_at_least(server, "Threadpool_refused_statement_time", 1)
    })
}

fn a_session_may_have_a_queue_timeout_of_its_own(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let [mut hasty, mut patient, mut plain] = [(); 3].map(|()| pooled_client(server).unwrap());
        hasty.execute("SET thread_pool_queue_timeout = 20")?;
        patient.execute("SET thread_pool_queue_timeout = 0")?;
        let cork = Cork::new(server, pooled_client(server)?)?;
        patient.send("DO 1")?;
        plain.send("DO 1")?;
        server.wait_for_status("Threadpool_capped", 2)?;
        assert_eq!(hasty.query("DO 1")?.error_code(), Some(REFUSED));
        server.wait_for_status("Threadpool_capped", 2)?;
        server.set_global("thread_pool_queue_timeout", 20)?;
        assert_eq!(plain.read_reply()?.error_code(), Some(REFUSED));
        cork.pull(server)?;
        assert_eq!(patient.read_reply()?.error_code(), None);
        Ok(())
    })
}

fn abandoned_statements_are_dropped_or_interrupted(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_counters(server, 3)?;
        let [mut hog, mut waiter, mut rude, mut polite] =
            [(); 4].map(|()| pooled_client(server).unwrap());
        server.execute("BEGIN")?;
        server.execute(&increment(2))?;
        start_statement(server, &mut hog, ENDLESS_WORK)?;
        start_statement(server, &mut waiter, &increment(2))?;
        server.set_global("thread_pool_user_limits", "'root=1'")?;
        rude.send(&increment(0))?;
        polite.send(&increment(1))?;
        server.wait_for_status("Threadpool_capped", 2)?;
        polite.quit()?;
        drop(rude);
        assert!(!hog.answers_within(Duration::from_millis(100))?);
        assert_eq!(server.status("Threadpool_capped")?, 2);

        server.set_global("thread_pool_cancel_abandoned", "ON")?;
        server.wait_for_status("Threadpool_refused_abandoned", 1)?;
        drop((hog, waiter));
        server.wait_for_status("Threadpool_connections", 0)?;
        wait_for_at_least(server, "Threadpool_interrupted_abandoned", 1)?;
        server.execute("ROLLBACK")?;
        assert_eq!(
            server.rows::<u64>("SELECT n FROM counters ORDER BY id")?,
            [0, 1, 0]
        );
        Ok(())
    })
}
