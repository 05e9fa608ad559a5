//! MySQL: the plugin's declaration, and the callbacks that make it the connection handler.

mod account;
mod adoption;
mod api;
mod idle;
mod layout;
mod memory;
mod running;
mod session;
mod tables;
mod thread;
mod waiting;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};

use super::abi::{DAEMON_PLUGIN, LICENSE_GPL, MySqlPlugin};
use super::census::Adopter;
use super::handover::Handover;
use super::owner::Owner;
use super::variables::Variables;
use super::version::Version;
use super::{Family, Server, Thd, bytes_at, copies, guard, show, symbols, with_pool};
use crate::pool::{self, Config, MILLISECOND, ThreadKind, Wait};
use crate::settings;
use api::*;
use layout::Layout;
use session::MySqlSession;

const FAMILY: Family = Family {
    name: "MySQL",
    // The first general release with `check_uninstall` in the declaration.
    oldest: Version::new(8, 0, 11),
    tested: &[
        Version::new(8, 0, 28),
        Version::new(8, 4, 0),
        Version::new(9, 0, 0),
        Version::new(9, 7, 0),
    ],
    version,
    prepare,
};

static SERVER: OnceLock<MySql> = OnceLock::new();
static VARIABLES: LazyLock<Variables> = LazyLock::new(|| Variables::declare(|_| true));
static HANDLER: HandlerFunctions = HandlerFunctions {
    max_threads: 65536,
    add_connection,
    end,
};
static EVENTS: EventFunctions = EventFunctions {
    wait_begin,
    wait_end,
    post_kill,
};

struct MySql {
    api: Api,
    layout: OnceLock<Layout>,
}

impl MySql {
    /// # Safety
    /// The THD must be alive.
    unsafe fn is_resident(&self, thd: Thd) -> bool {
        // SAFETY: the caller's promise.
        self.layout
            .get()
            .is_some_and(|layout| unsafe { layout.is_resident(thd) })
    }
}

impl Server for MySql {
    fn config(&self) -> Config {
        settings::config(settings::SIZE.get(), 10 * MILLISECOND)
    }

    fn stack_size(&self) -> usize {
        self.api.stack_size.load(Relaxed) as usize
    }

    fn run_thread(&self, kind: ThreadKind, body: Box<dyn FnOnce()>) {
        thread::run(&self.api, kind, body);
    }

    /// The handler is never reset: that would take the kill callback from the
    /// sessions that are still pooled, and free the handler under the accepting thread.
    fn take_over(&'static self) {
        LazyLock::force(&waiting::WAITING);
        if !std::ptr::eq(self.api.event_functions.load(Relaxed), &EVENTS) {
            running::count_waiters();
            // SAFETY: both tables are static, and the library is never unloaded.
            unsafe { (self.api.set_handler)(&HANDLER, &EVENTS) };
        }
        self.api.thread_handling.store(LOADED_DYNAMICALLY, Relaxed);
        account::register_privilege();
        tables::add();
    }

    fn clients(&self) -> usize {
        self.api.connection_count.load(Relaxed) as usize
    }

    fn is_stopping(&self) -> bool {
        self.api.is_stopping.load(Relaxed) != 0
    }

    fn adopter(&'static self) -> Result<&'static dyn Adopter, String> {
        adoption::prepare(self)
    }
}

pub fn declaration() -> Option<MySqlPlugin> {
    let version = super::version_to_declare(&FAMILY)?;
    Some(MySqlPlugin {
        kind: DAEMON_PLUGIN,
        info: version.kept_descriptor(),
        name: super::NAME.as_ptr(),
        author: super::AUTHOR.as_ptr(),
        description: super::DESCRIPTION.as_ptr(),
        license: LICENSE_GPL,
        init: Some(init),
        check_uninstall: Some(check_uninstall),
        deinit: Some(deinit),
        version: super::plugin_version(),
        status_vars: show::mysql_list(),
        system_vars: VARIABLES.list,
        ..MySqlPlugin::END
    })
}

fn version() -> Version {
    // SAFETY: on both families the symbol is an array that holds a C string.
    let text = symbols::address(c"server_version")
        .map(|text| unsafe { CStr::from_ptr(text.as_ptr().cast()) });
    text.and_then(|text| Version::parse(text.to_str().ok()?))
        .unwrap_or_default()
}

fn prepare() -> Result<&'static dyn Server, String> {
    let api = Api::resolve()?;
    let events = api.event_functions.load(Relaxed);
    copies::check_predecessor(events.addr())?;
    if !(events.is_null() || std::ptr::eq(events, &EVENTS) || copies::is_in_another(events.addr()))
    {
        return Err(
            "another connection handler has been loaded; restart the server without it".into(),
        );
    }
    if events.is_null() && api.thread_handling.load(Relaxed) != PER_THREAD {
        return Err("thread_handling must be one-thread-per-connection".into());
    }
    VARIABLES.locate_values()?;
    Ok(SERVER.get_or_init(|| MySql {
        api,
        layout: OnceLock::new(),
    }))
}

extern "C" fn init(plugin: *mut c_void) -> c_int {
    super::install(&FAMILY, plugin)
}

/// Unlike `deinit`, this is sure to run in the UNINSTALL statement, so it can drop tables.
extern "C" fn check_uninstall(_plugin: *mut c_void) -> c_int {
    c_int::from(guard(tables::remove) == Some(false))
}

extern "C" fn deinit(_plugin: *mut c_void) -> c_int {
    let Some(server) = SERVER.get() else {
        return 0;
    };
    server.api.thread_handling.store(PER_THREAD, Relaxed);
    match server.is_stopping() {
        false => super::uninstall(),
        // An UNINSTALL that races with shutdown may be running on one of the threads.
        true if thread::is_ours() => super::stop_serving(),
        true => super::stop_own_threads(),
    }
    0
}

/// Covers a shutdown after UNINSTALL, when `deinit` is not called again.
extern "C" fn end() {
    super::stop_threads();
}

unsafe extern "C" fn add_connection(channel: Channel) -> bool {
    let Some(server) = SERVER.get() else {
        return true;
    };
    // SAFETY: the server hands over a live channel, and exactly one scheduler takes it.
    unsafe {
        let is_admin = ((*channel.cast::<ChannelHead>()).vtable.is_admin)(channel);
        let session = |handle| Owner::of(MySqlSession::new(server, handle, channel));
        let is_pooled = !is_admin && with_pool(|pool| pool.admit(session)) == Some(true);
        !is_pooled
            && (server.api.add_per_thread)(NonNull::<u64>::dangling().as_ptr().cast(), channel)
    }
}

/// The copies that the calling thread may belong to.
fn copies_of_this_thread() -> impl Iterator<Item = &'static Handover> {
    let others = copies::others().iter().copied();
    others.take_while(|_| !thread::is_ours())
}

unsafe extern "C" fn wait_begin(thd: Thd, kind: c_int) {
    // SAFETY: the server's own call.
    unsafe {
        note_wait_begin(thd, kind);
        copies_of_this_thread().for_each(|copy| (copy.wait_begin)(thd, kind));
    }
}

extern "C" fn wait_end(thd: Thd) {
    note_wait_end(thd);
    copies_of_this_thread().for_each(|copy| (copy.wait_end)(thd));
}

/// The socket is already closed, so epoll will never report it.
unsafe extern "C" fn post_kill(thd: Thd) {
    // SAFETY: the killer holds the THD's data mutex.
    unsafe {
        if let Some(copy) = SERVER.get().and_then(|it| copy_serving(&it.api, thd)) {
            (copy.killed)(thd);
        }
    }
}

/// # Safety
/// The caller must hold the THD's data mutex, under which a closing session clears its pointer.
unsafe fn copy_serving(api: &Api, thd: Thd) -> Option<&'static Handover> {
    // SAFETY: the caller's promise, and every release's session starts so.
    unsafe { (api.scheduler_data)(thd).cast::<&Handover>().as_ref() }.copied()
}

/// # Safety
/// As for `Dialect::statement_text`.
unsafe fn statement_text(thd: Thd) -> &'static [u8] {
    // SAFETY: the caller's promise.
    SERVER.get().map_or(&[], |server| unsafe {
        let Text { start, length } = (server.api.statement)(thd);
        bytes_at(start, length)
    })
}

pub(super) unsafe extern "C" fn note_wait_begin(thd: Thd, kind: c_int) {
    guard(|| {
        let server = SERVER.get().filter(|_| !thd.is_null());
        // SAFETY: the server passes null, or a THD that it is using.
        let is_resident = server.is_some_and(|server| unsafe { server.is_resident(thd) });
        pool::begin_wait(if is_resident {
            Wait::Resident
        } else {
            super::wait_of(kind)
        });
    });
}

pub(super) extern "C" fn note_wait_end(_: Thd) {
    guard(pool::end_wait);
}

pub(super) unsafe extern "C" fn note_kill(thd: Thd) {
    let Some(server) = SERVER.get() else { return };
    // SAFETY: the killer holds the THD's data mutex, and has seen that the session is this copy's.
    if let Some(session) = unsafe {
        (server.api.scheduler_data)(thd)
            .cast::<MySqlSession>()
            .as_ref()
    } {
        with_pool(|pool| pool.kill(&session.handle));
    }
}
