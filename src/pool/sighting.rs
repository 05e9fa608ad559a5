//! A worker in a request, as the monitor saw it under the group's lock.

use std::sync::Arc;

use super::Pool;
use super::crew::{Job, Member, Role, Worker};
use super::group::Group;
use super::host::Probe;

#[derive(Clone)]
pub struct Sighting {
    pub key: usize,
    pub role: Role,
    pub job: Job,
    worker: Arc<Worker>,
}

impl Sighting {
    pub fn of((key, member): (usize, &Member)) -> Option<Self> {
        Some(Self {
            key,
            role: member.role(),
            job: member.job.clone()?,
            worker: member.worker.clone(),
        })
    }

    pub fn probe(&self) -> &dyn Probe {
        &**self
            .worker
            .probe
            .get()
            .expect("a worker sets its probe before it takes a request")
    }

    pub fn is_current(&self, group: &Group) -> bool {
        group.inspect(|state| state.crew.is_still(self.key, self.job.serial, self.role))
    }

    /// Does nothing, and returns false, if the worker has moved on since.
    pub fn reclassify(&self, pool: &Arc<Pool>, group: &Arc<Group>, role: Role) -> bool {
        group.change(pool, |state| {
            let is_current = state.crew.is_still(self.key, self.job.serial, self.role);
            if is_current {
                state.crew.reclassify(self.key, role);
                if role == Role::Long && !self.job.is_long {
                    pool.gauges.spills.note_spill(pool.system.now());
                    pool.gauges.suspects.note_long();
                }
            }
            is_current
        })
    }
}
