//! Statements that keep a worker for a long time.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Trouble, connect_to_one_group};
use crate::{Client, DumpFrom, Endpoint};

const QUERY_INTERRUPTED: u16 = 1317;

/// Statements that compute until they are interrupted.
pub struct Hogs {
    clients: Vec<Client>,
    operator: Client,
}

impl Hogs {
    pub const CLIENTS: usize = 8;
    /// Takes minutes of CPU time, and so outlasts any test.
    pub const STATEMENT: &str = "SELECT BENCHMARK(1000000000, SHA2('hog', 512))";

    pub fn new(endpoint: &Endpoint, count: usize) -> Result<Self> {
        Ok(Self {
            clients: Client::connect_many(endpoint, count)?,
            operator: Client::connect(endpoint)?,
        })
    }
}

impl Trouble for Hogs {
    fn begin(&mut self) -> Result<()> {
        self.clients
            .iter_mut()
            .try_for_each(|client| client.send(Self::STATEMENT))
    }

    fn end(&mut self) -> Result<()> {
        // KILL QUERY misses a statement that is still queued, so it takes as many rounds as it takes.
        for _ in 0..3000 {
            let mut running = Vec::new();
            for mut client in self.clients.drain(..) {
                self.operator
                    .execute(&format!("KILL QUERY {}", client.id()))?;
                if client.answers_within(Duration::from_millis(20))? {
                    // Whether an interrupted BENCHMARK gives an error or a row varies by server.
                    let code = client.read_reply()?.error_code();
                    ensure!(
                        matches!(code, None | Some(QUERY_INTERRUPTED)),
                        "a hog got error {code:?}"
                    );
                } else {
                    running.push(client);
                }
            }
            self.clients = running;
        }
        ensure!(
            self.clients.is_empty(),
            "{} hogs outlived KILL QUERY",
            self.clients.len()
        );
        Ok(())
    }
}

/// Clients that all run `SLEEP(1)` at once.
pub struct Sleepers(Vec<Client>);

impl Sleepers {
    pub const CLIENTS: usize = 18;

    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        Client::connect_many(endpoint, Self::CLIENTS).map(Self)
    }
}

impl Trouble for Sleepers {
    fn begin(&mut self) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|client| client.send("SELECT SLEEP(1)"))
    }

    fn end(&mut self) -> Result<()> {
        for client in &mut self.0 {
            ensure!(
                client.read_reply()?.value()? == "0",
                "a sleep was interrupted"
            );
        }
        Ok(())
    }
}

/// Binlog readers, all in one group.
pub struct Dumps {
    endpoint: Endpoint,
    from: DumpFrom,
    readers: Vec<Client>,
    _in_other_groups: Vec<Client>,
}

impl Dumps {
    pub const READERS: usize = 8;
    /// The `thread_pool_size` that the server must have.
    pub const GROUPS: u32 = 3;

    pub fn new(endpoint: &Endpoint, from: DumpFrom) -> Result<Self> {
        let (readers, others) = connect_to_one_group(endpoint, Self::READERS, Self::GROUPS)?;
        Ok(Self {
            endpoint: endpoint.clone(),
            from,
            readers,
            _in_other_groups: others,
        })
    }
}

impl Trouble for Dumps {
    /// Unlike the other troubles, waits until every dump is under way.
    fn begin(&mut self) -> Result<()> {
        for (id, reader) in (100..).zip(&mut self.readers) {
            reader.start_binlog_dump(id, self.from)?;
            reader.read_binlog_event()?;
        }
        Ok(())
    }

    /// Checks that a new event reaches every reader. The dumps go on until this is dropped.
    fn end(&mut self) -> Result<()> {
        const MARK: &str = "seen_by_every_reader";
        Client::connect(&self.endpoint)?.execute(&format!("CREATE TABLE {MARK} (a INT)"))?;
        let is_marked = |event: Vec<u8>| {
            event
                .windows(MARK.len())
                .any(|text| text == MARK.as_bytes())
        };
        for reader in &mut self.readers {
            while !is_marked(reader.read_binlog_event()?) {}
        }
        Ok(())
    }
}
