//! The symbols that filling an INFORMATION_SCHEMA table needs.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::io;
use std::sync::atomic::AtomicPtr;

use crate::host::Thd;
use crate::host::mariadb::ER_OUT_OF_RESOURCES;
use crate::host::symbols::symbols;

/// The server's `TABLE_LIST`: one mention of a table in a statement.
pub type Mention = *mut c_void;
/// The server's `TABLE`: the temporary table that takes the rows.
pub type Target = *mut c_void;
pub type Field = *mut c_void;

/// These two return 0 for success. The second serves FLUSH.
pub type Fill = unsafe extern "C" fn(Thd, Mention, condition: *mut c_void) -> c_int;
pub type Reset = unsafe extern "C" fn() -> c_int;

/// Virtual functions of a `Field`.
pub type StoreNumber = unsafe extern "C" fn(Field, i64, is_unsigned: bool) -> c_int;
pub type StoreText = unsafe extern "C" fn(Field, *const u8, usize, charset: *mut c_void) -> c_int;

/// A C string with its length.
#[repr(C)]
pub struct Name(pub *const u8, pub usize);

symbols! {
    /// A `usize` is the symbol's address.
    pub struct Api {
        /// Gives the address of an `ST_SCHEMA_TABLE`, or 0.
        find_table: unsafe extern "C" fn(Thd, &Name, is_plugin: &mut bool) -> usize
            = c"_Z17find_schema_tableP3THDPK25st_mysql_const_lex_stringPb",
        /// Returns true if it failed.
        write_row: unsafe extern "C" fn(Thd, Target) -> bool = c"_Z25schema_table_store_recordP3THDP5TABLE",
        set_null: unsafe extern "C" fn(Field) -> c_int = c"_Z17set_field_to_nullP5Field",
        raise_error: unsafe extern "C" fn(code: c_uint, format: *const c_char, flags: usize, ...) = c"my_printf_error",
        charset: &'static AtomicPtr<c_void> = c"system_charset_info",

        number_vtable: usize = c"_ZTV14Field_longlong",
        store_number: usize = c"_ZN14Field_longlong5storeExb",
        text_vtable: usize = c"_ZTV15Field_varstring",
        store_text: usize = c"_ZN15Field_varstring5storeEPKcmPK15charset_info_st",
    }
}

impl Api {
    /// Gives the error to the client whose statement the calling thread runs.
    pub fn fail_statement(&self, error: &io::Error) {
        let text = format!("Sluice cannot open a pipe to check the table's layout: {error}");
        let text = CString::new(text).unwrap_or_default();
        // SAFETY: the format takes one C string.
        unsafe { (self.raise_error)(ER_OUT_OF_RESOURCES, c"%s".as_ptr(), 0, text.as_ptr()) };
    }
}
