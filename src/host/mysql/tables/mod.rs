//! The `tp_*` tables in performance_schema. `docs/tables.md` describes them.

mod api;
mod connections;
mod cursor;
mod groups;
mod threads;

use std::ffi::c_uint;
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::host::log::{self, Level};
use crate::host::usage_tables::{Requests, Shapes, Users};
use api::{Api, EVICT_ALL, Share};

static API: LazyLock<Result<Api, String>> = LazyLock::new(Api::resolve);
static SHARES: LazyLock<[Share; 7]> = LazyLock::new(|| {
    [
        cursor::share::<threads::ThreadState>(),
        cursor::share::<groups::GroupState>(),
        cursor::share::<groups::GroupStats>(),
        cursor::share::<connections::Connections>(),
        cursor::share::<Shapes>(),
        cursor::share::<Users>(),
        cursor::share::<Requests>(),
    ]
});
/// The server runs one INSTALL or UNINSTALL at a time.
static ARE_ADDED: AtomicBool = AtomicBool::new(false);

/// For the plugin's `init`: the tables are created in the transaction of its caller.
pub fn add() {
    if let Err(reason) = API.as_ref().map_err(String::clone).and_then(try_to_add) {
        let line = format!("the pool runs without performance_schema's tp_* tables: {reason}");
        log::write(Level::Warning, &line);
    }
}

fn try_to_add(api: &Api) -> Result<(), String> {
    // They are left over if the last INSTALL failed after `init`.
    if !(remove() && close_and_lock(api)) {
        return Err("the server could not lock them".into());
    }
    let shares = SHARES.each_ref();
    // SAFETY: the shares and their functions are static, and the library is never unloaded.
    match unsafe { (api.tables.add)(shares.as_ptr(), shares.len() as c_uint) } {
        0 => {
            ARE_ADDED.store(true, Relaxed);
            Ok(())
        }
        error => Err(format!("the server could not create them (error {error})")),
    }
}

/// For the thread that runs INSTALL or UNINSTALL. Waits for readers, as DROP TABLE does; if that
/// times out or is killed, it returns false and the server has raised the error.
pub fn remove() -> bool {
    let (true, Ok(api)) = (ARE_ADDED.load(Relaxed), &*API) else {
        return true;
    };
    let shares = SHARES.each_ref();
    // SAFETY: nothing has the tables open, or can open them.
    let is_removed = close_and_lock(api)
        && unsafe { (api.tables.delete)(shares.as_ptr(), shares.len() as c_uint) } == 0;
    ARE_ADDED.store(!is_removed, Relaxed);
    is_removed
}

/// Keeps the tables closed until the calling thread's statement ends.
///
/// The service cannot be left to do this. It hides the tables before it waits for their readers,
/// and leaves them hidden if it gives up. During shutdown, or when `add` fails, it frees them
/// while the server's table cache may still refer to them.
fn close_and_lock(api: &Api) -> bool {
    let (symbols, schema) = (&api.symbols, c"performance_schema".as_ptr());
    // SAFETY: the names are C strings, and a table is evicted only under its exclusive lock.
    unsafe {
        let thd = (symbols.current_thd)();
        SHARES.iter().all(|share| {
            let is_locked =
                !thd.is_null() && !(symbols.lock_table)(thd, schema, share.name, false, null_mut());
            if is_locked {
                (symbols.evict_table)(thd, EVICT_ALL, schema, share.name, false);
            }
            is_locked
        })
    }
}
