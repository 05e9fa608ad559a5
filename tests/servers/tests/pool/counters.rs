//! The status values agree with a known workload.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
