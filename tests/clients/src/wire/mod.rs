//! A blocking client that speaks the protocol directly, so that a test decides what is sent when.

mod channel;
mod client;
mod login;
mod reply;
mod tls;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use channel::{Channel, HEADER, frame, payload_length};
pub use client::{Client, DumpFrom, Prepared, SecondHalf};
pub use login::Unfinished;
pub(crate) use login::{answer_greeting, is_accepted};
pub(crate) use reply::{ERR, OK, is_eof};
pub use reply::{Reply, Row, ServerError};

/// Where and as whom to log in. The account must have an empty password.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// A unix socket to use in place of `address`.
    pub socket: Option<PathBuf>,
    pub user: String,
    pub database: Option<String>,
    /// How long any one read or write may take, so that a stalled server fails a test.
    pub timeout: Duration,
    pub transport: Transport,
}

impl Endpoint {
    /// The root account of a server on the loopback interface.
    pub fn local(port: u16) -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, port).into(),
            socket: None,
            user: "root".into(),
            database: None,
            timeout: Duration::from_secs(60),
            transport: Transport::Plain,
        }
    }

    pub fn with_user(&self, user: &str) -> Self {
        Self {
            user: user.into(),
            ..self.clone()
        }
    }

    pub fn with_database(&self, database: &str) -> Self {
        Self {
            database: Some(database.into()),
            ..self.clone()
        }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }
}

/// What carries the packets once the client has logged in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Plain,
    Compressed,
    Tls,
}
