//! The Prometheus exporter and the alert rules.

use sluice_server_tests::{Case, cases};

pub const CASES: &[Case] = cases![];
