//! Every way of talking to the server works as it does without the pool.

use std::io::Write;

use anyhow::Result;
use sluice_clients::Transport;
use sluice_harness::{
    ServerKind,
    mysql::{self, ChangeUserOpts, Conn, LocalInfileHandler, prelude::Queryable},
};
use sluice_server_tests::{Case, cases};

use crate::support::{codes, expect_pooled, pooled, pooled_client_over, with_server};

pub const CASES: &[Case] = cases![
    plain_tls_and_compressed_commands_are_answered_in_order,
    prepared_statements_work_over_tcp_and_unix_socket,
    passwords_and_change_user,
    commands_of_several_packets,
];

fn plain_tls_and_compressed_commands_are_answered_in_order(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).tls(), |server| {
        for transport in [Transport::Plain, Transport::Tls, Transport::Compressed] {
            let mut client = pooled_client_over(server, transport)?;
            let mut session_status = |name: &str| -> Result<String> {
                let rows = client.rows(&format!("SHOW SESSION STATUS LIKE '{name}'"))?;
                Ok(rows[0][1].clone().unwrap_or_default())
            };
            let encrypted = !session_status("Ssl_cipher")?.is_empty();
            let compressed = session_status("Compression")? == "ON";
            assert_eq!(encrypted, transport == Transport::Tls);
            assert_eq!(compressed, transport == Transport::Compressed);

            let statements: Vec<_> = (0..50).map(|n| format!("SELECT {n}")).collect();
            let statements: Vec<_> = statements.iter().map(String::as_str).collect();
            client.send_back_to_back(&statements)?;
            for n in 0..statements.len() {
                assert_eq!(client.read_reply()?.value()?, n.to_string());
            }

            let rest = client.send_half("SELECT 'sent in two halves'")?;
            pooled_client_over(server, transport)?;
            client.send_rest(rest)?;
            assert_eq!(client.read_reply()?.value()?, "sent in two halves");

            let error = client.query("SELEKT")?.error_code();
            assert_eq!(error, Some(codes::PARSE_ERROR));
            assert_eq!(
                client.value("SELECT REPEAT('x', 3000000)")?.len(),
                3_000_000
            );
            client.quit_and_wait()?;
        }
        Ok(())
    })
}

fn prepared_statements_work_over_tcp_and_unix_socket(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).option("max_allowed_packet", "64M"), |server| {
        for mut client in [server.connect()?, server.connect_by_socket()?] {
            expect_pooled(server, || Ok(client.ping()?))?;
            let double = client.prep("SELECT 2 * ?")?;
            for n in 0..100 {
                assert_eq!(client.exec_first(&double, (n,))?, Some(2 * n));
                // Closing has no reply, so the next command follows on its heels.
                let other = client.prep(format!("SELECT {n}"))?;
                client.close(other)?;
            }
        }
        // Above 16 MB a parameter travels in commands of its own, also without replies.
        let long_data = vec![b'x'; 20_000_000];
        let length = server
            .connect()?
            .exec_first("SELECT LENGTH(?)", (long_data,))?;
        assert_eq!(length, Some(20_000_000));
        server.wait_for_status("Prepared_stmt_count", 0)
    })
}

fn passwords_and_change_user(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        server.execute("CREATE USER ada@'127.0.0.1' IDENTIFIED BY 'right'")?;
        server.execute("GRANT SELECT ON test.* TO ada@'127.0.0.1'")?;
        let log_in = |password| {
            let options = server.connect_options().user(Some("ada"));
            Conn::new(options.pass(Some(password)))
        };
        assert_eq!(error_code(log_in("wrong")), Some(codes::ACCESS_DENIED));
        let mut ada = log_in("right")?;
        expect_pooled(server, || Ok(ada.ping()?))?;

        let as_ada = |password: &str| {
            ChangeUserOpts::new()
                .with_user(Some("ada".into()))
                .with_pass(Some(password.into()))
        };
        let identity = "SELECT CURRENT_USER(), @mark IS NULL";
        let fresh_ada = Some(("ada@127.0.0.1".to_owned(), true));
        let mut client = server.connect()?;
        client.query_drop("SET @mark = 1")?;
        client.change_user(as_ada("right"))?;
        assert_eq!(client.query_first(identity)?, fresh_ada);
        client.query_drop("SET @mark = 1")?;
        client.reset()?;
        assert_eq!(client.query_first(identity)?, fresh_ada);
        expect_pooled(server, || Ok(client.ping()?))?;

        let refusal = error_code(client.change_user(as_ada("wrong")));
        assert_eq!(refusal, Some(codes::ACCESS_DENIED));
        Ok(())
    })
}

fn error_code<T>(outcome: mysql::Result<T>) -> Option<u16> {
    match outcome {
        Err(mysql::Error::MySqlError(error)) => Some(error.code),
        _ => None,
    }
}

fn commands_of_several_packets(kind: ServerKind) -> Result<()> {
    let builder = pooled(kind)
        .option("max_allowed_packet", "64M")
        .option("local_infile", "ON");
    with_server(builder, |server| {
        let mut client = server.connect()?;
        expect_pooled(server, || Ok(client.ping()?))?;
        let long_statement = format!("SELECT LENGTH('{}')", "x".repeat(17_000_000));
        assert_eq!(client.query_first(long_statement)?, Some(17_000_000));

        let mut results = client.query_iter("SELECT 1; DO SLEEP(0.01); SELECT 2, 3")?;
        let mut values = Vec::new();
        while let Some(result) = results.iter() {
            for row in result {
                values.extend(row?.unwrap().into_iter().map(mysql::from_value::<u32>));
            }
        }
        drop(results);
        assert_eq!(values, [1, 2, 3]);

        client.set_local_infile_handler(Some(LocalInfileHandler::new(|_name, file| {
            (1..=10_000).try_for_each(|n| writeln!(file, "{n}"))
        })));
        client.query_drop("CREATE TABLE loaded (n INT)")?;
        client.query_drop("LOAD DATA LOCAL INFILE 'numbers' INTO TABLE loaded")?;
        let sum = client.query_first("SELECT SUM(n) FROM loaded")?;
        assert_eq!(sum, Some(50_005_000));
        Ok(())
    })
}
