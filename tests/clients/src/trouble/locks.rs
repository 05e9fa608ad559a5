//! One client holds a lock, and many wait for it.

use anyhow::{Result, ensure};

use super::Trouble;
use crate::{Client, Endpoint, Reply, Table};

pub struct Blockade {
    pub holder: Client,
    pub waiters: Vec<Client>,
    /// The statement that frees the waiters, until it has been sent.
    release: Option<&'static str>,
    /// Whether all waiters update the first row, or each its own.
    one_row: bool,
    increments_before: u64,
}

impl Blockade {
    /// Updates of a row that an open transaction has locked.
    pub fn convoy(endpoint: &Endpoint, waiters: usize) -> Result<Self> {
        let lock = ["BEGIN", "SELECT k FROM sbtest1 WHERE id = 1 FOR UPDATE"];
        Ok(Self {
            one_row: true,
            ..Self::new(endpoint, waiters, &lock, "COMMIT")?
        })
    }

    /// Writers behind `FLUSH TABLES WITH READ LOCK`.
    pub fn read_lock(endpoint: &Endpoint, waiters: usize) -> Result<Self> {
        Self::new(
            endpoint,
            waiters,
            &["FLUSH TABLES WITH READ LOCK"],
            "UNLOCK TABLES",
        )
    }

    /// Writers behind `LOCK TABLES`, whose holder has no transaction.
    pub fn table_lock(endpoint: &Endpoint, waiters: usize) -> Result<Self> {
        Self::new(
            endpoint,
            waiters,
            &["LOCK TABLES sbtest1 READ"],
            "UNLOCK TABLES",
        )
    }

    fn new(
        endpoint: &Endpoint,
        waiters: usize,
        lock: &[&str],
        release: &'static str,
    ) -> Result<Self> {
        let mut holder = Client::connect(endpoint)?;
        let waiters = Client::connect_many(endpoint, waiters)?;
        let increments_before = Table::increments(&mut holder)?;
        lock.iter().try_for_each(|sql| holder.execute(sql))?;
        Ok(Self {
            holder,
            waiters,
            release: Some(release),
            one_row: false,
            increments_before,
        })
    }

    /// Has the holder let go, if it has not yet, and waits for its answer.
    pub fn release(&mut self) -> Result<()> {
        self.release
            .take()
            .map_or(Ok(()), |sql| self.holder.execute(sql))
    }
}

impl Trouble for Blockade {
    fn begin(&mut self) -> Result<()> {
        for (own_row, waiter) in (1..).zip(&mut self.waiters) {
            let id = if self.one_row { 1 } else { own_row };
            waiter.send(&format!("UPDATE sbtest1 SET k = k + 1 WHERE id = {id}"))?;
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.release()?;
        for waiter in &mut self.waiters {
            let reply = waiter.read_reply()?;
            ensure!(
                reply == Reply::Ok { affected_rows: 1 },
                "a waiter was told {reply:?}"
            );
        }
        let applied = Table::increments(&mut self.holder)? - self.increments_before;
        let sent = self.waiters.len() as u64;
        ensure!(applied == sent, "{applied} of {sent} updates took effect");
        Ok(())
    }
}
