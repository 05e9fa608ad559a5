//! Collects the result that MySQL's command service delivers piece by piece.

use std::ffi::{c_char, c_int, c_uint};

use super::text;
use crate::host::bytes_at;
use crate::parallel::{Cell, Error, Result, codes};

const CONTINUE: c_int = 0;

#[derive(Default)]
pub struct Reply {
    rows: Vec<Vec<Cell>>,
    error: Option<Error>,
    is_complete: bool,
}

impl Reply {
    pub fn into_rows(self) -> Result<Vec<Vec<Cell>>> {
        match self.error {
            Some(error) => Err(error),
            None if self.is_complete => Ok(self.rows),
            // The service does not answer for a session that has been killed, or during shutdown.
            None => Err(Error::interrupted(codes::INTERRUPTED)),
        }
    }

    fn push(&mut self, cell: Cell) -> c_int {
        if let Some(row) = self.rows.last_mut() {
            row.push(cell);
        }
        CONTINUE
    }

    fn print(&mut self, value: impl ToString) -> c_int {
        self.push(Some(value.to_string().into_bytes()))
    }
}

/// A C function is free to ignore its last arguments.
type Step = extern "C" fn(&mut Reply) -> c_int;

/// The server's `st_command_service_cbs`. Numbers come as numbers even when text is asked for.
#[repr(C)]
pub struct Callbacks {
    columns: [Step; 3],
    start_row: Step,
    end_row: Step,
    abort_row: Step,
    capabilities: extern "C" fn() -> u64,
    null: Step,
    integer: extern "C" fn(&mut Reply, i64) -> c_int,
    big_integer: extern "C" fn(&mut Reply, i64, is_unsigned: c_uint) -> c_int,
    decimal: Step,
    double: extern "C" fn(&mut Reply, f64) -> c_int,
    dates_and_times: [Step; 3],
    string: unsafe extern "C" fn(&mut Reply, *const u8, usize) -> c_int,
    ok: Step,
    error: unsafe extern "C" fn(&mut Reply, code: c_uint, *const c_char),
    shutdown: Step,
    is_alive: extern "C" fn() -> bool,
}

const _: () = assert!(size_of::<Callbacks>() == 20 * size_of::<usize>());

pub static CALLBACKS: Callbacks = Callbacks {
    columns: [ignore; 3],
    start_row,
    end_row: ignore,
    abort_row,
    capabilities,
    null,
    integer,
    big_integer,
    decimal: unexpected,
    double,
    dates_and_times: [unexpected; 3],
    string,
    ok,
    error,
    shutdown: ignore,
    is_alive,
};

extern "C" fn ignore(_: &mut Reply) -> c_int {
    CONTINUE
}

/// Our statements cast such values to strings.
extern "C" fn unexpected(reply: &mut Reply) -> c_int {
    reply.error = Some(Error::internal("a value is of an unexpected type"));
    CONTINUE
}

extern "C" fn start_row(reply: &mut Reply) -> c_int {
    reply.rows.push(Vec::new());
    CONTINUE
}

extern "C" fn abort_row(reply: &mut Reply) -> c_int {
    reply.rows.pop();
    CONTINUE
}

extern "C" fn capabilities() -> u64 {
    0
}

extern "C" fn null(reply: &mut Reply) -> c_int {
    reply.push(None)
}

extern "C" fn integer(reply: &mut Reply, value: i64) -> c_int {
    reply.print(value)
}

extern "C" fn big_integer(reply: &mut Reply, value: i64, is_unsigned: c_uint) -> c_int {
    match is_unsigned {
        0 => reply.print(value),
        _ => reply.print(value as u64),
    }
}

extern "C" fn double(reply: &mut Reply, value: f64) -> c_int {
    reply.print(value)
}

unsafe extern "C" fn string(reply: &mut Reply, start: *const u8, length: usize) -> c_int {
    // SAFETY: the server passes a value and its length.
    reply.push(Some(unsafe { bytes_at(start, length) }.to_vec()))
}

extern "C" fn ok(reply: &mut Reply) -> c_int {
    reply.is_complete = true;
    CONTINUE
}

unsafe extern "C" fn error(reply: &mut Reply, code: c_uint, message: *const c_char) {
    // SAFETY: the server passes a C string.
    let message = unsafe { text::owned(message) };
    reply.error = Some(Error { code, message });
}

extern "C" fn is_alive() -> bool {
    true
}
