//! The boundary of parallel read: SQL functions on one side, internal sessions on the other.
//! Its symbols are looked up at the first call, so a missing one costs only this feature.

mod exports;
mod frames;
mod item;
mod mariadb;
mod mysql;
mod place;
mod reply;
mod text;
pub mod udf;

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::abi::{UdfArguments, UdfInit};
use super::{Thd, log, symbols, variables};
use crate::parallel::{
    self, Aggregate, Argument, Call, Error, Interrupt, Request, Result, Server, Settings, codes,
};
use crate::settings::{self, PerSession};
use item::{Description, Item};

/// Autocommit is off, a transaction has begun, or tables are locked. The same bits on both servers.
const TRANSACTION_OPTIONS: i64 = 1 << 19 | 1 << 20 | 1 << 21;
const SESSION_SCOPE: i32 = 1;

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
/// A call ends when this changes, even if the plugin is installed again before it looks.
static UNINSTALLS: AtomicU64 = AtomicU64::new(0);

static BACKEND: LazyLock<Result<Box<dyn Backend>, String>> = LazyLock::new(|| {
    if symbols::address(c"mysql_real_connect_local").is_some() {
        Ok(Box::new(mariadb::MariaDb::new()?))
    } else {
        Ok(Box::new(mysql::MySql::new()?))
    }
});

thread_local! {
    /// Set on a thread that has opened an internal session.
    static IS_SCANNING: Cell<bool> = const { Cell::new(false) };
}

/// What differs between the families. Each `thd` must be the one attached to the calling thread.
trait Backend: Send + Sync {
    fn texts(&self) -> &text::Api;
    fn places(&self) -> &place::Places;
    fn current_thd(&self) -> Thd;
    /// Whether it applies a binary log, and so must take what its source has taken.
    unsafe fn is_replica(&self, thd: Thd) -> bool;
    /// Whether the server would let the session read a table, as far as a cluster goes.
    fn check_cluster(&self, caller: Caller) -> Result<()>;
    unsafe fn has_options(&self, thd: Thd, mask: i64) -> bool;
    /// The error code, if the statement has been killed or has run out of time.
    unsafe fn kill_code(&self, thd: Thd) -> Option<u32>;
    /// Points to the session's value of a built-in variable, as SHOW VARIABLES would read it.
    unsafe fn variable(&self, thd: Thd, name: &CStr) -> *const c_void;
    unsafe fn has_temporary_table(&self, thd: Thd, schema: &CStr, table: &CStr) -> bool;
    /// Whether the session's statement has the table open for writing.
    unsafe fn is_writing(&self, thd: Thd, schema: &CStr, table: &CStr) -> Result<bool>;
    /// The item must be the argument with that index.
    unsafe fn describe(&self, item: Item, all: *mut UdfArguments, index: u32) -> Description;
    unsafe fn label_result(&self, init: &mut UdfInit, collation: &CStr);
    /// The result must not outlive the caller's statement, which must wait while it is in use.
    unsafe fn server_for(&self, thd: Thd, aggregate: Aggregate) -> Result<Box<dyn Server + '_>>;
}

pub fn allow_calls() {
    IS_INSTALLED.store(true, Relaxed);
}

pub fn allows_calls() -> bool {
    IS_INSTALLED.load(Relaxed)
}

/// It does not wait for them: the server may run `deinit` on any thread, one of theirs too.
pub fn end_calls() {
    IS_INSTALLED.store(false, Relaxed);
    // Release: a call that starts from the new count must see the flag, or nothing would end it.
    UNINSTALLS.fetch_add(1, Release);
}

fn not_installed() -> Error {
    Error::new(
        codes::PLUGIN_NOT_LOADED,
        "the plugin thread_pool is not installed",
    )
}

/// The session on whose thread a function runs.
#[derive(Clone, Copy)]
struct Caller {
    backend: &'static dyn Backend,
    thd: Thd,
    uninstalls: u64,
}

impl Caller {
    /// # Safety
    /// The server must have called one of our functions on this thread, and the result must not
    /// outlive that call.
    unsafe fn current() -> Result<Self> {
        let uninstalls = UNINSTALLS.load(Acquire);
        // INSTALL is also what checks that this server is of a tested series.
        if !IS_INSTALLED.load(Relaxed) {
            return Err(not_installed());
        }
        let backend = BACKEND.as_deref();
        let backend = backend.map_err(Error::unsupported)?;
        let thd = Some(backend.current_thd()).filter(|thd| !thd.is_null());
        Ok(Self {
            backend,
            thd: thd.ok_or_else(|| Error::internal("the caller has no session"))?,
            uninstalls,
        })
    }

    fn answer(self, aggregate: Aggregate, arguments: &[Argument]) -> Result<parallel::Cell> {
        self.refuse_transaction()?;
        self.refuse_index_condition()?;
        self.refuse_statement_logging()?;
        self.backend.check_cluster(self)?;
        let decode = |charset: &str, bytes: &[u8]| self.backend.texts().decode(charset, bytes);
        let request = &Request::parse(aggregate, arguments, decode)?;
        self.refuse_private_rows(request)?;
        let settings = &self.settings()?;
        // SAFETY: the THD is this thread's, and `run` returns only when no other thread uses the server.
        let server = &*unsafe { self.backend.server_for(self.thd, aggregate) }?;
        let _waiting = Waiting::begin();
        let call = Call {
            server,
            request,
            settings,
        };
        call.run(|| self.check())
    }

    fn check(self) -> Result<()> {
        // SAFETY: the THD is this thread's.
        match unsafe { self.backend.kill_code(self.thd) } {
            Some(code) => Err(Error::interrupted(code)),
            None if UNINSTALLS.load(Relaxed) != self.uninstalls => Err(not_installed()),
            None => Ok(()),
        }
    }

    fn settings(self) -> Result<Settings> {
        // SAFETY: the THD is this thread's.
        let own = |id| unsafe { variables::session_value(self.thd, id) }.ok_or_else(not_installed);
        let is_limited = !self.flag_variable(c"sql_big_selects")?;
        Ok(Settings {
            time_zone: self.text_variable(c"time_zone")?,
            sql_mode: self.text_variable(c"sql_mode")?,
            charset: self.result_charset_and_collation()?.0,
            lock_wait_timeout: self.number_variable(c"lock_wait_timeout")?,
            max_join_size: is_limited.then_some(self.number_variable(c"max_join_size")?),
            cpus: settings::allowed_cpus() as usize,
            threads: own(PerSession::ParallelReadThreads)? as usize,
            max_threads: settings::PARALLEL_READ_MAX_THREADS.get() as usize,
            min_rows: own(PerSession::ParallelReadMinRows)?.into(),
            write_lock_timeout: Duration::from_millis(
                settings::PARALLEL_READ_WRITE_LOCK_TIMEOUT.get().into(),
            ),
        })
    }

    /// The connection's, unless digits would not be valid text in that.
    fn result_charset_and_collation(self) -> Result<(String, String)> {
        let charset = self.text_variable(c"character_set_connection")?;
        if ["ucs2", "utf16", "utf16le", "utf32"].contains(&&*charset) {
            return Ok(("utf8mb4".into(), "utf8mb4_general_ci".into()));
        }
        Ok((charset, self.text_variable(c"collation_connection")?))
    }

    fn variable(self, name: &CStr) -> Result<*const c_void> {
        // SAFETY: the THD is this thread's.
        let value = Some(unsafe { self.backend.variable(self.thd, name) });
        (value.filter(|value| !value.is_null()))
            .ok_or_else(|| Error::internal(format!("cannot read the variable {name:?}")))
    }

    /// Only for variables that the server shows as ON or OFF.
    fn flag_variable(self, name: &CStr) -> Result<bool> {
        // SAFETY: each name that this module passes is of such a variable.
        Ok(unsafe { *self.variable(name)?.cast::<u8>() } != 0)
    }

    /// Only for unsigned variables of 64 bits.
    fn number_variable(self, name: &CStr) -> Result<u64> {
        // SAFETY: each name that this module passes is of such a variable.
        Ok(unsafe { *self.variable(name)?.cast() })
    }

    /// Only for variables that the server shows as a C string.
    fn text_variable(self, name: &CStr) -> Result<String> {
        // SAFETY: each name that this module passes is of such a variable.
        Ok(unsafe { text::owned(self.variable(name)?.cast()) })
    }
}

/// While it lives, the caller's worker holds no slot in the pool.
struct Waiting;

impl Waiting {
    fn begin() -> Self {
        super::guard(|| crate::pool::begin_wait(crate::pool::Wait::Other));
        Self
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        super::guard(crate::pool::end_wait);
    }
}

/// Lets another thread interrupt an internal session for as long as that is open.
struct KillSwitch {
    /// Held during an interruption, so that the session cannot close meanwhile.
    thd: Mutex<Option<Thd>>,
    spared_until: Mutex<Option<Instant>>,
    kill_query: Box<dyn Fn(Thd) + Send + Sync>,
}

// SAFETY: the THD is only given to the server's functions for killing from another thread.
unsafe impl Send for KillSwitch {}
// SAFETY: as above.
unsafe impl Sync for KillSwitch {}

impl KillSwitch {
    fn new(kill_query: impl Fn(Thd) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            thd: Mutex::new(None),
            spared_until: Mutex::new(None),
            kill_query: Box::new(kill_query),
        })
    }

    /// # Safety
    /// The THD must stay alive until `disarm`.
    unsafe fn arm(&self, thd: Thd) {
        *self.thd.lock() = Some(thd);
    }

    /// Ignores interruptions during `work`, unless it takes longer than `patience`.
    fn spare<R>(&self, patience: Duration, work: impl FnOnce() -> R) -> R {
        *self.spared_until.lock() = Some(Instant::now() + patience);
        let result = work();
        *self.spared_until.lock() = None;
        result
    }

    fn disarm(&self) {
        *self.thd.lock() = None;
    }
}

impl Interrupt for KillSwitch {
    fn interrupt(&self) {
        // Held, so that no interruption is under way once the work has begun.
        let spared_until = self.spared_until.lock();
        if spared_until.is_none_or(|end| Instant::now() >= end)
            && let Some(thd) = *self.thd.lock()
        {
            (self.kill_query)(thd);
        }
    }
}

/// A panic here fails one call. Unlike one in the pool, it is no reason to stop serving.
fn contain<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or_else(|_| {
        log::write(log::Level::Error, "parallel read panicked");
        Err(Error::internal("it panicked; see the error log"))
    })
}
