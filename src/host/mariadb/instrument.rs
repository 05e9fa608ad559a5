//! The calling thread's instrument in performance_schema.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use crate::host::net::RegisterStages;
use crate::host::symbols::lookup;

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
    // SAFETY: the caller's promise, and the search stops at the setter.
    *SETTER.get_or_init(|| unsafe {
        let setter = service.setters.into_iter().find(|set| {
            set(instrument, 0);
            current() == instrument
        });
        setter.inspect(|set| set(null_mut(), 0))
    })
}
