//! MariaDB: the plugin's declaration, and the scheduler table that takes the server's place.

mod adoption;
mod api;
mod instrument;
mod layout;
mod login_thread;
mod session;
mod status;
mod tables;
mod thd_list;
mod waiting;

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{Relaxed, Release},
};
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;

use super::abi::{DAEMON_PLUGIN, LICENSE_GPL, MATURITY_GAMMA, MariaDbPlugin};
use super::census::Adopter;
use super::log::{self, Level};
use super::owner::Owner;
use super::threads::NewThread;
use super::variables::Variables;
use super::version::Version;
use super::{Family, Server, Thd, copies, guard, symbols, text_at, with_pool};
use crate::pool::{self, Config, MILLISECOND, ThreadKind, Wait};
use crate::settings::{self, MariaDbOwn, Value};
use api::*;
use layout::Layout;
use login_thread::LoginThreads;
use session::MariaDbSession;
pub(super) use tables::own::fill_table;

const FAMILY: Family = Family {
    name: "MariaDB",
    oldest: Version::new(10, 5, 0),
    tested: &[
        Version::new(10, 5, 0),
        Version::new(10, 11, 0),
        Version::new(11, 8, 0),
    ],
    version,
    prepare,
};

/// The least room for `thread_pool_size` that the built-in pool gives when it starts.
const MAX_SIZE: u32 = 128;
const ER_OUT_OF_RESOURCES: u32 = 1041;

static SERVER: OnceLock<MariaDb> = OnceLock::new();
static VARIABLES: LazyLock<Variables> =
    LazyLock::new(|| Variables::declare(|setting| setting.mariadb_own.is_none()));

struct MariaDb {
    api: Api,
    layout: Layout,
    /// Stays published after UNINSTALL, and passes new clients on: sessions point to it for life.
    table: Scheduler,
    previous: &'static Scheduler,
    /// Not so after a load at start-up, when the server starts only the published scheduler.
    previous_has_started: Mutex<bool>,
    built_in_post_kill: Option<unsafe extern "C" fn(Thd)>,
    shows_our_status: AtomicBool,
    login_threads: LazyLock<Option<LoginThreads>>,
    /// The server's default for `thread_pool_size`, and ours, which also knows a CPU quota.
    default_sizes: (u32, u32),
}

impl Server for MariaDb {
    fn config(&self) -> Config {
        let (size, (servers_default, our_default)) = (settings::SIZE.get(), self.default_sizes);
        settings::config(
            if size == 0 || size == servers_default {
                our_default
            } else {
                size
            },
            MILLISECOND,
        )
    }

    fn stack_size(&self) -> usize {
        self.api.stack_size.load(Relaxed) as usize
    }

    fn start_thread(&self, kind: ThreadKind, thread: NewThread) -> io::Result<()> {
        match self.instrumented(kind) {
            Some(threads) => threads.start(thread),
            None => thread.start(),
        }
    }

    /// Each session brings the thread state that it needs.
    fn run_thread(&self, kind: ThreadKind, body: Box<dyn FnOnce()>) {
        if matches!(kind, ThreadKind::Worker | ThreadKind::Login) {
            self.api.threads_created.fetch_add(1, Relaxed);
        }
        body();
        if let Some(threads) = self.instrumented(kind) {
            // SAFETY: `tp_callback` detaches each session before it returns.
            unsafe { threads.end() };
        }
    }

    fn take_over(&'static self) {
        // It is 0 while the built-in pool is stopped, and SET GLOBAL would cut any size to that.
        // While that pool runs it is the length of an array, and must not change.
        let _ = self.api.max_size.compare_exchange(
            0,
            settings::SIZE.get().max(MAX_SIZE),
            Relaxed,
            Relaxed,
        );
        LazyLock::force(&waiting::WAITING);
        self.shows_our_status.store(true, Relaxed);
        status::show_ours(&self.api);
        tables::show_ours();
        // Release: the accepting thread must see the table filled in.
        self.api
            .scheduler
            .store((&raw const self.table).cast_mut(), Release);
    }

    fn clients(&self) -> usize {
        (self.table.connection_count).map_or(0, |count| count.load(Relaxed) as usize)
    }

    fn is_stopping(&self) -> bool {
        self.api.is_stopping.load(Relaxed)
    }

    fn adopter(&'static self) -> Result<&'static dyn Adopter, String> {
        adoption::prepare(self)
    }
}

impl MariaDb {
    fn new() -> Result<Self, String> {
        let api = Api::resolve()?;
        let (layout, built_in) = Layout::calibrate(&api)?;
        follow_server_variables()?;
        // SAFETY: the published table is static, or another plugin's that is never unloaded either.
        let previous =
            unsafe { api.scheduler.load(Relaxed).as_ref() }.ok_or("the server has no scheduler")?;
        copies::check_predecessor(std::ptr::from_ref(previous).addr())?;
        let table = Scheduler {
            init: Some(start),
            add_connection: Some(add_connection),
            wait_begin: Some(wait_begin),
            wait_end: Some(wait_end),
            post_kill: Some(post_kill),
            end: Some(end),
            resume: Some(resume),
            ..*previous
        };
        // SAFETY: it has no precondition.
        let cpus = unsafe { (api.cpus)() } as u32;
        Ok(Self {
            api,
            layout,
            table,
            previous,
            previous_has_started: Mutex::new(true),
            built_in_post_kill: built_in.post_kill,
            shows_our_status: AtomicBool::new(false),
            login_threads: LazyLock::new(LoginThreads::register),
            default_sizes: (cpus, cpus.min(settings::allowed_cpus())),
        })
    }

    fn instrumented(&self, kind: ThreadKind) -> Option<&LoginThreads> {
        (kind == ThreadKind::Login).then(|| self.login_threads.as_ref())?
    }

    /// Gives a client to the scheduler that the server had before ours.
    ///
    /// # Safety
    /// `connect` must be an accepted client that nobody has taken.
    unsafe fn pass_on(&self, connect: *mut Connect, is_understood: bool) {
        let mut has_started = self.previous_has_started.lock();
        // SAFETY: these are the calls that the server would have made, in its order.
        unsafe {
            *has_started = *has_started || self.previous.init.is_none_or(|init| !init());
            let add_connection = self.previous.add_connection.filter(|_| *has_started);
            drop(has_started);
            let Some(add_connection) = add_connection else {
                return (self.api.turn_away)(connect, ER_OUT_OF_RESOURCES);
            };
            if is_understood {
                (*connect).scheduler = self.previous;
            }
            add_connection(connect);
        }
    }
}

fn follow_server_variables() -> Result<(), String> {
    for setting in settings::ALL {
        if let (Value::Number(number, _), Some(MariaDbOwn::Global { symbol })) =
            (setting.value, setting.mariadb_own)
        {
            // SAFETY: each of these is an `unsigned int`.
            let global = unsafe { symbols::lookup::<&'static AtomicU32>(symbol) };
            let global = global.ok_or_else(|| symbols::missing(&[symbol]))?;
            number.servers.get_or_init(|| global);
        }
    }
    Ok(())
}

pub fn declarations() -> Option<[MariaDbPlugin; 4]> {
    let version = super::version_to_declare(&FAMILY)?;
    let pool = MariaDbPlugin {
        kind: DAEMON_PLUGIN,
        info: version.kept_descriptor(),
        name: super::NAME.as_ptr(),
        author: super::AUTHOR.as_ptr(),
        description: super::DESCRIPTION.as_ptr(),
        license: LICENSE_GPL,
        init: Some(init),
        deinit: Some(deinit),
        version: super::plugin_version(),
        system_vars: VARIABLES.list,
        version_info: super::release().as_ptr(),
        // The lowest that a server loads by default.
        maturity: MATURITY_GAMMA,
        ..MariaDbPlugin::END
    };
    let [shapes, users, requests] = tables::own::declarations(&pool);
    Some([pool, shapes, users, requests])
}

/// From a built-in plugin's declaration, because an operator can override `server_version`.
fn version() -> Version {
    // SAFETY: the symbol is a list of lists of declarations, and both families' start alike.
    unsafe {
        let plugins = symbols::lookup::<&&MariaDbPlugin>(c"mysql_mandatory_plugins");
        plugins
            .and_then(|first| first.info.as_ref())
            .map(|&info| Version::from_descriptor(info))
            .unwrap_or_default()
    }
}

fn prepare() -> Result<&'static dyn Server, String> {
    VARIABLES.locate_values()?;
    let Some(server) = SERVER.get() else {
        let server = MariaDb::new()?;
        return Ok(SERVER.get_or_init(|| server));
    };
    Ok(server)
}

extern "C" fn init(plugin: *mut c_void) -> c_int {
    super::install(&FAMILY, plugin)
}

/// Also called after a refusal, and when `init` was skipped.
extern "C" fn deinit(_plugin: *mut c_void) -> c_int {
    match SERVER.get().is_some_and(Server::is_stopping) {
        true => super::stop_serving(),
        false => super::uninstall(),
    }
    tables::show_built_in();
    if let Some(server) = SERVER
        .get()
        .filter(|server| server.shows_our_status.swap(false, Relaxed))
    {
        guard(|| status::show_built_in(&server.api));
    }
    0
}

extern "C" fn start() -> bool {
    if let Some(server) = SERVER.get() {
        *server.previous_has_started.lock() = false;
    }
    guard(tables::hook_all);
    false
}

extern "C" fn end() {
    super::stop_threads();
    let started = SERVER
        .get()
        .filter(|server| *server.previous_has_started.lock());
    if let Some(end) = started.and_then(|server| server.previous.end) {
        // SAFETY: the call that the server would have made.
        unsafe { end() };
    }
}

unsafe extern "C" fn add_connection(connect: *mut Connect) {
    let Some(server) = SERVER.get() else { return };
    // SAFETY: the server hands over a live client, and exactly one scheduler takes it.
    unsafe {
        let is_understood =
            std::ptr::eq((*connect).scheduler, &server.table) && is_socket((*connect).socket);
        let session = |handle| Owner::of(MariaDbSession::new(server, handle, connect));
        let is_pooled = with_pool(|pool| {
            if !is_understood && pool.is_serving() {
                pool.set_serving(false);
                log::write(
                    Level::Error,
                    "this build's CONNECT is not laid out as expected; the server's own scheduler takes all connections",
                );
            }
            pool.admit(session)
        });
        if is_pooled != Some(true) {
            server.pass_on(connect, is_understood);
        }
    }
}

/// # Safety
/// As for `Dialect::statement_text`.
unsafe fn statement_text(thd: Thd) -> &'static [u8] {
    // SAFETY: the caller's promise.
    (SERVER.get()).map_or(&[], |server| unsafe {
        text_at((server.api.statement)(thd))
    })
}

fn is_socket(descriptor: c_int) -> bool {
    let (mut kind, mut length): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: both results are writable, and any number may be asked about.
    unsafe {
        libc::getsockopt(
            descriptor,
            libc::SOL_SOCKET,
            libc::SO_TYPE,
            (&raw mut kind).cast(),
            &mut length,
        ) == 0
    }
}

unsafe extern "C" fn wait_begin(thd: Thd, kind: c_int) {
    guard(|| {
        // SAFETY: the server found our table through this THD.
        let is_dump = SERVER
            .get()
            .is_some_and(|server| unsafe { (server.api.command)(thd) } == COM_BINLOG_DUMP);
        pool::begin_wait(if is_dump {
            Wait::Resident
        } else {
            super::wait_of(kind)
        });
    });
}

extern "C" fn wait_end(_: Thd) {
    guard(pool::end_wait);
}

/// At shutdown this is called for every THD, whichever scheduler has it.
unsafe extern "C" fn post_kill(thd: Thd) {
    let Some(server) = SERVER.get() else { return };
    // SAFETY: the killer holds a lock that keeps the THD alive. The built-in function, which shuts
    // the socket down, copes with any THD.
    unsafe {
        server
            .built_in_post_kill
            .inspect(|post_kill| post_kill(thd));
        if let Some(session) = MariaDbSession::of(server, thd) {
            with_pool(|pool| pool.kill(&session.handle));
        }
    }
}

/// Called by whichever thread finished the redo write, so it only queues the session.
unsafe extern "C" fn resume(thd: Thd) {
    let Some(server) = SERVER.get() else { return };
    // SAFETY: a suspended THD stays alive until it is served again, and we are done with it by then.
    unsafe {
        match MariaDbSession::of(server, thd) {
            Some(session) => {
                let handle = session.handle.clone();
                server.layout.mark_resumed(thd);
                session.is_resumed.store(true, Release);
                with_pool(|pool| pool.resume(&handle));
            }
            None => _ = server.previous.resume.inspect(|resume| resume(thd)),
        }
    }
}
