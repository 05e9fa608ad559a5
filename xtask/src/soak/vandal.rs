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
/// Where a login packet names its collation.
const COLLATION_OFFSET: usize = 8;
const UTF8MB4_GENERAL_CI: u8 = 45;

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
            (GARBLED, send_noise(socket, 1, login_noise(random), random)?)
        }
        _ => {
            let socket = sending("DO 1")?;
            (GARBLED, send_noise(socket, 0, noise(random), random)?)
        }
    })
}

fn noise(random: &mut Rng) -> Vec<u8> {
    let length = random.u8(1..);
    Vec::from_iter(iter::repeat_with(|| random.u8(..)).take(length.into()))
}

/// MariaDB keeps the tables of each collation that a login has named, 55 MB for them all. Random
/// ones would load them one by one for hours, which looks like a leak.
fn login_noise(random: &mut Rng) -> Vec<u8> {
    let mut noise = noise(random);
    if let Some(collation) = noise.get_mut(COLLATION_OFFSET) {
        *collation = UTF8MB4_GENERAL_CI;
    }
    noise
}

/// Half of the time, the noise has the header of the packet that the server expects.
fn send_noise(
    mut socket: TcpStream,
    sequence: u8,
    mut noise: Vec<u8>,
    random: &mut Rng,
) -> Result<TcpStream> {
    if random.bool() {
        noise.splice(..0, [noise.len().try_into()?, 0, 0, sequence]);
    }
    socket.write_all(&noise)?;
    Ok(socket)
}
