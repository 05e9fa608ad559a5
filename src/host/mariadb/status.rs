//! Puts our status variables in place of the built-in pool's, two of which have the same names.
//! Declared with the plugin they would be duplicates, and get its name as a prefix.

use super::api::Api;
use crate::host::abi::MariaDbStatus;
use crate::host::servers_status;
use crate::host::show::{self, END};
use crate::status;

pub fn show_ours(api: &Api) {
    replace(api, built_in(), show::entries());
}

pub fn show_built_in(api: &Api) {
    replace(api, show::entries(), built_in());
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
fn built_in() -> impl Iterator<Item = MariaDbStatus> {
    servers_status::variables()
        .filter(|(name, _)| status::ALL.iter().any(|ours| ours.name == *name))
        .map(|(_, entry)| entry)
}
