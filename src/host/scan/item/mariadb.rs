//! MariaDB names a type by its handler.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::{Classes, Collation, Description, Item, Slot, Type};
use crate::host::bytes_at;
use crate::host::scan::text;
use crate::host::symbols::symbols;
use crate::parallel::Kind;

#[repr(C)]
pub struct Name(*const u8, usize);

#[repr(C)]
pub struct TypeHandler {
    functions: *const c_void,
    name: Name,
}

/// The start of a `CHARSET_INFO`.
#[repr(C)]
pub struct Charset {
    numbers: [c_uint; 4],
    /// The set's name and the collation's: C strings, each of which has its length after it from 10.6.
    names: [*const c_char; 3],
}

symbols! {
    pub struct Api {
        /// For one item it only copies, and does not use its `this`. Only its errors use the name.
        collation_of: unsafe extern "C" fn(*const c_void, *mut Collation, *const Name, *const Item, count: c_uint, flags: c_uint, step: c_int) -> bool
            = c"_ZN19Type_std_attributes19agg_item_collationsER11DTCollationRK25st_mysql_const_lex_stringPP4Itemjji"
            | c"_ZN19Type_std_attributes19agg_item_collationsER11DTCollationPKcPP4Itemjji",
        known_handler: &'static TypeHandler = c"type_handler_hex_hybrid",
        known_charset: &'static Charset = c"my_charset_utf8mb4_general_ci",
    }
}

pub struct Items {
    api: Api,
    classes: Classes,
    handler: Slot,
    /// Among a `Charset`'s names.
    collation_at: usize,
}

// SAFETY: the handler, the character set and the classes are constant.
unsafe impl Send for Items {}
// SAFETY: as above.
unsafe impl Sync for Items {}

impl Name {
    /// # Safety
    /// It must be one of the server's names.
    unsafe fn text(&self) -> String {
        // SAFETY: the caller's promise.
        String::from_utf8_lossy(unsafe { bytes_at(self.0, self.1) }).into_owned()
    }
}

impl Items {
    pub fn new() -> Result<Self, String> {
        let api = Api::resolve()?;
        let names = api.known_charset.names;
        let collation_at = 1 + usize::from(names[1].addr() == "utf8mb4".len());
        if api.known_handler.name.1 != "hex_hybrid".len()
            || !is_constant(names[0], "utf8mb4")
            || !is_constant(names[collation_at], "utf8mb4_general_ci")
        {
            return Err("this build's types are not laid out as expected".into());
        }
        let handler = Slot::of(c"_ZNK10Item_field17real_type_handlerEv")?;
        Ok(Self {
            api,
            classes: Classes::resolve()?,
            handler,
            collation_at,
        })
    }

    /// # Safety
    /// The item must be an argument of the call that this thread is in.
    pub unsafe fn describe(&self, item: Item) -> Description {
        type HandlerOf = unsafe extern "C" fn(Item) -> *const TypeHandler;
        let (mut collation, operation) = (Collation::UNKNOWN, Name(c"".as_ptr().cast(), 0));
        // SAFETY: the caller's promise. Every item has a handler and a character set.
        unsafe {
            let handler = self.handler.of_item::<HandlerOf>(item)(item);
            (self.api.collation_of)(item, &mut collation, &operation, &item, 1, 0, 1);
            let names = (*collation.charset.cast::<Charset>()).names;
            let charset = text::owned(names[0]);
            let plain = self.classes.kind_of_string(item, &charset);
            Description {
                of_type: type_named(&(*handler).name.text(), plain),
                charset,
                collation: text::owned(names[self.collation_at]),
                coercibility: collation.coercibility(),
            }
        }
    }
}

/// Whether the address is that of this text, among the server's constants.
fn is_constant(address: *const c_char, expected: &str) -> bool {
    // SAFETY: any address may be asked about, and it is read only if it lies in a program.
    unsafe {
        libc::dladdr(address.cast(), &mut std::mem::zeroed()) != 0
            && text::owned(address) == expected
    }
}

fn type_named(name: &str, plain: Kind) -> Type {
    // JSON is text here, as in `longblob/json`.
    Type::String(match name.split('/').next().unwrap_or(name) {
        "bit" => return Type::Bit,
        "year" => return Type::Year,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "datetime" | "timestamp" => Kind::Datetime,
        "enum" | "set" => Kind::Member,
        "uuid" => Kind::Cast("UUID"),
        "inet4" => Kind::Cast("INET4"),
        "inet6" => Kind::Cast("INET6"),
        // A computed string that may be NULL can have that type's handler.
        "char" | "varchar" | "var_string" | "null" | "vector" | "hex_hybrid" => plain,
        "tinyblob" | "blob" | "mediumblob" | "longblob" => plain,
        "geometry" | "point" | "linestring" | "polygon" | "geometrycollection" => Kind::Geometry,
        "multipoint" | "multilinestring" | "multipolygon" => Kind::Geometry,
        _ => return Type::Other,
    })
}
