//! Login threads that performance_schema knows.
//!
//! A session's `PARENT_THREAD_ID` is copied from the instrument of the thread that logs it in, and
//! only a thread that performance_schema starts has a parent.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::host::symbols::lookup;
use crate::host::threads::NewThread;
use crate::host::{NAME, leak};

/// The start of the public `PSI_v1`.
#[repr(C)]
struct Service {
    _0: [usize; 3],
    register: unsafe extern "C" fn(category: *const c_char, *mut ClassInfo, count: c_int),
    _4: [usize; 20],
    spawn: unsafe extern "C" fn(
        class: c_uint,
        *mut libc::pthread_t,
        *const libc::pthread_attr_t,
        unsafe extern "C" fn(*mut c_void) -> *mut c_void,
        *mut c_void,
    ) -> c_int,
}

#[repr(C)]
struct ClassInfo {
    class: *mut c_uint,
    name: *const c_char,
    flags: c_int,
}

#[derive(Clone, Copy)]
pub struct LoginThreads {
    service: &'static Service,
    class: c_uint,
    end_thread: unsafe extern "C" fn(),
}

impl LoginThreads {
    /// `None` if performance_schema is off, or has no room for another class of thread.
    pub fn register() -> Option<Self> {
        // SAFETY: the first symbol points at a static table, whose `register` does nothing if
        // performance_schema is off. Otherwise it stores the class, and copies the names.
        unsafe {
            let service = lookup::<&AtomicPtr<Service>>(c"PSI_server")?;
            let service = service.load(Relaxed).as_ref()?;
            let end_thread = lookup(c"my_thread_end")?;
            let mut class = 0;
            let mut info = ClassInfo {
                class: &raw mut class,
                name: c"login".as_ptr(),
                flags: 0,
            };
            (service.register)(NAME.as_ptr(), &mut info, 1);
            (class != 0).then_some(Self {
                service,
                class,
                end_thread,
            })
        }
    }

    pub fn start(&self, thread: NewThread) -> io::Result<()> {
        let (stack_size, thread) = (thread.stack_size, leak(thread));
        let (mut attributes, mut id) = (MaybeUninit::uninit(), 0);
        let attributes = attributes.as_mut_ptr();
        // SAFETY: these attributes are valid, so setting them cannot fail. The new thread takes
        // `thread`, and we take it back if there is none.
        unsafe {
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
            libc::pthread_attr_setstacksize(attributes, stack_size);
            let error = (self.service.spawn)(self.class, &mut id, attributes, run, thread.cast());
            libc::pthread_attr_destroy(attributes);
            if error != 0 {
                drop(Box::from_raw(thread));
                return Err(io::Error::from_raw_os_error(error));
            }
        }
        Ok(())
    }

    /// Deletes the calling thread's instrument.
    ///
    /// # Safety
    /// No session may be attached to the calling thread.
    pub unsafe fn end(&self) {
        // SAFETY: the caller's promise. It copes with a thread that has no other server state.
        unsafe { (self.end_thread)() };
    }
}

unsafe extern "C" fn run(thread: *mut c_void) -> *mut c_void {
    // SAFETY: `start` gave it to this thread alone.
    let thread = unsafe { Box::from_raw(thread.cast::<NewThread>()) };
    // SAFETY: a C string that is short enough.
    unsafe { libc::pthread_setname_np(libc::pthread_self(), thread.name.as_ptr()) };
    (thread.body)();
    null_mut()
}
