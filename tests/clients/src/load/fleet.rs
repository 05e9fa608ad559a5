//! One load spread over several threads, for a server that a single thread could not keep busy.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use super::{Load, Pace, Plan, Report, Script};
use crate::Endpoint;

pub struct Fleet(Vec<Load>);

impl Fleet {
    /// It has no connections yet.
    pub fn new(endpoint: &Endpoint, threads: usize) -> Result<Self> {
        let load = |index| {
            Ok(Load {
                random: Rng::with_seed(index as u64 + 1),
                ..Load::connect(endpoint, 0)?
            })
        };
        Ok(Self((0..threads).map(load).collect::<Result<_>>()?))
    }

    /// Opens or closes connections until there are this many in all.
    pub fn resize(&mut self, connections: usize) -> Result<()> {
        let (threads, mut first) = (self.0.len(), 0);
        for (index, load) in self.0.iter_mut().enumerate() {
            load.resize((connections + threads - 1 - index) / threads)?;
            load.first_connection = first;
            first += load.channels.len();
        }
        Ok(())
    }

    /// As [`Load::run_metered`]. The window is the first thread's.
    pub fn run_metered(
        &mut self,
        script: &Script,
        mut plan: Plan,
        meter: &dyn Fn() -> Duration,
    ) -> Result<Report> {
        let (first, others) = self.0.split_first_mut().expect("there is a thread");
        let others = others.iter_mut().filter(|load| !load.channels.is_empty());
        let others: Vec<_> = others.collect();
        if let Pace::Open { scripts_per_second } = &mut plan.pace {
            *scripts_per_second /= (others.len() + 1) as f64;
        }
        thread::scope(|scope| {
            let running: Vec<_> = (others.into_iter())
                .map(|load| scope.spawn(move || load.run(script, plan)))
                .collect();
            let mut report = first.run_metered(script, plan, meter)?;
            for thread in running {
                report.absorb(crate::joined(thread.join())?);
            }
            Ok(report)
        })
    }
}
