//! Puts our status variables in place of the built-in pool's, two of which have the same names.
//! Declared with the plugin they would be duplicates, and get its name as a prefix.

use std::ffi::CStr;

use super::api::Api;
use crate::host::abi::MariaDbStatus;
use crate::host::show::{self, END};
use crate::status;

pub fn show_ours(api: &Api) {
    replace(api, built_in(api), show::entries());
}

pub fn show_built_in(api: &Api) {
    replace(api, show::entries(), built_in(api));
}

fn replace(
    api: &Api,
    old: impl Iterator<Item = MariaDbStatus>,
    new: impl Iterator<Item = MariaDbStatus>,
) {
    let (old, new): (Vec<_>, Vec<_>) = (old.chain([END]).collect(), new.chain([END]).collect());
    // SAFETY: both lists are terminated. The server copies the entries, which point to statics.
    unsafe {
        (api.remove_status)(old.as_ptr());
        (api.add_status)(new.as_ptr());
    }
}

/// The server's own entries whose names we use.
fn built_in(api: &Api) -> impl Iterator<Item = MariaDbStatus> {
    let list = api.built_in_status as *const MariaDbStatus;
    // SAFETY: the list is static, and is read no further than its entry without a name.
    let entries = (0..).map(move |index| unsafe { *list.add(index) });
    entries
        .take_while(|entry| !entry.name.is_null())
        .filter(|entry| {
            // SAFETY: a static C string.
            let name = unsafe { CStr::from_ptr(entry.name) };
            status::ALL.iter().any(|ours| ours.name == name)
        })
}
