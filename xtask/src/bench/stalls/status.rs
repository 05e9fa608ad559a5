//! What a turn did to the plugin's status values.

use std::collections::BTreeMap;

use anyhow::Result;
use sluice_harness::Server;

pub struct Status(BTreeMap<String, i64>);

impl Status {
    pub fn read(server: &Server) -> Result<Self> {
        let rows: Vec<(String, String)> = server.rows("SHOW GLOBAL STATUS LIKE 'Threadpool%'")?;
        let numeric = |(name, value): (String, String)| Some((name, value.parse().ok()?));
        Ok(Self(rows.into_iter().filter_map(numeric).collect()))
    }

    /// The values that differ now, as in `steals +12, threads -1`.
    pub fn changes(&self, server: &Server) -> Result<String> {
        let change = |(name, now): (String, i64)| {
            let change = now - self.0.get(&name).unwrap_or(&0);
            (change != 0).then(|| format!("{} {change:+}", name.trim_start_matches("Threadpool_")))
        };
        let changes: Vec<_> = Self::read(server)?
            .0
            .into_iter()
            .filter_map(change)
            .collect();
        Ok(changes.join(", "))
    }
}
