//! The command-line options that choose servers.

use anyhow::Result;
use sluice_harness::{ServerKind, fetch};

#[derive(clap::Args)]
#[command(after_help = "SLUICE_MYSQLD=/path/to/mysqld uses that MySQL in place of a fetched one.")]
pub struct Selection {
    /// Use every server, not only MariaDB 10.11 and MySQL 8.4
    #[arg(long)]
    all_servers: bool,

    /// Use only this server, such as mariadb-11.8; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "all_servers")]
    server: Vec<ServerKind>,
}

impl Selection {
    pub fn is_default(&self) -> bool {
        !self.all_servers && self.server.is_empty()
    }

    pub fn servers(&self) -> Result<Vec<ServerKind>> {
        if self.all_servers {
            Ok(ServerKind::known().collect())
        } else if self.is_default() {
            fetch::default_servers()
        } else {
            Ok(self.server.clone())
        }
    }
}
