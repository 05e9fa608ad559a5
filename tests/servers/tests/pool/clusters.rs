//! Replication and clusters with the plugin on every node.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
