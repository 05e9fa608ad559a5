//! The tables that show the pool.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
