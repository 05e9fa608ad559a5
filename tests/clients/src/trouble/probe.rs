//! The bystanders: a point select every 20 ms on each of a few connections.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::is_timeout;
use crate::{Client, Latencies, joined};

const INTERVAL: Duration = Duration::from_millis(20);

/// One point select, whose answer is checked.
pub fn probe(client: &mut Client) -> Result<()> {
    let id = client.number("SELECT id FROM sbtest1 WHERE id = 4321")?;
    ensure!(id == 4321, "a point select gave row {id}");
    Ok(())
}

/// Gives a new connection a past, as an application's would have. Its first statements also open
/// the table and fill caches, which is not what a probe is to measure.
pub fn establish(client: &mut Client) -> Result<()> {
    (0..10).try_for_each(|_| probe(client))
}

pub struct Probes(Vec<(Sender<()>, JoinHandle<Result<Latencies>>)>);

impl Probes {
    pub const CONNECTIONS: usize = 4;

    pub fn start(mut clients: Vec<Client>) -> Result<Self> {
        clients.iter_mut().try_for_each(establish)?;
        let stagger = INTERVAL / clients.len() as u32;
        let probes = clients.into_iter().zip(0..).map(|(client, place)| {
            let (stop, stopped) = mpsc::channel();
            (
                stop,
                thread::spawn(move || keep_probing(client, stagger * place, &stopped)),
            )
        });
        Ok(Self(probes.collect()))
    }

    /// Waits for the probes in flight. One that timed out counts with the time that it waited.
    pub fn stop(self) -> Result<Latencies> {
        let (stops, threads): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        drop(stops);
        let mut all = Latencies::default();
        for thread in threads {
            all.merge(&joined(thread.join())?);
        }
        Ok(all)
    }
}

fn keep_probing(mut client: Client, mut pause: Duration, stop: &Receiver<()>) -> Result<Latencies> {
    let mut latencies = Latencies::default();
    while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let start = Instant::now();
        let outcome = probe(&mut client);
        latencies.record(start.elapsed());
        match outcome {
            Err(error) if is_timeout(&error) => break,
            outcome => outcome?,
        }
        pause = INTERVAL;
    }
    Ok(latencies)
}
