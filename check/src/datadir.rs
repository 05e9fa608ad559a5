//! A new data directory, in which `root` has no password.

use std::{
    fs::{self, File},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::program::{Program, run_to_end};

pub fn create(program: &Program, dir: &Path, patience: Duration) -> Result<()> {
    let mut command = program.command(dir)?;
    if program.is_mariadb() {
        // mariadb-install-db would choose a server program by itself.
        let script = dir.join("bootstrap.sql");
        fs::write(&script, mariadb_system_tables(&program.basedir)?)?;
        command.arg("--bootstrap").stdin(File::open(script)?);
    } else {
        command.arg("--initialize-insecure");
    }
    run_to_end(command, dir, patience).context("cannot create its system tables")
}

fn mariadb_system_tables(basedir: &Path) -> Result<Vec<u8>> {
    let stems = ["share/mariadb", "share/mysql", "share"]
        .into_iter()
        .flat_map(|dir| ["mariadb", "mysql"].map(|name| basedir.join(dir).join(name)));
    let script = |stem: &Path, part: &str| fs::read(format!("{}_{part}.sql", stem.display()));
    let found = stems.into_iter().find_map(|stem| {
        let parts = ["system_tables", "performance_tables", "system_tables_data"];
        let parts = parts.into_iter().map(|part| script(&stem, part).ok());
        parts.collect::<Option<Vec<_>>>()
    });
    let parts = found.with_context(|| {
        format!(
            "MariaDB's *_system_tables.sql is not under {}; name the directory that holds the \
             server's share/ with --basedir",
            basedir.join("share").display()
        )
    })?;
    Ok([
        b"CREATE DATABASE IF NOT EXISTS mysql;\nUSE mysql;\n".to_vec(),
        parts.concat(),
    ]
    .concat())
}
