//! Starts servers on the files and rows of each format. Those are frozen: add a directory instead.

use std::{
    fs::{self, File},
    io::Write,
};

use anyhow::Result;
use sluice_harness::{Server, ServerKind};

use super::fixture;
use crate::support::pooled_client;

const FORMATS: &[&str] = &["format-1"];

fn read(format: &str, file: &str) -> Result<String> {
    Ok(fs::read_to_string(fixture(format).join(file))?)
}

/// `mysqld-auto.cnf` is what SET PERSIST wrote for the values of `every-option.cnf`.
pub fn rows_and_persisted_values_load_whole(kind: ServerKind) -> Result<()> {
    // MySQL 8.0.28 has an older file, and refused the release that stored this one.
    let reads_persisted = !kind.is_mariadb() && kind != ServerKind::MySql8028;
    for format in FORMATS {
        let mut server = Server::builder(kind).start()?;
        for insert in read(format, "rows.sql")?.lines() {
            server.execute(insert)?;
        }
        server.execute("CREATE TABLE t (id INT PRIMARY KEY) ENGINE=InnoDB")?;
        server.execute("INSERT INTO t VALUES (2), (3), (7)")?;
        server.stop()?;
        if reads_persisted {
            let persisted = server.dir().join("data/mysqld-auto.cnf");
            fs::write(persisted, read(format, "mysqld-auto.cnf")?)?;
        }
        server.start_again()?;

        let mut client = pooled_client(&server)?;
        for (call, answer) in [
            ("parallel_count('test.t')", 3),
            ("parallel_sum('test.t', 'id')", 12),
            ("parallel_min('test.t', 'id')", 2),
            ("parallel_max('test.t', 'id')", 7),
        ] {
            assert_eq!(client.number(&format!("SELECT {call}"))?, answer, "{call}");
        }
        if reads_persisted {
            expect_in_force(&server, &read(format, "every-option.cnf")?)?;
        }
        server.shutdown()?;
    }
    Ok(())
}

pub fn option_files_load_whole(kind: ServerKind) -> Result<()> {
    let mut server = Server::builder(kind).start()?;
    let path = server.dir().join("my.cnf");
    let own_options = fs::read_to_string(&path)?;
    for format in FORMATS {
        let sample = read(format, "sluice.cnf")?;
        let sample = sample
            .replace("\n#plugin", "\nplugin")
            .replace("\n#loose", "\nloose");
        for options in [sample, read(format, "every-option.cnf")?] {
            write!(File::create(&path)?, "{own_options}{options}")?;
            server.restart()?;
            pooled_client(&server)?;
            expect_in_force(&server, &options)?;
        }
    }
    server.shutdown()
}

fn expect_in_force(server: &Server, options: &str) -> Result<()> {
    let lines = options
        .lines()
        .map(|line| line.trim_start_matches("loose-"));
    let ours = lines.filter(|line| line.starts_with("thread-pool-"));
    let ours: Vec<_> = ours.filter_map(|line| line.split_once(" = ")).collect();
    assert!(!ours.is_empty());
    for (option, value) in ours {
        let name = option.replace('-', "_");
        let (_, shown): (String, String) =
            server.value(&format!("SHOW GLOBAL VARIABLES LIKE '{name}'"))?;
        assert_eq!(shown, value, "{name}");
    }
    let log = server.error_log();
    // conda-forge's 8.0.28 does not find its translations.
    let is_error = |line: &str| line.contains("[ERROR]") && !line.contains("errmsg.sys");
    assert!(
        !log.contains("unknown variable") && !log.lines().any(is_error),
        "{log}"
    );
    Ok(())
}
