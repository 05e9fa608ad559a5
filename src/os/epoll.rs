//! A one-shot epoll set that another thread can interrupt.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;

use super::spin::Spinner;
use crate::pool::{Patience, Poller};

const BATCH: usize = 128;
/// No connection has this token: its table key would be beyond any `max_connections`.
const INTERRUPT: u64 = u64::MAX;
const AT_ONCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

pub struct Epoll {
    set: OwnedFd,
    interrupt: OwnedFd,
    spinner: Spinner,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        let set = epoll::create(CreateFlags::CLOEXEC)?;
        let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // Edge-triggered: each write is one event, and the counter never needs reading.
        epoll::add(
            &set,
            &interrupt,
            EventData::new_u64(INTERRUPT),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Self {
            set,
            interrupt,
            spinner: Spinner::default(),
        })
    }

    /// Returns whether there was an event, which may have been an interrupt.
    fn collect(
        &self,
        tokens: &mut Vec<u64>,
        most: usize,
        timeout: Option<&Timespec>,
    ) -> io::Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); BATCH];
        match epoll::wait(&self.set, &mut buffer[..most.min(BATCH)], timeout) {
            Ok((events, _)) => {
                let ready = events.iter().map(|event| event.data.u64());
                tokens.extend(ready.filter(|&token| token != INTERRUPT));
                Ok(!events.is_empty())
            }
            Err(Errno::INTR) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

fn borrow<'a>(socket: RawFd) -> BorrowedFd<'a> {
    // SAFETY: the pool passes a socket only from inside `Session::park`, which keeps it open.
    unsafe { BorrowedFd::borrow_raw(socket) }
}

impl Poller for Epoll {
    fn arm(&self, socket: RawFd, token: u64, is_member: bool) -> io::Result<()> {
        let data = EventData::new_u64(token);
        let flags = EventFlags::IN | EventFlags::RDHUP | EventFlags::ONESHOT;
        let add = || epoll::add(&self.set, borrow(socket), data, flags);
        let modify = || epoll::modify(&self.set, borrow(socket), data, flags);
        Ok(match if is_member { modify() } else { add() } {
            Err(Errno::NOENT) => add(),
            Err(Errno::EXIST) => modify(),
            result => result,
        }?)
    }

    fn remove(&self, socket: RawFd) {
        // If this fails the entry stays, disarmed, until the socket is closed.
        let _ = epoll::delete(&self.set, borrow(socket));
    }

    fn poll(&self, tokens: &mut Vec<u64>, most: usize, patience: Patience) -> io::Result<()> {
        let Patience::Block { spin } = patience else {
            return self.collect(tokens, most, Some(&AT_ONCE)).map(drop);
        };
        let mut result = Ok(false);
        let is_over = || {
            result = self.collect(tokens, most, Some(&AT_ONCE));
            !matches!(result, Ok(false))
        };
        if spin == 0 || !self.spinner.spin(Duration::from_nanos(spin), is_over) {
            result = self.collect(tokens, most, None);
        }
        result.map(drop)
    }

    fn interrupt(&self) {
        // This fails only if the counter is full, after 2^64 writes.
        let _ = rustix::io::write(&self.interrupt, &1_u64.to_ne_bytes());
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    fn poll(set: &Epoll, block: bool) -> Vec<u64> {
        let mut tokens = Vec::new();
        let patience = if block {
            Patience::Block { spin: 50_000 }
        } else {
            Patience::None
        };
        set.poll(&mut tokens, BATCH, patience).unwrap();
        tokens
    }

    #[test]
    fn unread_data_reports_once_for_each_arming() {
        let set = Epoll::new().unwrap();
        let (mut client, server) = UnixStream::pair().unwrap();
        set.arm(server.as_raw_fd(), 1, false).unwrap();
        assert_eq!(poll(&set, false), []);
        client.write_all(b"two commands").unwrap();
        assert_eq!(poll(&set, true), [1]);
        assert_eq!(poll(&set, false), []);
        set.arm(server.as_raw_fd(), 2, true).unwrap();
        assert_eq!(poll(&set, true), [2]);
    }

    #[test]
    fn each_interrupt_ends_a_later_poll() {
        let set = Epoll::new().unwrap();
        for _ in 0..3 {
            set.interrupt();
            assert_eq!(poll(&set, true), []);
        }
    }
}
