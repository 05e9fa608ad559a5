//! What the server holds when its clients have gone, and whether that grows.

use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use sluice_harness::{Server, wait_until};

/// Fewer rounds cannot tell a leak from warming up.
const FEWEST_TO_JUDGE: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    threads: u64,
    thread_records: u64,
    descriptors: u64,
    sockets: u64,
    resident_kb: u64,
    pool_heap_kb: u64,
}

impl Usage {
    /// Waits until the pool has no connection, and only its monitor, its census and a thread for each group.
    pub fn at_rest(server: &Server) -> Result<Self> {
        server.wait_for_status("Threadpool_connections", 0)?;
        // The harness keeps a connection to the admin port, which only MySQL counts.
        server.wait_for_status("Threads_connected", (!server.kind().is_mariadb()).into())?;
        for gauge in [
            "queued_high",
            "queued_low",
            "queued_long",
            "active_threads",
            "waiting_threads",
            "long_threads",
        ] {
            server.wait_for_status(&format!("Threadpool_{gauge}"), 0)?;
        }
        wait_until("the pool's spare threads have exited", || {
            let groups = server.status("Threadpool_groups")?;
            Ok(server.thread_count_named("sluice")? as u64 <= groups + 2)
        })?;
        let status = fs::read_to_string(format!("/proc/{}/status", server.pid()))?;
        let mut words = status.split_whitespace().skip_while(|&it| it != "RssAnon:");
        let resident_kb: u64 = words.nth(1).context("no RssAnon in /proc")?.parse()?;
        // It takes 60 MB for good when its thread records first pass 256, so those are counted instead.
        let instruments_kb = server.value(
            "SELECT COALESCE(SUM(current_number_of_bytes_used), 0) DIV 1024 \
             FROM performance_schema.memory_summary_global_by_event_name \
             WHERE event_name LIKE 'memory/performance_schema/%'",
        )?;
        Ok(Self {
            threads: server.thread_count()? as u64,
            thread_records: server.value("SELECT COUNT(*) FROM performance_schema.threads")?,
            descriptors: descriptors(server, "")?,
            sockets: descriptors(server, "socket:")?,
            resident_kb: resident_kb.saturating_sub(instruments_kb),
            pool_heap_kb: server.status("Threadpool_memory_used")? / 1024,
        })
    }

    pub fn wait_for_sockets_of(&self, start: &Self, server: &Server) -> Result<()> {
        let (before, after) = (start.sockets, self.sockets);
        wait_until(&format!("{after} sockets fall to {before}"), || {
            Ok(descriptors(server, "socket:")? <= before)
        })
    }
}

fn descriptors(server: &Server, kind: &str) -> Result<u64> {
    let all = fs::read_dir(format!("/proc/{}/fd", server.pid()))?.flatten();
    let targets = all.filter_map(|entry| fs::read_link(entry.path()).ok());
    let of_kind = targets.filter(|target| target.to_string_lossy().starts_with(kind));
    Ok(of_kind.count() as u64)
}

struct Measure {
    name: &'static str,
    read: fn(&Usage) -> u64,
    /// The growth that is still level, given the earlier value.
    slack: fn(u64) -> u64,
}

/// The server's own background threads come and go, and its allocator keeps some of what is freed.
#[rustfmt::skip]
const MEASURES: [Measure; 5] = [
    Measure { name: "threads", read: |it| it.threads, slack: |_| 4 },
    Measure { name: "thread records", read: |it| it.thread_records, slack: |_| 4 },
    Measure { name: "descriptors", read: |it| it.descriptors, slack: |_| 2 },
    Measure { name: "kB resident", read: |it| it.resident_kb, slack: |before| before / 10 },
    Measure { name: "kB of the pool's heap", read: |it| it.pool_heap_kb, slack: |_| 64 },
];

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |measure: Measure| format!("{} {}", (measure.read)(self), measure.name);
        f.write_str(&MEASURES.map(show).join(", "))
    }
}

/// Compares the median of the last quarter with that of the second; the first is for warming up.
pub fn judge(history: &[Usage]) -> Result<String> {
    if history.len() < FEWEST_TO_JUDGE {
        return Ok("too short to judge growth\n".into());
    }
    let quarter = history.len() / 4;
    let mut lines = String::new();
    for Measure { name, read, slack } in MEASURES {
        let median = |from: usize| {
            let mut values = Vec::from_iter(history[from..][..quarter].iter().map(read));
            *values.select_nth_unstable(quarter / 2).1
        };
        let (early, late) = (median(quarter), median(history.len() - quarter));
        ensure!(
            late <= early + slack(early),
            "{early} {name} grew to {late}"
        );
        lines += &format!("{late:9} {name} in the last quarter, {early} in the second\n");
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_level(descriptors: impl Fn(u64) -> u64) -> bool {
        let usage = |round| Usage {
            descriptors: descriptors(round),
            ..Usage::default()
        };
        judge(&Vec::from_iter((0..16).map(usage))).is_ok()
    }

    #[test]
    fn warming_up_and_a_spike_are_level_and_a_slow_leak_is_not() {
        assert!(is_level(|round| 10 * round.min(4)));
        assert!(is_level(|round| if round == 14 { 90 } else { 40 }));
        assert!(!is_level(|round| 40 + round / 2));
    }
}
