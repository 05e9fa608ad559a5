//! The effect of each variable that shapes priorities, delays and reports.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
