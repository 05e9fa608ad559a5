//! How one release hands over to another in the same server. Each is a copy of the library with
//! statics of its own, and they meet only through these C structures.
//!
//! **Every later release must keep them.** It may append fields and raise `version`, and must
//! check the other side's `version` before it uses them. `docs/upgrading.md` has the protocol.

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{
    AtomicPtr,
    Ordering::{Acquire, Release},
};

use super::abi::{UdfArguments, UdfInit};
use super::{Thd, census, guard, mariadb, mysql, scan, with_pool};
use crate::pool::{Idle, Priority};

const VERSION: u32 = 1;
/// In the order of their numbers in a `Transfer`.
const PRIORITIES: [Priority; 4] = [
    Priority::Auto,
    Priority::High,
    Priority::Low,
    Priority::Admin,
];

/// Null while this copy is the latest to have been installed.
static SUCCESSOR: AtomicPtr<Handover> = AtomicPtr::new(null_mut());
/// The copy whose plugins our exported declarations describe, if that is another.
static DECLARED: AtomicPtr<Handover> = AtomicPtr::new(null_mut());

/// What a copy of the library offers the others.
#[repr(C)]
pub struct Handover {
    pub version: u32,
    /// Such as "0.2.0".
    pub release: extern "C" fn() -> *const c_char,
    /// Writes up to `room` plugin declarations of the running family, without the end of the list.
    /// Returns false, having written nothing, if this release refuses the server.
    pub declare: unsafe extern "C" fn(list: *mut c_void, room: usize) -> bool,
    /// Has this copy's exported declarations describe `to`. Returns the copy that they described
    /// before, or null if `to` would not declare. A null `to` only asks.
    pub redirect: unsafe extern "C" fn(to: *const Handover) -> *const Handover,
    /// `successor` has been installed. From now on sessions and calls of SQL functions go to it.
    pub retire: unsafe extern "C" fn(successor: *const Handover),
    /// Whether `take` is worth calling.
    pub is_adopting: extern "C" fn() -> bool,
    /// Offers each idle session to the successor, on the calling thread. Busy ones follow by themselves.
    pub give_idle: extern "C" fn(),
    /// Returns false, having called nothing, if the session must stay with the giver.
    pub take: unsafe extern "C" fn(transfer: *const Transfer) -> bool,
    /// MySQL has one set of callbacks. The successor passes these on for threads that are not its own.
    pub wait_begin: unsafe extern "C" fn(thd: Thd, kind: c_int),
    pub wait_end: extern "C" fn(thd: Thd),
    /// On MySQL a session's scheduler data starts with a pointer to its copy's `Handover`.
    pub killed: unsafe extern "C" fn(thd: Thd),
    /// At shutdown. Waits for the copy's threads to end.
    pub stop: extern "C" fn(),
    /// On MariaDB, fills a table that an earlier copy has declared with so many columns.
    pub fill_table: unsafe extern "C" fn(
        name: *const c_char,
        columns: usize,
        thd: Thd,
        table: *mut c_void,
    ) -> c_int,
    /// The SQL functions: 0 is count, 1 sum, 2 min and 3 max. The state that `function_init` leaves
    /// is null, or starts with a pointer to the `Handover` that the other calls must go to.
    pub function_init: unsafe extern "C" fn(
        function: u32,
        init: *mut UdfInit,
        arguments: *mut UdfArguments,
        message: *mut c_char,
    ) -> bool,
    pub function_count: unsafe extern "C" fn(
        init: *mut UdfInit,
        arguments: *mut UdfArguments,
        is_null: *mut u8,
        failed: *mut u8,
    ) -> i64,
    pub function_string: unsafe extern "C" fn(
        function: u32,
        init: *mut UdfInit,
        arguments: *mut UdfArguments,
        length: *mut c_ulong,
        is_null: *mut u8,
        failed: *mut u8,
    ) -> *const c_char,
    pub function_deinit: unsafe extern "C" fn(init: *mut UdfInit),
}

/// The server's objects for a session that is attached to no thread.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Seat {
    pub thd: Thd,
    /// In performance_schema, or null.
    pub instrument: *mut c_void,
    /// Whether it is in a resource group, which `nice` and the bits of `cpus` then describe.
    pub is_bound: bool,
    pub nice: c_int,
    pub cpus: [u64; 16],
}

/// A session between two commands. Its reply has been sent, nothing of its next request has been
/// read, its idle wait has begun, and its socket is in no epoll set of the giver's.
#[repr(C)]
pub struct Transfer {
    pub version: u32,
    pub seat: Seat,
    /// Nanoseconds until it times out.
    pub timeout: u64,
    /// It has an open transaction or a lock.
    pub is_holder: bool,
    /// 0 is auto, 1 high, 2 low and 3 an administrator's.
    pub priority: u8,
    pub giver: *mut c_void,
    /// The taker calls this first. The socket's functions and the header hooks are then the
    /// server's, but for a `before` that does nothing on MariaDB. The THD still points to the giver.
    pub let_go: unsafe extern "C" fn(giver: *mut c_void),
    /// The taker calls this when no thread can be following that pointer any more.
    pub release: unsafe extern "C" fn(giver: *mut c_void),
}

/// Whatever a session's THD pointed to before it was ours. Dropping this frees it.
pub struct Former {
    object: *mut c_void,
    release: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: any thread may free the object.
unsafe impl Send for Former {}

impl Former {
    /// # Safety
    /// Calling `release` once with the object must be sound whenever the result is dropped.
    pub unsafe fn new(object: *mut c_void, release: unsafe extern "C" fn(*mut c_void)) -> Self {
        Self { object, release }
    }
}

impl Drop for Former {
    fn drop(&mut self) {
        // SAFETY: the promise of whoever made this.
        unsafe { (self.release)(self.object) };
    }
}

impl Seat {
    pub fn new(thd: Thd, instrument: *mut c_void) -> Self {
        Self {
            thd,
            instrument,
            is_bound: false,
            nice: 0,
            cpus: [0; _],
        }
    }
}

impl Transfer {
    pub fn new(
        seat: Seat,
        idle: &Idle,
        giver: *mut c_void,
        let_go: unsafe extern "C" fn(*mut c_void),
        release: unsafe extern "C" fn(*mut c_void),
    ) -> Self {
        let priority = PRIORITIES.iter().position(|&it| it == idle.priority);
        Self {
            version: VERSION,
            seat,
            timeout: idle.timeout,
            is_holder: idle.is_holder,
            priority: priority.unwrap_or(0) as u8,
            giver,
            let_go,
            release,
        }
    }

    /// # Safety
    /// Only once, and the result must be kept as `release` says.
    pub unsafe fn accept(&self) -> (Idle, Former) {
        let priority = PRIORITIES.get(usize::from(self.priority)).copied();
        let idle = Idle {
            timeout: self.timeout,
            is_holder: self.is_holder,
            priority: priority.unwrap_or_default(),
            tickets: u32::MAX,
            ..Idle::default()
        };
        // SAFETY: the caller's promise.
        unsafe {
            (self.let_go)(self.giver);
            (idle, Former::new(self.giver, self.release))
        }
    }
}

static OURS: Handover = Handover {
    version: VERSION,
    release,
    declare,
    redirect,
    retire,
    is_adopting,
    give_idle,
    take,
    wait_begin: mysql::note_wait_begin,
    wait_end: mysql::note_wait_end,
    killed: mysql::note_kill,
    stop,
    fill_table: mariadb::fill_table,
    function_init: scan::udf::init,
    function_count: scan::udf::count,
    function_string: scan::udf::string,
    function_deinit: scan::udf::deinit,
};

#[unsafe(no_mangle)]
pub extern "C" fn sluice_handover() -> *const Handover {
    &OURS
}

pub fn ours() -> &'static Handover {
    &OURS
}

pub fn is_ours(copy: *const Handover) -> bool {
    std::ptr::eq(copy, ours())
}

pub fn successor() -> Option<&'static Handover> {
    // SAFETY: no copy is ever unloaded.
    unsafe { SUCCESSOR.load(Acquire).as_ref() }
}

/// The copy that was installed last.
pub fn latest() -> &'static Handover {
    successor().unwrap_or(ours())
}

/// For each INSTALL. After a rollback, some of the others are later releases.
pub fn succeed(others: &[&Handover]) {
    SUCCESSOR.store(null_mut(), Release);
    // SAFETY: ours is static.
    (others.iter()).for_each(|copy| unsafe { (copy.retire)(ours()) });
}

extern "C" fn release() -> *const c_char {
    super::release().as_ptr()
}

unsafe extern "C" fn declare(list: *mut c_void, room: usize) -> bool {
    // SAFETY: the caller's list has that room.
    guard(|| unsafe { crate::declare_in(list, room) }) == Some(true)
}

unsafe extern "C" fn redirect(to: *const Handover) -> *const Handover {
    let before = NonNull::new(DECLARED.load(Acquire)).unwrap_or(ours().into());
    let before = before.as_ptr().cast_const();
    let (list, room) = crate::exported_declarations();
    // SAFETY: the server runs one INSTALL or UNINSTALL at a time. What it reads of an installed
    // plugin's declaration meanwhile is valid in either version, since no copy is unloaded.
    match unsafe { to.as_ref() }.filter(|_| to != before) {
        // SAFETY: as above.
        Some(to) if !unsafe { (to.declare)(list, room) } => return std::ptr::null(),
        Some(_) => DECLARED.store(to.cast_mut(), Release),
        None => {}
    }
    before
}

unsafe extern "C" fn retire(successor: *const Handover) {
    SUCCESSOR.store(successor.cast_mut(), Release);
}

extern "C" fn is_adopting() -> bool {
    guard(census::adopter).flatten().is_some()
}

extern "C" fn give_idle() {
    with_pool(|pool| pool.give_parked());
}

unsafe extern "C" fn take(transfer: *const Transfer) -> bool {
    // SAFETY: the giver owns the session, and waits for us.
    guard(|| census::adopter().is_some_and(|it| unsafe { it.take(&*transfer) })) == Some(true)
}

extern "C" fn stop() {
    super::stop_own_threads();
}
