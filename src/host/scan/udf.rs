//! The calling convention of a loadable function.

use std::ffi::{CString, c_char, c_int, c_ulong};
use std::ptr::null_mut;

use super::{Caller, IS_SCANNING, contain, mariadb, text};
use crate::host::abi::*;
use crate::host::{bytes_at, log};
use crate::parallel::{Aggregate, Cell, Error, Result, Value};

/// The size of the buffer for `init`'s message.
const MESSAGE_SIZE: usize = 512;
const COUNT_LENGTH: c_ulong = 21;
/// The longest double, printed in full, is shorter.
const SUM_LENGTH: c_ulong = 512;
const VALUE_LENGTH: c_ulong = (1 << 24) - 1;

/// The last call of one function in one statement. It holds the bytes that the server is given, and
/// saves scanning again for each row, as with a subquery.
type Memo = Option<(Vec<Value>, Cell)>;

/// Returns true if it failed.
///
/// # Safety
/// The arguments must be those that the server gives a function's `init`.
pub unsafe fn init(
    aggregate: Aggregate,
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    message: *mut c_char,
) -> bool {
    // SAFETY: the caller's promise.
    let Err(error) = contain(|| unsafe { prepare(aggregate, &mut *init, &mut *arguments) }) else {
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
    init.state = Box::into_raw(Box::new(Memo::None)).cast();
    Ok(())
}

/// # Safety
/// `init` must have been through [`init`].
pub unsafe fn deinit(init: *mut UdfInit) {
    // SAFETY: the state is null, or the box that `prepare` made.
    unsafe {
        let state = std::mem::take(&mut (*init).state);
        if !state.is_null() {
            drop(Box::from_raw(state.cast::<Memo>()));
        }
    }
}

/// # Safety
/// The arguments must be those that the server gives a function that returns an integer.
pub unsafe fn count(
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    is_null: *mut u8,
    failed: *mut u8,
) -> i64 {
    // SAFETY: the caller's promise.
    let digits = unsafe { call(Aggregate::Count, init, arguments, is_null, failed) };
    let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    number.unwrap_or(0)
}

/// # Safety
/// The arguments must be those that the server gives a function that returns a string.
pub unsafe fn string(
    aggregate: Aggregate,
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    length: *mut c_ulong,
    is_null: *mut u8,
    failed: *mut u8,
) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        let answer = call(aggregate, init, arguments, is_null, failed).unwrap_or_default();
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
    aggregate: Aggregate,
    init: *mut UdfInit,
    arguments: *mut UdfArguments,
    is_null: *mut u8,
    failed: *mut u8,
) -> Option<&'a [u8]> {
    // SAFETY: the server is calling us, with the state that `prepare` left and two flags to set.
    unsafe {
        let outcome = contain(|| match (*init).state.cast::<Memo>().as_mut() {
            Some(memo) => recall(aggregate, memo, &mut *arguments),
            None if mariadb::is_asking_for_thd() => Ok(None),
            None => Err(Error::internal("it cannot be nested")),
        });
        let answer = outcome.unwrap_or_else(|error| {
            // The flag alone would give the client NULL and no error.
            log::raise(error.code, error.message);
            *failed = 1;
            None
        });
        *is_null = answer.is_none().into();
        answer
    }
}

unsafe fn recall<'a>(
    aggregate: Aggregate,
    memo: &'a mut Memo,
    arguments: &mut UdfArguments,
) -> Result<Option<&'a [u8]>> {
    // SAFETY: the server is calling us with these arguments.
    let (caller, values) = unsafe {
        let caller = Caller::current()?;
        (caller, values(caller, arguments)?)
    };
    if memo.as_ref().is_none_or(|(last, _)| *last != values) {
        let mut answer = caller.answer(aggregate, &values)?;
        if let Some(bytes) = &mut answer {
            // The server may look at the byte behind a string.
            bytes.push(0);
            bytes.pop();
        }
        *memo = Some((values, answer));
    }
    Ok(memo.as_ref().and_then(|(_, answer)| answer.as_deref()))
}

unsafe fn values(caller: Caller, arguments: &mut UdfArguments) -> Result<Vec<Value>> {
    let count = arguments.count;
    let usual_charset = caller.text_variable(c"character_set_connection")?;
    // SAFETY: each of the three lists has an entry for each argument, and its type says what the
    // value points to.
    let value = |index: u32| unsafe {
        let place = index as usize;
        let (kind, start): (c_int, _) = (*arguments.kinds.add(place), *arguments.values.add(place));
        let bytes =
            |lengths: *mut c_ulong| bytes_at(start.cast(), *lengths.add(place) as usize).to_vec();
        Ok(match kind {
            _ if start.is_null() => Value::Null,
            REAL_RESULT => Value::Real(start.cast::<f64>().read_unaligned()),
            DECIMAL_RESULT => Value::Exact(bytes(arguments.lengths)),
            STRING_RESULT => {
                let own = text::owned(caller.backend.argument_charset(arguments, index));
                Value::String {
                    charset: if own.is_empty() {
                        usual_charset.clone()
                    } else {
                        own
                    },
                    bytes: bytes(arguments.lengths),
                }
            }
            _ => {
                return Err(Error::argument(
                    "an argument is neither a string nor a number",
                ));
            }
        })
    };
    (0..count).map(value).collect()
}
