//! Holds our `repr(C)` structs and constants against MariaDB's installed public headers.

// The library is only a cdylib, and so cannot be a dependency.
#[path = "../../../src/host/abi.rs"]
#[expect(dead_code, reason = "MySQL's half has no public header here")]
mod abi;

use std::env;
use std::mem::offset_of;
use std::process::Command;

use abi::*;
use anyhow::{Context, Result, ensure};
use sluice_harness::fetch::{BindgenKit, bindgen_kit};

/// The variable structs exist only as macros, so name one of each kind that we declare.
const PROBE: &str = "
#include <mysql/plugin.h>
#include <my_alloc.h>
typedef unsigned long long my_ulonglong;
#include <typelib.h>
#include <mysql_com.h>
#undef MYSQL_SYSVAR_NAME
#define MYSQL_SYSVAR_NAME(name) name
typedef struct { MYSQL_PLUGIN_VAR_HEADER; } variable_header;
typedef DECLARE_MYSQL_SYSVAR_SIMPLE(global_number, unsigned int);
typedef DECLARE_MYSQL_SYSVAR_BASIC(global_flag, char);
typedef DECLARE_MYSQL_SYSVAR_BASIC(global_text, char *);
typedef DECLARE_MYSQL_THDVAR_SIMPLE(session_number, unsigned int);
typedef DECLARE_MYSQL_THDVAR_TYPELIB(session_choice, unsigned long);
";

/// bindgen's output without white space. It states each size, offset and constant.
struct Bindings(String);

impl Bindings {
    fn generate(kit: &BindgenKit) -> Result<Self> {
        let bindings = bindgen::builder()
            .header_contents("probe.h", PROBE)
            .clang_args(
                kit.include_dirs
                    .iter()
                    .map(|dir| format!("-I{}", dir.display())),
            )
            .formatter(bindgen::Formatter::None)
            .prepend_enum_name(false)
            .generate()?;
        Ok(Self(bindings.to_string().split_whitespace().collect()))
    }

    /// The first number after `separator`, in the statement that starts with `start`.
    fn number(&self, start: &str, separator: char) -> usize {
        let find = || {
            let value = self.0.split_once(start)?.1.split_once(separator)?.1;
            value
                .split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        };
        find().unwrap_or_else(|| panic!("the headers have no {start}"))
    }
}

macro_rules! assert_layout {
    ($bindings:expr, $ours:ident = $theirs:ident { $($field:ident = $their_field:ident),* }) => {
        let theirs = stringify!($theirs);
        assert_eq!(size_of::<$ours>(), $bindings.number(&format!("\"Sizeof{theirs}\""), '-'), "{theirs}");
        $(
            let field = format!("\"Offsetoffield:{theirs}::{}\"", stringify!($their_field));
            assert_eq!(offset_of!($ours, $field), $bindings.number(&field, '-'), "{field}");
        )*
    };
}

#[rustfmt::skip]
fn check(bindings: &Bindings) {
    assert_layout!(bindings, MariaDbPlugin = st_maria_plugin {
        kind = type_, info = info, name = name, author = author, description = descr,
        license = license, init = init, deinit = deinit, version = version,
        status_vars = status_vars, system_vars = system_vars, version_info = version_info,
        maturity = maturity
    });
    assert_layout!(bindings, MariaDbStatus = st_mysql_show_var { name = name, value = value, kind = type_ });
    assert_layout!(bindings, VariableHeader = variable_header {
        flags = flags, name = name, comment = comment, check = check, update = update
    });
    assert_layout!(bindings, GlobalNumber = global_number {
        header = flags, value = value, default_value = def_val, min = min_val, max = max_val, step = blk_sz
    });
    assert_layout!(bindings, GlobalFlag = global_flag { header = flags, value = value, default_value = def_val });
    assert_layout!(bindings, GlobalText = global_text { header = flags, value = value, default_value = def_val });
    assert_eq!(offset_of!(Assigned, text), bindings.number("\"Offsetoffield:st_mysql_value::val_str\"", '-'));
    assert_layout!(bindings, SessionNumber = session_number {
        header = flags, offset = offset, default_value = def_val, min = min_val, max = max_val,
        step = blk_sz, resolve = resolve
    });
    assert_layout!(bindings, SessionChoice = session_choice {
        header = flags, offset = offset, default_value = def_val, resolve = resolve, choices = typelib
    });
    assert_layout!(bindings, Choices = st_typelib { count = count, name = name, names = type_names, lengths = type_lengths });
    assert_layout!(bindings, UdfInit = st_udf_init {
        maybe_null = maybe_null, decimals = decimals, max_length = max_length, state = ptr,
        is_constant = const_item, extension = extension
    });
    assert_layout!(bindings, UdfArguments = st_udf_args {
        count = arg_count, kinds = arg_type, values = args, lengths = lengths, maybe_null = maybe_null,
        names = attributes, name_lengths = attribute_lengths, extension = extension
    });

    for (ours, theirs) in [
        (MARIADB_INTERFACE_VERSION, "MARIA_PLUGIN_INTERFACE_VERSION"),
        (DAEMON_PLUGIN, "MYSQL_DAEMON_PLUGIN"),
        (LICENSE_GPL, "PLUGIN_LICENSE_GPL"),
        (MATURITY_GAMMA as i32, "MariaDB_PLUGIN_MATURITY_GAMMA"),
        (SHOW_ULONGLONG, "SHOW_ULONGLONG"),
        (SHOW_CHAR, "SHOW_CHAR"),
        (SHOW_FUNC, "SHOW_FUNC"),
        (VAR_BOOL, "PLUGIN_VAR_BOOL"),
        (VAR_INT, "PLUGIN_VAR_INT"),
        (VAR_STRING, "PLUGIN_VAR_STR"),
        (VAR_ENUM, "PLUGIN_VAR_ENUM"),
        (VAR_UNSIGNED, "PLUGIN_VAR_UNSIGNED"),
        (VAR_THDLOCAL, "PLUGIN_VAR_THDLOCAL"),
        (VAR_READONLY, "PLUGIN_VAR_READONLY"),
        (VAR_OPCMDARG, "PLUGIN_VAR_OPCMDARG"),
        (STRING_RESULT, "STRING_RESULT"),
        (REAL_RESULT, "REAL_RESULT"),
        (INT_RESULT, "INT_RESULT"),
        (DECIMAL_RESULT, "DECIMAL_RESULT"),
    ] {
        assert_eq!(ours as usize, bindings.number(&format!("pubconst{theirs}:"), '='), "{theirs}");
    }
}

#[test]
fn our_structs_match_the_public_headers() -> Result<()> {
    let kit = bindgen_kit()?;
    if kit
        .environment
        .iter()
        .all(|(name, value)| env::var_os(name).as_ref() == Some(value))
    {
        check(&Bindings::generate(&kit)?);
        return Ok(());
    }
    // The loader reads its search path only at start, so libclang needs a new process.
    let status = Command::new(env::current_exe()?)
        .envs(kit.environment)
        .status();
    ensure!(
        status.context("running this test again")?.success(),
        "the check failed; see above"
    );
    Ok(())
}
