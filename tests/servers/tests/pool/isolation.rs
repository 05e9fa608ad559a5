//! Nothing of one session reaches another through a worker.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
