//! Every status variable, once. Both servers' declarations follow from `ALL`.

use std::ffi::CStr;

use crate::pool::{
    Counter, MICROSECOND, MILLISECOND, Nanos, Pool, Refusal, SECOND, WorkerState, WorkerState::*,
};
use crate::{host, os, parallel};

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

fn workers(pool: &Pool, states: &[WorkerState]) -> Reading {
    gauge(pool.totals().workers(states))
}

fn count(pool: &Pool, counter: Counter) -> Reading {
    Reading::Number(pool.totals().count(counter))
}

fn refused(pool: &Pool, refusal: Refusal) -> Reading {
    Reading::Number(pool.totals().refused(refusal))
}

fn waited_within(pool: &Pool, bound: Nanos) -> Reading {
    Reading::Number(pool.totals().queue_waits_within(bound))
}

fn scans(counter: parallel::Counter) -> Reading {
    Reading::Number(counter.get())
}

#[rustfmt::skip]
pub const ALL: &[Status] = &[
    status(c"Threadpool_serving", |pool| Reading::Text(if pool.takes_connections() { c"ON" } else { c"OFF" })),
    status(c"Threadpool_release", |_| Reading::Text(host::release())),
    status(c"Threadpool_groups", |pool| gauge(pool.config().groups)),
    status(c"Threadpool_connections", |pool| gauge(pool.connections())),
    status(c"Threadpool_connections_outside", |_| gauge(host::census::outside())),
    status(c"Threadpool_adopted", |_| Reading::Number(host::census::adopted())),
    status(c"Threadpool_threads", |pool| gauge(pool.totals().threads())),
    status(c"Threadpool_idle_threads", |pool| workers(pool, &[Parked, Polling, Searching])),
    status(c"Threadpool_active_threads", |pool| workers(pool, &[Running, Resumed])),
    status(c"Threadpool_waiting_threads", |pool| workers(pool, &[Waiting, Blocked])),
    status(c"Threadpool_long_threads", |pool| workers(pool, &[Long])),
    status(c"Threadpool_resident_threads", |pool| workers(pool, &[Resident])),
    status(c"Threadpool_login_threads", |pool| gauge(pool.login_threads())),
    status(c"Threadpool_queued_high", |pool| gauge(pool.totals().queued(|it| it.high))),
    status(c"Threadpool_queued_low", |pool| gauge(pool.totals().queued(|it| it.low))),
    status(c"Threadpool_queued_long", |pool| gauge(pool.totals().queued(|it| it.dear))),
    status(c"Threadpool_delayed", |pool| gauge(pool.totals().queued(|it| it.delayed))),
    status(c"Threadpool_capped", |pool| gauge(pool.totals().capped())),
    status(c"Threadpool_oldest_wait_us", |pool| Reading::Number(pool.totals().oldest_wait() / MICROSECOND)),
    status(c"Threadpool_admission_limit", |pool| gauge(pool.totals().admission_limit())),
    status(c"Threadpool_slots", |pool| gauge(pool.totals().slots())),
    status(c"Threadpool_shapes", |pool| gauge(pool.totals().shapes())),
    status(c"Threadpool_requests", |pool| count(pool, Counter::Requests)),
    status(c"Threadpool_queue_wait_us", |pool| count(pool, Counter::QueueWaitMicroseconds)),
    status(c"Threadpool_queue_wait_le_100us", |pool| waited_within(pool, MILLISECOND / 10)),
    status(c"Threadpool_queue_wait_le_1ms", |pool| waited_within(pool, MILLISECOND)),
    status(c"Threadpool_queue_wait_le_10ms", |pool| waited_within(pool, 10 * MILLISECOND)),
    status(c"Threadpool_queue_wait_le_100ms", |pool| waited_within(pool, 100 * MILLISECOND)),
    status(c"Threadpool_queue_wait_le_1s", |pool| waited_within(pool, SECOND)),
    status(c"Threadpool_queue_wait_le_10s", |pool| waited_within(pool, 10 * SECOND)),
    status(c"Threadpool_threads_created", |pool| count(pool, Counter::ThreadsStarted)),
    status(c"Threadpool_unknown_shapes", |pool| count(pool, Counter::UnknownShapes)),
    status(c"Threadpool_overruns", |pool| count(pool, Counter::Overruns)),
    status(c"Threadpool_dear_starts", |pool| count(pool, Counter::DearStarts)),
    status(c"Threadpool_level_yields", |pool| count(pool, Counter::LevelYields)),
    status(c"Threadpool_refiled", |pool| count(pool, Counter::Refiled)),
    status(c"Threadpool_sleeper_starts", |pool| count(pool, Counter::SleeperStarts)),
    status(c"Threadpool_head_starts", |pool| count(pool, Counter::HeadStarts)),
    status(c"Threadpool_hurried", |pool| count(pool, Counter::Hurried)),
    status(c"Threadpool_held_for_rows", |pool| count(pool, Counter::HeldForRows)),
    status(c"Threadpool_held_for_flush", |pool| count(pool, Counter::HeldForFlush)),
    status(c"Threadpool_steals", |pool| count(pool, Counter::Steals)),
    status(c"Threadpool_stalls", |pool| count(pool, Counter::Stalls)),
    status(c"Threadpool_unreported_blocks", |pool| count(pool, Counter::UnreportedBlocks)),
    status(c"Threadpool_kickups", |pool| count(pool, Counter::Kickups)),
    status(c"Threadpool_gathered_commits", |pool| count(pool, Counter::GatheredCommits)),
    status(c"Threadpool_batched_replies", |pool| count(pool, Counter::BatchedReplies)),
    status(c"Threadpool_thread_limit_hits", |pool| count(pool, Counter::ThreadLimitHits)),
    status(c"Threadpool_cap_waits", |pool| count(pool, Counter::CapWaits)),
    status(c"Threadpool_refused_killed", |pool| refused(pool, Refusal::Cancelled)),
    status(c"Threadpool_refused_statement_time", |pool| refused(pool, Refusal::StatementTimeout)),
    status(c"Threadpool_refused_queue_timeout", |pool| refused(pool, Refusal::QueueTimeout)),
    status(c"Threadpool_refused_user_limit", |pool| refused(pool, Refusal::UserLimit)),
    status(c"Threadpool_refused_statement_limit", |pool| refused(pool, Refusal::StatementLimit)),
    status(c"Threadpool_refused_abandoned", |pool| refused(pool, Refusal::Abandoned)),
    status(c"Threadpool_interrupted_abandoned", |pool| count(pool, Counter::Interrupts)),
    status(c"Threadpool_dry_run_cap_waits", |pool| count(pool, Counter::DryCapWaits)),
    status(c"Threadpool_dry_run_refusals", |pool| count(pool, Counter::DryRefusals)),
    status(c"Threadpool_dry_run_timeouts", |pool| count(pool, Counter::DryTimeouts)),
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
    status(c"Thread_pool_query_threads", |pool| gauge(pool.totals().threads())),
];
