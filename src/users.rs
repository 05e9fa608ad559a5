//! The lists of users with a priority of their own.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::pool::Priority;

/// What MySQL's SHOW VARIABLES can show.
pub const MAX_BYTES: usize = 1024;

pub static HIGH: UserList = UserList::new();
pub static LOW: UserList = UserList::new();

/// Raised after each change, so that a statement can use its thread's copy and take no lock.
static VERSION: AtomicU64 = AtomicU64::new(0);

type Names = Option<Arc<BTreeSet<Box<[u8]>>>>;

thread_local! {
    /// A version, and the high and the low list as of then.
    static COPY: RefCell<(u64, [Names; 2])> = const { RefCell::new((0, [None, None])) };
}

pub struct UserList {
    /// The variable as the server reads it. After `set` it points into `state`.
    pub text: AtomicPtr<c_char>,
    state: Mutex<(Option<CString>, Names)>,
}

impl UserList {
    const fn new() -> Self {
        Self {
            text: AtomicPtr::new(std::ptr::null_mut()),
            state: Mutex::new((None, None)),
        }
    }

    /// Frees the text before it, so the server must not be reading that.
    pub fn set(&self, text: CString) {
        let names = parse(text.as_bytes());
        let mut state = self.state.lock();
        self.text
            .store(state.0.insert(text).as_ptr().cast_mut(), Relaxed);
        state.1 = (!names.is_empty()).then(|| Arc::new(names));
        VERSION.fetch_add(1, Relaxed);
    }
}

fn parse(text: &[u8]) -> BTreeSet<Box<[u8]>> {
    let items = text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    items
        .filter(|name| !name.is_empty())
        .map(Box::from)
        .collect()
}

/// What the lists say of a user; one who is in both is low. Asks for the name only if need be.
pub fn priority<'a>(name: impl FnOnce() -> &'a [u8]) -> Priority {
    COPY.with_borrow_mut(|(version, lists)| {
        let current = VERSION.load(Relaxed);
        if std::mem::replace(version, current) != current {
            *lists = [&HIGH, &LOW].map(|list| list.state.lock().1.clone());
        }
        if lists.iter().all(Option::is_none) {
            return Priority::Auto;
        }
        let name = name();
        match lists
            .each_ref()
            .map(|list| list.as_ref().is_some_and(|names| names.contains(name)))
        {
            [_, true] => Priority::Low,
            [true, false] => Priority::High,
            [false, false] => Priority::Auto,
        }
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn lists_take_spaces_and_empty_items_and_match_whole_names() {
        let of = |name: &'static str| priority(|| name.as_bytes());
        assert_eq!(priority(|| unreachable!()), Priority::Auto);
        HIGH.set(c" app ,, both,\tnight shift,".into());
        LOW.set(c"batch,both".into());
        assert_eq!([of("app"), of("night shift")], [Priority::High; 2]);
        assert_eq!([of("batch"), of("both")], [Priority::Low; 2]);
        assert_eq!([of(""), of("ap"), of("APP")], [Priority::Auto; 3]);
        LOW.set(c" , ".into());
        assert_eq!([of("batch"), of("both")], [Priority::Auto, Priority::High]);
    }
}
