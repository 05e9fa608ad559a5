//! Data directories: initialised once for each server, then copied.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use crate::{
    Family, Scratch, ServerKind,
    fetch::{Installation, cached},
    process::{output_of, user_option},
};

/// MariaDB's installer makes the same account by itself.
const MYSQL_SETUP: &str = "\
CREATE USER root@'127.0.0.1';
GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;
CREATE DATABASE test;
";

/// A third of the default redo log, which is most of what each copy has to write.
pub(super) fn redo_log_option(kind: ServerKind) -> &'static str {
    use ServerKind::{EarlyMySql8026, MySql8028, OldMySql57};
    match kind {
        _ if kind.is_mariadb() => "innodb_log_file_size=32M",
        OldMySql57 | EarlyMySql8026 | MySql8028 => "innodb_log_file_size=16M",
        _ => "innodb_redo_log_capacity=32M",
    }
}

/// Fills `datadir` with an empty database `test`, an account `root` without a password, and a
/// self-signed certificate in `server-cert.pem` and `server-key.pem`.
pub(super) fn create(installation: &Installation, datadir: &Path) -> Result<()> {
    let family = installation.kind.family();
    let redo_log = format!("--{}", redo_log_option(installation.kind));
    let recipe = format!("{installation:?} {redo_log} {MYSQL_SETUP}");
    let name = format!("{}-data", installation.kind);
    let template = cached(&name, &recipe, |template| match family {
        Family::MariaDb => initialise_mariadb(installation, template, &redo_log),
        Family::MySql => initialise_mysql(installation, template, &redo_log),
    })?;
    let mut copy = Command::new("cp");
    copy.args(["--recursive", "--sparse=always"]);
    copy.arg(template).arg(datadir);
    output_of(copy).map(drop)
}

fn initialiser(program: &Path, installation: &Installation, datadir: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .arg("--no-defaults")
        .arg(format!("--basedir={}", installation.basedir.display()))
        .arg(format!("--datadir={}", datadir.display()));
    command
}

fn initialise_mariadb(installation: &Installation, datadir: &Path, redo_log: &str) -> Result<()> {
    let programs = installation.basedir.join("bin");
    let scratch = Scratch::new()?;
    let mut install = initialiser(&programs.join("mariadb-install-db"), installation, datadir);
    install
        .args(["--auth-root-authentication-method=normal", "--skip-test-db"])
        .args(["--force", "--skip-name-resolve", redo_log])
        .env("TMPDIR", scratch.path());
    output_of(install)?;
    fs::create_dir(datadir.join("test"))?;

    // OpenSSL 1.1 insists on this section.
    let settings = scratch.path().join("openssl.cnf");
    fs::write(&settings, "[req]\ndistinguished_name = req\n")?;
    let mut certify = Command::new(programs.join("openssl"));
    certify
        .current_dir(datadir)
        .env("OPENSSL_CONF", settings)
        .args(["req", "-x509", "-newkey", "rsa:2048", "-nodes"])
        .args(["-days", "3650", "-subj", "/CN=localhost"])
        .args(["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"])
        .args(["-keyout", "server-key.pem", "-out", "server-cert.pem"]);
    output_of(certify).map(drop)
}

fn initialise_mysql(installation: &Installation, datadir: &Path, redo_log: &str) -> Result<()> {
    let scratch = Scratch::new()?;
    let setup = scratch.path().join("setup.sql");
    fs::write(&setup, MYSQL_SETUP)?;
    let mut initialise = initialiser(&installation.mysqld, installation, datadir);
    initialise
        .args(["--initialize-insecure", "--secure-file-priv=NULL", redo_log])
        .arg(format!("--init-file={}", setup.display()))
        .args(user_option())
        .env("TMPDIR", scratch.path());
    output_of(initialise)?;
    // Each copy then makes a UUID of its own, which replication insists on.
    Ok(fs::remove_file(datadir.join("auto.cnf"))?)
}
