//! The lists of users with a priority of their own.

pub mod syntax;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicPtr, AtomicU64,
    Ordering::{Relaxed, Release},
};

use parking_lot::Mutex;

use crate::pool::Priority;

/// What MySQL's SHOW VARIABLES can show.
pub const MAX_BYTES: usize = 1024;

pub static HIGH: UserList = UserList::new();
pub static LOW: UserList = UserList::new();

/// Raised after each change, so that a statement can use its thread's copy and take no lock.
static VERSION: AtomicU64 = AtomicU64::new(0);

/// What `CURRENT_USER()` names: the host is the account's pattern, not the client's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account<'a> {
    pub user: &'a [u8],
    pub host: &'a [u8],
}

/// Each user's listed hosts; `None` stands for all.
#[derive(Default)]
struct Accounts(BTreeMap<Vec<u8>, Vec<Option<Vec<u8>>>>);

impl Accounts {
    fn parse(text: &[u8]) -> Self {
        let mut accounts = Self::default();
        for syntax::Entry { user, host } in syntax::read(text).entries {
            accounts.0.entry(user).or_default().push(host);
        }
        accounts
    }

    fn contains(&self, account: Account) -> bool {
        let mut hosts = self.0.get(account.user).into_iter().flatten();
        hosts.any(|host| {
            host.as_ref()
                .is_none_or(|host| is_same_host(host, account.host))
        })
    }
}

/// MariaDB stores an empty host as `%`.
fn is_same_host(one: &[u8], other: &[u8]) -> bool {
    matches!((one, other), (b"" | b"%", b"" | b"%")) || one.eq_ignore_ascii_case(other)
}

/// `None` if the list is empty.
type Names = Option<Arc<Accounts>>;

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
        let names = Accounts::parse(text.as_bytes());
        let mut state = self.state.lock();
        self.text
            .store(state.0.insert(text).as_ptr().cast_mut(), Release);
        state.1 = (!names.0.is_empty()).then(|| Arc::new(names));
        VERSION.fetch_add(1, Relaxed);
    }
}

/// Why items of a list may not match whom they were meant to.
pub fn complaints(text: &[u8]) -> Vec<String> {
    syntax::read(text).complaints
}

/// What the lists say of an account; one that is in both is low. Asks for it only if need be.
pub fn priority<'a>(account: impl FnOnce() -> Account<'a>) -> Priority {
    COPY.with_borrow_mut(|(version, lists)| {
        let current = VERSION.load(Relaxed);
        if std::mem::replace(version, current) != current {
            *lists = [&HIGH, &LOW].map(|list| list.state.lock().1.clone());
        }
        if lists.iter().all(Option::is_none) {
            return Priority::Auto;
        }
        let account = account();
        match lists
            .each_ref()
            .map(|list| list.as_ref().is_some_and(|names| names.contains(account)))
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

    fn account<'a>(user: &'a str, host: &'a str) -> Account<'a> {
        Account {
            user: user.as_bytes(),
            host: host.as_bytes(),
        }
    }

    #[test]
    fn a_host_narrows_an_item_to_one_account() {
        let list = Accounts::parse(b"app@LocalHost, app@'10.%', 'any', empty@'', ann@example.com");
        let has = |user, host| list.contains(account(user, host));
        assert!(has("app", "localhost") && has("app", "10.%"));
        assert!(!has("app", "%") && !has("app", "10.0.0.1"));
        assert!(has("any", "%") && has("any", "localhost") && has("empty", "%"));
        assert!(has("ann@example.com", "%") && has("ann", "example.com") && !has("ann", "%"));
    }

    #[test]
    fn lists_take_spaces_and_empty_items_and_match_whole_names() {
        let of = |user| priority(|| account(user, "%"));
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
