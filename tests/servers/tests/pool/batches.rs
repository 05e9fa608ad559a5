//! Under a backlog the pool reads requests ahead and holds replies. No client may notice.

use std::io::Write;

use anyhow::{Context, Result};
use sluice_clients::{Client, Transport};
use sluice_harness::{Server, ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::support::{
    Crowd, ENDLESS_WORK, codes, count_sessions, expect_closed, one_group, pooled_client,
    pooled_client_over, wait_until_gone, with_server,
};

pub const CASES: &[Case] = cases![
    every_kind_of_request_gets_its_own_reply,
    no_reply_waits_for_a_statement_or_is_lost_to_a_close,
    a_client_that_reads_late_loses_nothing_and_one_that_never_does_is_closed,
    half_a_record_holds_up_nobody_even_on_a_socket_that_blocks,
    a_damaged_record_or_a_hang_up_ends_only_its_own_session,
    performance_schema_misses_no_byte,
];

/// Runs `test` without TLS and with it, each time beside a crowd that does the same.
fn with_crowds(
    kind: ServerKind,
    test: impl Fn(&Server, Crowd, Transport) -> Result<()>,
) -> Result<()> {
    with_server(one_group(kind).tls(), |server| {
        for transport in [Transport::Plain, Transport::Tls] {
            test(server, Crowd::new(server, transport)?, transport)
                .with_context(|| format!("{transport:?}"))?;
        }
        Ok(())
    })
}

fn every_kind_of_request_gets_its_own_reply(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).tls(), |server| {
        let mut crowd = Crowd::new(server, Transport::Plain)?;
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
    with_crowds(kind, |server, mut crowd, transport| {
        let connect = || pooled_client_over(server, transport);
        server.execute("DROP PROCEDURE IF EXISTS pause")?;
        server.execute("CREATE PROCEDURE pause() BEGIN SELECT 7; SELECT SLEEP(600); END")?;
        let interrupt = |client: &Client| server.execute(&format!("KILL {}", client.id()));
        crowd.repeat(|crowd| {
            let (mut quick, mut slow) = (connect()?, connect()?);
            crowd.behind(|| slow.send("CALL pause()"))?;
            assert_eq!(slow.read_reply()?.value()?, "7");
            interrupt(&slow)?;

            for endless in ["DO SLEEP(600)", ENDLESS_WORK] {
                let mut slow = connect()?;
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
    with_crowds(kind, |server, mut crowd, transport| {
        let statement = |number| format!("SELECT LPAD({number}, {LENGTH}, '-')");
        let mut client = pooled_client_over(server, transport)?;
        for number in 0..REPLIES {
            crowd.behind(|| client.send(&statement(number)))?;
        }
        for number in 0..REPLIES {
            assert_eq!(client.read_reply()?.value()?, format!("{number:->LENGTH$}"));
        }

        let mut client = pooled_client_over(server, transport)?;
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

fn half_a_record_holds_up_nobody_even_on_a_socket_that_blocks(kind: ServerKind) -> Result<()> {
    // With so long a timeout the server makes a socket block.
    const YEAR: u32 = 31_536_000;
    with_crowds(kind, |server, mut crowd, transport| {
        for timeout in [60, YEAR] {
            let mut client = pooled_client_over(server, transport)?;
            client.execute(&format!(
                "SET wait_timeout = {timeout}, net_read_timeout = {timeout}, net_write_timeout = {timeout}"
            ))?;
            crowd.repeat(|crowd| {
                let record = client.seal("SELECT 'in two halves'")?;
                let (first, rest) = record.split_at(record.len() / 2);
                crowd.behind(|| Ok(client.socket().write_all(first)?))?;
                client.socket().write_all(rest)?;
                assert_eq!(client.read_reply()?.value()?, "in two halves");
                Ok(())
            })?;
        }
        Ok(())
    })
}

fn a_damaged_record_or_a_hang_up_ends_only_its_own_session(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).tls(), |server| {
        let connect = || pooled_client_over(server, Transport::Tls);
        Crowd::new(server, Transport::Tls)?.repeat(|crowd| {
            let mut garbled = connect()?;
            let mut record = garbled.seal("SELECT 1")?;
            record[8] ^= 1;
            crowd.behind(|| Ok(garbled.socket().write_all(&record)?))?;
            expect_closed(server, &mut garbled)?;

            for last_words in [None, Some("SELECT 1")] {
                let mut leaver = connect()?;
                let id = leaver.id();
                crowd.behind(move || last_words.map_or(Ok(()), |sql| leaver.send(sql)))?;
                wait_until_gone(server, id)?;
            }
            Ok(())
        })
    })
}

fn performance_schema_misses_no_byte(kind: ServerKind) -> Result<()> {
    with_server(
        one_group(kind).option("performance_schema", "ON"),
        |server| {
            Crowd::new(server, Transport::Plain)?.repeat(|crowd| crowd.behind(|| Ok(())))?;

            server.execute(
                "UPDATE performance_schema.setup_instruments SET enabled = 'YES' \
             WHERE name LIKE 'wait/io/socket/%'",
            )?;
            let (mut crowd, mut client) = (
                Crowd::new(server, Transport::Plain)?,
                pooled_client(server)?,
            );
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
