//! A fresh server for each case and contender, since a stalled pool may never recover.

use std::{cell::OnceCell, time::Duration};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sluice_clients::{
    Client, Endpoint, Replication, Script, Table,
    trouble::{Dumps, SCAN_TIME, TABLE},
};
use sluice_harness::{Server, ServerBuilder, ServerKind, process::allowed_cpus, take_error_logs};

use super::{
    Case, Options,
    figures::{Figures, Reading},
};
use crate::bench::{
    contender::{Contender, endpoint, roomy_server},
    meters::wait_until_quiet,
};

/// The cases are sized for two CPUs with a group each.
pub const GROUPS: u32 = 2;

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
    pub server: Server,
    /// Reads time out when the benchmark's patience ends.
    pub endpoint: Endpoint,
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

    pub fn open(&self, case: Case, contender: Contender) -> Result<Stage<'_>> {
        let server = self
            .options
            .field
            .start(self.server_for(case, contender), contender)?;
        let note = format!(
            "{}: {case} under {contender}, pid {}",
            self.kind,
            server.pid()
        );
        if self.bar.is_hidden() {
            eprintln!("{note}");
        }
        self.bar.set_message(note);
        let endpoint = TABLE
            .create(&endpoint(&server))?
            .with_timeout(self.options.patience);
        wait_until_quiet(&server);
        Ok(Stage {
            contender,
            server,
            endpoint,
            scan: &self.scan,
        })
    }

    /// Runs a case under one contender after another.
    pub fn each_alone(
        &self,
        case: Case,
        figures: &mut Figures,
        measure: fn(&Stage<'_>) -> Result<Vec<Reading>>,
    ) -> Result<()> {
        for contender in self.options.field.contenders(self.kind) {
            // Only the log of the server that fails is of interest.
            take_error_logs();
            let readings = self.open(case, contender).and_then(|stage| measure(&stage));
            figures.add(
                case,
                contender,
                readings.with_context(|| format!("{case} under {contender}"))?,
            );
        }
        Ok(())
    }

    fn server_for(&self, case: Case, contender: Contender) -> ServerBuilder {
        let mut server = roomy_server(self.kind).pin_to_cpus(&self.cpus);
        if contender == Contender::Vendor {
            server = server.option("thread-pool-size", GROUPS);
        }
        if matches!(case, Case::Dump | Case::Semisync) {
            server = self
                .replication()
                .primary_options()
                .into_iter()
                .fold(server, ServerBuilder::arg);
        }
        // Loose, because not every contender has these variables.
        match case {
            Case::Ceiling => server.option("loose-thread-pool-max-threads", 20),
            Case::Dump => server.option("loose-thread-pool-size", Dumps::GROUPS),
            _ => server,
        }
    }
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
