//! Clients that are slow to send or to read, or that send ahead.

use anyhow::{Context, Result};
use sluice_clients::{
    Client, Transport,
    trouble::{Hogs, Partial, Trouble, Unread},
};
use sluice_harness::{ServerKind, wait_until};
use sluice_server_tests::{Case, cases};

use crate::fixture::Fixture;

pub const CASES: &[Case] = cases![
    half_sent_packets_hold_up_nobody,
    half_sent_packets_behind_long_statements_are_no_flood,
    unread_results_hold_up_nobody,
    two_commands_in_one_write_are_both_answered,
    two_commands_in_one_compressed_packet_are_both_answered,
];

fn half_sent_packets_hold_up_nobody(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    let mut bystander = fixture.client()?;
    let mut partial = Partial::new(&fixture.endpoint)?;
    partial.begin()?;
    fixture.check_responsive(&mut bystander)?;
    partial.end()?;
    fixture.wait_until_at_rest()
}

fn half_sent_packets_behind_long_statements_are_no_flood(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    let mut hogs = Hogs::new(&fixture.endpoint, 2)?;
    let mut partial = Partial::new(&fixture.endpoint)?;
    hogs.begin()?;
    // Until then the second may itself be queued as dear.
    fixture.wait_for_at_least("long_threads", 2)?;
    partial.begin()?;
    wait_until("every slow client has a thread", || {
        assert_eq!(fixture.count("queued_long")?, 0);
        Ok(fixture.count("waiting_threads")? >= Partial::CLIENTS as u64)
    })?;
    partial.end()?;
    hogs.end()?;
    fixture.wait_until_at_rest()
}

fn unread_results_hold_up_nobody(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    let mut bystander = fixture.client()?;
    let mut unread = Unread::new(&fixture.endpoint)?;
    unread.begin()?;
    fixture.wait_for_running("SELECT REPEAT", Unread::CLIENTS)?;
    fixture.check_responsive(&mut bystander)?;
    unread.end()?;
    fixture.wait_until_at_rest()
}

fn two_commands_in_one_write_are_both_answered(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start_with(Fixture::builder(kind).tls())?;
    for transport in [Transport::Plain, Transport::Compressed, Transport::Tls] {
        let mut client = Client::connect_over(&fixture.endpoint, transport)?;
        client.send_back_to_back(&["SELECT 'first'", "SELECT 'second'"])?;
        for expected in ["first", "second"] {
            let reply = client
                .read_reply()
                .with_context(|| format!("{transport:?}, {expected}"))?;
            assert_eq!(reply.value()?, expected);
        }
    }
    fixture.wait_until_at_rest()
}

fn two_commands_in_one_compressed_packet_are_both_answered(kind: ServerKind) -> Result<()> {
    let fixture = Fixture::start(kind)?;
    // The server writes a reply over the buffer that holds the rest of a compressed packet, with
    // any scheduler. Only a short reply to a longer command leaves the second command intact.
    let mut client = Client::connect_over(&fixture.endpoint, Transport::Compressed)?;
    client.send_together(&[
        "SET @first = 'a command that is longer than its reply'",
        "SELECT LENGTH(@first)",
    ])?;
    client.read_reply()?.rows()?;
    assert_eq!(client.read_reply()?.value()?, "39");
    fixture.wait_until_at_rest()
}
