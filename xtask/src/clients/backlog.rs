//! Keeps a server's queue full, so that the pool reads requests ahead and holds replies.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use anyhow::{Context, Result, ensure};
use sluice_clients::{Client, Endpoint};
use sluice_harness::Server;

const CLIENTS: usize = 12;

/// Runs `work` while each of a crowd always has a request under way.
pub fn with_backlog<R>(server: &Server, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut crowd = Client::connect_many(&Endpoint::local(server.port()), CLIENTS)?;
    for client in &mut crowd {
        // Some upstream tests read the general log.
        client.execute("SET sql_log_off = 1")?;
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let end = EndOnExit(&is_over);
        let crowd = scope.spawn(|| keep_asking(crowd, &is_over));
        let result = work();
        drop(end);
        let asked = crowd.join().unwrap_or_else(|panic| resume_unwind(panic));
        asked.context("a client of the backlog failed")?;
        result
    })
}

fn keep_asking(mut crowd: Vec<Client>, is_over: &AtomicBool) -> Result<()> {
    let ask = |client: &mut Client| client.send(&format!("SELECT {}", client.id()));
    crowd.iter_mut().try_for_each(ask)?;
    while !is_over.load(Relaxed) {
        for client in &mut crowd {
            let answer = client.read_reply()?.value()?;
            ensure!(answer == client.id().to_string(), "it got another's answer");
            ask(client)?;
        }
    }
    crowd.into_iter().try_for_each(|mut client| {
        client.read_reply()?;
        client.quit()
    })
}

struct EndOnExit<'a>(&'a AtomicBool);

impl Drop for EndOnExit<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
