//! MariaDB names a type by its handler.

use std::ffi::{c_int, c_uint, c_void};

use super::{Classes, Collation, Description, Item, Slot, Type};
use crate::host::bytes_at;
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
    name: Name,
    collation: Name,
}

symbols! {
    pub struct Api {
        /// For one item it only copies, and does not use its `this`.
        collation_of: unsafe extern "C" fn(*const c_void, *mut Collation, *const Name, *const Item, count: c_uint, flags: c_uint, step: c_int) -> bool
            = c"_ZN19Type_std_attributes19agg_item_collationsER11DTCollationRK25st_mysql_const_lex_stringPP4Itemjji",
        known_handler: &'static TypeHandler = c"type_handler_hex_hybrid",
        known_charset: &'static Charset = c"my_charset_utf8mb4_general_ci",
    }
}

pub struct Items {
    api: Api,
    classes: Classes,
    handler: Slot,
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
        let lengths = [
            (&api.known_handler.name, "hex_hybrid"),
            (&api.known_charset.name, "utf8mb4"),
            (&api.known_charset.collation, "utf8mb4_general_ci"),
        ];
        if lengths.iter().any(|(name, known)| name.1 != known.len()) {
            return Err("this build's types are not laid out as expected".into());
        }
        let handler = Slot::of(c"_ZNK10Item_field17real_type_handlerEv")?;
        Ok(Self {
            api,
            classes: Classes::resolve()?,
            handler,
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
            let charset = &*collation.charset.cast::<Charset>();
            let plain = self.classes.kind_of_string(item, &charset.name.text());
            Description {
                of_type: type_named(&(*handler).name.text(), plain),
                charset: charset.name.text(),
                collation: charset.collation.text(),
                coercibility: collation.coercibility(),
            }
        }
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
