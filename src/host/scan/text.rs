//! Names and other text, in the server's character sets.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::host::symbols::symbols;

const PRIMARY_COLLATION: c_uint = 32;
/// Far more than any name or operator takes.
const MAX_BYTES: usize = 4096;

pub type Charset = *const c_void;

symbols! {
    pub struct Api {
        charset_named: unsafe extern "C" fn(*const c_char, which: c_uint, flags: usize) -> Charset
            = c"get_charset_by_csname" | c"_Z21get_charset_by_csnamePKcji",
        /// MariaDB's lengths are 32 bits wide.
        convert: unsafe extern "C" fn(*mut u8, usize, Charset, *const u8, usize, Charset, errors: *mut c_int) -> u32
            = c"my_convert" | c"_Z10my_convertPcmPK12CHARSET_INFOPKcmS2_Pj",
        utf8mb4: &'static c_void = c"my_charset_utf8mb4_general_ci",
        lower_case_table_names: &'static AtomicU32 = c"lower_case_table_names",
    }
}

// SAFETY: the character set is constant, and only the server looks into it.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

impl Api {
    pub fn decode(&self, charset: &str, bytes: &[u8]) -> Option<String> {
        if bytes.len() > MAX_BYTES {
            return None;
        }
        if charset.starts_with("utf8") || charset == "binary" {
            return String::from_utf8(bytes.into()).ok();
        }
        let name = CString::new(charset).ok()?;
        let (mut decoded, mut errors) = (vec![0; 4 * bytes.len()], 0);
        // SAFETY: both buffers are of the lengths given, and the character sets are the server's.
        let length = unsafe {
            let from = (self.charset_named)(name.as_ptr(), PRIMARY_COLLATION, 0).as_ref()?;
            let (out, room) = (decoded.as_mut_ptr(), decoded.len());
            (self.convert)(
                out,
                room,
                self.utf8mb4,
                bytes.as_ptr(),
                bytes.len(),
                from,
                &mut errors,
            )
        };
        decoded.truncate(length as usize);
        String::from_utf8(decoded).ok().filter(|_| errors == 0)
    }

    /// A schema's or table's name, as the parser would have left it.
    pub fn stored_name(&self, name: &str) -> CString {
        let lower = |it: char| it.to_lowercase().next().unwrap_or(it);
        let stored = match self.lower_case_table_names.load(Relaxed) {
            0 => name.to_owned(),
            _ => name.chars().map(lower).collect(),
        };
        CString::new(stored).unwrap_or_default()
    }
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn owned(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}
