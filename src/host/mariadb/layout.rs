//! Checks the private structures that we imitate, and finds our fields in a THD, whose layout
//! differs between builds. It watches the server's own functions work on a dummy THD.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::mem::offset_of;
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::{
    AtomicI32, AtomicPtr, AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

use super::api::*;
use super::instrument;
use crate::host::dummy::{DUMMY_BYTES, Dummy, WORD, without_instrument};
use crate::host::net::{Hooks, Net};
use crate::host::symbols::{address, array, lookup};
use crate::host::wire::Vio;
use crate::host::{Thd, only, servers_status, text_at};
use crate::pool::Priority;

thread_local! {
    /// What the last probe that the server called was given.
    static PROBED: Cell<usize> = const { Cell::new(0) };
}

extern "C" fn note<T>(argument: *const T) {
    PROBED.set(argument as usize);
}

extern "C" fn note_thd(thd: Thd) {
    note(thd);
}

/// A scheduler table.
static PROBES: [extern "C" fn(Thd); size_of::<Scheduler>() / WORD] = [note_thd; _];

/// Byte offsets in a THD.
pub struct Layout {
    scheduler: usize,
    connection: usize,
    /// `None` if the server has no asynchronous commit.
    async_state: Option<usize>,
    priority: usize,
    vio: usize,
    status: Option<usize>,
    schema: Option<usize>,
}

impl Layout {
    /// Also returns the built-in pool's table.
    pub fn calibrate(api: &Api) -> Result<(Self, Scheduler), String> {
        check_galera()?;
        let differs = |what| format!("this build's {what} is not laid out as expected");
        check_vtable().ok_or_else(|| differs("TP_connection"))?;
        let scheduler = find_scheduler(api).ok_or_else(|| differs("THD (scheduler)"))?;
        let built_in = built_in_scheduler(api).ok_or_else(|| differs("scheduler table"))?;
        instrument::check().ok_or_else(|| differs("table of instruments"))?;
        let async_state = |_| {
            find_async_state(&AsyncCommit::resolve()?, scheduler)
                .ok_or_else(|| differs("THD (asynchronous commit)"))
        };
        let layout = Self {
            scheduler,
            connection: find_connection(&built_in)
                .ok_or_else(|| differs("THD (scheduler data)"))?,
            async_state: built_in.resume.map(async_state).transpose()?,
            priority: find_variable::<u32>(api, c"thread_pool_priority")
                .ok_or_else(|| differs("thread_pool_priority"))?,
            vio: find_vio(api).ok_or_else(|| differs("THD (socket)"))?,
            status: find_status(),
            schema: find_schema(),
        };
        check_timeout_handler(api).ok_or_else(|| differs("TP_connection (fields)"))?;
        Ok((layout, built_in))
    }

    /// Empty if there is none, or its place is not known.
    ///
    /// # Safety
    /// The THD must be the caller's, and run nothing during `'a`.
    pub unsafe fn schema<'a>(&self, thd: Thd) -> &'a [u8] {
        // SAFETY: a field that only the session itself changes.
        self.schema
            .map_or(&[], |offset| unsafe { text_at(thd.byte_add(offset)) })
    }

    /// # Safety
    /// The THD must be alive.
    pub unsafe fn connection(&self, thd: Thd) -> *const Connection {
        // SAFETY: an aligned field of the THD. Acquire: other threads go on to read the object.
        unsafe { AtomicPtr::from_ptr(thd.byte_add(self.connection).cast()).load(Acquire) }
    }

    /// # Safety
    /// The THD must be the caller's, and the object outlive it.
    pub unsafe fn set_connection(&self, thd: Thd, connection: *const Connection) {
        // SAFETY: an aligned field of the THD.
        unsafe { AtomicPtr::from_ptr(thd.byte_add(self.connection).cast()) }
            .store(connection.cast_mut(), Release);
    }

    /// # Safety
    /// The THD must be alive for `'a`.
    pub unsafe fn scheduler<'a>(&self, thd: Thd) -> &'a AtomicPtr<Scheduler> {
        // SAFETY: an aligned field of the THD.
        unsafe { AtomicPtr::from_ptr(thd.byte_add(self.scheduler).cast()) }
    }

    /// `None` unless the session is a client's.
    ///
    /// # Safety
    /// The THD must be alive.
    pub unsafe fn hooks(&self, thd: Thd) -> Option<*mut Hooks> {
        // SAFETY: a field of the `NET`, which is null or points into the THD.
        unsafe {
            // Without a socket the rest of it is never set.
            NonNull::new(self.net(thd).cast::<Vio>().read_volatile())?;
            let hooks = self
                .net(thd)
                .byte_add(NET_HOOKS)
                .cast::<*mut Hooks>()
                .read_volatile();
            let is_inside = hooks.addr().wrapping_sub(thd.addr()) < DUMMY_BYTES;
            (is_inside && (*hooks).thd == thd).then_some(hooks)
        }
    }

    /// # Safety
    /// The THD must be alive, and ours to run.
    pub unsafe fn vio(&self, thd: Thd) -> Vio {
        // SAFETY: an aligned field that only the session itself changes.
        unsafe { *thd.byte_add(self.vio).cast() }
    }

    /// It starts with the `Vio`.
    pub fn net(&self, thd: Thd) -> Net {
        thd.wrapping_byte_add(self.vio)
    }

    /// # Safety
    /// The THD must be the caller's.
    pub unsafe fn is_compressed(&self, thd: Thd) -> bool {
        // SAFETY: a field that only the login sets.
        unsafe { *self.net(thd).byte_add(NET_IS_COMPRESSED).cast::<u8>() != 0 }
    }

    /// The session's block of status counters.
    pub fn status(&self, thd: Thd) -> Option<*const c_void> {
        Some(thd.wrapping_byte_add(self.status?))
    }

    /// # Safety
    /// The THD must be suspended in an asynchronous commit.
    pub unsafe fn mark_resumed(&self, thd: Thd) {
        if let Some(state) = self.async_state {
            // SAFETY: an aligned field, which the server does not touch while the THD is suspended.
            unsafe { AtomicI32::from_ptr(thd.byte_add(state).cast()).store(RESUMED, Relaxed) }
        }
    }

    /// # Safety
    /// The THD must be attached to the calling thread.
    pub unsafe fn priority(&self, thd: Thd) -> Priority {
        // SAFETY: an aligned field that only the session itself changes.
        match unsafe { *thd.byte_add(self.priority).cast::<u32>() } {
            Connection::HIGH => Priority::High,
            Connection::LOW => Priority::Low,
            _ => Priority::Auto,
        }
    }
}

/// Runs `call` and returns the argument of the probe that it reached, if any.
fn probed(call: impl FnOnce()) -> Option<usize> {
    PROBED.set(0);
    call();
    Some(PROBED.get()).filter(|&argument| argument != 0)
}

fn check_vtable() -> Option<()> {
    const SLOTS: [&CStr; size_of::<ConnectionVtable>() / WORD] = [
        c"_ZN21TP_connection_genericD1Ev",
        c"_ZN21TP_connection_genericD0Ev",
        c"_ZN21TP_connection_generic4initEv",
        c"_ZN21TP_connection_generic14set_io_timeoutEi",
        c"_ZN21TP_connection_generic8start_ioEv",
        c"_ZN21TP_connection_generic10wait_beginEi",
        c"_ZN21TP_connection_generic8wait_endEv",
    ];
    // SAFETY: a vtable is an array of words.
    let words = unsafe { array::<*mut c_void>(c"_ZTV21TP_connection_generic") }?;
    // The functions follow an offset and the type information.
    let expected = SLOTS
        .into_iter()
        .map(|name| address(name).map(|function| function.as_ptr()));
    words
        .get(2..)?
        .iter()
        .map(|&function| Some(function))
        .eq(expected)
        .then_some(())
}

fn built_in_scheduler(api: &Api) -> Option<Scheduler> {
    const POISON: usize = 0xA5A5_A5A5_A5A5_A5A5;
    static MAX_CONNECTIONS: AtomicU64 = AtomicU64::new(0);
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let mut words = [POISON; 64];
    // SAFETY: the buffer has room for a table several times the expected size.
    unsafe { (api.describe_built_in)(words.as_mut_ptr().cast(), &MAX_CONNECTIONS, &COUNT) };
    let (table, beyond) = words.split_at_mut(size_of::<Scheduler>() / WORD);
    let resume = &mut table[offset_of!(Scheduler, resume) / WORD];
    if *resume == POISON && AsyncCommit::resolve().is_err() {
        *resume = 0;
    }
    let is_expected = !table.contains(&POISON)
        && beyond.iter().all(|&word| word == POISON)
        && table[1..3] == [COUNT.as_ptr() as usize, MAX_CONNECTIONS.as_ptr() as usize];
    // SAFETY: the server has just written every field.
    is_expected.then(|| unsafe { table.as_ptr().cast::<Scheduler>().read() })
}

/// Each word points at a probe of its own; the built-in `wait_end` calls the one that counts.
fn find_connection(built_in: &Scheduler) -> Option<usize> {
    static VTABLE: ConnectionVtable = ConnectionVtable {
        wait_end: note,
        ..ConnectionVtable::INERT
    };
    let (dummy, wait_end) = (Dummy::new(), built_in.wait_end?);
    let probes = vec![&VTABLE; dummy.0.len()];
    for (word, probe) in dummy.0.iter().zip(&probes) {
        word.set(std::ptr::from_ref(probe) as usize);
    }
    // SAFETY: it makes one virtual call through one word of the THD.
    let called = probed(|| unsafe { wait_end(dummy.thd()) })?;
    called
        .checked_sub(probes.as_ptr() as usize)
        .filter(|&offset| offset < DUMMY_BYTES)
}

/// The one word that leads `thd_wait_end` to a table.
fn find_scheduler(api: &Api) -> Option<usize> {
    let dummy = Dummy::new();
    let index = dummy.0.iter().position(|word| {
        word.set(&raw const PROBES as usize);
        // SAFETY: it skips a null table, and otherwise calls ours.
        let is_found = probed(|| unsafe { (api.wait_end)(dummy.thd()) }).is_some();
        word.set(0);
        is_found
    })?;
    Some(index * WORD)
}

/// Finishing the last pending operation resumes the THD only if its state is "suspended".
fn find_async_state(commit: &AsyncCommit, scheduler: usize) -> Option<usize> {
    /// A mutex and a condition, each with its instrument.
    const LOCKS: usize =
        size_of::<libc::pthread_mutex_t>() + size_of::<libc::pthread_cond_t>() + 2 * WORD;
    let dummy = Dummy::new();
    dummy.0[scheduler / WORD].set(&raw const PROBES as usize);

    let offsets = || (0..DUMMY_BYTES).step_by(4);
    let before: Vec<i32> = offsets().map(|offset| dummy.int(offset).get()).collect();
    // SAFETY: it locks a mutex of the THD and counts.
    unsafe { (commit.add_pending_op)(dummy.thd()) };
    let changed = offsets().filter(|&offset| dummy.int(offset).get() != before[offset / 4]);
    let counter = only(changed)?;

    // The locks lie just below the counter: a 1 there would hang us.
    (counter.checked_sub(256)?..counter - LOCKS)
        .step_by(4)
        .find(|&offset| {
            dummy.int(counter).set(1);
            dummy.int(offset).set(SUSPENDED);
            // SAFETY: it counts down, and may call our table.
            let is_found = probed(|| unsafe { (commit.finish_pending_op)(dummy.thd()) }).is_some();
            dummy.int(offset).set(0);
            is_found
        })
}

/// The one word that leads the server to a `Vio`, all of whose functions are probes.
fn find_vio(api: &Api) -> Option<usize> {
    let (dummy, vio) = (Dummy::new(), [note_thd as extern "C" fn(Thd); 128]);
    let index = dummy.0.iter().position(|word| {
        word.set(vio.as_ptr() as usize);
        // SAFETY: it skips a null `Vio`, and otherwise calls one of its functions.
        let is_found = probed(|| unsafe { (api.hang_up)(dummy.thd()) }).is_some();
        word.set(0);
        is_found
    })?;
    Some(index * WORD)
}

/// The server says where a counter lies in its block, and counting shows where in the THD.
fn find_status() -> Option<usize> {
    let dummy = Dummy::new();
    // SAFETY: it adds to one word of the THD.
    unsafe {
        lookup::<unsafe extern "C" fn(Thd, usize)>(c"thd_increment_bytes_received")?(dummy.thd(), 1)
    };
    let in_thd = WORD * dummy.0.iter().position(|word| word.get() == 1)?;
    let (_, counter) = servers_status::variables().find(|(name, _)| *name == c"Bytes_received")?;
    in_thd.checked_sub(counter.value.addr())
}

fn find_schema() -> Option<usize> {
    let find = || {
        let (dummy, name) = (Dummy::new(), [c"schema".as_ptr() as usize, 6]);
        // SAFETY: it copies a pointer and a length into the THD.
        unsafe {
            lookup::<unsafe extern "C" fn(Thd, &[usize; 2])>(
                c"_ZN3THD8reset_dbEPK25st_mysql_const_lex_string",
            )?(dummy.thd(), &name)
        };
        let is_name = |words: &[Cell<usize>]| words.iter().map(Cell::get).eq(name);
        Some(WORD * dummy.0.windows(2).position(is_name)?)
    };
    without_instrument(find)
}

/// The offset of the session's value of a built-in variable.
pub fn find_variable<T>(api: &Api, name: &CStr) -> Option<usize> {
    let dummy = Dummy::new();
    // SAFETY: finding a built-in variable needs no THD, and its accessor only adds an offset.
    let value = unsafe {
        let variable =
            (api.find_variable)(null_mut(), name.as_ptr(), name.count_bytes(), true, false);
        (!variable.is_null()).then(|| (api.session_value)(variable, dummy.thd(), null()))?
    };
    dummy.offset_of(value.cast::<T>())
}

/// The handler raises an idle connection's priority, which shows where three fields lie.
fn check_timeout_handler(api: &Api) -> Option<()> {
    let dummy = Dummy::new();
    let connection = Connection::new(&ConnectionVtable::INERT, dummy.thd(), null_mut());
    // SAFETY: it marks the THD killed, and finds no socket to shut down.
    unsafe { (api.time_out)(&connection) };
    (connection.priority.load(Relaxed) == Connection::HIGH).then_some(())
}
