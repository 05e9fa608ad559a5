//! The services through which a plugin adds tables to performance_schema.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null;

use crate::host::Thd;
use crate::host::symbols::symbols;

pub const RECORD_DELETED: c_int = 134;
pub const END_OF_FILE: c_int = 137;
pub const INTERNAL_ERROR: c_int = 122;
pub const READ_ONLY: c_int = 0;
pub const EVICT_ALL: c_int = 0;

/// One column of the row that is being read.
pub type Field = *mut c_void;
/// Whatever `Share::open` returned.
pub type Handle = *mut c_void;

/// The server's `PFS_engine_table_share_proxy`, which it copies.
#[repr(C)]
pub struct Share {
    pub next: unsafe extern "C" fn(Handle) -> c_int,
    pub start: unsafe extern "C" fn(Handle, is_scan: bool) -> c_int,
    pub seek: unsafe extern "C" fn(Handle) -> c_int,
    pub index_functions: [usize; 3],
    pub read_column: unsafe extern "C" fn(Handle, Field, column: c_uint) -> c_int,
    pub rewind: unsafe extern "C" fn(Handle),
    pub write_functions: [usize; 5],
    /// Also says where the handle keeps its position, which the server saves and restores.
    pub open: unsafe extern "C" fn(position: *mut *mut u64) -> Handle,
    pub close: unsafe extern "C" fn(Handle),
    pub name: *const c_char,
    pub name_length: c_uint,
    pub columns: *const c_char,
    pub position_length: c_uint,
    pub access: c_int,
    pub truncate: usize,
    pub estimate_rows: extern "C" fn() -> u64,
}

// SAFETY: its pointers are to texts that are never changed or freed.
unsafe impl Send for Share {}
// SAFETY: as for `Send`.
unsafe impl Sync for Share {}

const _: () = assert!(size_of::<Share>() == 21 * size_of::<usize>());

#[repr(C)]
pub struct Registry {
    acquire: unsafe extern "C" fn(name: *const c_char, *mut *const c_void) -> c_int,
    _acquire_related: usize,
    release: unsafe extern "C" fn(*const c_void) -> c_int,
}

#[repr(C)]
pub struct TableService {
    pub add: unsafe extern "C" fn(*const &Share, count: c_uint) -> c_int,
    pub delete: unsafe extern "C" fn(*const &Share, count: c_uint) -> c_int,
}

#[repr(C)]
pub struct Unsigned {
    pub value: u64,
    pub is_null: bool,
}

/// The services for INT and BIGINT start alike.
#[repr(C)]
pub struct NumberService {
    _set_signed: usize,
    pub set: unsafe extern "C" fn(Field, Unsigned),
}

/// The slot that we use differs between the service's versions.
#[repr(C)]
struct Texts<const SLOT: usize> {
    _before: [usize; SLOT],
    service: TextService,
}

#[repr(C)]
pub struct TextService {
    /// An empty text is stored as NULL.
    pub set_varchar: unsafe extern "C" fn(Field, *const u8, length: c_uint),
}

symbols! {
    pub struct Symbols {
        acquire_registry: unsafe extern "C" fn() -> Option<&'static Registry> = c"_Z29mysql_plugin_registry_acquirev",
        release_registry: unsafe extern "C" fn(&Registry) -> c_int
            = c"_Z29mysql_plugin_registry_releasePK16s_mysql_registry",
        current_thd: unsafe extern "C" fn() -> Thd = c"_Z19thd_get_current_thdv",
        /// Until the end of the statement. Returns true if it failed.
        lock_table: unsafe extern "C" fn(Thd, schema: *const c_char, table: *const c_char, no_wait: bool, *mut *mut c_void) -> bool
            = c"_ZN2dd27acquire_exclusive_table_mdlEP3THDPKcS3_bPP10MDL_ticket",
        evict_table: unsafe extern "C" fn(Thd, which: c_int, schema: *const c_char, table: *const c_char, has_cache_lock: bool)
            = c"_Z16tdc_remove_tableP3THD26enum_tdc_remove_table_typePKcS3_b",
    }
}

pub struct Api {
    pub symbols: Symbols,
    pub tables: &'static TableService,
    pub ints: &'static NumberService,
    pub big_ints: &'static NumberService,
    pub texts: &'static TextService,
}

impl Api {
    pub fn resolve() -> Result<Self, String> {
        let symbols = Symbols::resolve()?;
        // SAFETY: each name has a version, which fixes the service's layout.
        unsafe {
            Ok(Self {
                tables: symbols.service(c"pfs_plugin_table_v1.performance_schema")?,
                ints: symbols.service(c"pfs_plugin_column_integer_v1.performance_schema")?,
                big_ints: symbols.service(c"pfs_plugin_column_bigint_v1.performance_schema")?,
                texts: match symbols
                    .service::<Texts<6>>(c"pfs_plugin_column_string_v2.performance_schema")
                {
                    Ok(texts) => &texts.service,
                    // Early releases have only this.
                    Err(_) => {
                        &symbols
                            .service::<Texts<5>>(c"pfs_plugin_column_string_v1.performance_schema")?
                            .service
                    }
                },
                symbols,
            })
        }
    }
}

impl Symbols {
    /// Keeps no reference, which would have to be given back at just the right point of shutdown.
    ///
    /// # Safety
    /// `name` must be a service that is built into the server, and so static, and start as `T` does.
    unsafe fn service<T>(&self, name: &CStr) -> Result<&'static T, String> {
        let mut service = null();
        // SAFETY: the registry's protocol, and the caller's promise.
        unsafe {
            let registry = (self.acquire_registry)().ok_or("the server has no service registry")?;
            let is_found = (registry.acquire)(name.as_ptr(), &mut service) == 0;
            if is_found {
                (registry.release)(service);
            }
            (self.release_registry)(registry);
            (is_found.then(|| &*service.cast()))
                .ok_or_else(|| format!("the server has no service {}", name.to_string_lossy()))
        }
    }
}
