//! Parallel read. With `SLUICE_FULL_SIZE=1` the repetitive tests run at full size.

mod answers;
mod collations;
mod crowds;
mod ending;
mod fixture;
mod places;
mod planning;
mod privileges;
mod random;
mod replicas;
mod snapshots;
mod types;

use sluice_server_tests::{Case, cases, mariadb, mysql};

use answers::{
    a_call_reads_as_its_session_would, bad_calls_get_clear_errors_and_text_stays_text,
    the_callers_limit_on_big_selects_applies,
};
use collations::every_collation_gives_the_plain_answers;
use crowds::{
    eight_callers_get_right_answers_amid_disturbances, roles_hold_while_privileges_are_flushed,
    sessions_open_while_others_close,
};
use ending::scans_end_promptly_and_leave_nothing;
use places::{
    a_call_is_right_or_refused_wherever_sql_can_hold_it,
    a_table_that_already_holds_a_call_opens_and_gives_nothing_away,
};
use planning::{each_call_takes_the_better_way, scans_leave_room_for_clients};
use privileges::a_call_has_the_callers_privileges;
use random::random_tables_give_the_plain_answers;
use replicas::{
    a_galera_node_answers_only_when_the_plain_statement_would, no_call_stops_a_replica,
};
use snapshots::{sums_during_transfers_give_the_total, sums_survive_changes_to_the_table};
use types::every_type_of_column_meets_every_kind_of_value;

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
    eight_callers_get_right_answers_amid_disturbances,
    sessions_open_while_others_close if mysql,
    roles_hold_while_privileges_are_flushed,
    a_call_is_right_or_refused_wherever_sql_can_hold_it,
    a_table_that_already_holds_a_call_opens_and_gives_nothing_away if mariadb,
    every_type_of_column_meets_every_kind_of_value,
    every_collation_gives_the_plain_answers,
    no_call_stops_a_replica,
    a_galera_node_answers_only_when_the_plain_statement_would if mariadb,
    the_callers_limit_on_big_selects_applies,
];
