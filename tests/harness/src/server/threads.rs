//! The server's threads, as the kernel sees them.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    process::Pid,
    thread::{CapabilitySet, capabilities},
};

use super::Server;

impl Server {
    /// The number of threads in the server process.
    pub fn thread_count(&self) -> Result<usize> {
        Ok(self.threads_named("")?.len())
    }

    /// The number of threads whose name starts with `prefix`.
    pub fn thread_count_named(&self, prefix: &str) -> Result<usize> {
        Ok(self.threads_named(prefix)?.len())
    }

    /// The CPU time used so far by the living threads whose name starts with `prefix`.
    pub fn cpu_time_of_threads(&self, prefix: &str) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in self.threads_named(prefix)? {
            // The first field is in nanoseconds; `stat` counts only whole clock ticks.
            let schedstat = fs::read_to_string(thread.join("schedstat")).unwrap_or_default();
            if let Some(nanoseconds) = schedstat.split_whitespace().next() {
                total += Duration::from_nanos(nanoseconds.parse()?);
            }
        }
        Ok(total)
    }

    /// The CPUs and nice value, as in `0-3 nice 0`, of each thread whose name starts with `prefix`.
    pub fn placements(&self, prefix: &str) -> Result<Vec<String>> {
        let threads = self.threads_named(prefix)?;
        Ok(threads.iter().filter_map(|it| placement_at(it)).collect())
    }

    /// The same for one thread.
    pub fn placement(&self, thread: u64) -> Result<String> {
        let path = format!("/proc/{}/task/{thread}", self.pid());
        placement_at(path.as_ref()).with_context(|| format!("no thread {thread}"))
    }

    /// Whether the server has `CAP_SYS_NICE`, which root in a container usually lacks.
    pub fn may_raise_priorities(&self) -> Result<bool> {
        let held = capabilities(Some(Pid::from_child(&self.process)))?.effective;
        Ok(held.contains(CapabilitySet::SYS_NICE))
    }

    fn threads_named(&self, prefix: &str) -> Result<Vec<PathBuf>> {
        // A thread may end at any point of this walk.
        let is_named = |thread: &PathBuf| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.starts_with(prefix))
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid()))?.flatten();
        Ok(threads.map(|entry| entry.path()).filter(is_named).collect())
    }
}

fn placement_at(thread: &Path) -> Option<String> {
    let status = fs::read_to_string(thread.join("status")).ok()?;
    let cpus = (status.lines()).find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let stat = fs::read_to_string(thread.join("stat")).ok()?;
    let nice = stat.rsplit_once(')')?.1.split_whitespace().nth(16)?;
    Some(format!("{} nice {nice}", cpus.trim()))
}
