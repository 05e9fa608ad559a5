//! KILL and KILL QUERY, for a connection in each state.

use anyhow::Result;
use sluice_clients::{Client, Transport, Unfinished};
use sluice_harness::{PATIENCE, Server, ServerKind};
use sluice_server_tests::{Case, cases};

use crate::support::{
    ENDLESS_WORK, SlotHolder, codes, create_counters, endpoint, expect_closed, increment, one_slot,
    pooled, pooled_client, pooled_client_over, start_statement, stop_reading, sum_of_counters,
    wait_for_session, wait_until_gone, with_server,
};

pub const CASES: &[Case] = cases![
    kill_closes_a_connection_in_any_state,
    kill_query_ends_the_statement_only,
    kill_reaches_a_queued_connection,
];

/// Puts a client into some state.
type Prepare = fn(&Server, &mut Client) -> Result<()>;

const STATES: &[(&str, Prepare)] = &[
    ("idle", |_, _| Ok(())),
    ("idle in a transaction", |_, client| {
        client.execute("BEGIN")?;
        client.execute(&increment(1))
    }),
    ("running", |server, client| {
        start_statement(server, client, ENDLESS_WORK)
    }),
    ("sleeping", |server, client| {
        start_statement(server, client, "DO SLEEP(600)")
    }),
    ("waiting for a row lock", |server, client| {
        start_statement(server, client, &increment(0))
    }),
    ("waiting for a metadata lock", |server, client| {
        start_statement(server, client, "DROP TABLE counters")
    }),
    ("half-way through a packet", |_, client| {
        client.send_half("SELECT 'never whole'").map(drop)
    }),
    ("not reading its result", |_, client| stop_reading(client)),
];

fn hold_row_zero(server: &Server) -> Result<Client> {
    create_counters(server, 2)?;
    let mut holder = pooled_client(server)?;
    holder.execute("BEGIN")?;
    holder.execute("SELECT * FROM counters WHERE id = 0 FOR UPDATE")?;
    Ok(holder)
}

fn kill_closes_a_connection_in_any_state(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind).tls(), |server| {
        let mut killer = hold_row_zero(server)?;
        for transport in [Transport::Plain, Transport::Tls] {
            for (state, prepare) in STATES {
                let mut victim = pooled_client_over(server, transport)?;
                prepare(server, &mut victim)?;
                killer.execute(&format!("KILL {}", victim.id()))?;
                expect_closed(server, &mut victim)
                    .map_err(|error| error.context(format!("{state}, {transport:?}")))?;
            }
        }

        let mut silent = Unfinished::silent(&endpoint(server))?;
        let id = silent.read_greeting()?;
        wait_for_session(server, id, "TRUE")?;
        killer.execute(&format!("KILL {id}"))?;
        wait_until_gone(server, id)?;
        assert!(silent.closes_within(PATIENCE)?);

        killer.send(&format!("KILL {}", killer.id()))?;
        expect_closed(server, &mut killer)?;
        // Nothing was committed, and no lock is left.
        pooled_client(server)?.execute("UPDATE counters SET n = n + 1")?;
        assert_eq!(sum_of_counters(server)?, 2);
        Ok(())
    })
}

fn kill_query_ends_the_statement_only(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        let mut killer = hold_row_zero(server)?;
        let mut victim = pooled_client(server)?;
        let kill_query = format!("KILL QUERY {}", victim.id());
        victim.execute("SET @kept = 7")?;

        let endless_join = "SELECT COUNT(*) FROM information_schema.collations a, \
             information_schema.collations b, information_schema.collations c, \
             information_schema.collations d WHERE a.id + b.id + c.id + d.id = 0";
        let sleep_on_each_row = "SELECT id FROM counters WHERE SLEEP(600)";
        let (row_lock, metadata_lock) = (increment(0), "DROP TABLE counters");
        for sql in [endless_join, sleep_on_each_row, &row_lock, metadata_lock] {
            start_statement(server, &mut victim, sql)?;
            killer.execute(&kill_query)?;
            let error = victim.read_reply()?.error_code();
            assert_eq!(error, Some(codes::QUERY_INTERRUPTED), "{sql}");
            assert_eq!(victim.number("SELECT @kept")?, 7);
        }

        wait_for_session(server, victim.id(), "command = 'Sleep'")?;
        killer.execute(&kill_query)?;
        assert_eq!(victim.number("SELECT @kept")?, 7);
        Ok(())
    })
}

fn kill_reaches_a_queued_connection(kind: ServerKind) -> Result<()> {
    with_server(one_slot(kind), |server| {
        let (mut victim, mut spared) = (pooled_client(server)?, pooled_client(server)?);
        let holder = SlotHolder::start(server)?;
        victim.send("DO SLEEP(600)")?;
        spared.send("SELECT 7")?;
        server.execute(&format!("KILL {}", victim.id()))?;
        holder.release(server)?;
        expect_closed(server, &mut victim)?;
        assert_eq!(spared.read_reply()?.value()?, "7");
        Ok(())
    })
}
