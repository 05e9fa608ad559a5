//! The places in SQL where a call could not act as the plain statement does.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::frames::{Frames, Landmark};
use super::{Caller, TRANSACTION_OPTIONS};
use crate::host::Thd;
use crate::host::symbols::symbols;
use crate::parallel::{Error, Request, Result, codes};

/// A `SHOW_VAR`. The value of a statement's counter is its offset in an array of words.
#[repr(C)]
pub struct StatusVariable {
    name: *const c_char,
    offset: usize,
    kind: usize,
}

symbols! {
    pub struct Api {
        command: unsafe extern "C" fn(Thd) -> c_int = c"thd_sql_command",
        changes_data: unsafe extern "C" fn(command: c_int) -> bool = c"_Z15is_update_query16enum_sql_command",
        counters: &'static c_void = c"com_status_vars",
        has_binary_log: &'static AtomicBool = c"opt_bin_log",
    }
}

pub struct Places {
    api: Api,
    /// Also stands for ALTER VIEW.
    create_view: c_int,
    /// What calls `init` on MariaDB. MySQL allows no loadable function in a table's definition.
    resolving: Option<Landmark>,
    reading_definition: Landmark,
    resolving_definition: Landmark,
    defining_table: Landmark,
    opening_stored_table: Landmark,
    function_or_trigger: Landmark,
    index_condition: Landmark,
}

// SAFETY: the list of counters is constant.
unsafe impl Send for Places {}
// SAFETY: as above.
unsafe impl Sync for Places {}

impl Places {
    pub fn new(is_mariadb: bool) -> Result<Self, String> {
        let api = Api::resolve()?;
        Ok(Self {
            create_view: api.command_named(c"create_view")?,
            api,
            resolving: is_mariadb.then(|| {
                Landmark::any_of(&[
                    c"_ZN11udf_handler10fix_fieldsEP3THDP16Item_func_or_sumjPP4Item",
                    c"_ZN13Item_udf_func10fix_fieldsEP3THDPP4Item",
                ])
            }),
            reading_definition: Landmark::any_of(&[
                c"_Z15parse_vcol_defsP3THDP11st_mem_rootP5TABLEPb14vcol_init_mode",
                c"_ZN19Virtual_column_info18fix_and_check_exprEP3THDP5TABLE",
            ]),
            resolving_definition: Landmark::any_of(&[
                c"_ZN19Virtual_column_info8fix_exprEP3THD",
                c"_ZN19Virtual_column_info16fix_session_exprEP3THD",
                c"_ZN5TABLE13vcol_fix_exprEP3THD",
            ]),
            defining_table: Landmark::any_of(&[
                c"_Z26mysql_create_table_no_lockP3THDP16st_ddl_log_stateS2_P22Table_specification_stP10Alter_infoPbiP10TABLE_LIST",
                c"_Z26mysql_create_table_no_lockP3THDP22Table_specification_stP10Alter_infoPbiP10TABLE_LIST",
                c"_Z17mysql_alter_tableP3THDPK25st_mysql_const_lex_stringS3_P14HA_CREATE_INFOP10TABLE_LISTP13Recreate_infoP10Alter_infojP8st_orderbb",
                c"_Z17mysql_alter_tableP3THDPK25st_mysql_const_lex_stringS3_P22Table_specification_stP10TABLE_LISTP13Recreate_infoP10Alter_infojP8st_orderbb",
            ]),
            opening_stored_table: Landmark::any_of(&[
                c"_Z10open_tableP3THDP10TABLE_LISTP18Open_table_context",
            ]),
            function_or_trigger: Landmark::any_of(&[
                c"_ZN7sp_head16execute_functionEP3THDPP4ItemjP5FieldPP11sp_rcontextP11Query_arena",
                c"_ZN7sp_head15execute_triggerEP3THDPK25st_mysql_const_lex_stringS4_P13st_grant_info",
                c"_ZN7sp_head16execute_functionEP3THDPP4ItemjP5Field",
                c"_ZN7sp_head15execute_triggerEP3THDRK17MYSQL_LEX_CSTRINGS4_P10GRANT_INFO",
                c"_ZN24Table_trigger_dispatcher16process_triggersEP3THD23enum_trigger_event_type29enum_trigger_action_time_typeb",
            ]),
            index_condition: Landmark::any_of(&[
                c"handler_index_cond_check",
                c"_Z19innobase_index_condP11ha_innobase",
            ]),
        })
    }

    /// For a function's `init`. Fails if the call is being put in a view or a table, where it would
    /// act with the privileges of whoever comes to use that. Returns whether it is in a table that
    /// exists already, which must still open, or its data would be out of reach.
    ///
    /// # Safety
    /// The THD must be the calling thread's.
    pub unsafe fn admit(&self, thd: Thd, is_replica: bool) -> Result<Standing> {
        // SAFETY: the caller's promise.
        if unsafe { (self.api.command)(thd) } == self.create_view && !is_replica {
            return Err(Error::unsupported("it cannot be part of a view"));
        }
        let Some(resolving) = &self.resolving else {
            return Ok(Standing::InStatement);
        };
        let frames = Frames::of_this_thread();
        let is_being_read = frames.pass(&self.reading_definition);
        if is_being_read || frames.pass(&self.resolving_definition) {
            let is_new = is_being_read
                && frames.pass(&self.defining_table)
                && !frames.pass(&self.opening_stored_table);
            return match is_new && !is_replica {
                true => Err(in_table()),
                false => Ok(Standing::InTable),
            };
        }
        match frames.pass(resolving) {
            true => Ok(Standing::InStatement),
            false => Err(Error::unsupported("this build's stack cannot be read")),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    InStatement,
    /// From `init` to `deinit` is then the life of a cached table, which all users share.
    InTable,
}

pub fn in_table() -> Error {
    Error::unsupported("it cannot be part of a table's definition")
}

impl Api {
    /// The numbers change between releases. SELECT is 0 in all.
    fn command_named(&self, wanted: &CStr) -> Result<c_int, String> {
        let first = std::ptr::from_ref(self.counters).cast::<StatusVariable>();
        // SAFETY: the list ends with an entry that has no name, and the names are C strings.
        let offset_of = |name: &CStr| unsafe {
            let counters = (0..).map(|index| &*first.add(index));
            let mut counters = counters.take_while(|it| !it.name.is_null());
            Some(counters.find(|it| CStr::from_ptr(it.name) == name)?.offset)
        };
        let distance = || offset_of(wanted)?.checked_sub(offset_of(c"select")?);
        let command = distance().map(|bytes| (bytes / size_of::<usize>()) as c_int);
        command.ok_or_else(|| format!("the server has no statement {wanted:?}"))
    }
}

impl Caller {
    pub fn refuse_transaction(self) -> Result<()> {
        // SAFETY: the THD is this thread's.
        if unsafe { self.backend.has_options(self.thd, TRANSACTION_OPTIONS) } {
            let reason =
                "it cannot run in a transaction, with autocommit off, or under LOCK TABLES";
            return Err(Error::new(codes::IN_TRANSACTION, reason));
        }
        Ok(())
    }

    /// InnoDB tests such a condition with a page latched. If a writer waits for that page and the
    /// scan behind the writer, no timeout and no KILL ends it.
    pub fn refuse_index_condition(self) -> Result<()> {
        if Frames::of_this_thread().pass(&self.backend.places().index_condition) {
            return Err(Error::unsupported(
                "it cannot run in a condition that is pushed down to an index; \
                 put its result in a variable first",
            ));
        }
        Ok(())
    }

    /// A replica would make the call again, inside a transaction and perhaps without the library.
    pub fn refuse_statement_logging(self) -> Result<()> {
        let api = &self.backend.places().api;
        let is_logging = api.has_binary_log.load(Relaxed)
            && self.flag_variable(c"sql_log_bin")?
            && self.text_variable(c"binlog_format")? == "STATEMENT";
        // SAFETY: the THD is this thread's.
        let changes_data = || unsafe { (api.changes_data)((api.command)(self.thd)) };
        if is_logging && (changes_data() || self.is_in_function_or_trigger()) {
            return Err(Error::unsupported(
                "with binlog_format=STATEMENT it cannot run in a statement that changes data, \
                 a stored function or a trigger",
            ));
        }
        Ok(())
    }

    /// For a table that another session does not see as the caller does.
    pub fn refuse_private_rows(self, request: &Request) -> Result<()> {
        let [schema, table] =
            [&request.schema, &request.table].map(|it| self.backend.texts().stored_name(it));
        let refusal = |code, what| {
            let Request { schema, table, .. } = request;
            Err(Error::new(code, format!("'{schema}.{table}' {what}")))
        };
        // SAFETY: the THD is this thread's, and parsing has limited the names' length.
        if unsafe { self.backend.has_temporary_table(self.thd, &schema, &table) } {
            return refusal(codes::NOT_A_BASE_TABLE, "is a temporary table");
        }
        // A subquery of the statement itself would not see its changes either.
        // SAFETY: as above.
        if unsafe { self.backend.is_writing(self.thd, &schema, &table) }?
            && self.is_in_function_or_trigger()
        {
            let what = "is being changed by the statement that runs this trigger or function";
            return refusal(codes::IN_TRANSACTION, what);
        }
        Ok(())
    }

    fn is_in_function_or_trigger(self) -> bool {
        Frames::of_this_thread().pass(&self.backend.places().function_or_trigger)
    }
}
