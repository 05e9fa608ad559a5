//! Adds the requests that wait in the pool to `Threads_running`, as a thread each would count them.
//! MariaDB counts them by itself, from their command.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use crate::host::abi::{MySqlStatus, SHOW_FUNC, SHOW_SCOPE_GLOBAL};
use crate::host::log::{self, Level};
use crate::host::symbols::symbols;
use crate::host::{Thd, servers_status, with_pool};

type Show = unsafe extern "C" fn(Thd, *mut MySqlStatus, buffer: *mut c_void) -> c_int;

symbols! {
    pub struct Api {
        add: unsafe extern "C" fn(*const MySqlStatus) -> bool = c"_Z15add_status_varsPK8SHOW_VAR",
        remove: unsafe extern "C" fn(*const MySqlStatus) = c"_Z18remove_status_varsP8SHOW_VAR",
    }
}

static SERVERS: OnceLock<Show> = OnceLock::new();

/// For the plugin's `init`. Ours stays until another release's replaces it, and adds nothing once
/// the pool is empty.
pub fn count_waiters() {
    if let Err(reason) = replace() {
        let line = format!("{reason}, so Threads_running leaves out queued statements");
        log::write(Level::Warning, &line);
    }
}

fn replace() -> Result<(), String> {
    let api = Api::resolve()?;
    let (name, entry) = servers_status::variables()
        .find(|(name, entry)| *name == c"Threads_running" && entry.kind == SHOW_FUNC)
        .ok_or("this build's status variables are not as expected")?;
    let status = |name, value| MySqlStatus {
        name,
        value,
        kind: SHOW_FUNC,
        scope: SHOW_SCOPE_GLOBAL,
    };
    let list = [
        status(name.as_ptr(), show as *mut c_void),
        status(null(), null_mut()),
    ];
    // SAFETY: the entry's kind says that it is such a function. The server copies the list.
    unsafe {
        SERVERS.get_or_init(|| std::mem::transmute::<*mut c_void, Show>(entry.value));
        (api.remove)(list.as_ptr());
        (api.add)(list.as_ptr());
    }
    Ok(())
}

unsafe extern "C" fn show(thd: Thd, out: *mut MySqlStatus, buffer: *mut c_void) -> c_int {
    let waiting = with_pool(|pool| pool.totals().waiting()).unwrap_or(0);
    // SAFETY: the server's own call. It leaves a 64-bit number in the buffer.
    unsafe {
        let result = SERVERS.get().map_or(0, |show| show(thd, out, buffer));
        if (*out).value == buffer {
            let count = buffer.cast::<i64>();
            count.write_unaligned(count.read_unaligned() + waiting as i64);
        }
        result
    }
}
