//! A client that transfers money, and accepts no error for which there is no cause.

use anyhow::{Error, Result, bail, ensure};
use fastrand::Rng;
use sluice_clients::{Client, Reply, ServerError, Transport};
use sluice_harness::ServerKind;

use super::{
    bank::{ACCOUNTS, Fate, Ledger, TOTAL, Transfer},
    errors::*,
    round::{Round, any_transport, lock},
};

const SESSION_SETTINGS: [&str; 8] = [
    "priority = 'high'",
    "priority = 'low'",
    "priority = 'auto'",
    "high_priority_connection = 1",
    "high_priority_connection = 0",
    "high_prio_mode = 'none'",
    "high_prio_tickets = 1",
    "queue_timeout = 5",
];

pub fn act(round: &Round<'_>, ledger: &Ledger, random: &mut Rng) -> Result<()> {
    while round.next_beat() {
        let transport = any_transport(random);
        let client = Client::connect_over(&round.endpoint, transport)?;
        round.tally.add(match transport {
            Transport::Plain => "logins, plain",
            Transport::Compressed => "logins, compressed",
            Transport::Tls => "logins, TLS",
        });
        let id = client.id();
        lock(&round.targets).push(id);
        let teller = Teller {
            round,
            ledger,
            random,
            client,
        };
        let outcome = teller.work();
        lock(&round.targets).retain(|&other| other != id);
        if let Err(error) = outcome {
            if !(is_disconnection(&error) && lock(&round.victims).contains(&id)) {
                return Err(error.context(format!("connection {id}, {transport:?}")));
            }
            round.tally.add("connections lost to KILL");
        }
    }
    Ok(())
}

struct Teller<'a> {
    round: &'a Round<'a>,
    ledger: &'a Ledger,
    random: &'a mut Rng,
    client: Client,
}

impl Teller<'_> {
    /// Returns when the teller has had enough of this connection.
    fn work(mut self) -> Result<()> {
        while self.round.next_beat() {
            let outcome = match self.random.u32(..100) {
                0 => return self.client.quit(),
                1 => {
                    self.round.tally.add("clients dropped in a transaction");
                    return self.prepare().map(drop).or_else(|error| self.excuse(error));
                }
                2..5 => self.change_session_setting(),
                5..10 => self.check_total(),
                _ => self.transfer(),
            };
            if let Err(error) = outcome {
                self.excuse(error)?;
                while let Err(error) = self.client.execute("ROLLBACK") {
                    self.excuse(error)?;
                }
            }
        }
        self.client.quit()
    }

    fn excuse(&self, error: Error) -> Result<()> {
        let is_victim = lock(&self.round.victims).contains(&self.client.id());
        match code(&error) {
            Some(REFUSED) => self
                .round
                .tally
                .add("statements refused by a cap or a timeout"),
            Some(DEADLOCK) => self.round.tally.add("deadlocks"),
            Some(code) if is_victim && is_interruption(code) => {
                self.round.tally.add("statements interrupted")
            }
            _ => return Err(error),
        }
        Ok(())
    }

    /// All of a transfer but its COMMIT. Returns its id.
    fn prepare(&mut self) -> Result<usize> {
        let (payer, payee) = (self.random.usize(..ACCOUNTS), self.random.usize(..ACCOUNTS));
        let amount = self.random.i64(1..100);
        let id = self.ledger.begin(Transfer {
            payer,
            payee,
            amount,
        });
        self.client.execute("BEGIN")?;
        for (account, change) in [(payer, -amount), (payee, amount)] {
            self.change_one_row(&format!(
                "UPDATE accounts SET balance = balance + {change} WHERE id = {account}"
            ))?;
        }
        self.change_one_row(&format!("INSERT INTO transfers VALUES ({id})"))?;
        Ok(id)
    }

    /// MariaDB 11.8 answers OK, with no row changed, to an UPDATE that is killed while it works out
    /// its key range. That counts as an interruption, which only a KILL excuses.
    fn change_one_row(&mut self, sql: &str) -> Result<()> {
        match self.client.query(sql)? {
            Reply::Ok { affected_rows: 1 } => Ok(()),
            Reply::Ok { affected_rows: 0 } => {
                self.round.tally.add("killed statements that answered OK");
                bail!(ServerError {
                    code: QUERY_INTERRUPTED,
                    message: format!("`{sql}` changed no row"),
                })
            }
            Reply::Error(error) => bail!(error),
            other => bail!("`{sql}` gave {other:?}"),
        }
    }

    fn transfer(&mut self) -> Result<()> {
        let id = self.prepare()?;
        self.ledger.set_fate(id, Fate::InDoubt);
        if let Err(error) = self.client.execute("COMMIT") {
            assert_ne!(code(&error), Some(REFUSED), "a COMMIT was refused");
            self.round.tally.add("commits left in doubt");
            if code(&error) == Some(HOOK_FAILED) {
                bail!(ServerError {
                    code: QUERY_INTERRUPTED,
                    message: error.to_string(),
                });
            }
            return Err(error);
        }
        self.ledger.set_fate(id, Fate::Committed);
        self.round.tally.add("commits acknowledged");
        Ok(())
    }

    fn check_total(&mut self) -> Result<()> {
        // MariaDB 10.11 lists the open transactions for a snapshot while they go on committing. So
        // a snapshot can hold a transfer, but not the earlier one whose balance it added to.
        let locking = match self.round.server.kind() {
            ServerKind::MariaDb105 | ServerKind::MariaDb1011 => "LOCK IN SHARE MODE",
            _ => "",
        };
        let answer = self.client.value(&format!(
            "SELECT CONCAT(CONNECTION_ID(), ' sees ', SUM(balance)) FROM accounts {locking}"
        ))?;
        let expected = format!("{} sees {TOTAL}", self.client.id());
        ensure!(answer == expected, "got `{answer}`, not `{expected}`");
        self.round.tally.add("totals checked under load");
        Ok(())
    }

    fn change_session_setting(&mut self) -> Result<()> {
        let setting = SESSION_SETTINGS[self.random.usize(..SESSION_SETTINGS.len())];
        let _naming = self.round.variables.read();
        match self.client.execute(&format!("SET thread_pool_{setting}")) {
            Ok(()) => self.round.tally.add("SET SESSION"),
            // The plugin is uninstalled just now.
            Err(error) if code(&error) == Some(UNKNOWN_VARIABLE) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
