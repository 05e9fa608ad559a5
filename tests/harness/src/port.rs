//! Loopback ports that no other harness, in this process or another, hands out too.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
};

use anyhow::{Context, Result};

/// Below the kernel's ephemeral range, so that no outgoing connection takes a port between our
/// check and the server's bind, and above the ports of mysql-test-run.
const CANDIDATES: Range<u16> = 22000..32000;

/// A TCP port number, reserved until dropped.
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number is a machine-wide lock that ends with this process.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let first = RandomState::new().hash_one(()) as usize % CANDIDATES.len();
        let mut numbers = CANDIDATES.cycle().skip(first).take(CANDIDATES.len());
        numbers
            .find_map(|number| {
                let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                Some(Self {
                    number,
                    _lock: lock,
                })
            })
            .context("no free port on the loopback interface")
    }
}
