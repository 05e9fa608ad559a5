//! The boundary with the server: what both families share, and a module for each.
//! `docs/server-interfaces.md` lists what we rely on.

pub mod abi;
pub(crate) mod census;
mod copies;
mod dummy;
pub mod handover;
mod header_hook;
mod lists;
mod log;
pub(crate) mod mariadb;
pub(crate) mod mysql;
mod net;
mod owner;
mod scan;
mod servers_status;
mod show;
mod symbols;
mod table;
mod threads;
mod usage_tables;
mod variables;
mod version;
mod wire;

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::Linux;
use crate::pool::{Config, Host, Limits, Pool, ThreadKind, Wait};
use crate::settings;
use copies::Finding;
use log::Level;
use threads::NewThread;
use version::Version;

const NAME: &CStr = c"thread_pool";
const AUTHOR: &CStr = c"The Sluice authors";
const DESCRIPTION: &CStr = c"Sluice thread pool";

/// The server's object for a session.
type Thd = *mut c_void;

/// Lives as long as the process: UNINSTALL only stops it taking connections.
static POOL: OnceLock<Pool> = OnceLock::new();

/// What differs between the families, apart from their sessions.
trait Server: Sync {
    fn config(&self) -> Config;
    /// The `thread_stack` variable.
    fn stack_size(&self) -> usize;
    fn start_thread(&self, _: ThreadKind, thread: NewThread) -> io::Result<()> {
        thread.start()
    }
    /// Runs `body` with the calling thread set up for the server.
    fn run_thread(&self, kind: ThreadKind, body: Box<dyn FnOnce()>);
    /// Has the server send new connections to the pool. Called for each INSTALL.
    fn take_over(&'static self);
    /// The connections that count against `max_connections`.
    fn clients(&self) -> usize;
    fn is_stopping(&self) -> bool;
    /// Called once, on one of our threads.
    fn adopter(&'static self) -> Result<&'static dyn census::Adopter, String>;
}

impl Host for &'static dyn Server {
    fn config(&self) -> Config {
        Server::config(*self)
    }

    fn spawn(&self, kind: ThreadKind, body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        threads::spawn(*self, kind, body)
    }

    fn warn(&self, message: &str) {
        log::write(Level::Warning, message);
    }

    fn note(&self, message: &str) {
        log::write(Level::Note, message);
    }

    fn has_successor(&self) -> bool {
        handover::successor().is_some_and(|it| (it.is_adopting)())
    }
}

/// Every entry from the server goes through here, so that no panic unwinds into it.
pub(crate) fn guard<R>(body: impl FnOnce() -> R) -> Option<R> {
    match POOL.get() {
        Some(pool) => pool.catch_panic(body),
        None => catch_unwind(AssertUnwindSafe(body)).ok(),
    }
}

fn with_pool<R>(body: impl FnOnce(&Pool) -> R) -> Option<R> {
    let pool = POOL.get()?;
    pool.catch_panic(|| body(pool))
}

struct Family {
    name: &'static str,
    /// The first version that is known to read our declaration as we mean it.
    oldest: Version,
    tested: &'static [Version],
    version: fn() -> Version,
    /// Checks everything and changes nothing in the server.
    prepare: fn() -> Result<&'static dyn Server, String>,
}

pub(crate) fn is_mariadb() -> bool {
    // A build may hide the first, and we cannot run in one that hides the second.
    [c"builtin_maria_binlog_plugin", c"thread_scheduler"]
        .into_iter()
        .any(|name| symbols::address(name).is_some())
}

/// `None` for a server that must be shown no declaration. It would follow the misread pointers
/// before `init` could refuse.
fn version_to_declare(family: &Family) -> Option<Version> {
    let version = (family.version)();
    let verdict = (version.check_age(family.name, family.oldest)).and(version::check_vendor());
    if let Err(reason) = &verdict {
        log::write(Level::Error, &format!("not installed: {reason}"));
    }
    verdict.is_ok().then_some(version)
}

/// The plugin's `init`. After a refusal the server is as it was.
fn install(family: &Family, _plugin: *mut c_void) -> c_int {
    let outcome = guard(|| {
        let finding = copies::follow_files();
        if let Some(Finding::Replaced(release)) = finding {
            return Err(format!(
                "release {release} has been put in place since the last UNINSTALL; run INSTALL again"
            ));
        }
        let others = copies::find_others();
        let warning = check_tested(family)?;
        let server = (family.prepare)()?;
        warning.inspect(|it| log::write(Level::Warning, it));
        let pool = POOL.get_or_init(|| Pool::new(Box::new(server), Box::new(Linux::new())));
        pool.set_limits(crate::limits::current());
        pool.set_serving(true);
        server.take_over();
        scan::allow_calls();
        handover::succeed(others);
        census::start(server);
        report(finding);
        let (release, groups) = (release().to_string_lossy(), pool.config().groups);
        let (name, version, cpus) = (family.name, (family.version)(), settings::allowed_cpus());
        let why = if groups == cpus as usize {
            "one for each CPU that the server may use".into()
        } else {
            format!("as thread_pool_size says; the server may use {cpus} CPUs")
        };
        let unless = if pool.takes_connections() {
            ""
        } else {
            ", once thread_pool_enabled is ON"
        };
        let and_open = match pool.config().switches_all {
            true => "; open ones join at their next command",
            false => "",
        };
        log::announce(&format!(
            "{release} serves new connections of {name} {version} with {groups} groups ({why}){unless}{and_open}"
        ));
        Ok(())
    });
    let Err(reason) = outcome.unwrap_or_else(|| Err(String::from("internal error"))) else {
        return 0;
    };
    log::write(Level::Error, &format!("not installed: {reason}"));
    log::tell_installer(&reason);
    1
}

/// Gives a warning for when the other checks have passed too.
fn check_tested(family: &Family) -> Result<Option<String>, String> {
    let is_debug_build = [c"_db_enter_", c"_Z10_db_enter_PKciS0_jP16_db_stack_frame_"]
        .into_iter()
        .any(|name| symbols::address(name).is_some());
    let verdict = match (family.version)().check_tested(family.name, family.tested) {
        Ok(_) if is_debug_build => Err("debug builds of the server are not tested".into()),
        verdict => verdict,
    };
    match verdict {
        Err(reason) if settings::ALLOW_UNTESTED_SERVER.load(Relaxed) => {
            log::write(Level::Warning, &format!("{reason}; trying it as told"));
            Ok(None)
        }
        verdict => verdict.map_err(|reason| {
            format!("{reason}. To try it anyway, set loose-thread-pool-allow-untested-server=ON in my.cnf")
        }),
    }
}

/// Pooled sessions carry on, without caps that nobody could lift. It must not wait for them: the
/// caller may be one.
fn stop_serving() {
    scan::end_calls();
    census::stop();
    with_pool(|pool| {
        pool.set_serving(false);
        pool.set_limits(Limits::default());
    });
}

/// The plugin's `deinit`, other than at shutdown.
fn uninstall() {
    let was_installed = scan::allows_calls();
    stop_serving();
    if was_installed {
        guard(|| report(copies::follow_files()));
    }
}

fn report(finding: Option<Finding>) {
    let running = release().to_string_lossy();
    match finding {
        Some(Finding::Replaced(release)) => log::announce(&format!(
            "{running} is uninstalled; the next INSTALL starts {release}"
        )),
        Some(Finding::Unusable(reason)) => {
            log::warn_installer(&format!("{reason}. Until then INSTALL starts {running}"))
        }
        None => {}
    }
}

/// For shutdown, when the server has closed every session.
fn stop_threads() {
    stop_own_threads();
    copies::others().iter().for_each(|copy| (copy.stop)());
}

fn stop_own_threads() {
    stop_serving();
    if !threads::wait_for_exit() {
        eprintln!("Sluice: some threads are still running at shutdown");
    }
}

/// The same numbers on both servers.
fn wait_of(kind: c_int) -> Wait {
    match kind {
        1 => Wait::Sleep,
        2 => Wait::DiskIo,
        3 => Wait::RowLock,
        4 => Wait::GlobalLock,
        5 => Wait::MetadataLock,
        6 => Wait::TableLock,
        7 => Wait::UserLock,
        8 => Wait::Binlog,
        9 => Wait::GroupCommit,
        10 => Wait::Sync,
        11 => Wait::Network,
        _ => Wait::Other,
    }
}

/// Such as "0.2.0". `strings` finds it in a file by the words before it.
pub(crate) fn release() -> &'static CStr {
    const PREFIX: &str = "Sluice release ";
    static LABEL: &str = concat!("Sluice release ", env!("CARGO_PKG_VERSION"), "\0");
    let label = std::hint::black_box(LABEL).as_bytes();
    CStr::from_bytes_until_nul(&label[PREFIX.len()..]).unwrap_or_default()
}

/// The release as `SHOW PLUGINS` shows it: major and minor in a byte each.
fn plugin_version() -> c_uint {
    let part = |text: &str| text.parse().unwrap_or(0);
    part(env!("CARGO_PKG_VERSION_MAJOR")) << 8 | part(env!("CARGO_PKG_VERSION_MINOR"))
}

/// # Safety
/// `start` must be null, or the first of `length` bytes that last for `'a`.
unsafe fn bytes_at<'a>(start: *const u8, length: usize) -> &'a [u8] {
    if start.is_null() {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(start, length) }
    }
}

/// What a search has found, unless it found several, which tells as little as none.
fn only<T>(candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let mut candidates = candidates.into_iter();
    candidates.next().filter(|_| candidates.next().is_none())
}

/// # Safety
/// `place` must hold a pointer and a length, as `bytes_at` takes them.
unsafe fn text_at<'a>(place: *const c_void) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { bytes_at(*place.cast(), *place.cast::<usize>().add(1)) }
}

/// For what the server points to until the process ends.
fn leak<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

fn leak_list<T>(items: impl Iterator<Item = T>, end: T) -> *mut T {
    items.chain([end]).collect::<Vec<_>>().leak().as_mut_ptr()
}
