//! What a queued statement needs of a THD: to be shown, cancelled, timed out and refused.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::Duration;

use super::api::{Api, NET_HOOKS, NET_STATUS};
use super::instrument::{self, Instrument};
use super::layout::find_variable;
use super::{MariaDb, SERVER};
use crate::host::Thd;
use crate::host::dummy::{Dummy, WORD};
use crate::host::log::{self, Level};
use crate::host::net::{After, COM_QUERY, Hooks, NET_READING, Net, Stage};
use crate::host::symbols::symbols;
use crate::host::variables::own_queue_timeout;
use crate::pool::{Nanos, SECOND, Timeouts};

const SERVER_QUERY_WAS_SLOW: c_uint = 0x800;
/// Where the account's name lies in a security context.
const CONTEXT_NAME: usize = 0x18;

symbols! {
    pub struct Symbols {
        enter_stage: unsafe extern "C" fn(Thd, &Stage, old: *mut Stage, *const c_char, *const c_char, line: c_uint)
            = c"set_thd_stage_info",
        starting: &'static Stage = c"stage_starting",
        after_header: After = c"_Z20net_after_header_psiP6st_netPvmc",
        nanoseconds: unsafe extern "C" fn() -> u64 = c"my_interval_timer",
        add_lock_time: unsafe extern "C" fn(Thd, i64) = c"thd_storage_lock_wait",
        kill_level: unsafe extern "C" fn(Thd) -> c_int = c"thd_kill_level",
        reset_killed: unsafe extern "C" fn(Thd) = c"_ZN3THD12reset_killedEv",
        /// Takes the THD's mutexes itself.
        time_out: unsafe extern "C" fn(Thd) = c"thd_kill_timeout",
        new_context: unsafe extern "C" fn(context: *mut c_void) = c"_ZN16Security_context4initEv",
    }
}

pub struct Waiting {
    symbols: Symbols,
    stage: &'static Stage,
    /// Offsets in a THD.
    command: usize,
    /// The statement's start, and that plus its waits for locks; both in microseconds.
    times: usize,
    max_statement_time: usize,
    long_query_time: usize,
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
        let seconds =
            |name| find_variable::<f64>(api, name).ok_or_else(|| differs("THD (variables)"));
        let service = instrument::service().ok_or_else(|| differs("performance_schema"))?;
        // SAFETY: the getter only reads, and the function is performance_schema's.
        unsafe {
            Ok(Self {
                command: Dummy::int_read_by(|thd| (api.command)(thd))
                    .ok_or_else(|| differs("THD"))?,
                times: find_times(&symbols).ok_or_else(|| differs("THD (time)"))?,
                max_statement_time: seconds(c"max_statement_time")?,
                long_query_time: seconds(c"long_query_time")?,
                is_expired: find_expiry(&symbols).ok_or_else(|| differs("security context"))?,
                stage: Stage::waiting(service.register_stages),
                symbols,
            })
        }
    }

    /// # Safety
    /// The THD must be the caller's and between two commands, and `instrument` null or the THD's.
    /// The calling thread must have no instrument.
    pub unsafe fn show(
        &self,
        net: Net,
        thd: Thd,
        instrument: Instrument,
        waited: Nanos,
    ) -> Timeouts {
        // SAFETY: the caller's promise. The next command sets all of these again.
        unsafe {
            let setter = instrument::setter(instrument);
            if let Some(set) = setter {
                set(instrument, 0);
                self.start_timer(net, thd);
            }
            self.enter(thd, self.stage);
            setter.inspect(|set| set(null_mut(), 0));
            // Or the process list would say that it is reading.
            net.byte_add(NET_READING).cast::<u8>().write(0);
            let since = (self.symbols.nanoseconds)().saturating_sub(waited) / 1000;
            thd.byte_add(self.times).cast::<u64>().write(since);
            thd.byte_add(self.command).cast::<c_int>().write(COM_QUERY);
            Timeouts {
                own_queue: own_queue_timeout(thd),
                statement: (*thd.byte_add(self.max_statement_time).cast::<f64>() * SECOND as f64)
                    as Nanos,
                is_for_selects_only: false,
            }
        }
    }

    /// Ends the idle wait and begins the statement now, as the server would after its next read.
    unsafe fn start_timer(&self, net: Net, thd: Thd) {
        // SAFETY: as for `show`. The hooks are null or inside the THD.
        unsafe {
            if let Some(hooks) = (*net.byte_add(NET_HOOKS).cast::<*mut Hooks>()).as_mut()
                && hooks
                    .after
                    .is_some_and(|it| std::ptr::fn_addr_eq(it, self.symbols.after_header))
            {
                (self.symbols.after_header)(net, thd, 0, false);
                hooks.after = Some(skip_once);
            }
        }
    }

    unsafe fn enter(&self, thd: Thd, stage: &Stage) {
        // SAFETY: the callers' promises. The server keeps the texts, which are static.
        unsafe {
            (self.symbols.enter_stage)(thd, stage, null_mut(), c"".as_ptr(), c"sluice".as_ptr(), 0)
        };
    }

    /// # Safety
    /// The THD must be the caller's, and not attached.
    pub unsafe fn is_cancelled(&self, api: &Api, thd: Thd) -> bool {
        // SAFETY: the caller's promise. Both only read.
        unsafe { (self.symbols.kill_level)(thd) != 0 && (api.is_alive)(thd) }
    }

    /// A KILL QUERY of an idle session is not meant for its next statement.
    ///
    /// # Safety
    /// As for `is_cancelled`.
    pub unsafe fn forget_cancel(&self, api: &Api, thd: Thd) {
        // SAFETY: the caller's promise, and what the server does before a command.
        unsafe {
            if self.is_cancelled(api, thd) {
                (self.symbols.reset_killed)(thd);
            }
        }
    }

    /// # Safety
    /// The THD must be alive, and the caller hold none of its mutexes.
    pub unsafe fn interrupt(&self, thd: Thd) {
        // SAFETY: the caller's promise.
        unsafe { (self.symbols.time_out)(thd) };
    }
}

unsafe extern "C-unwind" fn skip_once(net: Net, thd: Thd, _: usize, _: bool) {
    if let Some(waiting) = &*WAITING {
        // SAFETY: the server has just called through these hooks, on the session's own thread.
        unsafe {
            (**net.byte_add(NET_HOOKS).cast::<*mut Hooks>()).after =
                Some(waiting.symbols.after_header);
            waiting.enter(thd, waiting.symbols.starting);
        }
    }
}

/// # Safety
/// As for `Dialect::expiry_flag`.
pub unsafe fn expiry_flag(thd: Thd) -> Option<*mut bool> {
    let offset = WAITING.as_ref()?.is_expired - CONTEXT_NAME;
    // SAFETY: the caller's promise.
    let name = unsafe { (SERVER.get()?.api.account_name)(thd, &mut 0) };
    (!name.is_null()).then(|| name.wrapping_add(offset).cast_mut().cast())
}

/// # Safety
/// As for `Dialect::backdate`.
pub unsafe fn backdate(thd: Thd, wait: Duration) {
    let (Some(waiting), Some(MariaDb { layout, .. })) = (&*WAITING, SERVER.get()) else {
        return;
    };
    // SAFETY: the caller's promise. The server may have judged the statement already.
    unsafe {
        let times = thd.byte_add(waiting.times).cast::<[u64; 2]>();
        *times = (*times).map(|time| time.saturating_sub(wait.as_micros() as u64));
        let took = ((waiting.symbols.nanoseconds)() / 1000).saturating_sub((*times)[1]);
        let status = *layout.net(thd).byte_add(NET_STATUS).cast::<*mut c_uint>();
        if took as f64 >= *thd.byte_add(waiting.long_query_time).cast::<f64>() * 1e6
            && !status.is_null()
        {
            *status |= SERVER_QUERY_WAS_SLOW;
        }
    }
}

fn find_times(symbols: &Symbols) -> Option<usize> {
    let dummy = Dummy::new();
    // SAFETY: it adds to one word of the THD.
    unsafe { (symbols.add_lock_time)(dummy.thd(), 1) };
    dummy.only_word(|word| word == 1)?.checked_sub(WORD)
}

/// The last byte that a new context gets, on its own after two words of rights.
fn find_expiry(symbols: &Symbols) -> Option<usize> {
    const POISON: usize = usize::from_ne_bytes([0xA5; _]);
    let dummy = Dummy::new();
    dummy.0.iter().for_each(|word| word.set(POISON));
    // SAFETY: it only stores.
    unsafe { (symbols.new_context)(dummy.thd()) };
    let last = dummy.0.iter().rposition(|word| word.get() != POISON)?;
    let is_lone_byte = |index: usize| dummy.0[index].get() == POISON << 8;
    (is_lone_byte(last) && is_lone_byte(CONTEXT_NAME / WORD) && last > CONTEXT_NAME / WORD)
        .then_some(last * WORD)
}
