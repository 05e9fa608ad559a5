//! The checks, in order, and what they share.

mod interruptions;
mod lifecycle;
mod load;
mod operating;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_clients::{Client, Transport};

use crate::{
    program::wait_until,
    report::{Finding, Report, complaints, crash_report},
    server::Server,
    tls,
};

type Check = fn(&mut Trial) -> Result<Finding>;

const CHECKS: &[(&str, Check)] = &[
    ("install", lifecycle::install),
    ("adoption", lifecycle::adoption),
    ("load", load::plain),
    ("TLS", load::encrypted),
    ("locks", load::lock_waits),
    ("KILL", interruptions::kill),
    ("timeouts", interruptions::timeouts),
    ("caps", operating::caps),
    ("tables", operating::tables),
    ("uninstall", lifecycle::uninstall),
    ("shutdown", lifecycle::shutdown),
];

const DATABASE: &str = "trial";
const ACCOUNTS: u64 = 100;
/// Runs until it is interrupted, which is then an error on both servers.
const ENDLESS: &str = "SELECT id FROM accounts WHERE SLEEP(3600)";
const QUERY_INTERRUPTED: u16 = 1317;
/// A server that is dying closes its sockets a moment before it can be waited for.
const LAST_BREATH: Duration = Duration::from_secs(2);

pub struct Trial {
    server: Server,
    operator: Client,
    /// Opened before INSTALL, each in the middle of its work.
    veterans: Vec<Client>,
    load_time: Duration,
}

/// Whether all passed. It stops at the first failure, after which the server is not to be trusted.
pub fn run(server: Server, load_time: Duration) -> Result<bool> {
    let mut trial =
        Trial::prepare(server, load_time).context("the server fails even without the plugin")?;
    let mut report = Report::default();
    for (index, (name, check)) in CHECKS.iter().enumerate() {
        let outcome = check(&mut trial).and_then(|finding| {
            match complaints(&trial.server.log(), "[ERROR]").next() {
                Some(error) => bail!("the plugin logged an error: {error}"),
                None => Ok(finding),
            }
        });
        match outcome {
            Ok(finding) => report.add(name, finding),
            Err(error) => {
                let reason = trial.explain(&error);
                let untried: Vec<_> = CHECKS[index + 1..].iter().map(|it| it.0).collect();
                let log = trial.server.log();
                report.add_warnings(&log);
                report.fail(name, &reason, &untried, &log);
                return Ok(false);
            }
        }
        report.add_warnings(&trial.server.log());
    }
    report.pass();
    Ok(true)
}

impl Trial {
    fn prepare(mut server: Server, load_time: Duration) -> Result<Self> {
        let mut operator = Client::connect(&server.endpoint)?;
        let rows: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0, 0)")).collect();
        for sql in [
            &format!("CREATE DATABASE {DATABASE}"),
            &format!("USE {DATABASE}"),
            "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT, payments INT) ENGINE=InnoDB",
            &format!("INSERT INTO accounts VALUES {}", rows.join(", ")),
            "CREATE USER app@localhost",
            &format!("GRANT ALL ON {DATABASE}.* TO app@localhost"),
        ] {
            operator.execute(sql)?;
        }
        server.endpoint = server.endpoint.with_database(DATABASE);
        let mut trial = Self {
            server,
            operator,
            veterans: Vec::new(),
            load_time,
        };
        trial.veterans = lifecycle::open_veterans(&mut trial)?;
        Ok(trial)
    }

    /// What a client sees of a crash says little, so this looks at the server.
    fn explain(&mut self, error: &anyhow::Error) -> String {
        let _ = self.server.wait_for_exit(LAST_BREATH);
        let has_reported = crash_report(&self.server.log()).is_some();
        if has_reported {
            // Lets it finish its stack trace.
            let _ = self.server.wait_for_exit(self.server.endpoint.timeout);
        }
        match self.server.exit_status() {
            Some(status) if !status.success() => format!("THE SERVER CRASHED ({status})"),
            _ if has_reported => "THE SERVER CRASHED".into(),
            _ => format!("{error:#}"),
        }
    }

    /// Why TLS cannot be tried, if so.
    fn lack_of_tls(&mut self) -> Result<Option<&'static str>> {
        if !tls::is_available() {
            return Ok(Some(
                "this processor lacks instructions that our client needs",
            ));
        }
        // MySQL has dropped the variable, and can no longer be built without TLS.
        let rows = self.operator.rows("SHOW VARIABLES LIKE 'have_ssl'")?;
        let is_off = rows.iter().any(|row| row[1].as_deref() != Some("YES"));
        Ok(is_off.then_some("the server offers no TLS"))
    }

    /// A connection of an ordinary user.
    fn connect(&self, transport: Transport) -> Result<Client> {
        Client::connect_over(&self.server.endpoint.with_user("app"), transport)
    }

    /// Connections that the pool is seen to serve. No others may be open, bar the operator's.
    fn pooled(&mut self, count: usize, transport: Transport) -> Result<Vec<Client>> {
        self.wait_for_status("Threadpool_connections", 1)?;
        let clients = (0..count).map(|_| self.connect(transport));
        let clients = clients.collect::<Result<_>>()?;
        self.wait_for_status("Threadpool_connections", 1 + count as u64)?;
        Ok(clients)
    }

    fn few_pooled<const N: usize>(&mut self) -> Result<[Client; N]> {
        let clients = self.pooled(N, Transport::Plain)?;
        clients.try_into().ok().context("a client is missing")
    }

    fn status_text(&mut self, name: &str) -> Result<Option<String>> {
        let rows = (self.operator).rows(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))?;
        Ok(rows.into_iter().next().and_then(|mut row| row.pop()?))
    }

    fn wait_for_status(&mut self, name: &str, expected: u64) -> Result<()> {
        let what = format!("{name} is {expected}");
        wait_until(&what, self.server.endpoint.timeout, || {
            Ok(self.operator.status(name)? == expected)
        })
    }

    /// Waits until `count` rows of the process list meet an SQL condition.
    fn wait_for_sessions(&mut self, count: u64, condition: &str) -> Result<()> {
        let sql = format!("SELECT COUNT(*) FROM information_schema.processlist WHERE {condition}");
        let what = format!("{count} sessions have {condition}");
        wait_until(&what, self.server.endpoint.timeout, || {
            Ok(self.operator.number(&sql)? == count)
        })
    }

    fn start_endless(&mut self, client: &mut Client) -> Result<()> {
        client.send(ENDLESS)?;
        self.wait_for_sessions(1, &format!("id = {} AND state = 'User sleep'", client.id()))
    }

    fn expect_closed(&mut self, client: &mut Client, who: &str) -> Result<()> {
        let is_closed = client.closes_within(self.server.endpoint.timeout)?;
        ensure!(is_closed, "{who} is still open");
        self.wait_for_sessions(0, &format!("id = {}", client.id()))
    }
}

/// Reads a reply, which must be this error.
fn expect_error(client: &mut Client, code: u16, who: &str) -> Result<()> {
    let reply = client.read_reply().with_context(|| who.to_owned())?;
    ensure!(
        reply.error_code() == Some(code),
        "{who} got {reply:?}, not error {code}"
    );
    Ok(())
}
