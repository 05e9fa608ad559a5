//! The event loop of one turn: warm up, measure, then let every connection come to rest.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

use super::alarm::TIMER;
use super::arrivals::Arrivals;
use super::scanner::{Ending, Scanner};
use super::thinkers::Thinkers;
use super::{Control, Cue, Load, Pace, Plan, Report, Script, Statement};

/// How often the clock and the stop flag are looked at when no reply arrives.
pub const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

/// Separate clients would answer their first replies while others are still starting.
const STARTS_BETWEEN_POLLS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    WarmUp,
    Window,
    Drain,
}

#[derive(Clone, Copy)]
enum Request {
    Step(usize),
    Rollback,
}

#[derive(Default)]
struct Seat {
    scanner: Scanner,
    /// The statement in flight, and since when it has been due.
    pending: Option<(Request, Instant)>,
    script_due: Option<Instant>,
    /// What the script said of the last statement sent.
    is_long: bool,
    think: Duration,
    script_is_long: bool,
}

pub struct Turn<'a> {
    load: &'a mut Load,
    script: &'a Script,
    plan: Plan,
    control: &'a Control,
    meter: &'a dyn Fn() -> Duration,
    seats: Vec<Seat>,
    idle: VecDeque<usize>,
    /// Connections, each with the step that it sends next.
    thinkers: Thinkers<(usize, usize)>,
    arrivals: Option<Arrivals>,
    phase: Phase,
    phase_start: Instant,
    phase_replies: usize,
    meter_start: Duration,
    report: Report,
    statement: Statement,
}

impl<'a> Turn<'a> {
    pub fn new(
        load: &'a mut Load,
        script: &'a Script,
        plan: Plan,
        control: &'a Control,
        meter: &'a dyn Fn() -> Duration,
    ) -> Result<Self> {
        let arrivals = match plan.pace {
            Pace::Closed => None,
            Pace::Open { scripts_per_second } => Some(Arrivals::new(
                scripts_per_second,
                &load.poller,
                load.random.fork(),
            )?),
        };
        Ok(Self {
            seats: load.channels.iter().map(|_| Seat::default()).collect(),
            idle: (0..load.channels.len()).collect(),
            thinkers: Thinkers::new(&load.poller)?,
            report: Report {
                by_connection: vec![Default::default(); load.channels.len()],
                ..Report::default()
            },
            load,
            script,
            plan,
            control,
            meter,
            arrivals,
            phase: Phase::WarmUp,
            phase_start: Instant::now(),
            phase_replies: 0,
            meter_start: Duration::ZERO,
            statement: Statement::default(),
        })
    }

    pub fn run(mut self) -> Result<Report> {
        let start = Instant::now();
        let mut last_reply = start;
        let mut events = Vec::with_capacity(256);
        let mut input = vec![0; 64 << 10];
        loop {
            self.wake_thinkers()?;
            let has_more_to_start = self.start_scripts()?;
            let now = Instant::now();
            if !has_more_to_start {
                self.advance_phase(now);
            }
            if self.phase == Phase::Drain {
                let unanswered = self.seats.len() - self.idle.len();
                if unanswered == 0 {
                    self.report.elapsed = now - start;
                    return Ok(self.report);
                }
                let patience = self.load.endpoint.timeout;
                let quiet = now - last_reply.max(self.phase_start);
                ensure!(
                    quiet < patience,
                    "{unanswered} statements had no answer in {patience:?}"
                );
            }
            if self.control.abandoned.load(Relaxed) {
                self.report.elapsed = now - start;
                return Ok(self.report);
            }
            let patience = if has_more_to_start {
                Timespec::default()
            } else {
                TICK
            };
            match epoll::wait(
                &self.load.poller,
                spare_capacity(&mut events),
                Some(&patience),
            ) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            for event in events.drain(..).filter(|event| event.data.u64() != TIMER) {
                let index = event.data.u64() as usize;
                let length = self.load.channels[index]
                    .read_ready(&mut input)
                    .context("reading a reply")?;
                if let Some(ending) = self.seats[index].scanner.feed(&input[..length]) {
                    last_reply = Instant::now();
                    self.on_reply(index, ending, last_reply)?;
                }
            }
        }
    }

    fn advance_phase(&mut self, now: Instant) {
        let connections = self.seats.len();
        if self.phase == Phase::WarmUp && self.phase_is_over(now, self.plan.warm_up, connections) {
            self.meter_start = (self.meter)();
            (self.phase, self.phase_start, self.phase_replies) = (Phase::Window, now, 0);
            return;
        }
        // A tenth more than a lap, so that the last connection in line is reached with room to spare.
        let lap = connections * self.script.steps() * 11 / 10;
        if self.phase == Phase::Window && self.phase_is_over(now, self.plan.window, lap) {
            self.report.metered = (self.meter)().saturating_sub(self.meter_start);
            self.report.window = now - self.phase_start;
            let pending = self.seats.iter().filter_map(|seat| seat.pending);
            self.report.starved = pending.filter(|&(_, due)| due < self.phase_start).count();
            // Arrivals that never found a free connection have waited too.
            while let Some(due) = self
                .arrivals
                .as_mut()
                .and_then(|arrivals| arrivals.take(now))
            {
                self.report.latencies.record(now - due);
            }
            (self.phase, self.phase_start) = (Phase::Drain, now);
        }
    }

    fn phase_is_over(&self, now: Instant, length: Duration, lap: usize) -> bool {
        let elapsed = now - self.phase_start;
        let stretches = self.arrivals.is_none() && self.plan.longest_window > self.plan.window;
        let short_of_a_lap =
            stretches && self.phase_replies < lap && elapsed < self.plan.longest_window;
        self.control.stopped.load(Relaxed) || (elapsed >= length && !short_of_a_lap)
    }

    /// Returns whether a closed loop has more connections to start.
    fn start_scripts(&mut self) -> Result<bool> {
        let most = match self.arrivals {
            None => STARTS_BETWEEN_POLLS,
            Some(_) => usize::MAX,
        };
        for _ in 0..most {
            let Some(&index) = self.idle.front().filter(|_| self.phase != Phase::Drain) else {
                return Ok(false);
            };
            let due = match &mut self.arrivals {
                None => Instant::now(),
                Some(arrivals) => match arrivals.take(Instant::now()) {
                    Some(due) => due,
                    None => return arrivals.wake_when_due().map(|()| false),
                },
            };
            self.idle.pop_front();
            self.send(index, Request::Step(0), due)?;
        }
        Ok(true)
    }

    fn on_reply(&mut self, index: usize, ending: Ending, now: Instant) -> Result<()> {
        let (request, due) = self.seats[index]
            .pending
            .take()
            .with_context(|| format!("the server sent {ending:?} unasked"))?;
        if let Request::Step(step) = request {
            self.count(ending, now - due, self.seats[index].is_long);
            let next = step + 1;
            let succeeded = ending == Ending::Success;
            let is_over = !succeeded || next == self.script.steps() || self.phase == Phase::Drain;
            if let Some(due) = self.seats[index].script_due.take_if(|_| is_over)
                && self.phase != Phase::WarmUp
                && !self.seats[index].script_is_long
            {
                self.report.script_latencies.record(now - due);
                let (total, count) = &mut self.report.by_connection[index];
                (*total, *count) = (*total + (now - due), *count + 1);
            }
            if succeeded && next == self.script.steps() {
                self.report.scripts += 1;
                self.control.scripts.store(self.report.scripts, Relaxed);
            } else if succeeded && self.phase != Phase::Drain {
                return self.think_then_send(index, next, now);
            } else if self.script.steps() > 1 {
                return self.send(index, Request::Rollback, now);
            }
        }
        if self.arrivals.is_none() && self.phase != Phase::Drain {
            return self.think_then_send(index, 0, now);
        }
        self.idle.push_back(index);
        Ok(())
    }

    fn count(&mut self, ending: Ending, latency: Duration, is_long: bool) {
        self.phase_replies += 1;
        if is_long {
            self.report.long_statements += u64::from(ending == Ending::Success);
        } else if self.phase != Phase::WarmUp {
            self.report.latencies.record(latency);
        }
        match ending {
            Ending::Success => self.report.statements += u64::from(self.phase == Phase::Window),
            Ending::Error(code) => *self.report.errors.entry(code).or_default() += 1,
        }
    }

    fn think_then_send(&mut self, index: usize, step: usize, now: Instant) -> Result<()> {
        match self.seats[index].think {
            Duration::ZERO => self.send(index, Request::Step(step), now),
            think => {
                self.thinkers.add(now + think, (index, step));
                Ok(())
            }
        }
    }

    fn wake_thinkers(&mut self) -> Result<()> {
        while let Some((index, step)) = self.thinkers.take_due()? {
            match (self.phase, step) {
                (Phase::Drain, 0) => self.idle.push_back(index),
                (Phase::Drain, _) => self.send(index, Request::Rollback, Instant::now())?,
                _ => self.send(index, Request::Step(step), Instant::now())?,
            }
        }
        Ok(())
    }

    fn send(&mut self, index: usize, request: Request, due: Instant) -> Result<()> {
        let seat = &mut self.seats[index];
        let statement = &mut self.statement;
        match request {
            Request::Step(step) => {
                seat.script_due.get_or_insert(due);
                let cue = Cue {
                    step,
                    connection: self.load.first_connection + index,
                    random: &mut self.load.random,
                };
                self.script.write(cue, statement)?;
                seat.script_is_long = statement.is_long || (step > 0 && seat.script_is_long);
            }
            Request::Rollback => {
                *statement = Statement {
                    sql: "ROLLBACK".into(),
                    ..Statement::default()
                }
            }
        }
        (seat.is_long, seat.think) = (statement.is_long, statement.think);
        seat.pending = Some((request, due));
        let packet = self.load.encoder.encode(statement, index)?;
        let channel = &mut self.load.channels[index];
        if channel.compressed {
            channel.write(&channel.pack(packet.to_vec())?)
        } else {
            channel.write(packet)
        }
        .context("sending a statement")
    }
}
