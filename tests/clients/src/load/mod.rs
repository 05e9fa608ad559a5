//! Drives thousands of connections from one thread, at one read and one write a statement.

mod alarm;
mod arrivals;
mod encoder;
mod fleet;
mod plan;
mod report;
mod scanner;
mod script;
mod thinkers;
mod turn;
mod visitors;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::wire::Channel;
use crate::{Client, Endpoint};
use encoder::Encoder;
pub use fleet::Fleet;
pub use plan::{Pace, Plan};
pub use report::{Latencies, Report};
pub use script::{Cue, Script, Statement};
use turn::Turn;
pub use visitors::Visitors;

/// Connections that stay open from turn to turn. Between turns none of them has a statement in
/// flight or a transaction open. After an error the load is of no further use.
pub struct Load {
    endpoint: Endpoint,
    poller: OwnedFd,
    channels: Vec<Channel>,
    /// What scripts are told that the first channel's index is.
    first_connection: usize,
    encoder: Encoder,
    random: Rng,
}

impl Load {
    pub fn connect(endpoint: &Endpoint, connections: usize) -> Result<Self> {
        allow_many_sockets()?;
        let mut load = Self {
            endpoint: endpoint.clone(),
            poller: epoll::create(CreateFlags::CLOEXEC)?,
            channels: Vec::new(),
            first_connection: 0,
            encoder: Encoder::default(),
            // Every load draws the same numbers, so that contenders get the same work.
            random: Rng::with_seed(1),
        };
        load.resize(connections)?;
        Ok(load)
    }

    /// Opens or closes connections until there are this many.
    pub fn resize(&mut self, connections: usize) -> Result<()> {
        self.channels.truncate(connections);
        while self.channels.len() < connections {
            let client = Client::connect(&self.endpoint)
                .with_context(|| format!("opening connection {}", self.channels.len() + 1))?;
            self.adopt(client)?;
        }
        Ok(())
    }

    /// Adds a connection that the caller has prepared, say with session variables.
    pub fn adopt(&mut self, client: Client) -> Result<()> {
        // The socket stays blocking: it is read only when epoll says so, and a statement always
        // fits in its empty send buffer.
        let channel = client.into_channel();
        let token = EventData::new_u64(self.channels.len() as u64);
        epoll::add(&self.poller, &channel.socket, token, EventFlags::IN)?;
        self.channels.push(channel);
        Ok(())
    }

    /// Prepares a statement on every connection, after which none may be added. Where a script
    /// writes this text, the load then executes it.
    pub fn prepare(&mut self, sql: &str) -> Result<()> {
        self.encoder.prepare(sql, &mut self.channels)
    }

    pub fn run(&mut self, script: &Script, plan: Plan) -> Result<Report> {
        self.run_metered(script, plan, &|| Duration::ZERO)
    }

    /// Also reads `meter` at both ends of the window, for [`Report::metered`].
    pub fn run_metered(
        &mut self,
        script: &Script,
        plan: Plan,
        meter: &dyn Fn() -> Duration,
    ) -> Result<Report> {
        Turn::new(self, script, plan, &Control::default(), meter)?.run()
    }

    /// Runs a closed loop on a thread of its own, until it is stopped or `limit` has passed.
    pub fn spawn(mut self, script: Script, limit: Duration) -> Background {
        Background::spawn(move |control| {
            Turn::new(&mut self, &script, Plan::closed(limit), control, &|| {
                Duration::ZERO
            })?
            .run()
        })
    }
}

#[derive(Default)]
struct Control {
    stopped: AtomicBool,
    abandoned: AtomicBool,
    scripts: AtomicU64,
}

/// A load that runs beside its owner. Dropping it hangs up without waiting for replies.
pub struct Background {
    control: Arc<Control>,
    thread: Option<JoinHandle<Result<Report>>>,
}

impl Background {
    fn spawn(run: impl FnOnce(&Control) -> Result<Report> + Send + 'static) -> Self {
        let control = Arc::new(Control::default());
        let shared = control.clone();
        Self {
            control,
            thread: Some(thread::spawn(move || run(&shared))),
        }
    }

    /// Scripts that have run to their end so far.
    pub fn scripts(&self) -> u64 {
        self.control.scripts.load(Relaxed)
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Closes the connections without waiting for replies. Only the report's figures for the
    /// whole turn are of use.
    pub fn hang_up(self) -> Result<Report> {
        self.control.abandoned.store(true, Relaxed);
        self.stop()
    }

    /// Sends nothing new, and waits for the replies that are outstanding.
    pub fn stop(mut self) -> Result<Report> {
        self.control.stopped.store(true, Relaxed);
        crate::joined(
            self.thread
                .take()
                .expect("only stop and drop take the thread")
                .join(),
        )
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.control.abandoned.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            // Nobody is left to tell that the load was cut short.
            let _ = thread.join();
        }
    }
}

/// Raises this process's limit on open files as far as it may go.
pub fn allow_many_sockets() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .context("raising the limit on open files")
}
