//! MySQL describes an expression as it would to a client.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::null;

use super::{Classes, Collation, Description, Item, Slot, Type};
use crate::host::abi::UdfArguments;
use crate::host::scan::text;
use crate::host::symbols::symbols;
use crate::parallel::Kind;

const ENUM_OR_SET: c_uint = 256 | 2048;

/// A `Send_field`, and room for it to grow.
#[repr(C)]
#[derive(Default)]
struct Field {
    names: [usize; 5],
    length: usize,
    charset: c_uint,
    flags: c_uint,
    decimals: c_uint,
    type_code: c_uint,
    rest: [usize; 16],
}

symbols! {
    pub struct Api {
        describe: unsafe extern "C" fn(*mut UdfArguments, what: *const c_char, c_uint, *mut *const c_char) -> c_int
            = c"_ZN22mysql_udf_metadata_imp12argument_getEP8UDF_ARGSPKcjPPv",
        /// For one item it only copies. Later releases lack the flags.
        collation_of: unsafe extern "C" fn(*mut Collation, operation: *const c_char, *const Item, count: c_uint, flags: c_uint) -> bool
            = c"_Z34agg_item_collations_for_comparisonR11DTCollationPKcPP4Itemjj"
            | c"_Z34agg_item_collations_for_comparisonR11DTCollationPKcPP4Itemj",
    }
}

pub struct Items {
    api: Api,
    classes: Classes,
    make_field: Slot,
}

// SAFETY: the classes' descriptions are constant.
unsafe impl Send for Items {}
// SAFETY: as above.
unsafe impl Sync for Items {}

impl Items {
    pub fn new() -> Result<Self, String> {
        Ok(Self {
            api: Api::resolve()?,
            classes: Classes::resolve()?,
            make_field: Slot::of(c"_ZN10Item_field10make_fieldEP10Send_field")?,
        })
    }

    /// # Safety
    /// The item must be that argument of the call that this thread is in.
    pub unsafe fn describe(&self, item: Item, all: *mut UdfArguments, index: u32) -> Description {
        type MakeField = unsafe extern "C" fn(Item, *mut Field);
        let (mut field, mut collation) = (Field::default(), Collation::UNKNOWN);
        // SAFETY: the caller's promise, and the server answers with a C string.
        let ask = |what: &CStr| unsafe {
            let mut name = null();
            (self.api.describe)(all, what.as_ptr(), index, &mut name);
            text::owned(name)
        };
        let charset = ask(c"charset");
        // SAFETY: the caller's promise.
        let of_type = unsafe {
            self.make_field.of_item::<MakeField>(item)(item, &mut field);
            (self.api.collation_of)(&mut collation, c"parallel read".as_ptr(), &item, 1, 0);
            match self.classes.is_a(item, self.classes.condition) {
                true => Type::Truth,
                false => type_of(&field, self.classes.kind_of_string(item, &charset)),
            }
        };
        Description {
            of_type,
            charset,
            collation: ask(c"collation"),
            coercibility: collation.coercibility(),
        }
    }
}

/// The codes are the client protocol's.
fn type_of(field: &Field, plain: Kind) -> Type {
    Type::String(match field.type_code {
        16 => return Type::Bit,
        13 => return Type::Year,
        245 => return Type::Json,
        10 | 14 => Kind::Date,
        11 => Kind::Time,
        7 | 12 => Kind::Datetime,
        247 | 248 => Kind::Member,
        _ if field.flags & ENUM_OR_SET != 0 => Kind::Member,
        255 => Kind::Geometry,
        6 | 15 | 242 | 249..=254 => plain,
        _ => return Type::Other,
    })
}
