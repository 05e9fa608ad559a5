//! What was written against a release, or stored by one, works in every later one.
//! The lists and the stored files are in `tests/servers/promises/`.

mod interface;
mod stored;

use std::path::PathBuf;

use sluice_harness::workspace_root;
use sluice_server_tests::{Case, cases};

use interface::the_interface_only_grows;
use stored::{option_files_load_whole, rows_and_persisted_values_load_whole};

pub const CASES: &[Case] = cases![
    the_interface_only_grows,
    rows_and_persisted_values_load_whole,
    option_files_load_whole,
];

fn fixture(name: &str) -> PathBuf {
    workspace_root().join("tests/servers/promises").join(name)
}
