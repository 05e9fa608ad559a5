//! What happens when the system fails the pool.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
