//! The symbols and tables of a MySQL server.

mod stand_ins;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64};

use crate::host::Thd;
use crate::host::symbols::symbols;
use crate::host::wire::{AllocatorNames, Dialect, Names};

/// An accepted client that has no THD yet.
pub type Channel = *mut c_void;
/// A performance_schema instrument; null when it is off or full.
pub type Psi = *mut c_void;

pub const VIO: Dialect = Dialect {
    errno: c"_Z9vio_errnoP3Vio",
    is_connected: c"_Z16vio_is_connectedP3Vio",
    tls_has_data: c"_Z16vio_ssl_has_dataP3Vio",
    plain: Names {
        read: c"_Z8vio_readP3VioPhm",
        write: c"_Z9vio_writeP3VioPKhm",
        close: None,
    },
    tls: Names {
        read: c"_Z12vio_ssl_readP3VioPhm",
        write: c"_Z13vio_ssl_writeP3VioPKhm",
        close: None,
    },
    is_instrument_enabled: 0,
    allocator: AllocatorNames {
        allocate: c"_Z9my_mallocjmi",
        free: c"_Z7my_freePv",
        size_is_back: 3,
    },
    has_irrevocable_changes: c"_Z28thd_non_transactional_updatePK3THD",
    expiry_flag: super::waiting::expiry_flag,
    backdate: super::waiting::backdate,
    statement_text: super::statement_text,
    statement_timeout: (
        3024,
        c"Query execution was interrupted, maximum statement execution time exceeded",
    ),
};

pub const KILL_CONNECTION: c_int = 1053;
pub const ER_CLIENT_INTERACTION_TIMEOUT: c_uint = 4031;
/// Values of `thread_handling`.
pub const PER_THREAD: u64 = 0;
pub const LOADED_DYNAMICALLY: u64 = 2;

#[repr(C)]
pub struct HandlerFunctions {
    pub max_threads: c_uint,
    /// Returns true if it failed.
    pub add_connection: unsafe extern "C" fn(Channel) -> bool,
    pub end: extern "C" fn(),
}

#[repr(C)]
pub struct EventFunctions {
    pub wait_begin: unsafe extern "C" fn(Thd, c_int),
    pub wait_end: extern "C" fn(Thd),
    pub post_kill: unsafe extern "C" fn(Thd),
}

#[repr(C)]
pub struct ChannelVtable {
    _before: [usize; 5],
    pub is_admin: unsafe extern "C" fn(Channel) -> bool,
}

/// The start of a TCP or unix socket channel.
#[repr(C)]
pub struct ChannelHead {
    pub vtable: &'static ChannelVtable,
    _accepted_at: u64,
    pub socket: c_int,
    pub socket_psi: Psi,
}

#[repr(C)]
pub struct Text {
    pub start: *const u8,
    pub length: usize,
}

symbols! {
    /// performance_schema's own functions, which the server too calls whether it is on or off. Their
    /// slots in its public table move between patch releases.
    pub struct ThreadService {
        new: unsafe extern "C" fn(key: c_uint, sequence: c_uint, identity: *const c_void, id: u64) -> Psi
            = c"_Z17pfs_new_thread_vcjjPKvy",
        set_id: unsafe extern "C" fn(Psi, u64) = c"_Z20pfs_set_thread_id_vcP10PSI_thready",
        set_thd: unsafe extern "C" fn(Psi, Thd) = c"_Z21pfs_set_thread_THD_vcP10PSI_threadP3THD",
        set_os_id: unsafe extern "C" fn(Psi) = c"_Z23pfs_set_thread_os_id_vcP10PSI_thread",
        set_current: unsafe extern "C" fn(Psi) = c"_Z17pfs_set_thread_vcP10PSI_thread",
        delete: unsafe extern "C" fn(Psi) = c"_Z20pfs_delete_thread_vcP10PSI_thread",
    }
}

symbols! {
    pub struct SocketService {
        set_owner: unsafe extern "C" fn(Psi) = c"_Z30pfs_set_socket_thread_owner_v1P10PSI_socket",
    }
}

symbols! {
    /// Functions that return `bool` return true for failure, unless their name asks a question.
    pub struct Api {
        set_handler: unsafe extern "C" fn(*const HandlerFunctions, *const EventFunctions) -> c_int
            = c"_Z25my_connection_handler_setP28Connection_handler_functionsP19THD_event_functions",
        event_functions: &'static AtomicPtr<EventFunctions> = c"_ZN26Connection_handler_manager15event_functionsE",
        thread_handling: &'static AtomicU64 = c"_ZN26Connection_handler_manager15thread_handlingE",
        /// Does not use its `this`.
        add_per_thread: unsafe extern "C" fn(*mut c_void, Channel) -> bool
            = c"_ZN29Per_thread_connection_handler14add_connectionEP12Channel_info",
        is_stopping: &'static AtomicI32 = c"connection_events_loop_aborted_flag",
        /// It blocks SIGALRM, and outlasts every session.
        signal_thread: &'static AtomicU64 = c"signal_thread_id",
        connection_count: &'static AtomicU32 = c"_ZN26Connection_handler_manager16connection_countE",
        /// For the thread that runs the statement.
        statement: unsafe extern "C" fn(Thd) -> Text = c"_Z16thd_query_unsafeP3THD",
        dec_connection_count: unsafe extern "C" fn() = c"_Z20dec_connection_countv",
        count_aborted_connect: unsafe extern "C" fn() = c"_Z26increment_aborted_connectsv",

        stack_size: &'static AtomicU64 = c"my_thread_stack_size",
        thread_init: unsafe extern "C" fn() -> bool = c"_Z14my_thread_initv" | c"my_thread_init",
        thread_end: unsafe extern "C" fn() = c"_Z13my_thread_endv" | c"my_thread_end",
        count_thread_created: unsafe extern "C" fn() = c"_Z18inc_thread_createdv",

        create_thd: unsafe extern "C" fn(Channel) -> Thd = c"_Z10create_thdP12Channel_info",
        destroy_channel: unsafe extern "C" fn(Channel) = c"_Z20destroy_channel_infoP12Channel_info",
        init_thd: unsafe extern "C" fn(Thd, stack_top: *const c_char) = c"_Z8thd_initP3THDPc" => stand_ins::init_thd(),
        log_in: unsafe extern "C" fn(Thd) -> bool = c"_Z22thd_prepare_connectionP3THD",
        do_command: unsafe extern "C" fn(Thd) -> bool = c"_Z10do_commandP3THD",
        end_connection: unsafe extern "C" fn(Thd) = c"_Z14end_connectionP3THD",
        close_connection: unsafe extern "C" fn(Thd, error: c_uint, bool, bool) = c"_Z16close_connectionP3THDjbb",
        release_resources: unsafe extern "C" fn(Thd) = c"_ZN3THD17release_resourcesEv",
        thd_manager: &'static AtomicPtr<c_void> = c"_ZN18Global_THD_manager11thd_managerE",
        remove_thd: unsafe extern "C" fn(manager: *mut c_void, Thd) = c"_ZN18Global_THD_manager10remove_thdEP3THD",
        delete_thd: unsafe extern "C" fn(Thd) = c"_ZN3THDD0Ev",

        set_stack: unsafe extern "C" fn(Thd, top: *const c_char) = c"_Z20thd_set_thread_stackP3THDPKc",
        store_globals: unsafe extern "C" fn(Thd) = c"_Z17thd_store_globalsP3THD",
        /// Takes the data mutex itself.
        reset_globals: unsafe extern "C" fn(Thd) = c"_Z20reset_thread_globalsP3THD",
        clear_errors: unsafe extern "C" fn(Thd) = c"_Z16thd_clear_errorsP3THD",
        set_reading: unsafe extern "C" fn(Thd, c_uint) = c"_Z22thd_set_net_read_writeP3THDj",
        lock_data: unsafe extern "C" fn(Thd) = c"_Z13thd_lock_dataP3THD",
        unlock_data: unsafe extern "C" fn(Thd) = c"_Z15thd_unlock_dataP3THD",
        scheduler_data: unsafe extern "C" fn(Thd) -> *const c_void = c"_Z22thd_get_scheduler_dataP3THD",
        set_scheduler_data: unsafe extern "C" fn(Thd, *const c_void) = c"_Z22thd_set_scheduler_dataP3THDPv",

        is_alive: unsafe extern "C" fn(Thd) -> bool = c"_Z20thd_connection_aliveP3THD",
        has_buffered_input: unsafe extern "C" fn(Thd) -> c_int = c"_Z23thd_connection_has_dataP3THD",
        socket: unsafe extern "C" fn(Thd) -> c_int = c"_Z10thd_get_fdP3THD",
        killed: unsafe extern "C" fn(Thd) -> c_int = c"thd_killed",
        set_killed: unsafe extern "C" fn(Thd) = c"_Z14thd_set_killedP3THD",
        id: unsafe extern "C" fn(Thd) -> u64 = c"thd_get_thread_id",
        wait_timeout: unsafe extern "C" fn(Thd) -> u64 = c"_Z24thd_get_net_wait_timeoutP3THD",
        is_in_transaction: unsafe extern "C" fn(Thd) -> bool = c"_Z36thd_in_active_multi_stmt_transactionPK3THD"
            => stand_ins::is_in_transaction(),
        has_locks: unsafe extern "C" fn(context: *const c_void, namespace: c_int) -> bool
            = c"_ZNK11MDL_context9has_locksEN7MDL_key18enum_mdl_namespaceE",
        security_context: unsafe extern "C" fn(Thd, *mut *mut c_void) -> bool
            = c"_Z24thd_get_security_contextP3THDPP16Security_context",
        security_option: unsafe extern "C" fn(context: *mut c_void, name: *const c_char, *mut Text) -> bool
            = c"_Z27security_context_get_optionP16Security_contextPKcPv",
        set_command: unsafe extern "C" fn(Thd, c_uint) = c"_ZN3THD11set_commandE19enum_server_command",

        connection_key: &'static AtomicU32 = c"key_thread_one_connection",
        set_psi: unsafe extern "C" fn(Thd, Psi) = c"_Z11thd_set_psiP3THDP10PSI_thread",
        abort_telemetry: unsafe extern "C" fn(Psi) = c"_Z22pfs_abort_telemetry_vcP10PSI_thread"
            => stand_ins::abort_telemetry(),
    } and {
        threads: ThreadService,
        sockets: SocketService,
    }
}

impl Api {
    pub fn threads(&self) -> &ThreadService {
        &self.threads
    }

    pub fn sockets(&self) -> &SocketService {
        &self.sockets
    }
}
