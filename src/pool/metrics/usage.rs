//! Who uses the pool: the groups' ledgers added up, with the requests that are in progress.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::pool::host::{Names, Task};
use crate::pool::runtime::{Label, Phase, Rows, Runtime, Tally};
use crate::pool::sched::{Capped, Work};
use crate::pool::time::Nanos;
use crate::shape::{ShapeId, User};

/// A shape's or a user's.
#[derive(Default)]
pub struct UsageView {
    /// The shape's id, or the hash of the user's name.
    pub key: u64,
    pub names: Arc<Names>,
    pub text: String,
    /// With the time of the requests in progress.
    pub tally: Tally,
    pub running: usize,
    pub waiting: usize,
    pub limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Capped,
    Queued,
    Running,
}

pub struct RequestView {
    /// The server's id.
    pub connection: u64,
    pub user: User,
    pub names: Arc<Names>,
    /// `None` unless it is a statement that could be read.
    pub shape: Option<ShapeId>,
    pub progress: Progress,
    pub waited: Nanos,
    pub cpu: Nanos,
}

/// In the order of their connections' ids.
pub fn requests(runtime: &Runtime) -> Vec<RequestView> {
    let (mut jobs, now) = (Vec::new(), runtime.system.now());
    for group in runtime.groups() {
        group.inspect(|state| {
            let workers = state.scheduler.workers().iter();
            jobs.extend(workers.filter_map(|(key, it)| Some((it.job?, state.thread(key)?))));
        });
    }
    let so_far: FxHashMap<_, _> = (jobs.iter())
        .filter_map(|(job, thread)| {
            let cpu = job.cpu_used(thread.probe.get()?.cpu_time());
            Some((job.connection, (job.started_at, cpu)))
        })
        .collect();
    let connections = runtime.registry.all();
    let views = connections.iter().filter_map(|connection| {
        let state = connection.lock();
        let work = state.work.filter(|&work| work != Work::Continuation)?;
        let (progress, (until, cpu)) = match state.phase {
            _ if state.is_capped => (Progress::Capped, (now, 0)),
            Phase::Queued(Task::Request) => (Progress::Queued, (now, 0)),
            _ => (Progress::Running, *so_far.get(&connection.number)?),
        };
        (state.is_statement || work == Work::Unreadable).then(|| RequestView {
            connection: connection.view.id(),
            user: state.account.user(),
            names: state.names.clone(),
            shape: work.shape(),
            progress,
            waited: until.saturating_sub(state.since),
            cpu,
        })
    });
    let mut views: Vec<_> = views.collect();
    views.sort_unstable_by_key(|view| view.connection);
    views
}

pub fn shapes(runtime: &Runtime) -> Vec<UsageView> {
    let rows = runtime
        .groups()
        .map(|it| it.inspect(|state| copy(&state.ledger.shapes)));
    merge(
        runtime,
        rows.flatten(),
        |it| it.shape,
        |id| (id.0, Capped::Shape(id)),
    )
}

pub fn users(runtime: &Runtime) -> Vec<UsageView> {
    let rows = runtime
        .groups()
        .map(|it| it.inspect(|state| copy(&state.ledger.users)));
    merge(
        runtime,
        rows.flatten(),
        |it| Some(it.user),
        |it| (it.0, Capped::User(it)),
    )
}

fn copy<K: Copy>(rows: &Rows<K>) -> Vec<(K, Option<Arc<Label>>, Tally)> {
    let copies = rows
        .0
        .iter()
        .map(|(&key, row)| (key, row.label.clone(), row.tally));
    copies.collect()
}

/// In the order of their keys.
fn merge<K: Copy + Eq + Hash>(
    runtime: &Runtime,
    rows: impl Iterator<Item = (K, Option<Arc<Label>>, Tally)>,
    key_of: fn(&RequestView) -> Option<K>,
    describe: fn(K) -> (u64, Capped),
) -> Vec<UsageView> {
    let mut views = FxHashMap::<K, UsageView>::default();
    for (key, label, tally) in rows {
        let view = views.entry(key).or_default();
        view.tally += tally;
        if let Some(label) = label.filter(|_| view.text.is_empty()) {
            (view.names, view.text) = (label.names.clone(), label.text.clone());
        }
    }
    for request in requests(runtime) {
        let Some(key) = key_of(&request) else {
            continue;
        };
        let view = views.entry(key).or_default();
        view.tally.cpu += request.cpu;
        view.tally.queue_wait += request.waited;
        view.running += usize::from(request.progress == Progress::Running);
        view.waiting += usize::from(request.progress != Progress::Running);
        if view.text.is_empty() {
            view.names = request.names;
        }
    }
    let limits = runtime.capping.caps.lock().limits.clone();
    let views = views.into_iter().map(|(key, view)| {
        let (key, capped) = describe(key);
        let limit = limits.0.get(&capped).copied();
        UsageView { key, limit, ..view }
    });
    let mut views: Vec<_> = views.collect();
    views.sort_unstable_by_key(|view| view.key);
    views
}
