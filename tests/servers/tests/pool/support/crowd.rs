//! Makes a backlog, under which the pool reads requests ahead and holds replies.

use anyhow::Result;
use sluice_clients::{Client, Transport};
use sluice_harness::{Server, Signal, wait_until};

use super::pooled_client_over;

/// Clients that queue up behind those of a test.
pub struct Crowd<'a> {
    server: &'a Server,
    clients: Vec<Client>,
}

impl<'a> Crowd<'a> {
    pub fn new(server: &'a Server, transport: Transport) -> Result<Self> {
        let clients = (0..8).map(|_| pooled_client_over(server, transport));
        let clients = clients.collect::<Result<_>>()?;
        Ok(Self { server, clients })
    }

    /// The server is stopped meanwhile, so it finds all the requests at once.
    pub fn behind<R>(&mut self, send: impl FnOnce() -> Result<R>) -> Result<R> {
        self.server.signal(Signal::STOP)?;
        let result = send().and_then(|result| {
            for client in &mut self.clients {
                client.send(&format!("SELECT {}", client.id()))?;
            }
            Ok(result)
        });
        self.server.signal(Signal::CONT)?;
        let result = result?;
        for client in &mut self.clients {
            assert_eq!(client.read_reply()?.value()?, client.id().to_string());
        }
        Ok(result)
    }

    pub fn batched(&self) -> Result<u64> {
        self.server.status("Threadpool_batched_replies")
    }

    /// Repeats `round` until it has been among a batch several times.
    pub fn repeat(&mut self, mut round: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut batches = 0;
        wait_until("replies are sent in batches", || {
            let before = self.batched()?;
            round(self)?;
            batches += u32::from(self.batched()? > before);
            Ok(batches == 5)
        })
    }
}
