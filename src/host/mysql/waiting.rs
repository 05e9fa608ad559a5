//! What a queued statement needs of a THD: to be shown, cancelled, timed out and refused.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::SERVER;
use super::api::Api;
use crate::host::dummy::{Dummy, without_instrument};
use crate::host::log::{self, Level};
use crate::host::net::{COM_QUERY, RegisterStages, Stage};
use crate::host::symbols::symbols;
use crate::host::variables::own_queue_timeout;
use crate::host::{Thd, only};
use crate::pool::{MILLISECOND, Timeouts};

const KILL_QUERY: c_int = 1317;

symbols! {
    pub struct Symbols {
        enter_stage: unsafe extern "C" fn(Thd, &Stage, old: *mut Stage, *const c_char, *const c_char, line: c_uint)
            = c"_ZN3THD11enter_stageEPK17PSI_stage_info_v1PS0_PKcS5_j",
        register_stages: RegisterStages = c"_Z21pfs_register_stage_v1PKcPP17PSI_stage_info_v1i",
        starting: &'static Stage = c"stage_starting",
        set_time: unsafe extern "C" fn(Thd) = c"_ZN3THD8set_timeEv",
        judge_slowness: unsafe extern "C" fn(Thd) = c"_ZN3THD24update_slow_query_statusEv",
        /// Needs the data mutex.
        kill: unsafe extern "C" fn(Thd, state: c_int) = c"_ZN3THD5awakeENS_12killed_stateE",
        find_variable: unsafe extern "C" fn(*const c_char, usize) -> *mut c_void = c"_Z19intern_find_sys_varPKcm",
        session_value: unsafe extern "C" fn(variable: *mut c_void, Thd) -> *mut u64 = c"_ZN7sys_var15session_var_ptrEP3THD",
        new_context: unsafe extern "C" fn(context: *mut c_void, Thd) = c"_ZN16Security_contextC1EP3THD",
        end_context: unsafe extern "C" fn(context: *mut c_void) = c"_ZN16Security_contextD1Ev",
    }
}

pub struct Waiting {
    symbols: Symbols,
    stage: &'static Stage,
    /// Offsets in a THD.
    killed: usize,
    start_time: usize,
    max_execution_time: usize,
    /// In a security context.
    is_expired: usize,
}

/// Found at the first INSTALL.
pub static WAITING: LazyLock<Option<Waiting>> = LazyLock::new(|| {
    let found = Waiting::find(&SERVER.get()?.api);
    let warn = |reason: &String| {
        let loss = "queued statements show as Sleep, and cannot be cancelled or refused";
        log::write(Level::Warning, &format!("{reason}, so {loss}"));
    };
    found.inspect_err(warn).ok()
});

impl Waiting {
    fn find(api: &Api) -> Result<Self, String> {
        let symbols = Symbols::resolve()?;
        let differs = |what| format!("this build's {what} is not laid out as expected");
        // SAFETY: the getter only reads, and the function is performance_schema's.
        unsafe {
            Ok(Self {
                killed: Dummy::int_read_by(|thd| (api.killed)(thd))
                    .ok_or_else(|| differs("THD"))?,
                start_time: find_start_time(&symbols).ok_or_else(|| differs("THD (time)"))?,
                max_execution_time: find_timeout(&symbols)
                    .ok_or_else(|| differs("THD (variables)"))?,
                is_expired: find_expiry(&symbols).ok_or_else(|| differs("security context"))?,
                stage: Stage::waiting(symbols.register_stages),
                symbols,
            })
        }
    }

    /// # Safety
    /// The THD must be the caller's and between two commands, with its instrument current.
    pub unsafe fn show(&self, api: &Api, thd: Thd) -> Timeouts {
        // SAFETY: the caller's promise. The next command sets all of these again.
        unsafe {
            self.enter(thd, self.stage);
            // Or the process list would say that it is receiving.
            (api.set_reading)(thd, 0);
            (self.symbols.set_time)(thd);
            (api.set_command)(thd, COM_QUERY as c_uint);
            let milliseconds = *thd.byte_add(self.max_execution_time).cast::<u64>();
            Timeouts {
                own_queue: own_queue_timeout(thd),
                statement: milliseconds.saturating_mul(MILLISECOND),
                is_for_selects_only: true,
            }
        }
    }

    /// # Safety
    /// The THD must be attached to the calling thread.
    pub unsafe fn end_stage(&self, thd: Thd) {
        // SAFETY: the caller's promise.
        unsafe { self.enter(thd, self.symbols.starting) };
    }

    unsafe fn enter(&self, thd: Thd, stage: &Stage) {
        // SAFETY: the callers' promises. The server keeps the texts, which are static.
        unsafe {
            (self.symbols.enter_stage)(thd, stage, null_mut(), c"".as_ptr(), c"sluice".as_ptr(), 0)
        };
    }

    /// # Safety
    /// The THD must be alive for `'a`.
    unsafe fn killed<'a>(&self, thd: Thd) -> &'a AtomicI32 {
        // SAFETY: an atomic field of the THD.
        unsafe { AtomicI32::from_ptr(thd.byte_add(self.killed).cast()) }
    }

    /// A KILL QUERY of an idle session is not meant for its next statement.
    ///
    /// # Safety
    /// The THD must be alive.
    pub unsafe fn forget_cancel(&self, thd: Thd) {
        // SAFETY: the caller's promise.
        let killed = unsafe { self.killed(thd) };
        let _ = killed.fetch_update(Relaxed, Relaxed, |it| (it == KILL_QUERY).then_some(0));
    }

    /// # Safety
    /// The THD must be alive.
    pub unsafe fn is_cancelled(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.killed(thd) }.load(Relaxed) == KILL_QUERY
    }

    /// # Safety
    /// The caller must hold the THD's data mutex.
    pub unsafe fn interrupt(&self, thd: Thd) {
        // SAFETY: the caller's promise.
        unsafe { (self.symbols.kill)(thd, KILL_QUERY) };
    }
}

/// # Safety
/// As for `Dialect::expiry_flag`.
pub unsafe fn expiry_flag(thd: Thd) -> Option<*mut bool> {
    let (offset, mut context) = (WAITING.as_ref()?.is_expired, null_mut());
    // SAFETY: the caller's promise.
    let has_failed = unsafe { (SERVER.get()?.api.security_context)(thd, &mut context) };
    (!has_failed).then(|| context.wrapping_byte_add(offset).cast())
}

/// # Safety
/// As for `Dialect::backdate`.
pub unsafe fn backdate(thd: Thd, wait: Duration) {
    if let Some(waiting) = &*WAITING {
        // SAFETY: the caller's promise. The server may have judged the statement already.
        unsafe {
            let start = thd.byte_add(waiting.start_time).cast::<u64>();
            *start = (*start).saturating_sub(wait.as_micros() as u64);
            (waiting.symbols.judge_slowness)(thd);
        }
    }
}

/// The word that gets the time in microseconds.
fn find_start_time(symbols: &Symbols) -> Option<usize> {
    without_instrument(|| {
        let dummy = Dummy::new();
        // SAFETY: it only stores times.
        unsafe { (symbols.set_time)(dummy.thd()) };
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .ok()?
            .as_micros() as usize;
        dummy.only_word(|word| word.abs_diff(now) < now / 1000)
    })
}

fn find_timeout(symbols: &Symbols) -> Option<usize> {
    let (dummy, name) = (Dummy::new(), c"max_execution_time");
    // SAFETY: the server's own variables never go, and the accessor only adds an offset.
    unsafe {
        let variable = (symbols.find_variable)(name.as_ptr(), name.count_bytes());
        dummy.offset_of(
            (!variable.is_null()).then(|| (symbols.session_value)(variable, dummy.thd()))?,
        )
    }
}

/// The lone byte that a new context has after its rights on the schema, which start as "none".
fn find_expiry(symbols: &Symbols) -> Option<usize> {
    const POISON: u32 = 0xA5A5_A5A5;
    const NO_ACCESS: [u32; 2] = [1 << 30, 1 << 31];
    let dummy = Dummy::new();
    let offsets = || (0..4096).step_by(4);
    offsets().for_each(|offset| dummy.int(offset).set(POISON as i32));
    // SAFETY: there is room for several contexts, and a new one owns nothing.
    unsafe { (symbols.new_context)(dummy.thd(), null_mut()) };
    let int = |offset| dummy.int(offset).get() as u32;
    // The rights have 32 or 64 bits.
    let follows_rights = |offset: usize| {
        [4, 8]
            .iter()
            .any(|back| NO_ACCESS.contains(&int(offset - back)))
    };
    let flags = offsets()
        .skip(2)
        .filter(|&it| int(it) == POISON << 8 && follows_rights(it));
    let flag = only(flags);
    // SAFETY: the context that was made above.
    unsafe { (symbols.end_context)(dummy.thd()) };
    flag
}
