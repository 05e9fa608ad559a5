//! Clients that connect for each statement, as scripts behind a web server do.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use mysql_common::constants::Command;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use super::alarm::TIMER;
use super::thinkers::Thinkers;
use super::turn::TICK;
use super::{Background, Control, Report};
use crate::wire::{Channel, answer_greeting, frame, is_accepted};
use crate::{Endpoint, Reply, ServerError, Transport};

/// How long a client that got an error stays away.
const BACK_OFF: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Awaiting {
    Greeting,
    Acceptance,
    Reply,
}

/// Each connects without TLS or compression, runs one statement, says goodbye, and connects again
/// without waiting for the server to hang up. One thread drives them all.
pub struct Visitors {
    endpoint: Endpoint,
    query: Vec<u8>,
    poller: OwnedFd,
    visits: Vec<Option<(Channel, Awaiting)>>,
    away: Thinkers<usize>,
    report: Report,
}

impl Visitors {
    /// A visit counts as a script, and a refused login as an error. Stopping them hangs up.
    pub fn spawn(endpoint: &Endpoint, clients: usize, sql: &str) -> Result<Background> {
        let poller = epoll::create(CreateFlags::CLOEXEC)?;
        let mut away = Thinkers::new(&poller)?;
        (0..clients).for_each(|index| away.add(Instant::now(), index));
        let visitors = Self {
            endpoint: endpoint.clone(),
            query: frame(0, &[&[Command::COM_QUERY as u8], sql.as_bytes()].concat()),
            poller,
            visits: (0..clients).map(|_| None).collect(),
            away,
            report: Report::default(),
        };
        Ok(Background::spawn(|control| visitors.run(control)))
    }

    fn run(mut self, control: &Control) -> Result<Report> {
        let start = Instant::now();
        let mut events = Vec::with_capacity(256);
        while !control.stopped.load(Relaxed) && !control.abandoned.load(Relaxed) {
            while let Some(index) = self.away.take_due()? {
                let channel = Channel::open(&self.endpoint)?;
                let token = EventData::new_u64(index as u64);
                epoll::add(&self.poller, &channel.socket, token, EventFlags::IN)?;
                self.visits[index] = Some((channel, Awaiting::Greeting));
            }
            match epoll::wait(&self.poller, spare_capacity(&mut events), Some(&TICK)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            for event in events.drain(..).filter(|event| event.data.u64() != TIMER) {
                let index = event.data.u64() as usize;
                if let Err(error) = self.advance(index) {
                    let code = error.downcast::<ServerError>()?.code;
                    *self.report.errors.entry(code).or_default() += 1;
                    self.away.add(Instant::now() + BACK_OFF, index);
                }
            }
            control.scripts.store(self.report.scripts, Relaxed);
        }
        self.report.elapsed = start.elapsed();
        Ok(self.report)
    }

    /// The reads block, which is harmless as long as the server sends each reply in one write.
    fn advance(&mut self, index: usize) -> Result<()> {
        let (mut channel, awaiting) = self.visits[index]
            .take()
            .expect("a closed socket leaves the poller");
        let next = match awaiting {
            Awaiting::Greeting => {
                answer_greeting(&mut channel, &self.endpoint, Transport::Plain)?;
                Awaiting::Acceptance
            }
            Awaiting::Acceptance if !is_accepted(&mut channel)? => Awaiting::Acceptance,
            Awaiting::Acceptance => {
                channel.write(&self.query)?;
                Awaiting::Reply
            }
            Awaiting::Reply => {
                Reply::read(&mut channel)?.rows()?;
                channel.write(&frame(0, &[Command::COM_QUIT as u8]))?;
                self.report.scripts += 1;
                self.away.add(Instant::now(), index);
                return Ok(());
            }
        };
        self.visits[index] = Some((channel, next));
        Ok(())
    }
}
