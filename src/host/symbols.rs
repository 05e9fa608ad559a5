//! Finds the server's symbols at run time, so that one library loads into every server and
//! can say what is missing.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{NonNull, null_mut};

/// `dladdr1`'s request for the ELF symbol.
const RTLD_DL_SYMENT: c_int = 1;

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

/// As many items as fit in the symbol's ELF size, so that no search can run past it.
///
/// # Safety
/// The symbol must be an array of `T` that no longer changes.
pub unsafe fn array<T>(name: &CStr) -> Option<&'static [T]> {
    let (start, mut symbol) = (address(name)?.as_ptr(), null_mut());
    // SAFETY: the loader fills in both results, and the caller vouches for the type.
    unsafe {
        libc::dladdr1(start, &mut std::mem::zeroed(), &mut symbol, RTLD_DL_SYMENT);
        let bytes = symbol.cast::<libc::Elf64_Sym>().as_ref()?.st_size as usize;
        let length = bytes / size_of::<T>();
        Some(std::slice::from_raw_parts(start.cast(), length))
    }
}

/// Where the program or library that holds this address is mapped.
pub fn object_at(address: usize) -> Option<NonNull<c_void>> {
    // SAFETY: the result is writable, and any address may be asked about.
    unsafe {
        let mut object = std::mem::zeroed();
        libc::dladdr(address as *const _, &mut object);
        NonNull::new(object.dli_fbase)
    }
}

pub fn missing(names: &[&CStr]) -> String {
    let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
    format!("the server does not export {}", names.join(", "))
}

/// Declares a struct of server symbols, each with one or more names to try, and its `resolve`.
/// After `=>` comes an optional stand-in, for a server that has none of the names. After `and` come
/// fields that are such structs themselves.
macro_rules! symbols {
    ($(#[$doc:meta])* pub struct $api:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $($name:literal)|+ $(=> $stand_in:expr)?,)+
    } $(and { $($part:ident: $part_type:ty,)+ })?) => {
        $(#[$doc])*
        pub struct $api {
            $($(#[$field_doc])* pub $field: $type,)+
            $($(pub $part: $part_type,)+)?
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
                    $(let $field = $field.or_else(|| $stand_in);)?
                    if $field.is_none() {
                        absent.push(names[0]);
                    }
                )+
                $($(let $part = <$part_type>::resolve()?;)+)?
                let all = || Some(Self { $($field: $field?,)+ $($($part,)+)? });
                all().ok_or_else(|| missing(&absent))
            }
        }
    };
}
pub(super) use symbols;
