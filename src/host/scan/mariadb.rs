//! MariaDB's internal sessions: the client library's local connections.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Backend, IS_SCANNING, KillSwitch, SESSION_SCOPE, text};
use crate::host::abi::{UdfArguments, UdfInit};
use crate::host::symbols::symbols;
use crate::host::threads::STACK_MARGIN;
use crate::host::{Thd, bytes_at};
use crate::parallel::{
    self, Aggregate, Dialect, Error, Interrupt, Result, Rights, Server, Session, codes,
};

const KILL_QUERY: c_int = 4;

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

        account_name: unsafe extern "C" fn(Thd, length: *mut usize) -> *const c_char = c"thd_priv_user",
        host: unsafe extern "C" fn(Thd) -> *const c_char = c"thd_client_host",
        user: unsafe extern "C" fn(Thd) -> *const c_char = c"thd_user_name",
        ip: unsafe extern "C" fn(Thd) -> *const c_char = c"thd_client_ip",
        /// Does not use its `this`.
        set_account: unsafe extern "C" fn(*const c_void, Thd, *const c_void)
            = c"_ZN16Security_context24restore_security_contextEP3THDPS_",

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
        account.ok_or_else(|| Error::new(codes::NOT_SUPPORTED, reason))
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
}

impl MariaDb {
    pub fn new() -> Result<Self, String> {
        Ok(Self {
            texts: text::Api::resolve()?,
            api: Box::leak(Box::new(Api::resolve()?)),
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

    unsafe fn argument_charset(&self, _: &mut UdfArguments, _: u32) -> *const c_char {
        null()
    }

    /// A function's result is always binary.
    unsafe fn label_result(&self, _: &mut UdfInit, _: &CStr) {}

    unsafe fn server_for(&self, thd: Thd, aggregate: Aggregate) -> Result<Box<dyn Server + '_>> {
        Ok(Box::new(Sessions {
            api: self.api,
            // SAFETY: the caller's promise.
            account: unsafe { self.api.account(thd) }?,
            function: aggregate.function(),
        }))
    }
}

struct Sessions {
    api: &'static Api,
    /// Shared, not copied. That is safe because our statements only read it.
    account: *const Account,
    /// One that is known to have been created.
    function: &'static str,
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
        let asked = session.rows(&format!("DO {}()", self.function));
        let thd = ASKING
            .take()
            .map(|(_, thd)| thd)
            .filter(|thd| !thd.is_null());
        asked?;
        let thd = thd.ok_or_else(|| Error::internal("cannot find an internal session"))?;
        session.thd = thd;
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
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<parallel::Cell>>> {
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

    /// The server leaks the result set of a statement that fails midway. So the part that can fail
    /// has none, and the part that has one cannot be interrupted.
    fn value(&mut self, select: &str) -> Result<parallel::Cell> {
        self.rows("SET @value = NULL")?;
        // As a subquery of SET it would be a locking read, outside the snapshot.
        let stored = self.rows(&format!("{select} INTO @value"));
        // SAFETY: the THD is this connection's, and its statement is over.
        unsafe { (self.api.end_statement)(self.thd) };
        stored?;
        self.switch.disarm();
        let rows = self.rows("SELECT CAST(@value AS BINARY)");
        // SAFETY: as in `open`.
        unsafe { self.switch.arm(self.thd) };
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
