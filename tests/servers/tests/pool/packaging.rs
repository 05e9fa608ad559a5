//! The packages install, load and serve.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
