//! The symbols and tables of a MariaDB server.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::host::Thd;
use crate::host::abi::MariaDbStatus;
use crate::host::symbols::{lookup, symbols};
use crate::host::wire::{AllocatorNames, Dialect, Names};

pub const COM_BINLOG_DUMP: c_int = 18;
pub const OPTION_NOT_AUTOCOMMIT: i64 = 1 << 19;
pub const OPTION_BEGIN: i64 = 1 << 20;
/// Offsets in the public `NET`.
pub const NET_STATUS: usize = 0x78;
pub const NET_IS_COMPRESSED: usize = 0x84;
pub const NET_HOOKS: usize = 0x2a0;
/// States of an asynchronous commit.
pub const SUSPENDED: i32 = 1;
pub const RESUMED: i32 = 2;
/// A value of `thread_handling`.
const POOL_OF_THREADS: u64 = 2;

pub const VIO: Dialect = Dialect {
    errno: c"vio_errno",
    is_connected: c"vio_is_connected",
    tls_has_data: c"vio_ssl_has_data",
    plain: Names {
        read: c"vio_read",
        write: c"vio_write",
        close: Some(c"vio_close"),
    },
    tls: Names {
        read: c"vio_ssl_read",
        write: c"vio_ssl_write",
        close: Some(c"vio_ssl_close"),
    },
    is_instrument_enabled: 4,
    allocator: AllocatorNames {
        allocate: c"my_malloc",
        free: c"my_free",
        size_is_back: 2,
    },
    has_irrevocable_changes: c"thd_non_transactional_update",
    expiry_flag: super::waiting::expiry_flag,
    backdate: super::waiting::backdate,
    statement_text: super::statement_text,
    statement_timeout: (
        1969,
        c"Query execution was interrupted (max_statement_time exceeded)",
    ),
};

/// The server's `scheduler_functions`. It skips null callbacks, except `add_connection` and `resume`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Scheduler {
    pub max_threads: c_uint,
    pub connection_count: Option<&'static AtomicU32>,
    pub max_connections: Option<&'static AtomicU64>,
    /// Returns true if it failed.
    pub init: Option<unsafe extern "C" fn() -> bool>,
    pub add_connection: Option<unsafe extern "C" fn(*mut Connect)>,
    pub wait_begin: Option<unsafe extern "C" fn(Thd, c_int)>,
    pub wait_end: Option<unsafe extern "C" fn(Thd)>,
    pub post_kill: Option<unsafe extern "C" fn(Thd)>,
    pub end: Option<unsafe extern "C" fn()>,
    /// 10.5 has no asynchronous commit, and its table ends before this.
    pub resume: Option<unsafe extern "C" fn(Thd)>,
}

/// The start of the server's `CONNECT`: an accepted client that has no THD yet.
#[repr(C)]
pub struct Connect {
    _links: [usize; 3],
    pub socket: c_int,
    _rest_of_socket: [c_int; 5],
    pub scheduler: *const Scheduler,
    pub id: u64,
}

/// The virtual functions of the server's `TP_connection`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ConnectionVtable {
    pub destroy: unsafe extern "C" fn(*const Connection),
    pub delete: unsafe extern "C" fn(*const Connection),
    pub init: unsafe extern "C" fn(*const Connection) -> c_int,
    pub set_io_timeout: unsafe extern "C" fn(*const Connection, seconds: c_int),
    /// Non-zero closes the client.
    pub start_io: unsafe extern "C" fn(*const Connection) -> c_int,
    pub wait_begin: unsafe extern "C" fn(*const Connection, c_int),
    pub wait_end: unsafe extern "C" fn(*const Connection),
}

impl ConnectionVtable {
    pub const INERT: Self = {
        extern "C" fn ignore(_: *const Connection) {}
        extern "C" fn ignore_number(_: *const Connection, _: c_int) {}
        extern "C" fn succeed(_: *const Connection) -> c_int {
            0
        }
        Self {
            destroy: ignore,
            delete: ignore,
            init: succeed,
            set_io_timeout: ignore_number,
            start_io: succeed,
            wait_begin: ignore_number,
            wait_end: ignore,
        }
    };
}

/// The server's `TP_connection`. It writes to these fields, some of them from other threads.
#[repr(C)]
pub struct Connection {
    pub vtable: &'static ConnectionVtable,
    pub thd: AtomicPtr<c_void>,
    connect: AtomicPtr<Connect>,
    state: AtomicU32,
    pub priority: AtomicU32,
    /// A running built-in pool takes every pooled session for one of its own, which is this much
    /// longer. It reads a deadline from the fourth word and writes to the last.
    built_in_fields: [AtomicU64; 7],
}

impl Connection {
    pub const HIGH: u32 = 0;
    pub const LOW: u32 = 1;
    const IDLE: u32 = 0;

    pub fn new(vtable: &'static ConnectionVtable, thd: Thd, connect: *mut Connect) -> Self {
        Self {
            vtable,
            thd: thd.into(),
            connect: connect.into(),
            state: Self::IDLE.into(),
            priority: Self::LOW.into(),
            built_in_fields: [0, 0, 0, u64::MAX, 0, 0, 0].map(AtomicU64::new),
        }
    }
}

const _: () = assert!(size_of::<Scheduler>() == 0x50 && size_of::<Connection>() == 0x58);
const _: () = assert!(std::mem::offset_of!(Connect, scheduler) == 0x30);

symbols! {
    pub struct Api {
        scheduler: &'static AtomicPtr<Scheduler> = c"thread_scheduler",
        /// Fills in the built-in pool's table, and starts nothing.
        describe_built_in: unsafe extern "C" fn(*mut Scheduler, *const AtomicU64, *const AtomicU32)
            = c"_Z25pool_of_threads_schedulerP19scheduler_functionsPmP14Atomic_counterIjE",
        /// Logs in, runs a command or closes, with all the attaching and detaching.
        serve: unsafe extern "C" fn(*const Connection) = c"_Z11tp_callbackP13TP_connection",
        /// Kills an idle session, unless it has unread input.
        time_out: unsafe extern "C" fn(*const Connection) = c"_Z18tp_timeout_handlerP13TP_connection",
        /// Shuts down the reading half of a THD's socket.
        hang_up: unsafe extern "C" fn(Thd) = c"_Z22post_kill_notificationP3THD",
        is_alive: unsafe extern "C" fn(Thd) -> bool = c"_Z23thd_is_connection_aliveP3THD",
        /// Whether a plugin has come or gone since the session took its hold on the audit plugins.
        must_release_audit: unsafe extern "C" fn(Thd) -> bool = c"_Z28mysql_audit_release_requiredP3THD",
        release_audit: unsafe extern "C" fn(Thd) = c"_Z19mysql_audit_releaseP3THD",
        /// Older releases lack the last argument.
        turn_away: unsafe extern "C" fn(*mut Connect, error: c_uint)
            = c"_ZN7CONNECT16close_and_deleteEj" | c"_ZN7CONNECT16close_and_deleteEv",
        is_stopping: &'static AtomicBool = c"abort_loop",
        /// Null unless the server accepts TLS.
        tls_acceptor: &'static AtomicPtr<c_void> = c"ssl_acceptor_fd",
        threads_created: &'static AtomicU64 = c"thread_created",
        stack_size: &'static AtomicU64 = c"my_thread_stack_size",

        wait_end: unsafe extern "C" fn(Thd) = c"thd_wait_end",
        command: unsafe extern "C" fn(Thd) -> c_int = c"thd_current_command",
        id: unsafe extern "C" fn(Thd) -> u64 = c"thd_get_thread_id",
        /// Points to a pointer and a length.
        statement: unsafe extern "C" fn(Thd) -> *const c_void = c"thd_query_string",
        options: unsafe extern "C" fn(Thd, mask: i64) -> i64 = c"thd_test_options",
        account_name: unsafe extern "C" fn(Thd, length: *mut usize) -> *const u8 = c"thd_priv_user",
        account_host: unsafe extern "C" fn(Thd, length: *mut usize) -> *const u8 = c"thd_priv_host",
        mdl_context: unsafe extern "C" fn(Thd) -> *mut c_void = c"thd_mdl_context",
        has_explicit_locks: unsafe extern "C" fn(context: *mut c_void) -> bool
            = c"_ZN11MDL_context18has_explicit_locksEv",

        /// 10.11 lacks the last argument.
        find_variable: unsafe extern "C" fn(Thd, *const c_char, usize, quiet: bool, is_locked: bool) -> *mut c_void
            = c"_Z12find_sys_varP3THDPKcmb" | c"_Z12find_sys_varP3THDPKcmbb",
        session_value: unsafe extern "C" fn(variable: *mut c_void, Thd, base: *const c_void) -> *mut c_void
            = c"_ZNK7sys_var17session_value_ptrEP3THDPK25st_mysql_const_lex_string",
        max_size: &'static AtomicU32 = c"threadpool_max_size",
        cpus: unsafe extern "C" fn() -> c_int = c"my_getncpus",

        add_status: unsafe extern "C" fn(*const MariaDbStatus) -> c_int = c"_Z15add_status_varsP17st_mysql_show_var",
        remove_status: unsafe extern "C" fn(*const MariaDbStatus) = c"_Z18remove_status_varsP17st_mysql_show_var",
    }
}

symbols! {
    /// From 10.6.
    pub struct AsyncCommit {
        add_pending_op: unsafe extern "C" fn(Thd) -> Thd = c"thd_increment_pending_ops",
        finish_pending_op: unsafe extern "C" fn(Thd) = c"thd_decrement_pending_ops",
    }
}

/// Galera rolls an idle session back on a thread of its own. Only if `thread_handling` says that
/// there is a pool does it leave the session's thread state as `tp_callback` needs it.
pub fn check_galera() -> Result<(), String> {
    // SAFETY: a C string and an `unsigned long`, both read-only. A build without Galera lacks the first.
    let (has_galera, expects_pool) = unsafe {
        let provider = lookup::<&AtomicPtr<c_char>>(c"wsrep_provider").map(|it| it.load(Relaxed));
        let provider = provider
            .filter(|it| !it.is_null())
            .map(|it| CStr::from_ptr(it).to_bytes());
        let handling = lookup::<&AtomicU64>(c"thread_handling").map(|it| it.load(Relaxed));
        (
            provider.is_some_and(|it| !it.is_empty() && !it.eq_ignore_ascii_case(b"none")),
            handling == Some(POOL_OF_THREADS),
        )
    };
    if has_galera && !expects_pool {
        return Err("Galera needs thread_handling=pool-of-threads in my.cnf, and a restart".into());
    }
    Ok(())
}
