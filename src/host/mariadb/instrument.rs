//! The calling thread's instrument in performance_schema.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use super::login_thread::LoginThreads;
use crate::host::dummy::without_instrument;
use crate::host::net::RegisterStages;
use crate::host::symbols::lookup;
use crate::host::threads::NewThread;

const TRIAL_STACK: usize = 1 << 20;
const TRIAL_PATIENCE: Duration = Duration::from_secs(60);

/// Null while performance_schema is off or full.
pub type Instrument = *mut c_void;
type Set = unsafe extern "C" fn(Instrument, unused: usize);

/// The start of the public `PSI_v1`.
#[repr(C)]
pub struct Service {
    _0: [usize; 5],
    pub register_stages: RegisterStages,
    _6: [usize; 23],
    current: unsafe extern "C" fn() -> Instrument,
    _30: [usize; 6],
    /// Those before the one that sets the instrument do nothing on a thread that has none. The one
    /// after it deletes an instrument.
    setters: [Set; 4],
}

pub fn service() -> Option<&'static Service> {
    // SAFETY: the symbol points at a static table.
    static SERVICE: LazyLock<Option<&AtomicPtr<Service>>> =
        LazyLock::new(|| unsafe { lookup(c"PSI_server") });
    // SAFETY: as above.
    unsafe { (*SERVICE)?.load(Relaxed).as_ref() }
}

pub fn current() -> Instrument {
    // SAFETY: it only reads a thread-local.
    service().map_or(null_mut(), |service| unsafe { (service.current)() })
}

/// Gives what takes the calling thread's instrument away from it, without deleting it.
pub fn unsetter() -> Option<impl FnOnce()> {
    static SETTER: OnceLock<Set> = OnceLock::new();
    let instrument = current() as usize;
    if instrument != 0 && SETTER.get().is_none() {
        // SAFETY: this thread does not use its instrument meanwhile.
        let found = crate::host::dummy::without_instrument(|| unsafe { setter(instrument as _) })?;
        SETTER.get_or_init(|| found);
    }
    // SAFETY: it only stores to a thread-local.
    Some(|| _ = SETTER.get().map(|set| unsafe { set(null_mut(), 0) }))
}

/// Its slot differs between series.
///
/// # Safety
/// The instrument must be current on no thread, and the calling thread have none.
pub unsafe fn setter(instrument: Instrument) -> Option<Set> {
    static SETTER: OnceLock<Option<Set>> = OnceLock::new();
    let service = service().filter(|_| !instrument.is_null())?;
    // SAFETY: the caller's promise.
    *SETTER.get_or_init(|| unsafe { service.find_setter(instrument) })
}

impl Service {
    /// # Safety
    /// No other thread may be using the instrument, and the calling thread must have none.
    unsafe fn find_setter(&self, instrument: Instrument) -> Option<Set> {
        // SAFETY: the caller's promise, and the search stops at the setter.
        unsafe {
            let setter = self.setters.into_iter().find(|set| {
                set(instrument, 0);
                (self.current)() == instrument
            });
            setter.inspect(|set| set(null_mut(), 0))
        }
    }
}

/// The server does not export the functions in its table, so we try them: a thread that it starts
/// gets an instrument, which a thread that has none can take and give up.
pub fn check() -> Option<()> {
    let Some(service) = service() else {
        return Some(());
    };
    // SAFETY: null while performance_schema is off, or a static table of this one function.
    let offered = unsafe {
        let hook = lookup::<&Option<&unsafe extern "C" fn(c_int) -> *const Service>>(c"PSI_hook");
        hook.and_then(|hook| *hook).map(|of_version| of_version(1))
    };
    offered
        .is_none_or(|it| std::ptr::eq(it, service))
        .then_some(())?;
    without_instrument(|| {
        current().is_null().then_some(())?;
        let Some(threads) = LoginThreads::register() else {
            return Some(());
        };
        let (report, reports) = channel();
        let (finish, finished) = channel::<()>();
        let body = move || {
            _ = report.send(current() as usize);
            _ = finished.recv();
            // SAFETY: the thread has served no session.
            unsafe { threads.end() };
        };
        let trial = NewThread {
            name: c"sluice-trial",
            stack_size: TRIAL_STACK,
            body: Box::new(body),
        };
        threads.start(trial).ok()?;
        let instrument = reports.recv_timeout(TRIAL_PATIENCE).ok()? as Instrument;
        // SAFETY: its thread waits for us. It is null if performance_schema is full.
        let works = instrument.is_null()
            || unsafe { service.find_setter(instrument) }.is_some() && current().is_null();
        drop(finish);
        // The thread must be gone from performance_schema before we go on.
        _ = reports.recv();
        works.then_some(())
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::cell::Cell;
    use std::ptr::dangling_mut;

    use super::*;

    thread_local!(static CURRENT: Cell<Instrument> = const { Cell::new(null_mut()) });

    extern "C" fn get() -> Instrument {
        CURRENT.get()
    }
    extern "C" fn set(instrument: Instrument, _: usize) {
        CURRENT.set(instrument);
    }
    extern "C" fn ignore(_: Instrument, _: usize) {}
    extern "C" fn delete(_: Instrument, _: usize) {
        unreachable!("the search went past the setter");
    }
    extern "C" fn register(_: *const std::ffi::c_char, _: &*mut crate::host::net::Stage, _: c_int) {
    }

    #[test]
    fn the_setter_is_found_only_if_it_is_among_the_known_slots() {
        let has_setter = |setters| {
            let service = Service {
                _0: [0; _],
                register_stages: register,
                _6: [0; _],
                current: get,
                _30: [0; _],
                setters,
            };
            // SAFETY: these functions follow no pointer.
            unsafe { service.find_setter(dangling_mut()) }.is_some()
        };
        assert!(has_setter([ignore, ignore, set, delete]));
        assert!(has_setter([ignore, ignore, ignore, set]));
        assert!(get().is_null());
        assert!(!has_setter([ignore; 4]));
    }
}
