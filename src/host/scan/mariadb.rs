//! MariaDB's internal sessions: the client library's local connections.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::item::{Description, Item, mariadb::Items};
use super::place::Places;
use super::{Backend, Caller, IS_SCANNING, KillSwitch, SESSION_SCOPE, text};
use crate::host::abi::{UdfArguments, UdfInit};
use crate::host::symbols::{address, symbols};
use crate::host::threads::STACK_MARGIN;
use crate::host::{Thd, bytes_at};
use crate::parallel::{
    self, Aggregate, Dialect, Error, Interrupt, Result, Rights, Server, Session, codes,
};

const KILL_QUERY: c_int = 4;
/// Our statements with a result set take far less, unless they wait for a lock.
const RESULT_SET_PATIENCE: Duration = Duration::from_secs(1);
const MDL_TABLE: c_int = 2;
const MDL_SHARED_WRITE: c_int = 4;
/// Several times the size of a real THD.
const DUMMY_WORDS: usize = 16 * 1024;

type Connection = *mut c_void;
type ResultSet = *mut c_void;

/// The start of a `Security_context`.
#[repr(C)]
struct Account {
    host: *const c_char,
    user: *const c_char,
    ip: *const c_char,
    name: [c_char; 0],
}

symbols! {
    pub struct Api {
        current_thd: unsafe extern "C" fn() -> Thd = c"_current_thd",
        options: unsafe extern "C" fn(Thd, mask: i64) -> i64 = c"thd_test_options",
        kill_level: unsafe extern "C" fn(Thd) -> c_int = c"thd_kill_level",
        kill_code: unsafe extern "C" fn(Thd) -> c_int = c"_ZN3THD12killed_errnoEv",
        /// 10.11 lacks the last argument.
        find_variable: unsafe extern "C" fn(Thd, *const c_char, usize, quiet: bool, is_locked: bool) -> *mut c_void
            = c"_Z12find_sys_varP3THDPKcmb" | c"_Z12find_sys_varP3THDPKcmbb",
        variable_value: unsafe extern "C" fn(variable: *mut c_void, Thd, scope: c_int, base: *const [usize; 2]) -> *const c_void
            = c"_ZNK7sys_var9value_ptrEP3THD13enum_var_typePK25st_mysql_const_lex_string",
        /// The key is the schema and the table, each with its terminator.
        find_temporary_table: unsafe extern "C" fn(Thd, key: *const u8, c_uint) -> *mut c_void
            = c"_ZN3THD31find_tmp_table_share_w_base_keyEPKcj",
        metadata_locks: unsafe extern "C" fn(Thd) -> *mut c_void = c"thd_mdl_context",
        /// Or a stronger one.
        holds_lock: unsafe extern "C" fn(locks: *mut c_void, space: c_int, schema: *const c_char, table: *const c_char, kind: c_int) -> bool
            = c"_ZN11MDL_context13is_lock_ownerEN7MDL_key18enum_mdl_namespaceEPKcS3_13enum_mdl_type",
        is_replica: unsafe extern "C" fn(Thd) -> bool = c"thd_is_slave" | c"thd_slave_thread",

        is_galera_applier: unsafe extern "C" fn(Thd) -> bool = c"wsrep_thd_is_applying",
        is_in_galera: unsafe extern "C" fn(Thd) -> bool = c"wsrep_on",
        is_galera_ready: unsafe extern "C" fn() -> bool = c"_Z15wsrep_ready_getv",
        galera_rejects: &'static AtomicU64 = c"wsrep_reject_queries",

        account_name: unsafe extern "C" fn(Thd, length: *mut usize) -> *const c_char = c"thd_priv_user",
        host: unsafe extern "C" fn(Thd) -> *const c_char = c"thd_client_host",
        user: unsafe extern "C" fn(Thd) -> *const c_char = c"thd_user_name",
        ip: unsafe extern "C" fn(Thd) -> *const c_char = c"thd_client_ip",
        /// Does not use its `this`.
        set_account: unsafe extern "C" fn(*const c_void, Thd, *const c_void)
            = c"_ZN16Security_context24restore_security_contextEP3THDPS_",

        thread_id: unsafe extern "C" fn(Thd) -> usize = c"thd_get_thread_id",
        new_thread_id: unsafe extern "C" fn() -> u64 = c"_Z14next_thread_idv",
        stack_size: &'static AtomicU64 = c"my_thread_stack_size",
        /// Returns true if it failed.
        thread_init: unsafe extern "C" fn() -> bool = c"my_thread_init",
        thread_end: unsafe extern "C" fn() = c"my_thread_end",
        init: unsafe extern "C" fn(Connection) -> Connection = c"server_mysql_init",
        connect: unsafe extern "C" fn(Connection) -> Connection = c"mysql_real_connect_local",
        close: unsafe extern "C" fn(Connection) = c"server_mysql_close",
        query: unsafe extern "C" fn(Connection, *const u8, c_ulong) -> c_int = c"server_mysql_real_query",
        /// A local connection omits this, and would send later results where the last INTO did.
        end_statement: unsafe extern "C" fn(Thd) = c"_ZN3THD13end_statementEv",
        error_code: unsafe extern "C" fn(Connection) -> c_uint = c"server_mysql_errno",
        error_text: unsafe extern "C" fn(Connection) -> *const c_char = c"server_mysql_error",
        store_result: unsafe extern "C" fn(Connection) -> ResultSet = c"server_mysql_store_result",
        columns: unsafe extern "C" fn(ResultSet) -> c_uint = c"server_mysql_num_fields",
        fetch_row: unsafe extern "C" fn(ResultSet) -> *const *const u8 = c"server_mysql_fetch_row",
        fetch_lengths: unsafe extern "C" fn(ResultSet) -> *const c_ulong = c"server_mysql_fetch_lengths",
        free_result: unsafe extern "C" fn(ResultSet) = c"server_mysql_free_result",

        lock_kill: unsafe extern "C" fn(Thd) = c"wsrep_thd_kill_LOCK",
        unlock_kill: unsafe extern "C" fn(Thd) = c"wsrep_thd_kill_UNLOCK",
        lock_data: unsafe extern "C" fn(Thd) = c"wsrep_thd_LOCK",
        unlock_data: unsafe extern "C" fn(Thd) = c"wsrep_thd_UNLOCK",
        awake: unsafe extern "C" fn(Thd, state: c_int) = c"_ZN3THD14awake_no_mutexE12killed_state",
    }
}

impl Api {
    /// Which word of a THD is its id. In the dummy each word holds its own number.
    fn find_thread_id(&self) -> Result<usize, String> {
        let mut dummy = Vec::from_iter(0..DUMMY_WORDS);
        // SAFETY: the accessor only reads one field.
        let word = unsafe { (self.thread_id)(dummy.as_mut_ptr().cast()) };
        let word = Some(word).filter(|word| (1..DUMMY_WORDS).contains(word));
        word.ok_or_else(|| "this build's THD (id) is not laid out as expected".into())
    }

    /// The account whose privileges the session is using, which a stored program may have switched.
    ///
    /// # Safety
    /// The THD must be alive, and idle or the calling thread's.
    unsafe fn account(&self, thd: Thd) -> Result<*const Account> {
        // SAFETY: the name is a field of the context, behind the three that are compared.
        let account = unsafe {
            let name = (self.account_name)(thd, &mut 0);
            let account = name
                .wrapping_byte_sub(size_of::<Account>())
                .cast::<Account>();
            let expected = [(self.host)(thd), (self.user)(thd), (self.ip)(thd)];
            let is_known =
                !name.is_null() && [(*account).host, (*account).user, (*account).ip] == expected;
            is_known.then_some(account)
        };
        let reason = "this build's Security_context is not laid out as expected";
        account.ok_or_else(|| Error::unsupported(reason))
    }
}

thread_local! {
    /// A local connection does not tell us its THD. So it runs one of our functions, which leaves it here.
    static ASKING: Cell<Option<(&'static Api, Thd)>> = const { Cell::new(None) };
}

/// If so, the call has done its job.
pub fn is_asking_for_thd() -> bool {
    // SAFETY: it has no precondition.
    let answer = ASKING
        .get()
        .map(|(api, _)| (api, unsafe { (api.current_thd)() }));
    ASKING.set(answer);
    answer.is_some()
}

pub struct MariaDb {
    api: &'static Api,
    texts: text::Api,
    places: Places,
    items: Items,
    thread_id_word: usize,
}

impl MariaDb {
    pub fn new() -> Result<Self, String> {
        // Before this service came, a function of the same name made a connection without a THD.
        if address(c"sql_service_handler").is_none() {
            return Err(
                "this release of MariaDB has no SQL service; a later one of its series has".into(),
            );
        }
        let api = Api::resolve()?;
        Ok(Self {
            texts: text::Api::resolve()?,
            places: Places::new(true)?,
            items: Items::new()?,
            thread_id_word: api.find_thread_id()?,
            api: Box::leak(Box::new(api)),
        })
    }
}

impl Backend for MariaDb {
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

    /// Galera's appliers must refuse what the first node does, or the nodes would differ.
    unsafe fn is_replica(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.api.is_replica)(thd) && !(self.api.is_galera_applier)(thd) }
    }

    /// The server checks only statements that name a table, and no local connection's.
    fn check_cluster(&self, caller: Caller) -> Result<()> {
        let api = self.api;
        // SAFETY: a caller's THD is this thread's.
        let is_cut_off = unsafe {
            (api.is_in_galera)(caller.thd)
                && (!(api.is_galera_ready)() || api.galera_rejects.load(Relaxed) != 0)
        };
        if is_cut_off && !caller.flag_variable(c"wsrep_dirty_reads")? {
            let reason = "this Galera node does not take queries now";
            return Err(Error::new(codes::NODE_NOT_READY, reason));
        }
        Ok(())
    }

    unsafe fn has_options(&self, thd: Thd, mask: i64) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.api.options)(thd, mask) != 0 }
    }

    unsafe fn kill_code(&self, thd: Thd) -> Option<u32> {
        // SAFETY: the caller's promise.
        let code = unsafe { ((self.api.kill_level)(thd) != 0).then(|| (self.api.kill_code)(thd))? };
        Some(if code > 0 {
            code as u32
        } else {
            codes::INTERRUPTED
        })
    }

    unsafe fn variable(&self, thd: Thd, name: &CStr) -> *const c_void {
        // SAFETY: the caller's promise. A built-in variable's session value needs no lock.
        unsafe {
            let variable =
                (self.api.find_variable)(thd, name.as_ptr(), name.count_bytes(), true, false);
            if variable.is_null() {
                return null();
            }
            (self.api.variable_value)(variable, thd, SESSION_SCOPE, &[0; 2])
        }
    }

    unsafe fn has_temporary_table(&self, thd: Thd, schema: &CStr, table: &CStr) -> bool {
        let key = [schema.to_bytes_with_nul(), table.to_bytes_with_nul()].concat();
        // SAFETY: the caller's promise, and the key is of the length given.
        unsafe {
            !(self.api.find_temporary_table)(thd, key.as_ptr(), key.len() as c_uint).is_null()
        }
    }

    unsafe fn is_writing(&self, thd: Thd, schema: &CStr, table: &CStr) -> Result<bool> {
        let (schema, table) = (schema.as_ptr(), table.as_ptr());
        // SAFETY: the caller's promise.
        Ok(unsafe {
            let locks = (self.api.metadata_locks)(thd);
            (self.api.holds_lock)(locks, MDL_TABLE, schema, table, MDL_SHARED_WRITE)
        })
    }

    unsafe fn describe(&self, item: Item, _: *mut UdfArguments, _: u32) -> Description {
        // SAFETY: the caller's promise.
        unsafe { self.items.describe(item) }
    }

    /// A function's result is always binary.
    unsafe fn label_result(&self, _: &mut UdfInit, _: &CStr) {}

    unsafe fn server_for(&self, thd: Thd, aggregate: Aggregate) -> Result<Box<dyn Server + '_>> {
        Ok(Box::new(Sessions {
            api: self.api,
            // SAFETY: the caller's promise.
            account: unsafe { self.api.account(thd) }?,
            function: aggregate.function(),
            thread_id_word: self.thread_id_word,
        }))
    }
}

struct Sessions {
    api: &'static Api,
    /// Shared, not copied. That is safe because our statements only read it.
    account: *const Account,
    /// One that is known to have been created.
    function: &'static str,
    thread_id_word: usize,
}

// SAFETY: the account's owner waits while other threads read it.
unsafe impl Sync for Sessions {}

impl Server for Sessions {
    fn dialect(&self) -> Dialect {
        Dialect::MariaDb
    }

    fn stack_size(&self) -> usize {
        self.api.stack_size.load(Relaxed) as usize + STACK_MARGIN
    }

    /// Local connections do not count against `max_connections`.
    fn spare_sessions(&self) -> usize {
        usize::MAX
    }

    fn open(&self, rights: Rights) -> Result<Box<dyn Session + '_>> {
        let api = self.api;
        let mut session = Local::connect(api)?;
        ASKING.set(Some((api, null_mut())));
        let asked = session.execute(&format!("DO {}()", self.function));
        let thd = ASKING
            .take()
            .map(|(_, thd)| thd)
            .filter(|thd| !thd.is_null());
        asked?;
        let thd = thd.ok_or_else(|| Error::internal("cannot find an internal session"))?;
        session.thd = thd;
        // Every local connection has the id 0, but the names of temporary files need it unique.
        // SAFETY: the THD is this connection's, and no other thread knows of it yet.
        unsafe { *thd.cast::<u64>().add(self.thread_id_word) = (api.new_thread_id)() };
        // SAFETY: the THD is this connection's, and `Drop` undoes both changes before it goes.
        unsafe {
            session.switch.arm(thd);
            // Until this it may do anything.
            if rights == Rights::Callers {
                let own = api.account(thd)?;
                session.own_account = Some(own);
                (api.set_account)(own.cast(), thd, self.account.cast());
                if api.account(thd)? != self.account {
                    return Err(Error::internal("cannot take on the caller's privileges"));
                }
            }
        }
        Ok(Box::new(session))
    }
}

struct Local {
    api: &'static Api,
    connection: Connection,
    thd: Thd,
    own_account: Option<*const Account>,
    switch: Arc<KillSwitch>,
}

impl Local {
    fn connect(api: &'static Api) -> Result<Self> {
        // SAFETY: the switch passes a live THD, and these are the locks that KILL takes.
        let switch = KillSwitch::new(move |thd| unsafe {
            (api.lock_kill)(thd);
            (api.lock_data)(thd);
            (api.awake)(thd, KILL_QUERY);
            (api.unlock_data)(thd);
            (api.unlock_kill)(thd);
        });
        let failure = || Error::internal("cannot open an internal session");
        IS_SCANNING.set(true);
        // SAFETY: the thread has no THD, so the connection makes its own and borrows none.
        unsafe {
            if !(api.current_thd)().is_null() || (api.thread_init)() {
                return Err(failure());
            }
            let session = Self {
                api,
                connection: (api.init)(null_mut()),
                thd: null_mut(),
                own_account: None,
                switch,
            };
            if session.connection.is_null() || (api.connect)(session.connection).is_null() {
                return Err(failure());
            }
            Ok(session)
        }
    }

    fn run(&self, sql: &str) -> Result<Vec<Vec<parallel::Cell>>> {
        let Self {
            api, connection, ..
        } = *self;
        // SAFETY: the connection is open, and belongs to this thread.
        unsafe {
            let has_run = (api.query)(connection, sql.as_ptr(), sql.len() as c_ulong) == 0;
            let result = if has_run {
                (api.store_result)(connection)
            } else {
                null_mut()
            };
            match (api.error_code)(connection) {
                _ if !result.is_null() => Ok(self.drain(result)),
                0 if has_run => Ok(Vec::new()),
                0 => Err(Error::interrupted(codes::INTERRUPTED)),
                code => Err(Error {
                    code,
                    message: text::owned((api.error_text)(connection)),
                }),
            }
        }
    }

    /// # Safety
    /// `result` must be a stored result, which this frees.
    unsafe fn drain(&self, result: ResultSet) -> Vec<Vec<parallel::Cell>> {
        let mut rows = Vec::new();
        // SAFETY: a row has a pointer and a length for each column.
        unsafe {
            let columns = (self.api.columns)(result) as usize;
            while let row = (self.api.fetch_row)(result)
                && !row.is_null()
            {
                let lengths = (self.api.fetch_lengths)(result);
                let cell = |column| {
                    let (start, length) = (*row.add(column), *lengths.add(column));
                    (!start.is_null()).then(|| bytes_at(start, length as usize).to_vec())
                };
                rows.push((0..columns).map(cell).collect());
            }
            (self.api.free_result)(result);
        }
        rows
    }
}

impl Session for Local {
    fn execute(&mut self, sql: &str) -> Result<()> {
        self.run(sql).map(drop)
    }

    /// The server leaks the result set of a statement that fails midway, as by an interruption.
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<parallel::Cell>>> {
        self.switch.spare(RESULT_SET_PATIENCE, || self.run(sql))
    }

    /// For the same reason, the part that can fail has no result set.
    fn value(&mut self, select: &str) -> Result<parallel::Cell> {
        self.execute("SET @value = NULL")?;
        // As a subquery of SET it would be a locking read, outside the snapshot.
        let stored = self.execute(&format!("{select} INTO @value"));
        // SAFETY: the THD is this connection's, and its statement is over.
        unsafe { (self.api.end_statement)(self.thd) };
        stored?;
        let rows = self.rows("SELECT CAST(@value AS BINARY)");
        Ok(rows?.into_iter().flatten().next().flatten())
    }

    fn interrupter(&self) -> Arc<dyn Interrupt> {
        self.switch.clone()
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.switch.disarm();
        // SAFETY: this thread opened the connection, and the THD frees the account that it came with.
        unsafe {
            if let Some(own) = self.own_account {
                (self.api.set_account)(own.cast(), self.thd, own.cast());
            }
            (self.api.close)(self.connection);
            (self.api.thread_end)();
        }
    }
}
