//! The accounts, what the tellers were told about each transfer, and the audit of one by the other.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use sluice_harness::Server;

use super::round::lock;

/// Few enough for tellers to wait for each other's rows, and now and then to deadlock.
pub const ACCOUNTS: usize = 100;
const OPENING_BALANCE: i64 = 1_000_000;
pub const TOTAL: i64 = ACCOUNTS as i64 * OPENING_BALANCE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// COMMIT was never sent, or an audit found that it had not taken effect.
    Abandoned,
    /// COMMIT was sent, and not acknowledged.
    InDoubt,
    Committed,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub payer: usize,
    pub payee: usize,
    pub amount: i64,
}

/// A transfer's id is its place in the list.
#[derive(Default)]
pub struct Ledger(Mutex<Vec<(Transfer, Fate)>>);

impl Ledger {
    pub fn open(server: &Server) -> Result<Self> {
        server.execute("CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL)")?;
        server.execute("CREATE TABLE transfers (id INT PRIMARY KEY)")?;
        let rows = (0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE})"));
        let rows = Vec::from_iter(rows).join(", ");
        server.execute(&format!("INSERT INTO accounts VALUES {rows}"))?;
        Ok(Self::default())
    }

    pub fn begin(&self, transfer: Transfer) -> usize {
        let mut entries = lock(&self.0);
        entries.push((transfer, Fate::Abandoned));
        entries.len() - 1
    }

    pub fn set_fate(&self, id: usize, fate: Fate) {
        lock(&self.0)[id].1 = fate;
    }

    /// Returns the number of commits. No teller may be at work.
    pub fn audit(&self, server: &Server) -> Result<usize> {
        let stored = server.rows("SELECT id FROM transfers")?;
        let balances = server.rows("SELECT balance FROM accounts ORDER BY id")?;
        self.compare(&stored, &balances).map(|()| stored.len())
    }

    fn compare(&self, stored: &[usize], balances: &[i64]) -> Result<()> {
        let mut entries = lock(&self.0);
        let mut is_stored = vec![false; entries.len()];
        for &id in stored {
            *is_stored.get_mut(id).context("nobody made a transfer")? = true;
        }
        let mut expected = [OPENING_BALANCE; ACCOUNTS];
        for (id, (transfer, fate)) in entries.iter_mut().enumerate() {
            if is_stored[id] {
                ensure!(*fate != Fate::Abandoned, "abandoned transfer {id} is there");
                expected[transfer.payer] -= transfer.amount;
                expected[transfer.payee] += transfer.amount;
                *fate = Fate::Committed;
            } else {
                ensure!(*fate != Fate::Committed, "committed transfer {id} is lost");
                *fate = Fate::Abandoned;
            }
        }
        ensure!(balances == expected, "balances and transfers disagree");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(fate: Fate, stored: &[usize], [paid, received]: [i64; 2]) -> bool {
        let ledger = Ledger::default();
        let id = ledger.begin(Transfer {
            payer: 0,
            payee: 1,
            amount: 5,
        });
        ledger.set_fate(id, fate);
        let mut balances = [OPENING_BALANCE; ACCOUNTS];
        balances[0] -= paid;
        balances[1] += received;
        ledger.compare(stored, &balances).is_ok()
    }

    #[test]
    fn a_transfer_in_doubt_may_go_either_way() {
        assert!(passes(Fate::InDoubt, &[0], [5, 5]));
        assert!(passes(Fate::InDoubt, &[], [0, 0]));
    }

    #[test]
    fn lost_unwanted_partial_and_doubled_transfers_are_found() {
        assert!(!passes(Fate::Committed, &[], [0, 0]));
        assert!(!passes(Fate::Abandoned, &[0], [5, 5]));
        assert!(!passes(Fate::InDoubt, &[0], [5, 0]));
        assert!(!passes(Fate::Committed, &[0], [10, 10]));
    }
}
