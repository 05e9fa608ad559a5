//! Every status variable, once. Both servers' declarations follow from `ALL`.

use std::ffi::CStr;

use crate::pool::{Counter, Lane, MILLISECOND, Nanos, Pool, Role, SECOND};
use crate::{os, parallel};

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

fn waited_within(pool: &Pool, bound: Nanos) -> Reading {
    Reading::Number(pool.queue_waits_within(bound))
}

fn scans(counter: parallel::Counter) -> Reading {
    Reading::Number(counter.get())
}

#[rustfmt::skip]
pub const ALL: &[Status] = &[
    status(c"Threadpool_serving", |pool| Reading::Text(if pool.takes_connections() { c"ON" } else { c"OFF" })),
    status(c"Threadpool_groups", |pool| gauge(pool.config().groups)),
    status(c"Threadpool_connections", |pool| gauge(pool.connections())),
    status(c"Threadpool_threads", |pool| gauge(pool.census().total())),
    status(c"Threadpool_idle_threads", |pool| workers(pool, &[Role::Idle, Role::Seeking])),
    status(c"Threadpool_active_threads", |pool| workers(pool, &[Role::Running, Role::Guest])),
    status(c"Threadpool_waiting_threads", |pool| workers(pool, &[Role::Waiting, Role::Blocked])),
    status(c"Threadpool_long_threads", |pool| workers(pool, &[Role::Long])),
    status(c"Threadpool_resident_threads", |pool| workers(pool, &[Role::Resident])),
    status(c"Threadpool_login_threads", |pool| gauge(pool.login_threads())),
    status(c"Threadpool_queued_high", |pool| queued(pool, &[Lane::Urgent, Lane::Closing, Lane::High])),
    status(c"Threadpool_queued_low", |pool| queued(pool, &[Lane::Normal, Lane::Low, Lane::Opening, Lane::Contended])),
    status(c"Threadpool_queued_long", |pool| queued(pool, &[Lane::Long])),
    status(c"Threadpool_delayed", |pool| gauge(pool.delayed())),
    status(c"Threadpool_admission_limit", |pool| gauge(pool.admission_limit())),
    status(c"Threadpool_requests", |pool| count(pool, Counter::Requests)),
    status(c"Threadpool_queue_wait_us", |pool| count(pool, Counter::QueueWaitMicroseconds)),
    status(c"Threadpool_queue_wait_le_100us", |pool| waited_within(pool, MILLISECOND / 10)),
    status(c"Threadpool_queue_wait_le_1ms", |pool| waited_within(pool, MILLISECOND)),
    status(c"Threadpool_queue_wait_le_10ms", |pool| waited_within(pool, 10 * MILLISECOND)),
    status(c"Threadpool_queue_wait_le_100ms", |pool| waited_within(pool, 100 * MILLISECOND)),
    status(c"Threadpool_queue_wait_le_1s", |pool| waited_within(pool, SECOND)),
    status(c"Threadpool_queue_wait_le_10s", |pool| waited_within(pool, 10 * SECOND)),
    status(c"Threadpool_threads_created", |pool| count(pool, Counter::ThreadsStarted)),
    status(c"Threadpool_steals", |pool| count(pool, Counter::Steals)),
    status(c"Threadpool_stalls", |pool| count(pool, Counter::Stalls)),
    status(c"Threadpool_unreported_blocks", |pool| count(pool, Counter::UnreportedBlocks)),
    status(c"Threadpool_kickups", |pool| count(pool, Counter::Kickups)),
    status(c"Threadpool_gathered_commits", |pool| count(pool, Counter::GatheredCommits)),
    status(c"Threadpool_batched_replies", |pool| count(pool, Counter::BatchedReplies)),
    status(c"Threadpool_thread_limit_hits", |pool| count(pool, Counter::ThreadLimitHits)),
    status(c"Threadpool_memory_used", |_| gauge(os::heap_bytes())),
    status(c"Threadpool_parallel_read_parallel", |_| scans(parallel::Counter::Parallel)),
    status(c"Threadpool_parallel_read_plain", |_| scans(parallel::Counter::Plain)),
    status(c"Threadpool_parallel_read_no_threads", |_| scans(parallel::Counter::NoThreads)),
    status(c"Threadpool_parallel_read_no_snapshot", |_| scans(parallel::Counter::NoSnapshot)),
    status(c"Threadpool_parallel_read_restarted", |_| scans(parallel::Counter::Restarted)),
    status(c"Threadpool_parallel_read_write_locks", |_| scans(parallel::Counter::WriteLocks)),
    status(c"Threadpool_parallel_read_ranges", |_| scans(parallel::Counter::Ranges)),
    status(c"Threadpool_parallel_read_steals", |_| scans(parallel::Counter::Steals)),
    status(c"Threadpool_parallel_read_read_aheads", |_| scans(parallel::Counter::ReadAheads)),
    status(c"Threadpool_parallel_read_active_threads", |_| gauge(parallel::threads_in_use())),
    // The one status variable of Oracle's pool.
    status(c"Thread_pool_query_threads", |pool| gauge(pool.census().total())),
];
