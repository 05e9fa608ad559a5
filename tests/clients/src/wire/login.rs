//! The login, whole or abandoned part of the way.

use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mysql_common::constants::{CapabilityFlags, UTF8MB4_GENERAL_CI};
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakePacket;

use super::channel::Channel;
use super::reply::{EOF, ERR, OK, ServerError};
use super::{Endpoint, Transport, tls};

const AUTH_SWITCH: u8 = EOF;
const AUTH_MORE_DATA: u8 = 0x01;
const MAX_PACKET: u32 = 1 << 30;

pub struct Greeting {
    pub connection_id: u32,
    pub server_version: String,
    capabilities: CapabilityFlags,
    auth_plugin: Vec<u8>,
}

impl Greeting {
    fn read(channel: &mut Channel) -> Result<Self> {
        let packet = channel.read_packet().context("waiting for the greeting")?;
        if packet.first() == Some(&ERR) {
            bail!(ServerError::parse(&packet));
        }
        let handshake: HandshakePacket<'_> = ParseBuf(&packet).parse(())?;
        Ok(Self {
            connection_id: handshake.connection_id(),
            server_version: handshake.server_version_str().into_owned(),
            capabilities: handshake.capabilities(),
            auth_plugin: handshake
                .auth_plugin_name_ref()
                .unwrap_or_default()
                .to_vec(),
        })
    }

    /// The fixed start of the client's response. Sent alone, it asks for TLS.
    fn response_head(&self, endpoint: &Endpoint, transport: Transport) -> Result<Vec<u8>> {
        let wanted = match transport {
            Transport::Plain => CapabilityFlags::empty(),
            Transport::Compressed => CapabilityFlags::CLIENT_COMPRESS,
            Transport::Tls => CapabilityFlags::CLIENT_SSL,
        };
        ensure!(
            self.capabilities.contains(wanted),
            "the server does not offer {transport:?}"
        );
        let mut flags = wanted
            | CapabilityFlags::CLIENT_LONG_PASSWORD
            | CapabilityFlags::CLIENT_PROTOCOL_41
            | CapabilityFlags::CLIENT_TRANSACTIONS
            | CapabilityFlags::CLIENT_MULTI_RESULTS
            | CapabilityFlags::CLIENT_SECURE_CONNECTION
            | CapabilityFlags::CLIENT_PLUGIN_AUTH;
        flags.set(
            CapabilityFlags::CLIENT_CONNECT_WITH_DB,
            endpoint.database.is_some(),
        );
        let collation = [UTF8MB4_GENERAL_CI as u8];
        let reserved = [0; 23];
        Ok([
            &flags.bits().to_le_bytes()[..],
            &MAX_PACKET.to_le_bytes(),
            &collation,
            &reserved,
        ]
        .concat())
    }
}

pub fn log_in(endpoint: &Endpoint, transport: Transport) -> Result<(Channel, Greeting)> {
    let mut channel = Channel::open(endpoint)?;
    let greeting = answer_greeting(&mut channel, endpoint, transport)?;
    while !is_accepted(&mut channel)? {}
    channel.compressed = transport == Transport::Compressed;
    Ok((channel, greeting))
}

/// The first step of a login.
pub fn answer_greeting(
    channel: &mut Channel,
    endpoint: &Endpoint,
    transport: Transport,
) -> Result<Greeting> {
    let greeting = Greeting::read(channel)?;
    let mut response = greeting.response_head(endpoint, transport)?;
    if transport == Transport::Tls {
        channel.answer(&response)?;
        channel.tls = Some(Box::new(tls::session(endpoint.address.ip())?));
    }
    let empty_password = Some(&[][..]);
    let database = endpoint.database.as_deref().map(str::as_bytes);
    let fields = [
        Some(endpoint.user.as_bytes()),
        empty_password,
        database,
        Some(&greeting.auth_plugin),
    ];
    for field in fields.into_iter().flatten() {
        response.extend(field);
        response.push(0);
    }
    channel.answer(&response)?;
    Ok(greeting)
}

/// Each further step: reads one packet, and says whether that has ended the login.
pub fn is_accepted(channel: &mut Channel) -> Result<bool> {
    let packet = channel.read_packet().context("logging in")?;
    match packet.first() {
        Some(&OK) => return Ok(true),
        Some(&ERR) => bail!(ServerError::parse(&packet)),
        Some(&AUTH_SWITCH) => channel.answer(&[])?,
        Some(&AUTH_MORE_DATA) => {}
        other => bail!("unexpected packet {other:?} during login"),
    }
    Ok(false)
}

/// A connection that never completes its login.
pub struct Unfinished(Channel);

impl Unfinished {
    /// Connects and says nothing. It does not even wait for the greeting.
    pub fn silent(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self(Channel::open(endpoint)?))
    }

    /// Asks for TLS, sends half of its hello message and stops.
    pub fn mid_tls_handshake(endpoint: &Endpoint) -> Result<Self> {
        let mut channel = Channel::open(endpoint)?;
        let request = Greeting::read(&mut channel)?.response_head(endpoint, Transport::Tls)?;
        channel.answer(&request)?;
        let mut hello = Vec::new();
        tls::session(endpoint.address.ip())?.write_tls(&mut hello)?;
        channel.write(&hello[..hello.len() / 2])?;
        Ok(Self(channel))
    }

    /// Waits for the greeting of a silent connection, and returns the connection id in it.
    pub fn read_greeting(&mut self) -> Result<u32> {
        Ok(Greeting::read(&mut self.0)?.connection_id)
    }

    /// Discards input until the server hangs up. False if it stays quiet for `limit` instead.
    pub fn closes_within(&mut self, limit: Duration) -> Result<bool> {
        Ok(self.0.closes_within(limit)?)
    }

    pub fn into_socket(self) -> TcpStream {
        self.0.socket
    }
}
