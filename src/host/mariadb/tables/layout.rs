//! Finds our way in the server's private structures for a table, without trusting any pointer.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::api::*;
use super::contents::{Table, Value};
use super::peek::{Peek, WORD};
use crate::host::Thd;

/// Words in an `ST_FIELD_INFO`, and the one with its name.
const COLUMN_WORDS: usize = 9;
const COLUMN_NAME: usize = 3;

/// The word of a `Field` that says where its null flag is. 10.5 has one more before it.
const FIELD_NULL_FLAGS: [usize; 2] = [2, 3];
/// Words from there to its table and its name.
const TO_TABLE: usize = 1;
const TO_NAME: usize = 4;

/// How far into a structure or a vtable to look; twice as far as on the tested servers.
const SEARCHED_WORDS: usize = 72;

/// The two functions in a table's `ST_SCHEMA_TABLE`, which lasts until shutdown.
pub struct Callbacks {
    pub reset: &'static AtomicPtr<c_void>,
    pub fill: &'static AtomicPtr<c_void>,
}

impl Callbacks {
    /// # Safety
    /// `descriptor` must be what the server found under the table's name.
    pub unsafe fn find(peek: &Peek, descriptor: usize, table: &Table) -> Option<Self> {
        // From 11.x the name has a length after it.
        let has_length = peek.word(descriptor, 1)? == table.name.count_bytes();
        let rest = descriptor + WORD * (1 + usize::from(has_length));
        let (columns, reset, fill) = (
            peek.word(rest, 0)?,
            peek.word(rest, 1)?,
            peek.word(rest, 2)?,
        );

        let name_at = |index| peek.word(columns, index * COLUMN_WORDS + COLUMN_NAME);
        let has_our_columns = table.columns.iter().enumerate().all(|(index, name)| {
            name_at(index).is_some_and(|address| peek.has_text(address, name.as_bytes()))
        });
        let is_expected = has_our_columns
            && name_at(table.columns.len()) == Some(0)
            && is_in_a_program(fill)
            && if table.can_flush {
                is_in_a_program(reset)
            } else {
                reset == 0
            };
        // SAFETY: aligned words of the descriptor, which is on the heap.
        let slot = |index| unsafe { AtomicPtr::from_ptr((rest + index * WORD) as *mut _) };
        is_expected.then(|| Self {
            reset: slot(1),
            fill: slot(2),
        })
    }
}

fn is_in_a_program(address: usize) -> bool {
    // SAFETY: the result is writable, and any address may be asked about.
    unsafe { libc::dladdr(address as *const _, &mut std::mem::zeroed()) != 0 }
}

/// Indexes of words.
pub struct Layout {
    /// In a `Mention`.
    target: usize,
    /// In a `Target`.
    fields: usize,
    /// In a `Field`.
    null_flags: usize,
    /// In a field's vtable. The server swaps unused columns for another class, so calls go there.
    store_number: usize,
    store_text: usize,
}

impl Layout {
    /// Looks for a table whose fields point back at it and are these columns: names, and
    /// whether they allow NULL.
    pub fn find(
        api: &Api,
        peek: &Peek,
        mention: Mention,
        columns: &[(&str, bool)],
    ) -> Option<Self> {
        let words = |start| (0..SEARCHED_WORDS).map_while(move |index| peek.word(start, index));
        let are_fields_of = |target, fields, null_flags| {
            let is_column = |index, &(name, is_nullable): &(&str, bool)| {
                let field = peek.word(fields, index)?;
                let word = |further| peek.word(field, null_flags + further);
                Some(
                    word(TO_TABLE)? == target
                        && peek.has_text(word(TO_NAME)?, name.as_bytes())
                        && (word(0)? != 0) == is_nullable,
                )
            };
            let mut columns = columns.iter().enumerate();
            columns.all(|(index, column)| is_column(index, column) == Some(true))
        };
        let (target, fields, null_flags) = FIELD_NULL_FLAGS.into_iter().find_map(|null_flags| {
            let mut targets = words(mention as usize).enumerate();
            targets.find_map(|(index, target)| {
                let fields = words(target).position(|it| are_fields_of(target, it, null_flags))?;
                Some((index, fields, null_flags))
            })
        })?;
        // The functions follow an offset and the type information.
        let slot = |vtable, function| words(vtable + 2 * WORD).position(|word| word == function);
        Some(Self {
            target,
            fields,
            null_flags,
            store_number: slot(api.number_vtable, api.store_number)?,
            store_text: slot(api.text_vtable, api.store_text)?,
        })
    }

    /// Returns false if the server could not take the row, and has raised an error.
    ///
    /// # Safety
    /// The server must be asking for the rows of a table such as `find` was given, and `row` must
    /// be no longer than its columns.
    pub unsafe fn write_row(&self, api: &Api, thd: Thd, mention: Mention, row: &[Value]) -> bool {
        // SAFETY: `find` has checked each step, on this table.
        unsafe {
            let target: Target = word(mention, self.target);
            for (index, value) in row.iter().enumerate() {
                let field: Field = word(word(target, self.fields), index);
                let vtable = word(field, 0);
                set_not_null(api, field, self.null_flags);
                match *value {
                    Value::Null => (api.set_null)(field),
                    Value::Number(number) => {
                        word::<StoreNumber>(vtable, self.store_number)(field, number as i64, true)
                    }
                    Value::Text(text) => {
                        let store = word::<StoreText>(vtable, self.store_text);
                        store(field, text.as_ptr(), text.len(), api.charset.load(Relaxed))
                    }
                };
            }
            !(api.write_row)(thd, target)
        }
    }
}

/// # Safety
/// That word of the structure must hold a `T`.
unsafe fn word<T: Copy>(structure: *mut c_void, index: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { structure.byte_add(index * WORD).cast::<T>().read() }
}

/// The server exports only the opposite, which shows us the field's bit.
///
/// # Safety
/// `field` must belong to a row that the calling thread is writing, and `null_flags` be as in `Layout`.
unsafe fn set_not_null(api: &Api, field: Field, null_flags: usize) {
    // SAFETY: the pointer is null, or to a byte of that row.
    unsafe {
        let flags: *mut u8 = word(field, null_flags);
        if !flags.is_null() {
            let others = flags.replace(0);
            (api.set_null)(field);
            *flags = others & !*flags;
        }
    }
}
