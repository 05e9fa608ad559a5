//! Makes the server's own INFORMATION_SCHEMA.THREAD_POOL_* tables show our pool.
//! `docs/tables.md` describes them.
//!
//! Our functions take the place of the server's for good, and pass calls on while the plugin is
//! not installed. Putting the old ones back could write to a descriptor that shutdown has freed.

mod api;
mod contents;
mod layout;
pub mod own;
mod peek;

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, Release},
};
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;

use crate::host::log::{self, Level};
use crate::host::{Thd, guard, with_pool};
use api::*;
use contents::{Row, TABLES, Table};
use layout::{Callbacks, Layout};
use peek::Peek;

const FAILED: c_int = 1;
const OUR_CALLBACKS: [(Fill, Reset); TABLES.len()] = [
    (fill::<0>, reset::<0>),
    (fill::<1>, reset::<1>),
    (fill::<2>, reset::<2>),
    (fill::<3>, reset::<3>),
];

static API: LazyLock<Result<Api, String>> = LazyLock::new(Api::resolve);
static HOOKS: [OnceLock<Hook>; TABLES.len()] = [const { OnceLock::new() }; TABLES.len()];
static SHOWS_OURS: AtomicBool = AtomicBool::new(false);

/// A table whose functions we have replaced.
struct Hook {
    api: &'static Api,
    table: &'static Table,
    built_in_fill: Fill,
    built_in_reset: Option<Reset>,
    /// Can be found only during a read. `None` if it is not as we expect.
    layout: OnceLock<Option<Layout>>,
    /// The rows at the last FLUSH. The pool's own counters go on, for the status variables.
    flushed: Mutex<Vec<Row>>,
}

/// For each INSTALL.
pub fn show_ours() {
    SHOWS_OURS.store(true, Relaxed);
    match &*API {
        Ok(_) => hook_all(),
        Err(reason) => warn("THREAD_POOL_*", reason),
    }
}

pub fn show_built_in() {
    SHOWS_OURS.store(false, Relaxed);
}

/// Passes over tables that the server lacks: they may be turned off, and at start-up they come
/// after our `init`.
pub fn hook_all() {
    let Ok(api) = &*API else { return };
    for (index, table) in TABLES.iter().enumerate() {
        if let Err(reason) = hook(api, index) {
            warn(&table.name.to_string_lossy(), &reason);
        }
    }
}

fn hook(api: &'static Api, index: usize) -> Result<(), String> {
    let (table, (fill, reset)) = (&TABLES[index], OUR_CALLBACKS[index]);
    let name = Name(table.name.as_ptr().cast(), table.name.count_bytes());
    // SAFETY: finding a built-in table needs no THD.
    let descriptor = unsafe { (api.find_table)(null_mut(), &name, &mut false) };
    if descriptor == 0 || HOOKS[index].get().is_some() {
        return Ok(());
    }
    let peek = Peek::new().map_err(|error| format!("cannot open a pipe ({error})"))?;
    // SAFETY: the server has just found it.
    let callbacks = unsafe { Callbacks::find(&peek, descriptor, table) }
        .ok_or("this build's definition of the table is not as expected")?;
    // SAFETY: `find` has seen that these are functions, or null for a table without FLUSH.
    HOOKS[index].get_or_init(|| unsafe {
        Hook {
            api,
            table,
            built_in_fill: transmute::<*mut c_void, Fill>(callbacks.fill.load(Relaxed)),
            built_in_reset: transmute::<*mut c_void, Option<Reset>>(callbacks.reset.load(Relaxed)),
            layout: OnceLock::new(),
            flushed: Mutex::default(),
        }
    });
    // Release: a reader that finds our function must find its hook.
    callbacks.fill.store(fill as *mut c_void, Release);
    if table.can_flush {
        callbacks.reset.store(reset as *mut c_void, Release);
    }
    Ok(())
}

fn warn(table: &str, reason: &str) {
    let line = format!("the pool runs without INFORMATION_SCHEMA.{table} showing it: {reason}");
    log::write(Level::Warning, &line);
}

impl Hook {
    /// An error means that this read could not look, and the next will try again.
    fn layout(&self, mention: Mention) -> std::io::Result<Option<&Layout>> {
        if let Some(layout) = self.layout.get() {
            return Ok(layout.as_ref());
        }
        let peek = Peek::new()?;
        let layout = self.layout.get_or_init(|| {
            let columns = self.table.columns.iter().enumerate();
            let columns = columns.map(|(index, name)| (*name, self.table.nullable == Some(index)));
            let layout = Layout::find(self.api, &peek, mention, &columns.collect::<Vec<_>>());
            if layout.is_none() {
                let reason = "this build's TABLE is not laid out as expected";
                warn(&self.table.name.to_string_lossy(), reason);
            }
            layout
        });
        Ok(layout.as_ref())
    }

    fn rows(&self) -> Option<Vec<Row>> {
        with_pool(|pool| {
            let mut rows = (self.table.rows)(pool);
            contents::subtract(&mut rows, &self.flushed.lock());
            assert!(rows.iter().all(|row| row.len() == self.table.columns.len()));
            rows
        })
    }
}

unsafe extern "C" fn fill<const INDEX: usize>(
    thd: Thd,
    mention: Mention,
    condition: *mut c_void,
) -> c_int {
    let Some(hook) = HOOKS[INDEX].get() else {
        return FAILED;
    };
    let layout = if SHOWS_OURS.load(Relaxed) {
        guard(|| hook.layout(mention))
    } else {
        Some(Ok(None))
    };
    match layout {
        Some(Ok(Some(layout))) => {
            // SAFETY: the server is asking for this table, and each row has its length.
            let write = |row: &Row| unsafe { layout.write_row(hook.api, thd, mention, row) };
            c_int::from(!hook.rows().is_some_and(|rows| rows.iter().all(write)))
        }
        // SAFETY: the call that the server would have made.
        Some(Ok(None)) => unsafe { (hook.built_in_fill)(thd, mention, condition) },
        Some(Err(error)) => {
            guard(|| hook.api.fail_statement(&error));
            FAILED
        }
        None => FAILED,
    }
}

unsafe extern "C" fn reset<const INDEX: usize>() -> c_int {
    let Some(hook) = HOOKS[INDEX].get() else {
        return FAILED;
    };
    if SHOWS_OURS.load(Relaxed) {
        with_pool(|pool| *hook.flushed.lock() = (hook.table.rows)(pool));
    }
    // SAFETY: the call that the server would have made.
    hook.built_in_reset.map_or(0, |reset| unsafe { reset() })
}
