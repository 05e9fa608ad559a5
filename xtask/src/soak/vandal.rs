//! Clients that break the protocol, linger for a few beats, and vanish.

use std::{collections::VecDeque, io::Write, iter, net::TcpStream};

use anyhow::Result;
use fastrand::Rng;
use sluice_clients::{Client, Endpoint, Unfinished};
use sluice_harness::Server;

use super::round::{Round, any_transport};

/// It has no privileges, so noise that happens to be a command harms nobody else.
const USER: &str = "vandal";
const MOST_LINGERING: usize = 8;

pub fn create_account(server: &Server) -> Result<()> {
    server.execute(&format!("CREATE USER {USER}@'127.0.0.1'"))
}

pub fn act(round: &Round<'_>, random: &mut Rng) -> Result<()> {
    let endpoint = Endpoint::local(round.server.port()).with_user(USER);
    let mut lingering = VecDeque::new();
    while round.amid_next_beat(random) {
        let (deed, socket) = misbehave(&endpoint, random)?;
        round.tally.add(deed);
        lingering.push_front(socket);
        lingering.truncate(random.usize(..=MOST_LINGERING));
    }
    Ok(())
}

fn misbehave(endpoint: &Endpoint, random: &mut Rng) -> Result<(&'static str, TcpStream)> {
    const DROPPED: &str = "clients dropped in a login, packet or statement";
    const GARBLED: &str = "clients that sent noise";
    let transport = any_transport(random);
    let sending = |sql| -> Result<TcpStream> {
        let mut client = Client::connect_over(endpoint, transport)?;
        client.send(sql)?;
        Ok(client.into_socket())
    };
    Ok(match random.u32(..7) {
        0 => (DROPPED, Unfinished::silent(endpoint)?.into_socket()),
        1 => (
            DROPPED,
            Unfinished::mid_tls_handshake(endpoint)?.into_socket(),
        ),
        2 => {
            let mut client = Client::connect_over(endpoint, transport)?;
            client.send_half("SELECT 'the rest never comes'")?;
            (DROPPED, client.into_socket())
        }
        3 => (DROPPED, sending("SELECT SLEEP(0.5)")?),
        4 => (DROPPED, sending("SELECT REPEAT('unread', 50000)")?),
        5 => {
            let socket = Unfinished::silent(endpoint)?.into_socket();
            (GARBLED, send_noise(socket, 1, random)?)
        }
        _ => (GARBLED, send_noise(sending("DO 1")?, 0, random)?),
    })
}

/// Half of the time, the noise has the header of the packet that the server expects.
fn send_noise(mut socket: TcpStream, sequence: u8, random: &mut Rng) -> Result<TcpStream> {
    let length = random.u8(1..);
    let mut noise = Vec::new();
    if random.bool() {
        noise.extend([length, 0, 0, sequence]);
    }
    noise.extend(iter::repeat_with(|| random.u8(..)).take(length.into()));
    socket.write_all(&noise)?;
    Ok(socket)
}
