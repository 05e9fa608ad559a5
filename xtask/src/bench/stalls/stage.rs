//! The servers on which the cases run.

use std::{
    cell::{Cell, OnceCell},
    time::Duration,
};

use anyhow::Result;
use indicatif::ProgressBar;
use sluice_clients::{
    Client, Endpoint, Replication, Script, Table,
    trouble::{Dumps, SCAN_TIME, TABLE},
};
use sluice_harness::{Server, ServerBuilder, ServerKind, process::allowed_cpus};

use super::{Case, Options, case::Suite, statements::LARGE_TABLE, status::Status};
use crate::bench::{
    contender::{Contender, endpoint, roomy_server},
    meters::wait_until_quiet,
};

/// The cases are sized for two CPUs with a group each.
pub const GROUPS: u32 = 2;

/// A server's options and data. Cases with the same setup can share a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    /// A small table, and whatever options this case needs.
    Only(Case),
    /// The large table, and TLS on offer.
    Stock,
    /// The large table, and a pool of one group.
    OneGroup,
}

impl Setup {
    pub fn of(case: Case) -> Self {
        match case {
            Case::WarmRows | Case::TwoApplications => Self::OneGroup,
            _ if case.suite() == Suite::Classic => Self::Only(case),
            _ => Self::Stock,
        }
    }
}

/// What all cases on one kind of server share.
pub struct Theatre<'a> {
    pub options: &'a Options,
    pub kind: ServerKind,
    pub bar: ProgressBar,
    cpus: Vec<usize>,
    /// Calibrated once, so that every contender runs the same scan.
    scan: OnceCell<String>,
}

pub struct Stage<'a> {
    pub contender: Contender,
    pub setup: Setup,
    pub server: Server,
    /// Reads time out when the benchmark's patience ends.
    pub endpoint: Endpoint,
    /// Those begun so far.
    pub turns: Cell<usize>,
    scan: &'a OnceCell<String>,
}

impl<'a> Theatre<'a> {
    pub fn new(options: &'a Options, kind: ServerKind, bar: ProgressBar) -> Result<Self> {
        let cpus = allowed_cpus()?.into_iter().take(GROUPS as usize).collect();
        Ok(Self {
            options,
            kind,
            bar,
            cpus,
            scan: OnceCell::new(),
        })
    }

    pub fn replication(&self) -> Replication {
        Replication {
            mariadb: self.kind.is_mariadb(),
        }
    }

    /// Starts a server that suits the case, and loads its table.
    pub fn open(&self, case: Case, contender: Contender) -> Result<Stage<'_>> {
        let setup = Setup::of(case);
        self.bar
            .set_message(format!("{}: starting {contender} for {case}", self.kind));
        let server = self
            .options
            .field
            .start(self.server_for(setup, contender), contender)?;
        let table = match setup {
            Setup::Only(_) => TABLE,
            Setup::Stock | Setup::OneGroup => LARGE_TABLE,
        };
        let endpoint = table.create(&endpoint(&server))?;
        if case.suite() != Suite::Classic {
            warm_caches(&endpoint)?;
        }
        wait_until_quiet(&server);
        Ok(Stage {
            contender,
            setup,
            server,
            endpoint: endpoint.with_timeout(self.options.patience),
            turns: Cell::new(0),
            scan: &self.scan,
        })
    }

    pub fn announce(&self, case: Case, stage: &Stage<'_>) {
        let (contender, pid) = (stage.contender, stage.server.pid());
        let note = format!("{}: {case} under {contender}, pid {pid}", self.kind);
        if self.bar.is_hidden() {
            eprintln!("{note}");
        }
        self.bar.set_message(note);
    }

    pub fn print(&self, text: String) {
        self.bar.suspend(|| println!("{text}"));
    }

    /// Runs a turn, and with `--status` prints what it changed.
    pub fn watch<T>(
        &self,
        case: Case,
        stage: &Stage<'_>,
        turn: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let before = self.status_before(stage)?;
        let outcome = turn()?;
        self.print_status(case, stage, before.as_ref())?;
        Ok(outcome)
    }

    pub fn status_before(&self, stage: &Stage<'_>) -> Result<Option<Status>> {
        let is_wanted = self.options.status && stage.contender.is_sluice();
        is_wanted.then(|| Status::read(&stage.server)).transpose()
    }

    pub fn print_status(
        &self,
        case: Case,
        stage: &Stage<'_>,
        before: Option<&Status>,
    ) -> Result<()> {
        if let Some(before) = before {
            let changes = before.changes(&stage.server)?;
            self.print(format!("{case} under {}: {changes}", stage.contender));
        }
        Ok(())
    }

    fn server_for(&self, setup: Setup, contender: Contender) -> ServerBuilder {
        let mut server = roomy_server(self.kind)
            .pin_to_cpus(&self.cpus)
            .own_session();
        if contender == Contender::Vendor {
            server = server.option("thread-pool-size", GROUPS);
        }
        if matches!(setup, Setup::Only(Case::Dump | Case::Semisync)) {
            server = self
                .replication()
                .primary_options()
                .into_iter()
                .fold(server, ServerBuilder::arg);
        }
        // Loose, because not every contender has these variables.
        match setup {
            Setup::Stock => server.tls(),
            Setup::OneGroup => server.option("loose-thread-pool-size", 1),
            Setup::Only(Case::Ceiling) => server.option("loose-thread-pool-max-threads", 20),
            Setup::Only(Case::Dump) => server.option("loose-thread-pool-size", Dumps::GROUPS),
            Setup::Only(_) => server,
        }
    }
}

/// Spares the first turn what the later ones would not pay.
fn warm_caches(endpoint: &Endpoint) -> Result<()> {
    // Building the index may have left pages outside the buffer pool.
    Client::connect(endpoint)?.execute("SELECT SUM(LENGTH(c)) FROM sbtest1")?;
    // Each statement that runs at once needs an entry in the table cache. Amid a flood, making
    // them forms a convoy on a mutex that lasts for seconds.
    let mut clients = Client::connect_many(endpoint, 256)?;
    for client in &mut clients {
        client.execute("HANDLER sbtest1 OPEN")?;
    }
    for mut client in clients {
        client.execute("HANDLER sbtest1 CLOSE")?;
        client.quit()?;
    }
    Ok(())
}

impl Stage<'_> {
    /// A script of one 40 ms scan. Ask while the server is idle.
    pub fn scan(&self) -> Result<Script> {
        if let Some(scan) = self.scan.get() {
            return Ok(Script::fixed(&[scan]));
        }
        let scan = Table::calibrate_scan(&mut Client::connect(&self.endpoint)?, SCAN_TIME)?;
        Ok(Script::fixed(&[self.scan.get_or_init(|| scan)]))
    }

    /// For clients whose statements are meant to take long.
    pub fn patient_endpoint(&self) -> Endpoint {
        self.endpoint.with_timeout(Duration::from_secs(120))
    }
}
