//! Every `thread_pool_*` variable, once. Both servers' declarations follow from `ALL`.
//!
//! The server writes the values in place, so reading one is a single load.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::limits::{self, LimitList};
use crate::parallel;
use crate::pool::{Config, MAX_GROUPS, MICROSECOND, MILLISECOND, Nanos, Priority, SECOND};
use crate::users::{self, UserList};

pub struct Setting {
    /// Without the `thread_pool_` prefix, which the server adds.
    pub name: &'static CStr,
    pub help: &'static CStr,
    pub value: Value,
    /// On MariaDB: the server's own variable of this name, which we follow and do not declare.
    pub mariadb_own: Option<MariaDbOwn>,
}

#[derive(Clone, Copy)]
pub enum MariaDbOwn {
    Global { symbol: &'static CStr },
    Session,
    Ignored,
}

#[derive(Clone, Copy)]
pub enum Value {
    Number(&'static Number, Range),
    /// Off by default, and set at start-up only.
    StartupFlag(&'static AtomicBool),
    Flag {
        flag: &'static AtomicBool,
        default: bool,
    },
    /// The first name is the default.
    Choice(&'static AtomicU64, &'static [&'static CStr]),
    /// Empty by default.
    List(List),
    SessionNumber(PerSession, Range),
    /// The first name is the default.
    SessionChoice(PerSession, &'static [&'static CStr]),
}

#[derive(Clone, Copy)]
pub enum List {
    Users(&'static UserList),
    Limits(&'static LimitList),
}

#[derive(Clone, Copy)]
pub struct Range {
    pub min: u32,
    pub max: u32,
    pub default: fn() -> u32,
}

const fn range(min: u32, max: u32, default: fn() -> u32) -> Range {
    Range { min, max, default }
}

pub struct Number {
    pub own: AtomicU32,
    /// Takes the place of `own`.
    pub servers: OnceLock<&'static AtomicU32>,
}

impl Number {
    const fn new() -> Self {
        Self {
            own: AtomicU32::new(0),
            servers: OnceLock::new(),
        }
    }

    pub fn get(&self) -> u32 {
        self.servers
            .get()
            .copied()
            .unwrap_or(&self.own)
            .load(Relaxed)
    }
}

/// Names a variable whose value the server keeps in each session.
#[derive(Clone, Copy)]
pub enum PerSession {
    Priority,
    HighPriorityConnection,
    HighPrioMode,
    HighPrioTickets,
    QueueTimeout,
    /// Hidden: whether the session has set that itself.
    HasQueueTimeout,
    ParallelReadThreads,
    ParallelReadMinRows,
}

impl PerSession {
    pub const COUNT: usize = PerSession::ParallelReadMinRows as usize + 1;
}

pub static SIZE: Number = Number::new();
static STALL_LIMIT: Number = Number::new();
static OVERSUBSCRIBE: Number = Number::new();
static MAX_THREADS: Number = Number::new();
static IDLE_TIMEOUT: Number = Number::new();
static PRIO_KICKUP_TIMER: Number = Number::new();
static ALGORITHM: Number = Number::new();
static MAX_TRANSACTIONS_LIMIT: Number = Number::new();
static LONGRUN_TRX_LIMIT: Number = Number::new();
static MAX_UNUSED_THREADS: Number = Number::new();
static TRANSACTION_DELAY: Number = Number::new();
static QUERY_THREADS_PER_GROUP: Number = Number::new();
static CONNECTION_REPORT_INTERVAL: Number = Number::new();
/// The global value, which reaches open sessions too.
pub static QUEUE_TIMEOUT: AtomicU32 = AtomicU32::new(0);
static LIMITS_DRY_RUN: AtomicBool = AtomicBool::new(false);
static CANCEL_ABANDONED: AtomicBool = AtomicBool::new(false);
static SPIN_WAIT: Number = Number::new();
static BATCH_SIZE: Number = Number::new();
pub static ENABLED: AtomicBool = AtomicBool::new(true);
/// 0 is `all`.
static SWITCH_MODE: AtomicU64 = AtomicU64::new(0);
static MAX_ACTIVE_QUERY_THREADS: Number = Number::new();
static DEDICATED_LISTENER: AtomicBool = AtomicBool::new(false);
static DEDICATED_LISTENERS: AtomicBool = AtomicBool::new(false);
static EXACT_STATS: AtomicBool = AtomicBool::new(false);
pub static PARALLEL_READ_MAX_THREADS: Number = Number::new();
pub static PARALLEL_READ_WRITE_LOCK_TIMEOUT: Number = Number::new();
pub static ALLOW_UNTESTED_SERVER: AtomicBool = AtomicBool::new(false);

/// In the order of the names that `priority` takes.
pub const PRIORITIES: [Priority; 3] = [Priority::Auto, Priority::High, Priority::Low];

/// In the order of the names that `high_prio_mode` takes.
pub const MODES: [Mode; 3] = [Mode::Transactions, Mode::Statements, Mode::None];

/// Which of a session's requests go to the high queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Transactions,
    Statements,
    None,
}

const NO_EFFECT: &CStr = c"Accepted for the sake of other pools' option files; has no effect";

const fn global(symbol: &'static CStr) -> Option<MariaDbOwn> {
    Some(MariaDbOwn::Global { symbol })
}

pub static ALL: &[Setting] = &[
    Setting {
        name: c"size",
        help: c"Number of thread groups. The default is the number of CPUs that the server may use",
        value: Value::Number(&SIZE, range(1, 512, || allowed_cpus().min(512))),
        mariadb_own: global(c"threadpool_size"),
    },
    Setting {
        name: c"stall_limit",
        help: c"Time in units of 10 ms after which a running statement no longer holds up its group",
        value: Value::Number(&STALL_LIMIT, range(4, 600, || 6)),
        mariadb_own: global(c"threadpool_stall_limit"),
    },
    Setting {
        name: c"oversubscribe",
        help: c"Further workers that may run at once in a group",
        value: Value::Number(&OVERSUBSCRIBE, range(1, 1000, || 3)),
        mariadb_own: global(c"threadpool_oversubscribe"),
    },
    Setting {
        name: c"max_threads",
        help: c"Number of workers at which statements that tie up workers are held back",
        value: Value::Number(&MAX_THREADS, range(1, 65536, || 65536)),
        mariadb_own: global(c"threadpool_max_threads"),
    },
    Setting {
        name: c"idle_timeout",
        help: c"Seconds after which an unused thread exits",
        value: Value::Number(&IDLE_TIMEOUT, range(1, u32::MAX, || 60)),
        mariadb_own: global(c"threadpool_idle_timeout"),
    },
    Setting {
        name: c"prio_kickup_timer",
        help: c"Milliseconds after which a low-priority statement goes ahead of high-priority ones",
        value: Value::Number(&PRIO_KICKUP_TIMER, range(0, u32::MAX, || 1000)),
        mariadb_own: global(c"threadpool_prio_kickup_timer"),
    },
    Setting {
        name: c"algorithm",
        help: c"1 schedules by what each statement costs; 0 goes by reported waits and the stall limit",
        value: Value::Number(&ALGORITHM, range(0, 1, || 1)),
        mariadb_own: None,
    },
    Setting {
        name: c"max_transactions_limit",
        help: c"Transactions that may be open at once; 0 for no limit",
        value: Value::Number(&MAX_TRANSACTIONS_LIMIT, range(0, 1_000_000, || 0)),
        mariadb_own: None,
    },
    Setting {
        name: c"longrun_trx_limit",
        help: c"Milliseconds after which a transaction no longer counts against thread_pool_max_transactions_limit",
        value: Value::Number(&LONGRUN_TRX_LIMIT, range(10, 86_400_000, || 2000)),
        mariadb_own: None,
    },
    Setting {
        name: c"priority",
        help: c"The session's queue: high, low, or auto, which is high while it holds a transaction or a lock",
        value: Value::SessionChoice(PerSession::Priority, &[c"auto", c"high", c"low"]),
        mariadb_own: Some(MariaDbOwn::Session),
    },
    Setting {
        name: c"high_priority_connection",
        help: c"1 puts all of the session's statements in the high queue, whatever thread_pool_priority says",
        value: Value::SessionNumber(PerSession::HighPriorityConnection, range(0, 1, || 0)),
        mariadb_own: None,
    },
    Setting {
        name: c"high_prio_mode",
        help: c"Which of the session's statements go to the high queue while thread_pool_priority is auto",
        value: Value::SessionChoice(PerSession::HighPrioMode, &[c"transactions", c"statements", c"none"]),
        mariadb_own: None,
    },
    Setting {
        name: c"high_prio_tickets",
        help: c"Turns that a transaction gets in the high queue before one in the low queue",
        value: Value::SessionNumber(PerSession::HighPrioTickets, range(0, u32::MAX, || u32::MAX)),
        mariadb_own: None,
    },
    Setting {
        name: c"high_priority_users",
        help: c"Comma-separated user names whose statements go to the high queue",
        value: Value::List(List::Users(&users::HIGH)),
        mariadb_own: None,
    },
    Setting {
        name: c"low_priority_users",
        help: c"Comma-separated user names whose statements go to the low queue, whatever their sessions ask for",
        value: Value::List(List::Users(&users::LOW)),
        mariadb_own: None,
    },
    Setting {
        name: c"enabled",
        help: c"OFF gives new connections to the server's own scheduler, and lets open ones pass the queues",
        value: Value::Flag { flag: &ENABLED, default: true },
        mariadb_own: None,
    },
    Setting {
        name: c"switch_mode",
        help: c"The connections that INSTALL, UNINSTALL and thread_pool_enabled reach: all, or only new ones",
        value: Value::Choice(&SWITCH_MODE, &[c"all", c"new"]),
        mariadb_own: None,
    },
    Setting {
        name: c"max_unused_threads",
        help: c"Sleeping workers that a group keeps until thread_pool_idle_timeout; 0 keeps all",
        value: Value::Number(&MAX_UNUSED_THREADS, range(0, 4096, || 32)),
        mariadb_own: None,
    },
    Setting {
        name: c"query_threads_per_group",
        help: c"One more than the number of statements that a group starts side by side, at least",
        value: Value::Number(&QUERY_THREADS_PER_GROUP, range(1, 4096, || 2)),
        mariadb_own: None,
    },
    Setting {
        name: c"transaction_delay",
        help: c"Milliseconds that each new transaction waits before it is queued",
        value: Value::Number(&TRANSACTION_DELAY, range(0, 300_000, || 0)),
        mariadb_own: None,
    },
    Setting {
        name: c"queue_timeout",
        help: c"Milliseconds after which a statement that has not started fails; 0 for no limit",
        value: Value::SessionNumber(PerSession::QueueTimeout, range(0, 86_400_000, || 0)),
        mariadb_own: None,
    },
    Setting {
        name: c"user_limits",
        help: c"Statements that a user may run at once, as in 'reports=2, batch=8'; 0 refuses them",
        value: Value::List(List::Limits(&limits::USERS)),
        mariadb_own: None,
    },
    Setting {
        name: c"statement_limits",
        help: c"Statements of a shape that may run at once, as 'SHAPE_ID=2'; 0 refuses them",
        value: Value::List(List::Limits(&limits::SHAPES)),
        mariadb_own: None,
    },
    Setting {
        name: c"limits_dry_run",
        help: c"Only count what thread_pool_queue_timeout, _user_limits and _statement_limits would do",
        value: Value::Flag { flag: &LIMITS_DRY_RUN, default: false },
        mariadb_own: None,
    },
    Setting {
        name: c"cancel_abandoned",
        help: c"Drop or interrupt a statement whose client has hung up without a goodbye",
        value: Value::Flag { flag: &CANCEL_ABANDONED, default: false },
        mariadb_own: None,
    },
    Setting {
        name: c"spin_wait",
        help: c"Microseconds that an idle group may poll for the next request before it sleeps",
        value: Value::Number(&SPIN_WAIT, range(0, 1000, || 50)),
        mariadb_own: None,
    },
    Setting {
        name: c"batch_size",
        help: c"The most replies that a group with a backlog sends together; 1 leaves all reading and writing to the server",
        value: Value::Number(&BATCH_SIZE, range(1, 64, || 16)),
        mariadb_own: None,
    },
    Setting {
        name: c"connection_report_interval",
        help: c"Seconds between summaries of connections in the error log; 0 for none",
        value: Value::Number(&CONNECTION_REPORT_INTERVAL, range(0, 600, || 120)),
        mariadb_own: None,
    },
    Setting {
        name: c"parallel_read_threads",
        help: c"Threads that one call of a parallel_* function keeps busy; 1 runs the plain statement",
        value: Value::SessionNumber(PerSession::ParallelReadThreads, range(1, parallel::MAX_THREADS, || 4)),
        mariadb_own: None,
    },
    Setting {
        name: c"parallel_read_min_rows",
        help: c"Estimated rows below which a parallel_* function runs the plain statement; 0 splits even where that is slower",
        value: Value::SessionNumber(PerSession::ParallelReadMinRows, range(0, u32::MAX, || 200_000)),
        mariadb_own: None,
    },
    Setting {
        name: c"parallel_read_max_threads",
        help: c"Threads that all parallel scans may have together",
        value: Value::Number(&PARALLEL_READ_MAX_THREADS, range(0, parallel::MAX_THREADS, || parallel::MAX_THREADS)),
        mariadb_own: None,
    },
    Setting {
        name: c"parallel_read_write_lock_timeout",
        help: c"Milliseconds for which a parallel scan may stall a busy table to get its snapshot; 0 scans serially instead",
        value: Value::Number(&PARALLEL_READ_WRITE_LOCK_TIMEOUT, range(0, 1000, || 0)),
        mariadb_own: None,
    },
    Setting {
        name: c"max_active_query_threads",
        help: NO_EFFECT,
        value: Value::Number(&MAX_ACTIVE_QUERY_THREADS, range(0, 512, || 0)),
        mariadb_own: None,
    },
    Setting {
        name: c"dedicated_listener",
        help: NO_EFFECT,
        value: Value::Flag { flag: &DEDICATED_LISTENER, default: false },
        mariadb_own: Some(MariaDbOwn::Ignored),
    },
    Setting {
        name: c"dedicated_listeners",
        help: NO_EFFECT,
        value: Value::Flag { flag: &DEDICATED_LISTENERS, default: false },
        mariadb_own: None,
    },
    Setting {
        name: c"exact_stats",
        help: NO_EFFECT,
        value: Value::Flag { flag: &EXACT_STATS, default: false },
        mariadb_own: Some(MariaDbOwn::Ignored),
    },
    Setting {
        name: c"allow_untested_server",
        help: c"Load into a server series that this release was not tested with. It may crash",
        value: Value::StartupFlag(&ALLOW_UNTESTED_SERVER),
        mariadb_own: None,
    },
];

/// Honours both CPU affinity and a cgroup's quota.
pub fn allowed_cpus() -> u32 {
    std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32)
}

/// The arguments are where the two servers' variables of one name differ.
pub fn config(size: u32, stall_limit_unit: Nanos) -> Config {
    Config {
        is_enabled: ENABLED.load(Relaxed),
        switches_all: SWITCH_MODE.load(Relaxed) == 0,
        groups: (size as usize).clamp(1, MAX_GROUPS),
        adaptive: ALGORITHM.get() == 1,
        // Oracle's pool counts a thread that only polls.
        slots: QUERY_THREADS_PER_GROUP.get().max(2) as usize - 1,
        oversubscribe: OVERSUBSCRIBE.get() as usize,
        max_threads: MAX_THREADS.get() as usize,
        max_unused_threads: match MAX_UNUSED_THREADS.get() {
            0 => usize::MAX,
            limit => limit as usize,
        },
        stall_limit: Nanos::from(STALL_LIMIT.get()) * stall_limit_unit,
        idle_timeout: Nanos::from(IDLE_TIMEOUT.get()) * SECOND,
        kickup_timer: Nanos::from(PRIO_KICKUP_TIMER.get()) * MILLISECOND,
        max_transactions: MAX_TRANSACTIONS_LIMIT.get() as usize,
        long_transaction: Nanos::from(LONGRUN_TRX_LIMIT.get()) * MILLISECOND,
        transaction_delay: Nanos::from(TRANSACTION_DELAY.get()) * MILLISECOND,
        queue_timeout: Nanos::from(QUEUE_TIMEOUT.load(Relaxed)) * MILLISECOND,
        is_dry_run: LIMITS_DRY_RUN.load(Relaxed),
        cancels_abandoned: CANCEL_ABANDONED.load(Relaxed),
        spin_wait: Nanos::from(SPIN_WAIT.get()) * MICROSECOND,
        batch_size: BATCH_SIZE.get() as usize,
        report_interval: Nanos::from(CONNECTION_REPORT_INTERVAL.get()) * SECOND,
    }
}
