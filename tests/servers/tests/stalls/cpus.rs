//! The default number of groups follows the CPUs that the server may use.

use std::{fs, path::PathBuf, process, thread::available_parallelism};

use anyhow::{Context, Result, ensure};
use sluice_harness::{Load, Server, ServerKind, process::allowed_cpus};
use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![groups_follow_the_cpu_affinity, groups_follow_a_cpu_quota];

fn groups_follow_the_cpu_affinity(kind: ServerKind) -> Result<()> {
    let cpus = allowed_cpus()?;
    // This also takes account of any quota that the tests themselves run under.
    for count in 1..=available_parallelism()?.get().min(2) {
        let server = Server::builder(kind)
            .load(Load::AtStartup)
            .pin_to_cpus(&cpus[..count])
            .start()?;
        assert_eq!(server.status("Threadpool_groups")?, count as u64);
    }
    Ok(())
}

fn groups_follow_a_cpu_quota(kind: ServerKind) -> Result<()> {
    let quota = match OneCpuQuota::create(kind) {
        Ok(quota) => quota,
        Err(reason) => {
            eprintln!("\nSKIPPED {kind}::cpus::groups_follow_a_cpu_quota: {reason:#}");
            return Ok(());
        }
    };
    let server = Server::builder(kind).start()?;
    quota.confine(&server)?;
    server.install_plugin()?;
    assert_eq!(server.status("Threadpool_groups")?, 1);
    Ok(())
}

/// A new cgroup below this process's own. It can be removed only after its server has ended.
struct OneCpuQuota(PathBuf);

impl OneCpuQuota {
    fn create(kind: ServerKind) -> Result<Self> {
        ensure!(
            available_parallelism()?.get() > 1,
            "one CPU is all there is anyway"
        );
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let path_in = |controller: &str| {
            memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers
                    .split(',')
                    .any(|name| name == controller)
                    .then_some(path)
            })
        };
        let (parent, settings) = match path_in("cpu") {
            Some(version_1) => (
                format!("/sys/fs/cgroup/cpu{version_1}"),
                &[
                    ("cpu.cfs_period_us", "100000"),
                    ("cpu.cfs_quota_us", "100000"),
                ][..],
            ),
            None => (
                format!("/sys/fs/cgroup{}", path_in("").context("no cgroups")?),
                &[("cpu.max", "100000 100000")][..],
            ),
        };
        let dir = PathBuf::from(parent).join(format!("sluice-test-{}-{kind}", process::id()));
        fs::create_dir(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let quota = Self(dir);
        for (file, value) in settings {
            let file = quota.0.join(file);
            ensure!(file.exists(), "{} is missing", file.display());
            fs::write(&file, value).with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(quota)
    }

    fn confine(&self, server: &Server) -> Result<()> {
        Ok(fs::write(
            self.0.join("cgroup.procs"),
            server.pid().to_string(),
        )?)
    }
}

impl Drop for OneCpuQuota {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}
