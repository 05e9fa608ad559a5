//! Child processes that never outlive this one.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{LazyLock, mpsc},
    thread,
};

use anyhow::{Context, Result, ensure};
use rustix::{
    process::{self, Resource, Signal},
    thread::{
        CapabilitySet, CpuSet, remove_capability_from_bounding_set, sched_getaffinity,
        sched_setaffinity,
    },
};

type SpawnRequest = (Command, mpsc::Sender<io::Result<Child>>);

/// The kernel sends the parent-death signal when the spawning *thread* ends, so all children come
/// from one thread that lasts as long as the process.
static SPAWNER: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
    let (requests, inbox) = mpsc::channel::<SpawnRequest>();
    thread::spawn(move || {
        for (mut command, reply) in inbox {
            let _ = reply.send(command.spawn());
        }
    });
    requests
});

/// Starts a child that the kernel kills when this process ends, for whatever reason.
pub fn spawn_tied(mut command: Command) -> Result<Child> {
    let program = command.get_program().to_owned();
    let tie = || {
        Ok(process::set_parent_process_death_signal(Some(
            Signal::KILL,
        ))?)
    };
    // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(tie) };
    let (reply, outcome) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner lives");
    outcome
        .recv()?
        .with_context(|| format!("cannot run {}", program.display()))
}

/// Runs a command to its end and returns its standard output. A failure carries all its output.
pub fn output_of(mut command: Command) -> Result<String> {
    let description = format!("{command:?}");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let output = spawn_tied(command)?.wait_with_output()?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{description} ended with {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout)
}

/// Makes `command` run on the given CPUs only.
pub fn pin(command: &mut Command, cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &set)?)) };
}

/// Makes `command` lead a new session, and with it a new process group.
pub fn start_session(command: &mut Command) {
    // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(process::setsid().map(drop)?)) };
}

/// Only root can give the capability up, and only root would have had it.
pub fn withhold_sys_nice(command: &mut Command) {
    let withhold = || {
        let _ = remove_capability_from_bounding_set(CapabilitySet::SYS_NICE);
        Ok(())
    };
    // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(withhold) };
}

/// The CPUs on which the calling thread may run.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&n| set.is_set(n)).collect())
}

/// Raises the limit on open files, which children inherit, to the hard limit. Returns it.
pub fn raise_descriptor_limit() -> Result<u64> {
    let mut limit = process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    process::setrlimit(Resource::Nofile, limit)?;
    Ok(limit.current.unwrap_or(u64::MAX))
}

/// The servers refuse to run as root unless told to, and warn about the option otherwise.
pub fn user_option() -> Option<&'static str> {
    process::geteuid().is_root().then_some("--user=root")
}
