//! Every status variable, once. Both servers' declarations follow from `ALL`.

use std::ffi::CStr;

use crate::os;
use crate::pool::{Counter, Lane, Pool, Role};

pub enum Reading {
    Number(u64),
    Text(&'static CStr),
}

pub struct Status {
    pub name: &'static CStr,
    pub read: fn(&Pool) -> Reading,
}

const fn status(name: &'static CStr, read: fn(&Pool) -> Reading) -> Status {
    Status { name, read }
}

fn gauge(value: usize) -> Reading {
    Reading::Number(value as u64)
}

fn workers(pool: &Pool, roles: &[Role]) -> Reading {
    let census = pool.census();
    gauge(roles.iter().map(|&role| census.of(role)).sum())
}

fn queued(pool: &Pool, lanes: &[Lane]) -> Reading {
    gauge(lanes.iter().map(|&lane| pool.queued(lane)).sum())
}

fn count(pool: &Pool, counter: Counter) -> Reading {
    Reading::Number(pool.count(counter))
}

#[rustfmt::skip]
pub const ALL: &[Status] = &[
    status(c"Threadpool_serving", |pool| Reading::Text(if pool.is_serving() { c"ON" } else { c"OFF" })),
    status(c"Threadpool_groups", |pool| gauge(pool.config().groups)),
    status(c"Threadpool_connections", |pool| gauge(pool.connections())),
    status(c"Threadpool_threads", |pool| gauge(pool.census().total())),
    status(c"Threadpool_idle_threads", |pool| workers(pool, &[Role::Idle, Role::Seeking])),
    status(c"Threadpool_active_threads", |pool| workers(pool, &[Role::Running, Role::Guest])),
    status(c"Threadpool_waiting_threads", |pool| workers(pool, &[Role::Waiting, Role::Blocked])),
    status(c"Threadpool_long_threads", |pool| workers(pool, &[Role::Long])),
    status(c"Threadpool_resident_threads", |pool| workers(pool, &[Role::Resident])),
    status(c"Threadpool_login_threads", |pool| gauge(pool.login_threads())),
    status(c"Threadpool_queued_high", |pool| queued(pool, &[Lane::Urgent, Lane::High])),
    status(c"Threadpool_queued_low", |pool| queued(pool, &[Lane::Normal, Lane::Low, Lane::Opening, Lane::Contended])),
    status(c"Threadpool_queued_long", |pool| queued(pool, &[Lane::Long])),
    status(c"Threadpool_requests", |pool| count(pool, Counter::Requests)),
    status(c"Threadpool_steals", |pool| count(pool, Counter::Steals)),
    status(c"Threadpool_stalls", |pool| count(pool, Counter::Stalls)),
    status(c"Threadpool_unreported_blocks", |pool| count(pool, Counter::UnreportedBlocks)),
    status(c"Threadpool_kickups", |pool| count(pool, Counter::Kickups)),
    status(c"Threadpool_thread_limit_hits", |pool| count(pool, Counter::ThreadLimitHits)),
    status(c"Threadpool_memory_used", |_| gauge(os::heap_bytes())),
];
