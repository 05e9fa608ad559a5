//! `cargo xtask clients`: runs real clients under a backlog, with and without the plugin, and
//! lists what differs.

mod backlog;
mod comparison;
mod drivers;
mod lint;
mod program;
mod pymysql;
mod runtimes;
mod server_test;

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use sluice_harness::{Server, ServerKind, plugin_library, take_error_logs};

use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,

    /// Run only this client; may be repeated
    #[arg(long, value_name = "NAME")]
    client: Vec<ClientName>,

    /// Also list the cases that fail with and without the plugin
    #[arg(long)]
    verbose: bool,

    /// Only lint and type-check the Java, JavaScript and PHP sources
    #[arg(long, conflicts_with = "client")]
    lint: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClientName {
    ServerTest,
    Pymysql,
    Jdbc,
    Mysql2,
    Mysqli,
}

impl ClientName {
    fn fetch(self, kind: ServerKind) -> Result<Box<dyn Suite>> {
        Ok(match self {
            Self::ServerTest => Box::new(server_test::ServerTest::fetch(kind)?),
            Self::Pymysql => Box::new(pymysql::PyMySql::fetch()?),
            Self::Jdbc => Box::new(drivers::jdbc()?),
            Self::Mysql2 => Box::new(drivers::mysql2()?),
            Self::Mysqli => Box::new(drivers::mysqli()?),
        })
    }

    fn label(self) -> String {
        let value = self.to_possible_value().expect("no variant is hidden");
        value.get_name().to_owned()
    }
}

/// A client with cases of its own.
trait Suite {
    /// Runs the named cases, or all, against `server` alone. It may run more than it is asked to.
    fn run(&self, server: &Server, only: Option<&[String]>) -> Result<Outcomes>;
}

type Outcomes = BTreeMap<String, Outcome>;

struct Outcome {
    passed: bool,
    /// What must be the same with and without the plugin.
    verdict: String,
    /// For the reader only.
    detail: String,
}

pub fn run(options: &Options) -> Result<()> {
    if options.lint {
        return lint::run();
    }
    plugin_library()?;
    let mut servers = options.selection.servers()?;
    servers.retain(|kind| ServerKind::ALL.contains(kind));
    ensure!(!servers.is_empty(), "the plugin refuses the chosen server");

    let (mut summary, mut failures) = (Vec::new(), 0);
    let clients = if options.client.is_empty() {
        if let Err(cause) = lint::run() {
            summary.push(format!("LINT FAILED: {cause:#}"));
            failures += 1;
        }
        ClientName::value_variants()
    } else {
        &options.client
    };
    for kind in servers {
        for &client in clients {
            let title = format!("{kind:14} {:12}", client.label());
            eprintln!("==> {title}");
            let started = Instant::now();
            let suite = client.fetch(kind);
            let comparison = suite.and_then(|suite| comparison::compare(&*suite, kind));
            let logs = take_error_logs();
            match comparison {
                Ok(comparison) => {
                    comparison.print_cases(options.verbose);
                    failures += usize::from(!comparison.passes());
                    let seconds = started.elapsed().as_secs();
                    summary.push(format!("{title} {comparison}; {seconds} s"));
                }
                Err(cause) => {
                    eprintln!("{logs}{cause:#}");
                    summary.push(format!("{title} NOT COMPARED: {cause:#}"));
                    failures += 1;
                }
            }
        }
    }
    println!("\n{}", summary.join("\n"));
    ensure!(
        failures == 0,
        "{failures} of these differ, or prove nothing"
    );
    Ok(())
}
