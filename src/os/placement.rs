//! Where and how urgently the kernel runs a thread: its CPUs and its nice value.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, getpid, getpriority_process, setpriority_process};
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

#[derive(Clone, PartialEq, Eq)]
pub struct Placement {
    cpus: CpuSet,
    nice: i32,
}

impl Placement {
    pub fn of(thread: Pid) -> io::Result<Self> {
        Ok(Self {
            cpus: sched_getaffinity(Some(thread))?,
            nice: getpriority_process(Some(thread))?,
        })
    }

    /// The main thread's, which follows an operator's `taskset` and `renice`.
    pub fn usual() -> io::Result<Self> {
        Self::of(getpid())
    }

    /// Bit `n % 64` of word `n / 64` stands for CPU `n`.
    pub fn from_parts(words: &[u64], nice: i32) -> Self {
        let mut cpus = CpuSet::new();
        (0..CpuSet::MAX_CPU.min(64 * words.len()))
            .filter(|cpu| words[cpu / 64] >> (cpu % 64) & 1 == 1)
            .for_each(|cpu| cpus.set(cpu));
        Self { cpus, nice }
    }

    pub fn to_parts<const WORDS: usize>(&self) -> ([u64; WORDS], i32) {
        let mut words = [0; WORDS];
        (0..CpuSet::MAX_CPU.min(64 * WORDS))
            .filter(|&cpu| self.cpus.is_set(cpu))
            .for_each(|cpu| words[cpu / 64] |= 1 << (cpu % 64));
        (words, self.nice)
    }

    pub fn apply_to(&self, thread: Pid) -> io::Result<()> {
        let moved = sched_setaffinity(Some(thread), &self.cpus);
        setpriority_process(Some(thread), self.nice)?;
        Ok(moved?)
    }
}

/// A thread that sleeps until this is dropped. It exists to be given a placement.
pub struct StandIn {
    pub id: Pid,
    _keep_alive: mpsc::Sender<()>,
}

impl StandIn {
    const STACK: usize = 256 * 1024;

    /// If it lasts for `lifetime`, the thread runs `last_act` and ends.
    pub fn start(lifetime: Duration, last_act: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let (send_id, id) = mpsc::channel();
        let (_keep_alive, dropped) = mpsc::channel();
        std::thread::Builder::new()
            .name("sluice-stand-in".into())
            .stack_size(Self::STACK)
            .spawn(move || {
                let _ = send_id.send(gettid());
                if dropped.recv_timeout(lifetime) == Err(RecvTimeoutError::Timeout) {
                    last_act();
                }
            })?;
        let id = id.recv().map_err(io::Error::other)?;
        Ok(Self { id, _keep_alive })
    }
}
