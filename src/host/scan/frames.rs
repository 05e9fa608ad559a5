//! Which of the server's functions the calling thread is in. A loadable function is told nothing
//! about what has called it, and the fields that would say so move from build to build.

use std::ffi::{CStr, c_int, c_void};

use crate::host::symbols::address;

const GO_ON: c_int = 0;

type Frame = *mut c_void;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(Frame, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetRegionStart(frame: Frame) -> usize;
}

/// Functions any one of which shows the same thing. There are several where a build may inline one.
pub struct Landmark(Vec<usize>);

impl Landmark {
    /// Leaves out what this server lacks.
    pub fn any_of(names: &[&CStr]) -> Self {
        let found = names.iter().filter_map(|name| address(name));
        Self(found.map(|function| function.addr().get()).collect())
    }
}

/// The start of each function on the stack.
pub struct Frames(Vec<usize>);

impl Frames {
    pub fn of_this_thread() -> Self {
        unsafe extern "C" fn visit(frame: Frame, starts: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes its own frame, and the list from below.
            unsafe { (*starts.cast::<Vec<usize>>()).push(_Unwind_GetRegionStart(frame)) };
            GO_ON
        }
        let mut starts = Vec::<usize>::new();
        // SAFETY: it only reads the stack, and has finished with the list when it returns.
        unsafe { _Unwind_Backtrace(visit, (&raw mut starts).cast()) };
        Self(starts)
    }

    pub fn pass(&self, landmark: &Landmark) -> bool {
        self.0.iter().any(|start| landmark.0.contains(start))
    }
}
