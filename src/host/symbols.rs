//! Finds the server's symbols at run time, so that one library loads into every server and
//! can say what is missing.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

pub fn address(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// # Safety
/// `T` must be a pointer or reference to what the symbol really is.
pub unsafe fn lookup<T: Copy>(name: &CStr) -> Option<T> {
    const { assert!(size_of::<T>() == size_of::<*mut c_void>()) };
    // SAFETY: the sizes agree, the address is not null, and the caller vouches for the type.
    address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

pub fn missing(names: &[&CStr]) -> String {
    let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
    format!("the server does not export {}", names.join(", "))
}

/// Declares a struct of server symbols, each with one or more names to try, and its `resolve`.
macro_rules! symbols {
    ($(#[$doc:meta])* pub struct $api:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $($name:literal)|+,)+
    }) => {
        $(#[$doc])*
        pub struct $api {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl $api {
            /// The error names every symbol that is missing.
            pub fn resolve() -> Result<Self, String> {
                use $crate::host::symbols::{lookup, missing};
                let mut absent = Vec::new();
                $(
                    let names = [$($name),+];
                    // SAFETY: the table gives each symbol's type, as verified on the tested servers.
                    let $field = names.iter().find_map(|name| unsafe { lookup::<$type>(name) });
                    if $field.is_none() {
                        absent.push(names[0]);
                    }
                )+
                let all = || Some(Self { $($field: $field?,)+ });
                all().ok_or_else(|| missing(&absent))
            }
        }
    };
}
pub(super) use symbols;
