//! Parallel read. With `SLUICE_FULL_SIZE=1` the repetitive tests run at full size.

mod answers;
mod ending;
mod fixture;
mod planning;
mod privileges;
mod random;
mod snapshots;

use sluice_server_tests::{Case, cases, mysql};

use answers::{a_call_reads_as_its_session_would, bad_calls_get_clear_errors_and_text_stays_text};
use ending::scans_end_promptly_and_leave_nothing;
use planning::{each_call_takes_the_better_way, scans_leave_room_for_clients};
use privileges::a_call_has_the_callers_privileges;
use random::random_tables_give_the_plain_answers;
use snapshots::{sums_during_transfers_give_the_total, sums_survive_changes_to_the_table};

pub const CASES: &[Case] = cases![
    random_tables_give_the_plain_answers,
    sums_during_transfers_give_the_total,
    scans_end_promptly_and_leave_nothing,
    sums_survive_changes_to_the_table,
    each_call_takes_the_better_way,
    scans_leave_room_for_clients if mysql,
    a_call_reads_as_its_session_would,
    bad_calls_get_clear_errors_and_text_stays_text,
    a_call_has_the_callers_privileges,
];
