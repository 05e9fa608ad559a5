//! The server's open files, as the kernel sees them.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result};
use rustix::process::{Pid, Resource, getrlimit, prlimit};

use super::Server;

impl Server {
    /// Lets the server open only `spare` more files, or with `None` as many as it ever could.
    pub fn limit_descriptors(&self, spare: Option<usize>) -> Result<()> {
        let open = self.descriptors()?;
        let mut free = (0..).filter(|number| !open.contains_key(number));
        let pid = Pid::from_child(&self.process);
        // A server may have lowered its hard limit, and only root could raise that.
        let limits = fs::read_to_string(format!("/proc/{}/limits", self.pid()))?;
        let line = limits.lines().find(|it| it.starts_with("Max open files"));
        let hard = line.and_then(|line| line.split_whitespace().nth(4)?.parse().ok());
        let mut limit = getrlimit(Resource::Nofile);
        limit.maximum = Some(hard.context("no limit on open files")?);
        limit.current = spare.map_or(limit.maximum, |spare| free.nth(spare));
        prlimit(Some(pid), Resource::Nofile, limit)?;
        Ok(())
    }

    /// The descriptors of the pool's epoll sets, known by the token of their wake-up event.
    pub fn epoll_sets(&self) -> Result<Vec<u64>> {
        let is_ours = |number: &u64| {
            fs::read_to_string(format!("/proc/{}/fdinfo/{number}", self.pid()))
                .is_ok_and(|info| info.contains("data: ffffffffffffffff"))
        };
        Ok(self.descriptors()?.into_keys().filter(is_ours).collect())
    }

    /// Whether every TCP port that the server listens on is bound to 127.0.0.1.
    pub fn listens_on_loopback_only(&self) -> Result<bool> {
        const LISTENING: &str = "0A";
        let own: Vec<_> = self.descriptors()?.into_values().collect();
        let tables = fs::read_to_string("/proc/net/tcp")?
            + &fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
        let mut listeners = (tables.lines())
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .filter(|row| row[3] == LISTENING && own.contains(&format!("socket:[{}]", row[9])))
            .peekable();
        Ok(listeners.peek().is_some() && listeners.all(|row| row[1].starts_with("0100007F:")))
    }

    /// With what each refers to.
    fn descriptors(&self) -> Result<BTreeMap<u64, String>> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid()))?.flatten();
        let described = entries.filter_map(|entry| {
            let target = fs::read_link(entry.path()).ok()?.display().to_string();
            Some((entry.file_name().to_str()?.parse().ok()?, target))
        });
        Ok(described.collect())
    }
}
