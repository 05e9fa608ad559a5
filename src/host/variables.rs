//! Declares `settings::ALL` to a server, and reads a session's values back.

use std::ffi::{CStr, c_int, c_ulong, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::*;
use super::{Thd, census, guard, leak, leak_list, lists};
use crate::pool::{MILLISECOND, Nanos, Priority};
use crate::settings::{self, Mode, PerSession, Range, Setting, Value};
use crate::users::{self, Account};

/// Where the server keeps a session variable. It stays there across UNINSTALL and INSTALL.
#[derive(Clone, Copy)]
struct Location {
    resolve: unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_void,
    offset: c_int,
}

static LOCATIONS: [OnceLock<Location>; PerSession::COUNT] = [const { OnceLock::new() }; _];

/// The server gives no sign of whether a session has set a variable or has only inherited it.
static HIDDEN: Setting = Setting {
    name: c"has_queue_timeout",
    help: c"",
    value: Value::SessionNumber(
        PerSession::HasQueueTimeout,
        Range {
            min: 0,
            max: 1,
            default: || 0,
        },
    ),
    mariadb_own: None,
};

/// One server's declarations. It writes to them, and keeps pointers to them for good.
pub struct Variables {
    pub list: *mut *mut VariableHeader,
    declared: Vec<(&'static Setting, *mut VariableHeader)>,
}

// SAFETY: the pointers are to leaked memory that only the server changes, while it loads the plugin.
unsafe impl Send for Variables {}
// SAFETY: as above.
unsafe impl Sync for Variables {}

impl Variables {
    pub fn declare(wanted: fn(&Setting) -> bool) -> Self {
        let settings = settings::ALL.iter().filter(|setting| wanted(setting));
        let declared: Vec<_> = (settings.chain([&HIDDEN]))
            .map(|setting| (setting, declare(setting)))
            .collect();
        let list = leak_list(declared.iter().map(|&(_, header)| header), null_mut());
        Self { list, declared }
    }

    /// Call from the plugin's `init`, when the server has filled in the declarations.
    pub fn locate_values(&self) -> Result<(), String> {
        for &(setting, header) in &self.declared {
            // SAFETY: `declare` made each header the start of the struct that its value calls for.
            let (id, resolve, offset) = unsafe {
                match setting.value {
                    Value::SessionNumber(id, _) => {
                        let variable = &*header.cast::<SessionNumber>();
                        (id, variable.resolve, variable.offset)
                    }
                    Value::SessionChoice(id, _) => {
                        let variable = &*header.cast::<SessionChoice>();
                        (id, variable.resolve, variable.offset)
                    }
                    _ => continue,
                }
            };
            let resolve = resolve.filter(|_| offset >= 0);
            let resolve =
                resolve.ok_or_else(|| format!("the server did not register {:?}", setting.name))?;
            LOCATIONS[id as usize].get_or_init(|| Location { resolve, offset });
        }
        // SAFETY: without a THD the accessor gives the global value, which no plugin moves during `init`.
        let option = unsafe { session_value(null_mut(), PerSession::QueueTimeout) };
        settings::QUEUE_TIMEOUT.store(option.unwrap_or(0), Relaxed);
        lists::adopt_options()
    }
}

fn declare(setting: &Setting) -> *mut VariableHeader {
    let header = |flags| VariableHeader {
        flags,
        name: setting.name.as_ptr(),
        comment: setting.help.as_ptr(),
        check: null(),
        update: null(),
    };
    match setting.value {
        Value::Number(number, range) => leak(GlobalNumber {
            header: header(VAR_INT | VAR_UNSIGNED),
            value: number.own.as_ptr(),
            default_value: (range.default)(),
            min: range.min,
            max: range.max,
            step: 1,
        })
        .cast(),
        Value::StartupFlag(flag) => leak(GlobalFlag {
            header: header(VAR_BOOL | VAR_READONLY | VAR_OPCMDARG),
            value: flag.as_ptr(),
            default_value: false,
        })
        .cast(),
        Value::Flag { flag, default } => leak(GlobalFlag {
            header: match header(VAR_BOOL | VAR_OPCMDARG) {
                usual if std::ptr::eq(flag, &settings::ENABLED) => VariableHeader {
                    update: set_switch::<bool> as *const c_void,
                    ..usual
                },
                usual => usual,
            },
            value: flag.as_ptr(),
            default_value: default,
        })
        .cast(),
        Value::Choice(choice, names) => leak(GlobalChoice {
            header: VariableHeader {
                update: set_switch::<c_ulong> as *const c_void,
                ..header(VAR_ENUM)
            },
            value: choice.as_ptr(),
            default_value: 0,
            choices: leak(choices(names)).cast(),
        })
        .cast(),
        Value::List(list) => leak(lists::declare(header(VAR_STRING), list)).cast(),
        Value::SessionNumber(id, range) => leak(SessionNumber {
            header: match (id, header(VAR_INT | VAR_UNSIGNED | VAR_THDLOCAL)) {
                (PerSession::QueueTimeout, usual) => VariableHeader {
                    update: set_queue_timeout as *const c_void,
                    ..usual
                },
                (PerSession::HasQueueTimeout, usual) => {
                    header(usual.flags | VAR_NOSYSVAR | VAR_NOCMDOPT)
                }
                (_, usual) => usual,
            },
            offset: -1,
            default_value: (range.default)(),
            min: range.min,
            max: range.max,
            step: 1,
            resolve: None,
        })
        .cast(),
        Value::SessionChoice(_, names) => leak(SessionChoice {
            header: header(VAR_ENUM | VAR_THDLOCAL),
            offset: -1,
            default_value: 0,
            resolve: None,
            choices: leak(choices(names)).cast(),
        })
        .cast(),
    }
}

fn choices(names: &[&'static CStr]) -> LongChoices {
    let choices = Choices {
        count: names.len(),
        name: c"".as_ptr(),
        names: leak_list(names.iter().map(|name| name.as_ptr()), null()),
        lengths: null_mut(),
    };
    LongChoices {
        choices,
        hidden: null(),
    }
}

/// # Safety
/// The THD must be attached to the calling thread.
pub unsafe fn session_value(thd: Thd, id: PerSession) -> Option<u32> {
    // SAFETY: the caller's promise. A choice's low half comes first.
    unsafe { address(thd, id).map(|value| *value) }
}

/// # Safety
/// The THD must be null for the global value, or the calling thread's to run.
unsafe fn address(thd: Thd, id: PerSession) -> Option<*mut u32> {
    let Location { resolve, offset } = LOCATIONS[id as usize].get()?;
    // SAFETY: the server's own accessor.
    Some(unsafe { resolve(thd, *offset) }.cast())
}

/// So that a connection's first command after the SET already moves it.
unsafe extern "C" fn set_switch<T: Copy>(_: Thd, _: *mut c_void, target: *mut T, value: &T) {
    // SAFETY: the server's arguments.
    unsafe { target.write_volatile(*value) };
    guard(|| census::hurry(census::PATIENCE_OF_SET));
}

unsafe extern "C" fn set_queue_timeout(thd: Thd, _: *mut c_void, target: *mut u32, value: &u32) {
    // SAFETY: the server's arguments. For a session's value it holds no lock that the accessor takes.
    unsafe {
        *target = *value;
        if address(null_mut(), PerSession::QueueTimeout) == Some(target) {
            settings::QUEUE_TIMEOUT.store(*value, Relaxed);
        } else if let Some(flag) = address(thd, PerSession::HasQueueTimeout) {
            *flag = 1;
        }
    }
}

/// # Safety
/// The THD must be the caller's, and have had a value read while it was attached.
pub unsafe fn own_queue_timeout(thd: Thd) -> Option<Nanos> {
    // SAFETY: the caller's promise: the accessor then only adds an offset.
    let value = |id| unsafe { session_value(thd, id) };
    value(PerSession::HasQueueTimeout).filter(|&flag| flag != 0)?;
    Some(Nanos::from(value(PerSession::QueueTimeout)?) * MILLISECOND)
}

/// A session's priority, and its tickets for the high queue. `servers` is MariaDB's own
/// `thread_pool_priority`; on MySQL that variable is ours.
///
/// # Safety
/// The THD must be attached to the calling thread.
pub unsafe fn session_priority<'a>(
    thd: Thd,
    servers: Option<Priority>,
    account: impl FnOnce() -> Account<'a>,
) -> (Priority, u32) {
    // SAFETY: the caller's promise.
    let value = |id| unsafe { session_value(thd, id) };
    let index = |id| value(id).unwrap_or(0) as usize;
    let mode = settings::MODES
        .get(index(PerSession::HighPrioMode))
        .copied();
    let chosen = servers.or_else(|| {
        settings::PRIORITIES
            .get(index(PerSession::Priority))
            .copied()
    });
    let priority = match (users::priority(account), chosen) {
        (Priority::Low, _) => Priority::Low,
        _ if value(PerSession::HighPriorityConnection) == Some(1) => Priority::High,
        (_, Some(chosen @ (Priority::High | Priority::Low))) => chosen,
        _ if mode == Some(Mode::Statements) => Priority::High,
        (listed, _) => listed,
    };
    let tickets = match mode {
        Some(Mode::None) => 0,
        _ => value(PerSession::HighPrioTickets).unwrap_or(u32::MAX),
    };
    (priority, tickets)
}
