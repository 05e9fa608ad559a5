//! Makes a resource group follow its session from thread to thread.
//!
//! The server binds a thread, not a session: the calling one, or the one that performance_schema
//! names for the session. It announces neither, but both go through one service, which we wrap.
//! The placement is then read from the kernel, put on each thread that serves the session, and
//! taken off afterwards. A session in the default group costs no system call.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed, Ordering::Release};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Pid;
use rustix::thread::gettid;

use crate::host::log::{self, Level};
use crate::host::mysql::api::Psi;
use crate::host::symbols::symbols;
use crate::host::{bytes_at, copies, guard};
use crate::os::{Placement, StandIn};
use crate::pool::retire_this_thread;

const DEFAULT_GROUP: &[u8] = b"USR_default";
/// Beyond the kernel's limit, so that binding it fails.
const NO_THREAD: u64 = i32::MAX as u64;

/// If no new thread can take the usual placement either, replacing them would serve nobody.
const MOST_REPLACEMENTS: u64 = 64;

/// Ample for the server to get from asking about a thread to binding it.
const STAND_IN_LIFETIME: Duration = Duration::from_secs(5);

/// The start of `PSI_thread_attrs`.
#[repr(C)]
struct Attributes {
    instrument: u64,
    connection: u64,
    thread: u64,
}

/// `pfs_resource_group_v3`. Its functions return 0 for success.
#[repr(C)]
#[derive(Clone, Copy)]
struct Service {
    _set_current: usize,
    set: unsafe extern "C" fn(Psi, id: u64, name: *const u8, c_int, data: *mut c_void) -> c_int,
    _describe_current: usize,
    describe: unsafe extern "C" fn(Psi, id: u64, *mut Attributes) -> c_int,
}

#[repr(C)]
struct Registry {
    acquire: unsafe extern "C" fn(name: *const c_char, *mut *mut Service) -> c_int,
    _acquire_related: usize,
    release: unsafe extern "C" fn(*mut Service) -> c_int,
}

symbols! {
    pub struct Symbols {
        manager: &'static AtomicPtr<c_void> = c"_ZN14resourcegroups18Resource_group_mgr10m_instanceE",
        registry: unsafe extern "C" fn() -> *const c_void = c"_Z29mysql_plugin_registry_acquirev",
        release_registry: unsafe extern "C" fn(*const c_void) -> c_int
            = c"_Z29mysql_plugin_registry_releasePK16s_mysql_registry",
        current_instrument: unsafe extern "C" fn() -> u64 = c"_Z37pfs_get_current_thread_internal_id_vcv",
    }
}

static SERVERS: OnceLock<(Symbols, Service)> = OnceLock::new();
static OURS: OnceLock<Service> = OnceLock::new();
/// By connection id.
static SESSIONS: Mutex<BTreeMap<u64, Arc<Binding>>> = Mutex::new(BTreeMap::new());

thread_local! {
    pub static THIS_THREAD: Pid = gettid();
    /// The connection that this thread serves, or 0.
    static SERVING: Cell<u64> = const { Cell::new(0) };
    /// The instrument and connection that the server last asked about, as it does before binding.
    static DESCRIBED: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

/// A session's place in a resource group.
#[derive(Default)]
pub struct Binding(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` in the default group.
    placement: Option<Box<Placement>>,
    /// What another session binds in place of our thread, which may be serving someone else by then.
    stand_in: Option<StandIn>,
    thread: Option<Pid>,
    thread_is_moved: bool,
}

impl Binding {
    pub fn register(self: &Arc<Self>, connection: u64) {
        static WRAP: Once = Once::new();
        WRAP.call_once(|| {
            if let Err(reason) = wrap_service() {
                let loss = "a resource group binds the worker, and with it other sessions";
                log::write(Level::Warning, &format!("{reason}, so {loss}"));
            }
        });
        SESSIONS.lock().insert(connection, self.clone());
    }

    /// For a session that was bound before it was ours.
    pub fn inherit(&self, placement: Option<Placement>) {
        self.0.lock().placement = placement.map(Box::new);
    }

    /// `None` in the default group. No thread may be serving the session.
    pub fn placement(&self) -> Option<Placement> {
        let mut state = self.0.lock();
        report(state.catch_up());
        state.placement.as_deref().cloned()
    }

    pub fn unregister(&self, connection: u64) {
        SESSIONS.lock().remove(&connection);
        self.detach();
    }

    pub fn attach(&self, connection: u64) {
        SERVING.set(connection);
        let mut state = self.0.lock();
        state.thread = Some(THIS_THREAD.with(|id| *id));
        if state.placement.is_some() {
            report(state.catch_up());
        }
    }

    pub fn detach(&self) {
        SERVING.set(0);
        let mut state = self.0.lock();
        if let Some(thread) = state.thread.take()
            && std::mem::take(&mut state.thread_is_moved)
        {
            // The session may have altered its own group.
            if state.placement.is_some() && state.stand_in.is_none() {
                report(state.copy(thread));
            }
            leave_group();
        }
    }

    /// Called by the stand-in itself.
    fn retire_stand_in(&self) {
        let mut state = self.0.lock();
        if state.stand_in.as_ref().is_some_and(|it| it.id == gettid()) {
            report(state.catch_up());
            state.stand_in = None;
        }
    }

    fn of(connection: u64) -> Option<Arc<Self>> {
        SESSIONS.lock().get(&connection).cloned()
    }
}

impl State {
    fn copy(&mut self, thread: Pid) -> io::Result<()> {
        self.placement = Some(Box::new(Placement::of(thread)?));
        Ok(())
    }

    /// Nothing follows the binding in ALTER RESOURCE GROUP, so its stand-in is read here.
    fn catch_up(&mut self) -> io::Result<()> {
        if let (Some(stand_in), Some(_)) = (&self.stand_in, &self.placement) {
            self.copy(stand_in.id)?;
        }
        let Some(thread) = self.thread else {
            return Ok(());
        };
        self.thread_is_moved = true;
        match &self.placement {
            Some(placement) => placement.apply_to(thread),
            None => restore(thread),
        }
    }

    /// The thread that the server is to bind for this session.
    fn target(&mut self, connection: u64) -> io::Result<Pid> {
        if connection == SERVING.get() {
            self.stand_in = None;
            self.thread_is_moved = true;
            return Ok(gettid());
        }
        if self.stand_in.is_some() {
            self.catch_up()?;
        }
        let stand_in = StandIn::start(STAND_IN_LIFETIME, move || {
            guard(|| Binding::of(connection).map(|binding| binding.retire_stand_in()));
        })?;
        if let Some(placement) = &self.placement {
            placement.apply_to(stand_in.id)?;
        }
        Ok(self.stand_in.insert(stand_in).id)
    }

    /// The server has bound the target.
    fn adopt(&mut self, is_own: bool, is_default: bool) -> io::Result<()> {
        let stand_in = self.stand_in.take();
        let bound = if is_own {
            self.thread_is_moved = true;
            self.thread
        } else {
            stand_in.as_ref().map(|stand_in| stand_in.id)
        };
        if is_default {
            self.placement = None;
        } else if let Some(bound) = bound {
            self.copy(bound)?;
        }
        if is_own { Ok(()) } else { self.catch_up() }
    }
}

/// The calling thread's placement, if a resource group has made it unusual.
pub fn of_this_thread() -> Option<Placement> {
    let own = Placement::of(gettid()).ok()?;
    (own != Placement::usual().ok()?).then_some(own)
}

/// A new thread starts with the placement of its creator, which may be serving a bound session,
/// also one that we have never seen: on a thread of its own, or in another release.
pub fn leave_inherited() {
    if of_this_thread().is_some() {
        leave_group();
    }
}

/// A thread that cannot is replaced, by the monitor if no other is idle.
fn leave_group() {
    static FAILURES_IN_A_ROW: AtomicU64 = AtomicU64::new(0);
    let outcome = restore(gettid());
    if outcome.is_ok() {
        FAILURES_IN_A_ROW.store(0, Relaxed);
    } else if FAILURES_IN_A_ROW.fetch_add(1, Relaxed) < MOST_REPLACEMENTS {
        retire_this_thread();
    }
    report(outcome);
}

/// Fails for root without `CAP_SYS_NICE`: only then does the server lower what cannot be raised.
fn restore(thread: Pid) -> io::Result<()> {
    Placement::usual()?.apply_to(thread)
}

fn report(outcome: io::Result<()>) {
    static FIRST: Once = Once::new();
    if let Err(error) = outcome {
        let message = format!("cannot move a thread into or out of a resource group ({error})");
        FIRST.call_once(|| log::write(Level::Warning, &message));
    }
}

/// Points the server's resource group manager at our copy of the service, for good.
fn wrap_service() -> Result<(), String> {
    let symbols = Symbols::resolve()?;
    let manager = symbols.manager.load(Relaxed);
    // SAFETY: the registry and the service are public tables; the service is a static of the
    // server. The manager is one block from malloc, which lasts until every session has closed.
    unsafe {
        let registry = (symbols.registry)().cast::<Registry>().as_ref();
        let registry = registry.ok_or("the server has no registry")?;
        let mut service = null_mut();
        let name = c"pfs_resource_group_v3";
        let is_found = (registry.acquire)(name.as_ptr(), &mut service) == 0;
        if is_found {
            (registry.release)(service);
        }
        (symbols.release_registry)((&raw const *registry).cast());
        // An earlier release's wrapper stays, for the sessions that it still has.
        let is_the_service = |it: *mut Service| it == service || copies::is_in_another(it.addr());
        // A later word holds the same pointer, as the handle that the manager will release.
        let field = (0..libc::malloc_usable_size(manager) / size_of::<usize>())
            .map(|word| AtomicPtr::from_ptr(manager.cast::<*mut Service>().add(word)))
            .find(|field| is_found && is_the_service(field.load(Relaxed)))
            .ok_or("this build's resource group manager is not laid out as expected")?;
        let (_, servers) = SERVERS.get_or_init(|| (symbols, *field.load(Relaxed)));
        let ours = OURS.get_or_init(|| Service {
            set,
            describe,
            ..*servers
        });
        field.store(std::ptr::from_ref(ours).cast_mut(), Release);
    }
    Ok(())
}

/// Comes before the server binds a session that a statement names, or whose group it changes.
unsafe extern "C" fn describe(psi: Psi, id: u64, attributes: *mut Attributes) -> c_int {
    let Some((_, service)) = SERVERS.get() else {
        return 1;
    };
    // SAFETY: the server's own arguments; on success it has filled in the attributes.
    let attributes = match unsafe { (service.describe)(psi, id, attributes) } {
        // SAFETY: as above.
        0 => unsafe { &mut *attributes },
        error => return error,
    };
    guard(|| {
        DESCRIBED.set((attributes.instrument, attributes.connection));
        if let Some(binding) = Binding::of(attributes.connection) {
            attributes.thread = NO_THREAD;
            let target = binding.0.lock().target(attributes.connection);
            report(target.map(|id| attributes.thread = id.as_raw_pid() as u64));
        }
    });
    0
}

/// Comes after the server has moved a session to another group, for a hinted statement too.
unsafe extern "C" fn set(
    psi: Psi,
    id: u64,
    name: *const u8,
    length: c_int,
    data: *mut c_void,
) -> c_int {
    let Some((symbols, service)) = SERVERS.get() else {
        return 1;
    };
    guard(|| {
        // SAFETY: it only reads this thread's instrument, if there is one.
        let is_own = id == unsafe { (symbols.current_instrument)() };
        let connection = match DESCRIBED.take() {
            _ if is_own => SERVING.get(),
            (instrument, connection) if instrument == id => connection,
            _ => return,
        };
        if let Some(binding) = Binding::of(connection) {
            // SAFETY: the server passes a name with its length.
            let is_default = unsafe { bytes_at(name, length as usize) } == DEFAULT_GROUP;
            let adopted = binding.0.lock().adopt(is_own, is_default);
            report(adopted);
        }
    });
    // SAFETY: the server's own arguments.
    unsafe { (service.set)(psi, id, name, length, data) }
}
