//! A session's account, and the privilege TP_CONNECTION_ADMIN.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, OnceLock};

use super::api::{Api, Text};
use crate::host::log::{self, Level};
use crate::host::symbols::symbols;
use crate::host::variables::session_priority;
use crate::host::{Thd, bytes_at};
use crate::pool::Priority;
use crate::users::Account;

const PRIVILEGE: &CStr = c"TP_CONNECTION_ADMIN";

symbols! {
    pub struct Privileges {
        /// Non-zero if it failed. It is no failure if the server knows the name already.
        register: unsafe extern "C" fn(*const c_char, usize) -> c_int
            = c"_ZN31dynamic_privilege_services_impl18register_privilegeEPKcm",
        /// Takes the lock of the privilege cache.
        is_granted: unsafe extern "C" fn(context: *mut c_void, *const c_char, usize) -> c_int
            = c"_ZN31dynamic_privilege_services_impl16has_global_grantEP27Security_context_handle_impPKcm",
    }
}

static PRIVILEGES: LazyLock<Result<Privileges, String>> = LazyLock::new(Privileges::resolve);

/// For the plugin's `init`. UNINSTALL does not undo it: pooled sessions remain, and the grants
/// must stay open to REVOKE.
pub fn register_privilege() {
    let reason = match &*PRIVILEGES {
        // SAFETY: the text has this length. The server makes a THD if the thread has none.
        Ok(api) => match unsafe { (api.register)(PRIVILEGE.as_ptr(), PRIVILEGE.count_bytes()) } {
            0 => return,
            _ => "the server did not register it",
        },
        Err(reason) => reason,
    };
    let line = format!("the pool runs without TP_CONNECTION_ADMIN: {reason}");
    log::write(Level::Warning, &line);
}

/// The security context of an attached session.
struct Context<'a> {
    api: &'a Api,
    context: *mut c_void,
}

impl<'a> Context<'a> {
    /// # Safety
    /// The THD must be the caller's, and run no command, for `'a`.
    unsafe fn of(api: &'a Api, thd: Thd) -> Option<Self> {
        let mut context = null_mut();
        // SAFETY: the caller's promise.
        let has_failed = unsafe { (api.security_context)(thd, &mut context) };
        (!has_failed).then_some(Self { api, context })
    }

    fn account(&self) -> Account<'a> {
        Account {
            user: self.text(c"priv_user"),
            host: self.text(c"priv_host"),
        }
    }

    fn text(&self, option: &CStr) -> &'a [u8] {
        let text = self.option(option);
        // SAFETY: the text lasts until the session's next command.
        unsafe { bytes_at(text.start, text.length) }
    }

    /// GRANT ALL includes the privilege, and an application with such an account must not escape
    /// the pool's limits. SUPER gives those accounts away.
    fn is_admin(&self) -> bool {
        // The server writes a flag over the start of the room for a text.
        let has_super = !self.option(c"privilege_super").start.is_null();
        let (name, length) = (PRIVILEGE.as_ptr(), PRIVILEGE.count_bytes());
        // SAFETY: the text has this length, and the THD that takes the lock is attached.
        let is_granted =
            |api: &Privileges| unsafe { (api.is_granted)(self.context, name, length) != 0 };
        !has_super && PRIVILEGES.as_ref().is_ok_and(is_granted)
    }

    fn option(&self, name: &CStr) -> Text {
        let mut value = Text {
            start: null(),
            length: 0,
        };
        // SAFETY: the context is alive, and no option is larger than a text.
        unsafe { (self.api.security_option)(self.context, name.as_ptr(), &mut value) };
        value
    }
}

/// # Safety
/// As for `Context::of`.
pub unsafe fn user_name(api: &Api, thd: Thd) -> &[u8] {
    // SAFETY: the caller's promise.
    unsafe { Context::of(api, thd) }.map_or(&[], |context| context.text(c"priv_user"))
}

/// The account with which a session logged in, if it is an admin's.
#[derive(Default)]
pub struct Login(OnceLock<Option<Box<[Vec<u8>; 2]>>>);

impl Login {
    /// The session's priority, and its tickets for the high queue.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread, between two commands.
    pub unsafe fn priority(&self, api: &Api, thd: Thd) -> (Priority, u32) {
        // SAFETY: the caller's promise.
        let context = || unsafe { Context::of(api, thd) };
        let account = || context().map(|it| it.account()).unwrap_or_default();
        // Only the first call, which follows the login, asks the server.
        let admin = self.0.get_or_init(|| {
            let Account { user, host } = context().filter(Context::is_admin)?.account();
            Some(Box::new([user.into(), host.into()]))
        });
        match admin.as_deref() {
            // The client may have changed its user.
            Some([user, host]) if account() == (Account { user, host }) => {
                (Priority::Admin, u32::MAX)
            }
            // SAFETY: the caller's promise.
            _ => unsafe { session_priority(thd, None, account) },
        }
    }
}
