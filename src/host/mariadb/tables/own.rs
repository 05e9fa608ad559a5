//! Our own tables in INFORMATION_SCHEMA. Each is a plugin, which `INSTALL SONAME` installs with the pool.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;

use parking_lot::Mutex;

use super::api::*;
use super::contents::Value;
use super::layout::Layout;
use super::peek::Peek;
use super::{API, FAILED, warn};
use crate::host::abi::{MariaDbPlugin, SCHEMA_TABLE_PLUGIN};
use crate::host::symbols::symbols;
use crate::host::table::Column;
use crate::host::usage_tables::{Requests, Shapes, UsageTable, Users};
use crate::host::{Thd, bytes_at, check_tested, guard, handover, leak_list, log, with_pool};

const UNSIGNED: c_uint = 32;
const PROCESS: u64 = 1 << 8;

symbols! {
    pub struct Symbols {
        number: *const c_void = c"type_handler_ulonglong",
        text: *const c_void = c"type_handler_varchar",
        /// The start of the first built-in `ST_SCHEMA_TABLE`.
        built_in: &'static (*const c_char, usize) = c"schema_tables",
        lacks: unsafe extern "C" fn(Thd, privilege: u64, is_quiet: bool) -> bool
            = c"_Z19check_global_accessP3THD11privilege_tb",
        account_name: unsafe extern "C" fn(Thd, length: *mut usize) -> *const u8 = c"thd_priv_user",
    }
}

/// The server's `ST_FIELD_INFO`.
#[repr(C)]
struct ColumnInfo {
    handler: *const c_void,
    length: c_uint,
    flags: c_uint,
    choices: usize,
    name: Name,
    /// 1 allows NULL.
    nullability: usize,
    rest: [usize; 3],
}

const _: () = assert!(size_of::<ColumnInfo>() == 72);

/// `pool` is the daemon's declaration.
pub fn declarations(pool: &MariaDbPlugin) -> [MariaDbPlugin; 3] {
    fn declare<T: UsageTable>(pool: &MariaDbPlugin) -> MariaDbPlugin {
        MariaDbPlugin {
            kind: SCHEMA_TABLE_PLUGIN,
            name: T::SCHEMA_NAME.as_ptr(),
            description: c"A table of the Sluice thread pool".as_ptr(),
            init: Some(init::<T>),
            deinit: None,
            system_vars: std::ptr::null_mut(),
            ..*pool
        }
    }
    [
        declare::<Shapes>(pool),
        declare::<Users>(pool),
        declare::<Requests>(pool),
    ]
}

unsafe extern "C" fn init<T: UsageTable>(descriptor: *mut c_void) -> c_int {
    let describe = || -> Result<(), String> {
        check_tested(&crate::host::mariadb::FAMILY)?;
        let symbols = Symbols::resolve()?;
        API.as_ref()?;
        // SAFETY: the server passes a zeroed `ST_SCHEMA_TABLE`: the name, which from 11.x has a
        // length, and then the columns and the functions for FLUSH and for reading.
        unsafe {
            let (name, next) = *symbols.built_in;
            let has_length = CStr::from_ptr(name).count_bytes() == next;
            let rest = descriptor
                .cast::<*const c_void>()
                .add(1 + usize::from(has_length));
            rest.write(columns::<T>(&symbols).cast());
            rest.add(2).write(pass_on::<T> as *const c_void);
        }
        Ok(())
    };
    let outcome =
        guard(|| describe().inspect_err(|reason| warn(&T::SCHEMA_NAME.to_string_lossy(), reason)));
    c_int::from(outcome != Some(Ok(())))
}

fn is_nullable<T>(column: &Column<T>) -> bool {
    use Column::*;
    matches!(column, IntOrNull(_) | BigIntOrNull(_) | TextOrNull(..))
}

/// Made once, since the server may use them after any UNINSTALL.
fn columns<T: UsageTable>(symbols: &Symbols) -> *mut ColumnInfo {
    static MADE: Mutex<BTreeMap<&CStr, AtomicPtr<ColumnInfo>>> = Mutex::new(BTreeMap::new());
    let make = || AtomicPtr::new(new_columns::<T>(symbols));
    *(MADE.lock().entry(T::SCHEMA_NAME).or_insert_with(make)).get_mut()
}

fn new_columns<T: UsageTable>(symbols: &Symbols) -> *mut ColumnInfo {
    let info = |(handler, length, flags), name, is_nullable: bool| ColumnInfo {
        handler,
        length,
        flags,
        choices: 0,
        name,
        nullability: is_nullable.into(),
        rest: [0; _],
    };
    let columns = T::COLUMNS.iter().map(|(name, column)| {
        let kind = match *column {
            Column::Text(length, _) | Column::TextOrNull(length, _) => {
                (symbols.text, length.into(), 0)
            }
            _ => (symbols.number, 21, UNSIGNED),
        };
        let start = CString::new(*name).unwrap_or_default().into_raw();
        info(kind, Name(start.cast(), name.len()), is_nullable(column))
    });
    leak_list(columns, info((null(), 0, 0), Name(null(), 0), false))
}

fn values<T: UsageTable>(row: &T) -> Vec<Value<'_>> {
    let number = |number: Option<u64>| number.map_or(Value::Null, Value::Number);
    let values = T::COLUMNS.iter().map(|(_, column)| match column {
        Column::Int(read) => Value::Number(read(row) as u64),
        Column::IntOrNull(read) => number(read(row).map(|it| it as u64)),
        Column::BigInt(read) => Value::Number(read(row)),
        Column::BigIntOrNull(read) => number(read(row)),
        Column::Text(_, read) => Value::Text(read(row)),
        Column::TextOrNull(_, read) => read(row)
            .filter(|it| !it.is_empty())
            .map_or(Value::Null, Value::Text),
    });
    values.collect()
}

/// A table may stay installed while the pool's plugin is upgraded.
unsafe extern "C" fn pass_on<T: UsageTable>(thd: Thd, mention: Mention, _: *mut c_void) -> c_int {
    let (name, columns) = (T::SCHEMA_NAME.as_ptr(), T::COLUMNS.len());
    // SAFETY: the server's own call.
    unsafe { (handover::latest().fill_table)(name, columns, thd, mention as _) }
}

/// As `Handover::fill_table`.
pub unsafe extern "C" fn fill_table(
    name: *const c_char,
    columns: usize,
    thd: Thd,
    table: *mut c_void,
) -> c_int {
    type Filler = (&'static CStr, usize, unsafe fn(Thd, Mention) -> c_int);
    const fn filler<T: UsageTable>() -> Filler {
        (T::SCHEMA_NAME, T::COLUMNS.len(), fill::<T>)
    }
    // SAFETY: a C string.
    let wanted = (unsafe { CStr::from_ptr(name) }, columns);
    let fillers = [filler::<Shapes>(), filler::<Users>(), filler::<Requests>()];
    if let Some((.., fill)) = fillers.iter().find(|it| (it.0, it.1) == wanted) {
        // SAFETY: the server is asking for a table with these columns.
        return unsafe { fill(thd, table as _) };
    }
    let advice = "This table is another release's; run UNINSTALL SONAME and INSTALL SONAME";
    guard(|| log::raise(log::ER_UNKNOWN_ERROR, advice.into()));
    FAILED
}

/// As in the process list, an account without PROCESS sees only its own user's rows.
unsafe fn fill<T: UsageTable>(thd: Thd, mention: Mention) -> c_int {
    // One table's layout is that of all.
    static LAYOUT: OnceLock<Option<Layout>> = OnceLock::new();
    let fill = || {
        let (api, symbols) = (API.as_ref().ok()?, Symbols::resolve().ok()?);
        if LAYOUT.get().is_none() {
            let peek = Peek::new()
                .inspect_err(|error| api.fail_statement(error))
                .ok()?;
            let columns = T::COLUMNS
                .iter()
                .map(|(name, column)| (*name, is_nullable(column)));
            LAYOUT.get_or_init(|| Layout::find(api, &peek, mention, &columns.collect::<Vec<_>>()));
        }
        let Some(layout) = LAYOUT.get()? else {
            return Some(true);
        };
        // SAFETY: the server is asking for this table, on the THD's own thread.
        unsafe {
            let mut length = 0;
            let user =
                String::from_utf8_lossy(bytes_at((symbols.account_name)(thd, &mut length), length));
            let sees_all = !(symbols.lacks)(thd, PROCESS, true);
            let rows = with_pool(T::rows).unwrap_or_default();
            let mut visible = rows
                .iter()
                .filter(|row| sees_all || (row.user() == user && length > 0));
            Some(visible.all(|row| layout.write_row(api, thd, mention, &values(row))))
        }
    };
    if guard(fill) == Some(Some(true)) {
        0
    } else {
        FAILED
    }
}
