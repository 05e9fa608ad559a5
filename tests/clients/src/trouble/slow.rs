//! Clients that keep the server waiting on the network.

use anyhow::{Result, ensure};

use super::{TABLE, Trouble};
use crate::{Client, Endpoint, SecondHalf, Unfinished};

/// Clients that connect and say nothing.
pub struct Silent {
    endpoint: Endpoint,
    sockets: Vec<Unfinished>,
}

impl Silent {
    pub const CLIENTS: usize = 200;

    pub fn new(endpoint: &Endpoint) -> Self {
        Self {
            endpoint: endpoint.clone(),
            sockets: Vec::new(),
        }
    }

    /// Hangs up one by one, and after each tells how many have gone.
    pub fn end_in_turn(&mut self, mut after: impl FnMut(u64) -> Result<()>) -> Result<()> {
        // All stay open until the last is greeted: none may wait for another to give up.
        for socket in &mut self.sockets {
            socket.read_greeting()?;
        }
        for (gone, socket) in (1..).zip(self.sockets.drain(..)) {
            drop(socket);
            after(gone)?;
        }
        Ok(())
    }
}

impl Trouble for Silent {
    fn begin(&mut self) -> Result<()> {
        for _ in 0..Self::CLIENTS {
            self.sockets.push(Unfinished::silent(&self.endpoint)?);
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.end_in_turn(|_| Ok(()))
    }
}

/// Clients that send half a packet.
pub struct Partial {
    clients: Vec<Client>,
    held_back: Vec<SecondHalf>,
}

impl Partial {
    pub const CLIENTS: usize = 100;

    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self {
            clients: Client::connect_many(endpoint, Self::CLIENTS)?,
            held_back: Vec::new(),
        })
    }
}

impl Trouble for Partial {
    fn begin(&mut self) -> Result<()> {
        for client in &mut self.clients {
            self.held_back
                .push(client.send_half("SELECT CONNECTION_ID()")?);
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        // The last first, so that none is answered only because an earlier one has made room.
        for (client, rest) in self.clients.iter_mut().zip(self.held_back.drain(..)).rev() {
            client.send_rest(rest)?;
            let id = client.read_reply()?.value()?;
            ensure!(
                id == client.id().to_string(),
                "connection {} was told {id}",
                client.id()
            );
        }
        Ok(())
    }
}

/// Clients that ask for 12 MB, more than the socket buffers hold, and do not read it.
pub struct Unread(Vec<Client>);

impl Unread {
    pub const CLIENTS: usize = 20;
    const BYTES: usize = TABLE.rows as usize * 1200;

    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        Client::connect_many(endpoint, Self::CLIENTS).map(Self)
    }
}

impl Trouble for Unread {
    fn begin(&mut self) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|client| client.send("SELECT REPEAT(c, 10) FROM sbtest1"))
    }

    fn end(&mut self) -> Result<()> {
        for client in self.0.iter_mut().rev() {
            let rows = client.read_reply()?.rows()?;
            let bytes: usize = rows.iter().flatten().flatten().map(String::len).sum();
            ensure!(bytes == Self::BYTES, "the result had {bytes} bytes");
        }
        Ok(())
    }
}
