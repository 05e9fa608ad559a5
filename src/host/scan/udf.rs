//! The calling convention of a loadable function.

use std::ffi::{CString, c_char, c_int, c_ulong};
use std::ptr::null_mut;

use super::item::{self, Type};
use super::place::{self, Standing};
use super::{BACKEND, Caller, IS_SCANNING, contain, mariadb};
use crate::host::abi::*;
use crate::host::handover::{self, Handover};
use crate::host::{bytes_at, log};
use crate::parallel::{Aggregate, Argument, Cell, Error, Result, Text, Value};

/// The size of the buffer for `init`'s message.
const MESSAGE_SIZE: usize = 512;
const COUNT_LENGTH: c_ulong = 21;
/// The longest double, printed in full, is shorter.
const SUM_LENGTH: c_ulong = 512;
const VALUE_LENGTH: c_ulong = (1 << 24) - 1;

/// The last call of one function in one statement. It holds the bytes that the server is given, and
/// saves scanning again for each row, as with a subquery.
type Memo = Option<(Vec<Argument>, Cell)>;

/// The functions' numbers in a `Handover`.
pub const COUNT: u32 = 0;
pub const SUM: u32 = 1;
pub const MIN: u32 = 2;
pub const MAX: u32 = 3;

#[repr(C)]
struct State {
    maker: &'static Handover,
    standing: Standing,
    /// For each argument. Only `init` is told.
    varies: Vec<bool>,
    memo: Memo,
}

fn aggregate(function: u32) -> Result<Aggregate> {
    match function {
        COUNT => Ok(Aggregate::Count),
        SUM => Ok(Aggregate::Sum),
        MIN => Ok(Aggregate::Min),
        MAX => Ok(Aggregate::Max),
        _ => Err(Error::unsupported(
            "the installed release lacks this function",
        )),
    }
}

/// The copy of the library that has prepared this call.
///
/// # Safety
/// `init` must have been through some copy's [`init`].
pub unsafe fn maker(init: *mut UdfInit) -> &'static Handover {
    // SAFETY: the caller's promise, and every release's state starts so.
    unsafe { (*init).state.cast::<&Handover>().as_ref() }.map_or_else(handover::latest, |it| *it)
}

/// Returns true if it failed.
///
/// # Safety
/// The arguments must be those that the server gives a function's `init`.
pub unsafe extern "C" fn init(
    function: u32,
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the caller's promise.
    let prepare = || unsafe { prepare(aggregate(function)?, &mut *init, &mut *arguments) };
    let Err(error) = contain(prepare) else {
        return false;
    };
    let text = error.message.as_bytes();
    let length = text.len().min(MESSAGE_SIZE - 1);
    // SAFETY: the text and its terminator fit the buffer.
    unsafe {
        message.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        message.add(length).write(0);
    }
    true
}

unsafe fn prepare(
    aggregate: Aggregate,
    init: &mut UdfInit,
    arguments: &mut UdfArguments,
) -> Result<()> {
    init.maybe_null = true;
    // A constant might be kept from one execution of a prepared statement to the next.
    init.is_constant = false;
    init.state = null_mut();
    init.max_length = match aggregate {
        Aggregate::Count => COUNT_LENGTH,
        Aggregate::Sum => SUM_LENGTH,
        Aggregate::Min | Aggregate::Max => VALUE_LENGTH,
    };
    if IS_SCANNING.get() {
        return Ok(());
    }
    aggregate.check_argument_count(arguments.count as usize)?;
    // SAFETY: the server is calling us.
    let standing = unsafe { standing() }?;
    // SAFETY: the server is calling us, and has a type for each argument.
    unsafe {
        for kind in std::slice::from_raw_parts_mut(arguments.kinds, arguments.count as usize) {
            // As a number, an integer comes without saying whether it is signed.
            if *kind == INT_RESULT {
                *kind = DECIMAL_RESULT;
            }
        }
        // If there is no caller, the call itself says why, with a better error code than this can.
        if aggregate != Aggregate::Count
            && let Ok(caller) = Caller::current()
        {
            let collation = CString::new(caller.result_charset_and_collation()?.1);
            caller
                .backend
                .label_result(init, &collation.unwrap_or_default());
        }
    }
    // SAFETY: the server has a place for each argument's value, which it fills in for a constant.
    let values = unsafe { std::slice::from_raw_parts(arguments.values, arguments.count as usize) };
    let state = State {
        maker: handover::ours(),
        standing,
        varies: values.iter().map(|it| it.is_null()).collect(),
        memo: None,
    };
    init.state = Box::into_raw(Box::new(state)).cast();
    Ok(())
}

/// Also while the plugin is not installed, since a view or a table outlasts that.
unsafe fn standing() -> Result<Standing> {
    // Without a backend every call fails.
    let Ok(backend) = BACKEND.as_deref() else {
        return Ok(Standing::InStatement);
    };
    let thd = backend.current_thd();
    // SAFETY: the server resolves a function only in a session, and that is this thread's.
    unsafe { backend.places().admit(thd, backend.is_replica(thd)) }
}

/// # Safety
/// `init` must have been through [`init`].
pub unsafe extern "C" fn deinit(init: *mut UdfInit) {
    // SAFETY: the state is null, or the box that `prepare` made.
    unsafe {
        let state = std::mem::take(&mut (*init).state);
        if !state.is_null() {
            drop(Box::from_raw(state.cast::<State>()));
        }
    }
}

/// # Safety
/// The arguments must be those that the server gives a function that returns an integer.
pub unsafe extern "C" fn count(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    is_null: *mut u8,
    failed: *mut u8,
) -> i64 {
    // SAFETY: the caller's promise.
    let digits = unsafe { call(COUNT, init, arguments, is_null, failed) };
    let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    number.unwrap_or(0)
}

/// # Safety
/// The arguments must be those that the server gives a function that returns a string.
pub unsafe extern "C" fn string(
    function: u32,
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    length: *mut c_ulong,
    is_null: *mut u8,
    failed: *mut u8,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        let answer = call(function, init, arguments, is_null, failed).unwrap_or_default();
        *length = answer.len() as c_ulong;
        // The server may look at the byte behind an empty string.
        if answer.is_empty() {
            c"".as_ptr()
        } else {
            answer.as_ptr().cast()
        }
    }
}

/// The answer lasts until the next call or `deinit`.
unsafe fn call<'a>(
    function: u32,
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    is_null: *mut u8,
    failed: *mut u8,
) -> Option<&'a [u8]> {
    // SAFETY: the server is calling us, with the state that `prepare` left and two flags to set.
    unsafe {
        let state = (*init).state.cast::<State>().as_mut();
        let is_in_table = (state.as_ref()).is_some_and(|it| it.standing == Standing::InTable);
        let outcome = contain(|| match state {
            Some(_) if is_in_table => Err(place::in_table()),
            Some(state) => recall(aggregate(function)?, state, init, arguments),
            None if mariadb::is_asking_for_thd() => Ok(None),
            None => Err(Error::internal("it cannot be nested")),
        });
        let answer = outcome.unwrap_or_else(|error| {
            // The flag alone would give the client NULL and no error.
            log::raise(error.code, error.message);
            // With the flag set the server calls no more, and a table would give NULL from now on.
            *failed = (!is_in_table).into();
            None
        });
        *is_null = answer.is_none().into();
        answer
    }
}

unsafe fn recall(
    aggregate: Aggregate,
    State { varies, memo, .. }: &mut State,
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
) -> Result<Option<&[u8]>> {
    // SAFETY: the server is calling us with these arguments.
    let (caller, values) = unsafe {
        let caller = Caller::current()?;
        (caller, values(caller, init, arguments)?)
    };
    let argument = |(value, &varies)| Argument { value, varies };
    let arguments = Vec::from_iter(values.into_iter().zip(&*varies).map(argument));
    if memo.as_ref().is_none_or(|(last, _)| *last != arguments) {
        let mut answer = caller.answer(aggregate, &arguments)?;
        if let Some(bytes) = &mut answer {
            // The server may look at the byte behind a string.
            bytes.push(0);
            bytes.pop();
        }
        *memo = Some((arguments, answer));
    }
    Ok(memo.as_ref().and_then(|(_, answer)| answer.as_deref()))
}

unsafe fn values(caller: Caller, init: *mut UdfInit, all: *mut UdfArguments) -> Result<Vec<Value>> {
    // SAFETY: the server is calling us with these two.
    let (items, count) = unsafe { (item::items(init, all)?, (*all).count) };
    // SAFETY: each of the four lists has an entry for each argument, and its type says what the
    // value points to.
    let value = |index: u32| unsafe {
        let place = index as usize;
        let (kind, start): (c_int, _) = (*(*all).kinds.add(place), *(*all).values.add(place));
        if start.is_null() {
            return Ok(Value::Null);
        }
        let bytes = || bytes_at(start.cast(), *(*all).lengths.add(place) as usize).to_vec();
        let found = caller.backend.describe(*items.add(place), all, index);
        let refusal = |what| Err(Error::argument(format!("argument {} is {what}", index + 1)));
        match (kind, found.of_type) {
            // As a string it may be its digits or its bits.
            (_, Type::Bit) => refusal("a BIT value; add 0 to it"),
            // Its text does not tell a date or a decimal from a string or a double.
            (_, Type::Json) => refusal("a JSON value; unquote or CAST it"),
            (REAL_RESULT, _) => Ok(Value::Real(start.cast::<f64>().read_unaligned())),
            (DECIMAL_RESULT, Type::Truth) => Ok(Value::Truth(bytes() != b"0")),
            (DECIMAL_RESULT, Type::Year) => Ok(Value::Year(bytes())),
            (DECIMAL_RESULT, _) => Ok(Value::Exact(bytes())),
            (STRING_RESULT, Type::String(kind)) => Ok(Value::String(Text {
                bytes: bytes(),
                kind,
                charset: found.charset,
                collation: found.collation,
                coercibility: found.coercibility,
            })),
            _ => refusal("of an unknown type; CAST it"),
        }
    };
    (0..count).map(value).collect()
}
