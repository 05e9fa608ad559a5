//! The types of a call's arguments. The calling convention gives a date, a hexadecimal literal and
//! text alike as bare bytes, though each compares in its own way. So the expressions are asked.

pub mod mariadb;
pub mod mysql;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use crate::host::abi::{UdfArguments, UdfInit};
use crate::host::symbols::{address, missing, symbols};
use crate::parallel::{Coercibility, Error, Kind, Result};

/// `dladdr1`'s request for the ELF symbol.
const RTLD_DL_SYMENT: c_int = 1;
/// For `__dynamic_cast`: nothing is known of how the two classes are related.
const NO_HINT: isize = -1;

pub type Item = *mut c_void;
type Class = &'static c_void;

symbols! {
    pub struct Classes {
        cast: unsafe extern "C" fn(Item, from: Class, to: Class, hint: isize) -> Item = c"__dynamic_cast",
        any: Class = c"_ZTI4Item",
        hexadecimal: Class = c"_ZTI15Item_hex_hybrid" | c"_ZTI15Item_hex_string",
        /// On MariaDB `X'1F'` is only ever a string.
        quoted_hexadecimal: Class = c"_ZTI15Item_hex_string",
        condition: Class = c"_ZTI14Item_bool_func",
        string: Class = c"_ZTI11Item_string",
        parameter: Class = c"_ZTI10Item_param",
        column: Class = c"_ZTI10Item_field",
        user_variable: Class = c"_ZTI22Item_func_get_user_var",
        local_variable: Class = c"_ZTI12Item_splocal",
    }
}

impl Classes {
    /// # Safety
    /// The item must be alive.
    unsafe fn is_a(&self, item: Item, class: Class) -> bool {
        // SAFETY: the caller's promise.
        unsafe { !(self.cast)(item, self.any, class, NO_HINT).is_null() }
    }

    /// A hexadecimal literal is typed as a binary string, but stays a number through `IF` and the like.
    ///
    /// # Safety
    /// The item must be alive.
    unsafe fn kind_of_string(&self, item: Item, charset: &str) -> Kind {
        // SAFETY: the caller's promise.
        let is_a = |class| unsafe { self.is_a(item, class) };
        let holders = [
            self.quoted_hexadecimal,
            self.string,
            self.parameter,
            self.column,
            self.user_variable,
            self.local_variable,
        ];
        if charset != "binary" {
            Kind::Plain
        } else if is_a(self.hexadecimal) {
            Kind::Hexadecimal
        } else if holders.into_iter().any(is_a) {
            Kind::Plain
        } else {
            Kind::PerhapsHexadecimal
        }
    }
}

pub enum Type {
    Bit,
    Truth,
    Year,
    Json,
    String(Kind),
    /// A number, or a type that we do not know.
    Other,
}

pub struct Description {
    pub of_type: Type,
    pub charset: String,
    pub collation: String,
    pub coercibility: Coercibility,
}

/// The middle of the server's `udf_handler`, which is the same in every tested series.
#[repr(C)]
struct Handler {
    arguments: UdfArguments,
    init: UdfInit,
    numbers: *const c_void,
    has_failed: u8,
    is_null: u8,
    is_initialized: u8,
    items: *const Item,
}

/// A `DTCollation`.
#[repr(C)]
pub struct Collation {
    charset: *const c_void,
    derivation: c_int,
    repertoire: c_int,
}

impl Collation {
    const UNKNOWN: Self = Self {
        charset: std::ptr::null(),
        derivation: 0,
        repertoire: 0,
    };

    fn coercibility(&self) -> Coercibility {
        match self.derivation {
            0 => Coercibility::Explicit,
            1 | 2 => Coercibility::Implicit,
            _ => Coercibility::Coercible,
        }
    }
}

/// The first of the expressions, of which there is one for each argument.
///
/// # Safety
/// The server must be calling a function with these two, after its `init`.
pub unsafe fn items(init: *mut UdfInit, arguments: *mut UdfArguments) -> Result<*const Item> {
    let handler = arguments.cast::<Handler>();
    // SAFETY: the fields behind the two are read only if those lie as they do in a handler.
    let items = unsafe {
        let is_known = arguments.wrapping_add(1).cast() == init
            && [(*handler).has_failed, (*handler).is_initialized] == [0, 1];
        is_known.then(|| (*handler).items)
    };
    (items.filter(|items| !items.is_null()))
        .ok_or_else(|| Error::unsupported("this build's udf_handler is not laid out as expected"))
}

/// A virtual function's place in the table of every `Item`.
#[derive(Clone, Copy)]
struct Slot(usize);

impl Slot {
    /// `function` is `Item_field`'s own version of it.
    fn of(function: &CStr) -> Result<Self, String> {
        const TABLE: &CStr = c"_ZTV10Item_field";
        let find = |name| address(name).ok_or_else(|| missing(&[name]));
        let (table, wanted) = (find(TABLE)?.as_ptr(), find(function)?.as_ptr());
        let mut symbol: *mut c_void = null_mut();
        // SAFETY: the loader fills in both results; the table is read only within its ELF size.
        let words = unsafe {
            libc::dladdr1(table, &mut std::mem::zeroed(), &mut symbol, RTLD_DL_SYMENT);
            let symbol = symbol.cast::<libc::Elf64_Sym>().as_ref();
            let words = symbol.map_or(0, |it| it.st_size as usize) / size_of::<usize>();
            std::slice::from_raw_parts(table.cast::<*mut c_void>(), words)
        };
        // The functions follow an offset and the type information.
        let functions = words.iter().skip(2).enumerate();
        let mut slots = functions.filter(|&(_, &it)| it == wanted);
        match (slots.next(), slots.next()) {
            (Some((slot, _)), None) => Ok(Self(slot)),
            _ => Err(format!("cannot find {function:?} among virtual functions")),
        }
    }

    /// # Safety
    /// The item must be alive, and `F` the function's type.
    unsafe fn of_item<F: Copy>(self, item: Item) -> F {
        // SAFETY: the caller's promise, and an object starts with a pointer to its table.
        unsafe { *(*item.cast::<*const F>()).add(self.0) }
    }
}
