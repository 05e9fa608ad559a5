//! MySQL's internal sessions: the session and command services.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::item::{Description, Item, mysql::Items};
use super::place::Places;
use super::reply::{CALLBACKS, Callbacks, Reply};
use super::{Backend, Caller, IS_SCANNING, KillSwitch, SESSION_SCOPE, text};
use crate::host::abi::{UdfArguments, UdfInit};
use crate::host::symbols::symbols;
use crate::host::threads::STACK_MARGIN;
use crate::host::{NAME, Thd};
use crate::parallel::{
    Aggregate, Cell, Dialect, Error, Interrupt, Result, Rights, Server, Session, codes,
};

const COM_QUERY: c_int = 3;
const AS_TEXT: c_int = 1;
const MDL_TABLE: c_int = 4;
const MDL_SHARED_WRITE: c_int = 4;
/// A THD is several times this size, and its metadata locks come early.
const THD_START: usize = 4096;

type Handle = *mut c_void;
type Context = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char, usize);

/// A `COM_DATA` for a statement without parameters.
#[repr(C)]
pub struct Command(Text, [usize; 8]);

/// The start of a `std::vector` of names and hosts.
#[repr(C)]
pub struct Roles {
    start: *const [Text; 2],
    end: *const [Text; 2],
}

/// Stands in for the server's record of the plugin, of which sessions read only the name. The real
/// one is freed by UNINSTALL, which also cancels every thread that is registered under it.
///
/// Each thread has its own: when an owner's last thread ends, the server deletes that owner's
/// sessions, even one that another thread has opened since they were counted.
#[repr(C)]
pub struct Owner(Text, [usize; 64]);

/// The start of an `MDL_ticket`.
#[repr(C)]
pub struct Ticket {
    links_and_kind: [usize; 6],
    holder: usize,
}

symbols! {
    /// Functions that return `bool` or `c_int` return non-zero for failure.
    pub struct Api {
        current_thd: unsafe extern "C" fn() -> Thd = c"_Z19thd_get_current_thdv",
        options: unsafe extern "C" fn(Thd, mask: i64) -> i64 = c"thd_test_options",
        /// Zero, or the code of the error to give.
        killed: unsafe extern "C" fn(Thd) -> c_uint = c"thd_killed",
        find_variable: unsafe extern "C" fn(*const c_char, usize) -> *mut c_void = c"_Z19intern_find_sys_varPKcm",
        variable_value: unsafe extern "C" fn(variable: *mut c_void, Thd, scope: c_int, key_cache: Text) -> *const c_void
            = c"_ZN7sys_var9value_ptrEP3THD13enum_var_typeSt17basic_string_viewIcSt11char_traitsIcEE"
            | c"_ZN7sys_var9value_ptrEP3THD13enum_var_typeP16MYSQL_LEX_STRING",
        find_temporary_table: unsafe extern "C" fn(Thd, schema: *const c_char, table: *const c_char) -> *mut c_void
            = c"_Z20find_temporary_tableP3THDPKcS2_",
        is_replica: unsafe extern "C" fn(Thd) -> c_int = c"_Z16thd_slave_threadPK3THD",
        /// Or a stronger one.
        holds_lock: unsafe extern "C" fn(locks: *mut c_void, space: c_int, schema: *const c_char, table: *const c_char, kind: c_int) -> bool
            = c"_ZN11MDL_context27owns_equal_or_stronger_lockEN7MDL_key18enum_mdl_namespaceEPKcS3_13enum_mdl_type",
        lock_name: unsafe extern "C" fn(Thd, schema: *const c_char, table: *const c_char, at_once: bool, *mut *const Ticket) -> bool
            = c"_ZN2dd24acquire_shared_table_mdlEP3THDPKcS3_bPP10MDL_ticket",
        unlock_name: unsafe extern "C" fn(Thd, *const Ticket) = c"_ZN2dd11release_mdlEP3THDP10MDL_ticket",
        label_result: unsafe extern "C" fn(*mut UdfInit, what: *const c_char, *const c_char) -> c_int
            = c"_ZN22mysql_udf_metadata_imp10result_setEP8UDF_INITPKcPv",

        context: unsafe extern "C" fn(Thd, *mut Context) -> bool = c"_Z24thd_get_security_contextP3THDPP16Security_context",
        /// Leaves out the active roles.
        copy_context: unsafe extern "C" fn(to: Context, from: Context) -> Context = c"_ZN16Security_contextaSERKS_",
        roles: unsafe extern "C" fn(Context) -> *const Roles = c"_ZN16Security_context16get_active_rolesEv",
        activate_role: unsafe extern "C" fn(Context, name: Text, host: Text, only_if_granted: bool) -> c_int
            = c"_ZN16Security_context13activate_roleE17MYSQL_LEX_CSTRINGS0_b",
        apply_roles: unsafe extern "C" fn(Context) = c"_ZN16Security_context20checkout_access_mapsEv",
        allow_all: unsafe extern "C" fn(Context, name: *const c_char, host: *const c_char)
            = c"_ZN16Security_context11skip_grantsEPKcS1_",

        stack_size: &'static AtomicU64 = c"my_thread_stack_size",
        connections: &'static AtomicU32 = c"_ZN26Connection_handler_manager16connection_countE",
        max_connections: &'static AtomicU64 = c"max_connections",
        thread_init: unsafe extern "C" fn(*const Owner) -> c_int = c"_Z23srv_session_init_threadPKv",
        thread_end: unsafe extern "C" fn() = c"_Z25srv_session_deinit_threadv",
        open: unsafe extern "C" fn(on_error: Option<extern "C" fn()>, *mut c_void, past_max_connections: bool) -> Handle
            = c"_Z25srv_session_open_internalPFvPvjPKcES_b",
        thd_of: unsafe extern "C" fn(Handle) -> Thd = c"_Z24srv_session_info_get_thdP11Srv_session",
        attach: unsafe extern "C" fn(Handle, previous: *mut Thd) -> c_int = c"_Z18srv_session_attachP11Srv_sessionPP3THD",
        close: unsafe extern "C" fn(Handle) -> c_int = c"_Z17srv_session_closeP11Srv_session",
        run: unsafe extern "C" fn(Handle, c_int, *const Command, text::Charset, *const Callbacks, c_int, *mut Reply) -> c_int
            = c"_Z27command_service_run_commandP11Srv_session19enum_server_commandPK8COM_DATAPK12CHARSET_INFOPK22st_command_service_cbs17cs_text_or_binaryPv",

        /// Null, or a static text. The variables choose its wording.
        stage: unsafe extern "C" fn(Thd, variables: &'static u8) -> *const c_char = c"_ZNK3THD9proc_infoERK16System_variables",
        global_variables: &'static u8 = c"global_system_variables",
        lock_data: unsafe extern "C" fn(Thd) = c"_Z13thd_lock_dataP3THD",
        unlock_data: unsafe extern "C" fn(Thd) = c"_Z15thd_unlock_dataP3THD",
        awake: unsafe extern "C" fn(Thd, state: c_uint) = c"_ZN3THD5awakeENS_12killed_stateE",
    }
}

impl Api {
    /// Where a THD keeps its metadata locks. No accessor tells, but each of its tickets does.
    ///
    /// # Safety
    /// The THD must be the calling thread's.
    unsafe fn find_metadata_locks(&self, thd: Thd) -> Option<usize> {
        let mut ticket = null();
        // SAFETY: the caller's promise. No table is in that schema, so nothing can conflict.
        let holder = unsafe {
            (self.lock_name)(thd, c"".as_ptr(), NAME.as_ptr(), true, &mut ticket);
            let holder = ticket.as_ref()?.holder;
            (self.unlock_name)(thd, ticket);
            holder
        };
        (holder.checked_sub(thd.addr())).filter(|&offset| offset < THD_START)
    }

    /// A statement that is killed while it looks up its roles' rights caches an empty answer, and
    /// the account's other statements are then denied. It does that first of all.
    ///
    /// # Safety
    /// The THD must be alive.
    unsafe fn may_interrupt(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise. The process list reads it so too.
        let stage = unsafe {
            let stage = (self.stage)(thd, self.global_variables);
            (!stage.is_null()).then(|| CStr::from_ptr(stage))
        };
        let early = [c"login", c"starting", c"Waiting for acl cache lock"];
        stage.is_some_and(|stage| !early.contains(&stage))
    }

    /// # Safety
    /// The THD must be the calling thread's.
    unsafe fn context_of(&self, thd: Thd) -> Result<Context> {
        let mut context = null_mut();
        // SAFETY: the caller's promise.
        let has_failed = unsafe { (self.context)(thd, &mut context) } || context.is_null();
        let context = (!has_failed).then_some(context);
        context.ok_or_else(|| Error::internal("a session has no security context"))
    }

    /// # Safety
    /// `to` must be the calling thread's, and nobody may change `from` meanwhile.
    unsafe fn copy_privileges(&self, to: Context, from: Context) {
        // SAFETY: the caller's promise, and the roles lie between the two pointers.
        unsafe {
            (self.copy_context)(to, from);
            let Roles { mut start, end } = (self.roles)(from).read();
            while start < end {
                // The check would read the graph of roles without its lock. The caller has made it.
                let [name, host] = *start;
                (self.activate_role)(to, name, host, false);
                start = start.add(1);
            }
            (self.apply_roles)(to);
        }
    }
}

pub struct MySql {
    api: &'static Api,
    texts: text::Api,
    places: Places,
    items: Items,
    metadata_locks: OnceLock<usize>,
}

impl MySql {
    pub fn new() -> Result<Self, String> {
        Ok(Self {
            texts: text::Api::resolve()?,
            places: Places::new(false)?,
            items: Items::new()?,
            metadata_locks: OnceLock::new(),
            api: Box::leak(Box::new(Api::resolve()?)),
        })
    }
}

impl Backend for MySql {
    fn texts(&self) -> &text::Api {
        &self.texts
    }

    fn current_thd(&self) -> Thd {
        // SAFETY: it has no precondition.
        unsafe { (self.api.current_thd)() }
    }

    fn places(&self) -> &Places {
        &self.places
    }

    unsafe fn is_replica(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.api.is_replica)(thd) != 0 }
    }

    /// A member that has left its group still answers.
    fn check_cluster(&self, _: Caller) -> Result<()> {
        Ok(())
    }

    unsafe fn has_options(&self, thd: Thd, mask: i64) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.api.options)(thd, mask) != 0 }
    }

    unsafe fn kill_code(&self, thd: Thd) -> Option<u32> {
        // SAFETY: the caller's promise.
        Some(unsafe { (self.api.killed)(thd) }).filter(|&code| code != 0)
    }

    unsafe fn variable(&self, thd: Thd, name: &CStr) -> *const c_void {
        // SAFETY: the caller's promise. A built-in variable's session value needs no lock, and
        // zeros name no key cache, as a `string_view` or as the pointer that 8.0.28 takes.
        unsafe {
            let variable = (self.api.find_variable)(name.as_ptr(), name.count_bytes());
            if variable.is_null() {
                return null();
            }
            (self.api.variable_value)(variable, thd, SESSION_SCOPE, Text(null(), 0))
        }
    }

    unsafe fn has_temporary_table(&self, thd: Thd, schema: &CStr, table: &CStr) -> bool {
        // SAFETY: the caller's promise.
        unsafe { !(self.api.find_temporary_table)(thd, schema.as_ptr(), table.as_ptr()).is_null() }
    }

    unsafe fn is_writing(&self, thd: Thd, schema: &CStr, table: &CStr) -> Result<bool> {
        let known = self.metadata_locks.get().copied();
        // SAFETY: the caller's promise.
        let found = known.or_else(|| unsafe { self.api.find_metadata_locks(thd) });
        let reason = "this build's MDL_ticket is not laid out as expected";
        let found = found.ok_or_else(|| Error::unsupported(reason))?;
        let offset = *self.metadata_locks.get_or_init(|| found);
        let (schema, table) = (schema.as_ptr(), table.as_ptr());
        // SAFETY: the caller's promise, and the offset is that of a field.
        Ok(unsafe {
            let locks = thd.byte_add(offset);
            (self.api.holds_lock)(locks, MDL_TABLE, schema, table, MDL_SHARED_WRITE)
        })
    }

    unsafe fn describe(&self, item: Item, all: *mut UdfArguments, index: u32) -> Description {
        // SAFETY: the caller's promise.
        unsafe { self.items.describe(item, all, index) }
    }

    unsafe fn label_result(&self, init: &mut UdfInit, collation: &CStr) {
        // SAFETY: `init` is the server's, for a function that returns a string.
        unsafe { (self.api.label_result)(init, c"collation".as_ptr(), collation.as_ptr()) };
    }

    unsafe fn server_for(&self, thd: Thd, _: Aggregate) -> Result<Box<dyn Server + '_>> {
        Ok(Box::new(Sessions {
            server: self,
            // SAFETY: the caller's promise.
            context: unsafe { self.api.context_of(thd) }?,
        }))
    }
}

struct Sessions<'a> {
    server: &'a MySql,
    context: Context,
}

// SAFETY: the context's owner waits while other threads read it.
unsafe impl Sync for Sessions<'_> {}

impl Server for Sessions<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    fn stack_size(&self) -> usize {
        self.server.api.stack_size.load(Relaxed) as usize + STACK_MARGIN
    }

    /// Ours count against `max_connections`, so a scan takes at most half of what is left.
    fn spare_sessions(&self) -> usize {
        let api = self.server.api;
        let (limit, open) = (
            api.max_connections.load(Relaxed),
            api.connections.load(Relaxed),
        );
        limit.saturating_sub(open.into()) as usize / 2
    }

    fn open(&self, rights: Rights) -> Result<Box<dyn Session + '_>> {
        let api = self.server.api;
        // SAFETY: the switch passes a live THD, and this is the lock that KILL takes.
        let switch = KillSwitch::new(move |thd| unsafe {
            (api.lock_data)(thd);
            if api.may_interrupt(thd) {
                (api.awake)(thd, codes::INTERRUPTED);
            }
            (api.unlock_data)(thd);
        });
        let failure = || Error::internal("cannot open an internal session");
        IS_SCANNING.set(true);
        let owner = Box::new(Owner(Text(NAME.as_ptr(), NAME.count_bytes()), [0; _]));
        // SAFETY: the service's calls in its order, on a thread of ours. `Drop` makes the rest.
        unsafe {
            if (api.thread_init)(&*owner) != 0 {
                return Err(failure());
            }
            // A full server would still have run the plain statement.
            let session = Internal {
                server: self.server,
                handle: (api.open)(None, null_mut(), true),
                switch,
                _owner: owner,
            };
            if session.handle.is_null() || (api.attach)(session.handle, null_mut()) != 0 {
                return Err(failure());
            }
            let thd = (api.thd_of)(session.handle);
            session.switch.arm(thd);
            let own = api.context_of(thd)?;
            match rights {
                Rights::Callers => api.copy_privileges(own, self.context),
                Rights::All => (api.allow_all)(own, NAME.as_ptr(), c"".as_ptr()),
            }
            Ok(Box::new(session))
        }
    }
}

struct Internal<'a> {
    server: &'a MySql,
    handle: Handle,
    switch: Arc<KillSwitch>,
    /// The server points to it until the thread has ended its part.
    _owner: Box<Owner>,
}

impl Session for Internal<'_> {
    fn execute(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).map(drop)
    }

    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Cell>>> {
        // The parser reads one byte past the end.
        let terminated = [sql.as_bytes(), &[0]].concat();
        let command = Command(Text(terminated.as_ptr().cast(), sql.len()), [0; _]);
        let (MySql { api, texts, .. }, mut reply) = (self.server, Reply::default());
        // SAFETY: the session is this thread's, and the callbacks take a `Reply`.
        unsafe {
            (api.run)(
                self.handle,
                COM_QUERY,
                &command,
                texts.utf8mb4,
                &CALLBACKS,
                AS_TEXT,
                &mut reply,
            )
        };
        reply.into_rows()
    }

    fn value(&mut self, select: &str) -> Result<Cell> {
        Ok(self.rows(select)?.into_iter().flatten().next().flatten())
    }

    fn interrupter(&self) -> Arc<dyn Interrupt> {
        self.switch.clone()
    }
}

impl Drop for Internal<'_> {
    fn drop(&mut self) {
        self.switch.disarm();
        // SAFETY: this thread opened the session, and nobody else can reach it now.
        unsafe {
            if !self.handle.is_null() {
                (self.server.api.close)(self.handle);
            }
            (self.server.api.thread_end)();
        }
    }
}
