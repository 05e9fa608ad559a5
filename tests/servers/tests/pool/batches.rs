//! Under a backlog the pool reads requests ahead and holds replies. No client may notice.

use anyhow::Result;
use sluice_clients::{Client, Transport};
use sluice_harness::{Server, ServerBuilder, ServerKind, Signal, wait_until};
use sluice_server_tests::{Case, cases};

use crate::support::{
    ENDLESS_WORK, codes, count_sessions, expect_closed, pooled, pooled_client, pooled_client_over,
    pooled_clients, with_server,
};

pub const CASES: &[Case] = cases![
    every_kind_of_request_gets_its_own_reply,
    no_reply_waits_for_a_statement_or_is_lost_to_a_close,
    a_client_that_reads_late_loses_nothing_and_one_that_never_does_is_closed,
    performance_schema_misses_no_byte,
];

fn one_group(kind: ServerKind) -> ServerBuilder {
    pooled(kind).option("loose_thread_pool_size", 1)
}

/// Clients that queue up behind those of a test.
struct Crowd<'a> {
    server: &'a Server,
    clients: Vec<Client>,
}

impl<'a> Crowd<'a> {
    fn new(server: &'a Server) -> Result<Self> {
        let clients = pooled_clients(server, 8)?;
        Ok(Self { server, clients })
    }

    /// The server is stopped meanwhile, so it finds all the requests at once.
    fn behind<R>(&mut self, send: impl FnOnce() -> Result<R>) -> Result<R> {
        self.server.signal(Signal::STOP)?;
        let result = send().and_then(|result| {
            for client in &mut self.clients {
                client.send(&format!("SELECT {}", client.id()))?;
            }
            Ok(result)
        });
        self.server.signal(Signal::CONT)?;
        let result = result?;
        for client in &mut self.clients {
            assert_eq!(client.read_reply()?.value()?, client.id().to_string());
        }
        Ok(result)
    }

    fn batched(&self) -> Result<u64> {
        self.server.status("Threadpool_batched_replies")
    }

    /// Repeats `round` until it has been among a batch several times.
    fn repeat(&mut self, mut round: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut batches = 0;
        wait_until("replies are sent in batches", || {
            let before = self.batched()?;
            round(self)?;
            batches += u32::from(self.batched()? > before);
            Ok(batches == 5)
        })
    }
}

fn every_kind_of_request_gets_its_own_reply(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).tls(), |server| {
        let mut crowd = Crowd::new(server)?;
        let long_statement = format!("SELECT LENGTH('{}')", "x".repeat(5000));
        let pipeline = [&long_statement, "SELECT 1", "SELECT 2"];
        for transport in [Transport::Plain, Transport::Compressed, Transport::Tls] {
            let mut client = pooled_client_over(server, transport)?;
            crowd.repeat(|crowd| {
                for length in [1, 16_000, 16_380, 100_000] {
                    crowd.behind(|| client.send(&format!("SELECT REPEAT('x', {length})")))?;
                    assert_eq!(client.read_reply()?.value()?, "x".repeat(length));
                }
                crowd.behind(|| client.send("SELEKT"))?;
                assert_eq!(client.read_reply()?.error_code(), Some(codes::PARSE_ERROR));
                for first in [0, 1] {
                    crowd.behind(|| client.send_back_to_back(&pipeline[first..]))?;
                    for expected in &["5000", "1", "2"][first..] {
                        assert_eq!(client.read_reply()?.value()?, *expected);
                    }
                }
                let rest = crowd.behind(|| client.send_half("SELECT 'in two halves'"))?;
                client.send_rest(rest)?;
                assert_eq!(client.read_reply()?.value()?, "in two halves");
                Ok(())
            })?;
        }
        server.set_global("thread_pool_batch_size", 1)?;
        let before = crowd.batched()?;
        (0..20).try_for_each(|_| crowd.behind(|| Ok(())))?;
        assert_eq!(crowd.batched()?, before);
        Ok(())
    })
}

fn no_reply_waits_for_a_statement_or_is_lost_to_a_close(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind), |server| {
        server.execute("CREATE PROCEDURE pause() BEGIN SELECT 7; SELECT SLEEP(600); END")?;
        let interrupt = |client: &Client| server.execute(&format!("KILL {}", client.id()));
        Crowd::new(server)?.repeat(|crowd| {
            let (mut quick, mut slow) = (pooled_client(server)?, pooled_client(server)?);
            crowd.behind(|| slow.send("CALL pause()"))?;
            assert_eq!(slow.read_reply()?.value()?, "7");
            interrupt(&slow)?;

            for endless in ["DO SLEEP(600)", ENDLESS_WORK] {
                let mut slow = pooled_client(server)?;
                crowd.behind(|| quick.send("SELECT 1").and_then(|()| slow.send(endless)))?;
                assert_eq!(quick.read_reply()?.value()?, "1");
                interrupt(&slow)?;
            }

            crowd.behind(|| quick.send("COMMIT RELEASE"))?;
            quick.read_reply()?.rows()?;
            expect_closed(server, &mut quick)
        })
    })
}

fn a_client_that_reads_late_loses_nothing_and_one_that_never_does_is_closed(
    kind: ServerKind,
) -> Result<()> {
    const LENGTH: usize = 15_000;
    // Twice what Linux lets a socket hold by default.
    const REPLIES: usize = 600;
    with_server(one_group(kind), |server| {
        let mut crowd = Crowd::new(server)?;
        let statement = |number| format!("SELECT LPAD({number}, {LENGTH}, '-')");
        let mut client = pooled_client(server)?;
        for number in 0..REPLIES {
            crowd.behind(|| client.send(&statement(number)))?;
        }
        for number in 0..REPLIES {
            assert_eq!(client.read_reply()?.value()?, format!("{number:->LENGTH$}"));
        }

        let mut client = pooled_client(server)?;
        client.execute("SET net_write_timeout = 1")?;
        wait_until("the server gives up on the client", || {
            for number in 0..20 {
                // This fails once it has.
                crowd.behind(|| Ok(client.send(&statement(number)).is_ok()))?;
            }
            Ok(count_sessions(server, &format!("id = {}", client.id()))? == 0)
        })
    })
}

fn performance_schema_misses_no_byte(kind: ServerKind) -> Result<()> {
    with_server(
        one_group(kind).option("performance_schema", "ON"),
        |server| {
            Crowd::new(server)?.repeat(|crowd| crowd.behind(|| Ok(())))?;

            server.execute(
                "UPDATE performance_schema.setup_instruments SET enabled = 'YES' \
             WHERE name LIKE 'wait/io/socket/%'",
            )?;
            let (mut crowd, mut client) = (Crowd::new(server)?, pooled_client(server)?);
            let bytes_read = format!(
                "SELECT sum_number_of_bytes_read FROM performance_schema.socket_summary_by_instance \
             JOIN performance_schema.socket_instances USING (object_instance_begin) \
             WHERE port = {}",
                client.socket().local_addr()?.port()
            );
            let counted = || server.value::<u64>(&bytes_read);
            let before = counted()?;
            client.execute("DO 1")?;
            let each = counted()? - before;
            assert!(each > 0);
            for _ in 0..10 {
                crowd.behind(|| client.send("DO 1"))?;
                client.read_reply()?.rows()?;
            }
            assert_eq!(counted()? - before, 11 * each);
            Ok(())
        },
    )
}
