//! What the other tests take for granted about the harness.

use std::path::Path;

use anyhow::Result;
use sluice_harness::{Server, ServerKind, mysql::prelude::Queryable};
use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![a_server_keeps_its_data_over_a_restart_and_leaves_nothing];

fn a_server_keeps_its_data_over_a_restart_and_leaves_nothing(kind: ServerKind) -> Result<()> {
    let mut server = Server::builder(kind).tls().start()?;
    server.connect()?.query_drop("CREATE TABLE t SELECT 7 a")?;
    server.restart()?;
    let kept = server.connect_by_socket()?.query_first("SELECT a FROM t")?;
    assert_eq!(kept, Some(7));

    let (dir, pid) = (server.dir().to_owned(), server.pid());
    drop(server);
    assert!(!dir.exists());
    assert!(!Path::new(&format!("/proc/{pid}")).exists());
    Ok(())
}
