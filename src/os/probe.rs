//! Reads one thread's CPU clock and run state from another.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::pool::{Nanos, Probe, SECOND};

pub struct ThreadProbe {
    clock: Option<libc::clockid_t>,
    /// Opened for each reading, so that thousands of workers do not use up descriptors.
    stat_file: Option<PathBuf>,
}

impl ThreadProbe {
    pub fn of_this_thread() -> Self {
        let mut clock = 0;
        // SAFETY: the calling thread is alive, and `clock` is writable.
        let error = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        // Unlike gettid, the link is right even if /proc belongs to another PID namespace.
        let task = std::fs::read_link("/proc/thread-self").ok();
        Self {
            clock: (error == 0).then_some(clock),
            stat_file: task.map(|task| Path::new("/proc").join(task).join("stat")),
        }
    }
}

impl Probe for ThreadProbe {
    fn cpu_time(&self) -> Nanos {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        if let Some(clock) = self.clock {
            // SAFETY: `time` is writable. For a thread that has exited, this fails and leaves it zero.
            unsafe { libc::clock_gettime(clock, &mut time) };
        }
        time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
    }

    fn sleeps(&self) -> u64 {
        // SAFETY: all zeros is a valid `rusage`, and it is writable. A failure leaves it so.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage.ru_nvcsw as u64
        }
    }

    fn is_runnable(&self) -> io::Result<bool> {
        let path = self.stat_file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        // "id (name) state ...": the name is at most 15 bytes and may hold a parenthesis.
        let mut start = [0; 64];
        let length = File::open(path)?.read(&mut start)?;
        let name_end = start[..length].iter().rposition(|&byte| byte == b')');
        let state = name_end.and_then(|end| start.get(end + 2));
        Ok(*state.ok_or(io::ErrorKind::InvalidData)? == b'R')
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::mpsc;

    #[test]
    fn tells_a_running_thread_from_a_blocked_one() {
        let own = ThreadProbe::of_this_thread();
        let before = own.cpu_time();
        assert!(own.is_runnable().unwrap());
        assert!(own.cpu_time() > before);

        let (send_probe, probe) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let sleeper = std::thread::Builder::new()
            .name("a) R (name".into())
            .spawn(move || {
                send_probe.send(ThreadProbe::of_this_thread()).unwrap();
                released.recv().unwrap_err();
            });
        let probe = probe.recv().unwrap();
        while probe.is_runnable().unwrap() {
            std::thread::yield_now();
        }
        drop(release);
        sleeper.unwrap().join().unwrap();
    }
}
