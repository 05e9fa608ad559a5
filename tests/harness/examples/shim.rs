//! Causes faults inside a test's own server. The server preloads it, and loads it again as the SQL
//! function `shim(order, number)`, so an order is in force when its statement returns.
//!
//! It uses no crate, so that `rustc` alone builds it.
#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of its C namesake"
)]

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicPtr, Ordering::SeqCst};

const EAGAIN: c_int = 11;
const EACCES: c_int = 13;
const CLOCK_REALTIME: c_int = 0;
const CLOCK_MONOTONIC: c_int = 1;
const CLOCK_REALTIME_COARSE: c_int = 5;
/// A deadline beyond this is by the wall clock; no machine has been up for 30 years.
const WALL_CLOCK_SECONDS: i64 = 1_000_000_000;

static THREADS_FAIL: AtomicBool = AtomicBool::new(false);
static CALLBACK_PANICS: AtomicBool = AtomicBool::new(false);
static WORKER_PANICS: AtomicBool = AtomicBool::new(false);
static READ_AHEAD_BLOCKS: AtomicBool = AtomicBool::new(false);
static READS_BLOCKED: AtomicI64 = AtomicI64::new(0);
static RUN_STATES_FAIL: AtomicBool = AtomicBool::new(false);
static RUN_STATES_DENIED: AtomicI64 = AtomicI64::new(0);
static SCAN_LOCK_DELAY: AtomicI32 = AtomicI32::new(0);
static CLOCK_SHIFT: AtomicI64 = AtomicI64::new(0);
static SAVED_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
static MARKED_SESSION: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static LITTER: OnceLock<[usize; 3]> = OnceLock::new();

type Pointer = *mut c_void;
/// A `timespec` or a `timeval`: seconds, and a fraction.
type Time = [i64; 2];

unsafe extern "C" {
    fn dlsym(handle: Pointer, name: *const c_char) -> Pointer;
    fn dladdr(address: Pointer, info: *mut [*const c_char; 4]) -> c_int;
    fn backtrace(frames: *mut Pointer, most: c_int) -> c_int;
    safe fn dup(descriptor: c_int) -> c_int;
    safe fn dup2(from: c_int, to: c_int) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    safe fn usleep(microseconds: c_int) -> c_int;
    safe fn gettid() -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

/// Calls the function of this name in a later library. Must be used in an `unsafe` block.
macro_rules! next {
    ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        static ADDRESS: OnceLock<usize> = OnceLock::new();
        let (rtld_next, name) = (usize::MAX as Pointer, concat!(stringify!($name), "\0"));
        let address = *ADDRESS.get_or_init(|| dlsym(rtld_next, name.as_ptr().cast()) as usize);
        std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*)
    }};
}

/// `F` must be the type of the server's function.
unsafe fn of_server<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = dlsym(null_mut(), name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

fn obey(order: &[u8], number: i64) -> Option<i64> {
    match order {
        b"fail threads" => THREADS_FAIL.store(number != 0, SeqCst),
        b"panic in a callback" => CALLBACK_PANICS.store(true, SeqCst),
        b"panic between requests" => WORKER_PANICS.store(true, SeqCst),
        b"block reading ahead" => READ_AHEAD_BLOCKS.store(number != 0, SeqCst),
        b"tell the blocked reads" => return Some(READS_BLOCKED.load(SeqCst)),
        b"deny run states" => RUN_STATES_FAIL.store(true, SeqCst),
        b"tell the denials" => return Some(RUN_STATES_DENIED.load(SeqCst)),
        b"delay the write locks of scans" => SCAN_LOCK_DELAY.store(number as i32, SeqCst),
        b"shift the clock" => CLOCK_SHIFT.store(number, SeqCst),
        b"litter the heap" => {
            // SAFETY: only their addresses are used.
            let [errno, read, write] = [
                c"_Z9vio_errnoP3Vio",
                c"_Z8vio_readP3VioPhm",
                c"_Z9vio_writeP3VioPKhm",
            ]
            .map(|name| unsafe { of_server(name) });
            LITTER.set([errno?, read?, write?]).ok()?;
        }
        // The plugin makes its epoll calls without the C library, so the kernel must fail them.
        b"break descriptor" => {
            SAVED_DESCRIPTOR.store(dup(number as c_int), SeqCst);
            return Some(dup2(File::open("/dev/null").ok()?.as_raw_fd(), number as c_int).into());
        }
        b"mend descriptor" => {
            return Some(dup2(SAVED_DESCRIPTOR.load(SeqCst), number as c_int).into());
        }
        b"tell the thread" => return Some(gettid().into()),
        // SAFETY: the location is this thread's own.
        b"leave errno" => unsafe { *__errno_location() = number as c_int },
        // SAFETY: MariaDB declares it so.
        b"mark this session" => unsafe {
            let current: unsafe extern "C" fn() -> Pointer = of_server(c"_current_thd")?;
            MARKED_SESSION.store(current(), SeqCst);
        },
        // SAFETY: as above, and the session is idle. Galera makes this call when it leaves a cluster.
        b"close the marked session" => unsafe {
            let close: unsafe extern "C" fn(Pointer, u32) =
                of_server(c"_Z16close_connectionP3THDj")?;
            close(MARKED_SESSION.load(SeqCst), 0);
        },
        // SAFETY: the public functions of OpenSSL 1.1 or 3; a null format or file means no text.
        b"leave a TLS error" => unsafe {
            const SSL_LIBRARY: c_int = 20;
            type PutError = unsafe extern "C" fn(c_int, c_int, c_int, Pointer, c_int);
            if let Some(put_error) = of_server::<PutError>(c"ERR_put_error") {
                put_error(SSL_LIBRARY, 0, 1, null_mut(), 0);
            } else {
                next!(ERR_new() -> ());
                next!(ERR_set_error(SSL_LIBRARY => c_int, 1 => c_int, null_mut() => Pointer) -> ());
            }
            return obey(b"tell the TLS error", 0);
        },
        // SAFETY: as above.
        b"tell the TLS error" => return Some(unsafe { next!(ERR_peek_error() -> c_ulong) } as i64),
        _ => return None,
    }
    Some(0)
}

/// The start of `UDF_ARGS`.
#[repr(C)]
pub struct Arguments {
    count: u32,
    _types: Pointer,
    values: *const *const u8,
    lengths: *const usize,
}

/// Returns true to refuse the call.
#[unsafe(no_mangle)]
pub extern "C" fn shim_init(_: Pointer, arguments: &Arguments, _: Pointer) -> bool {
    arguments.count != 2
}

/// Negative if it failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shim(_: Pointer, arguments: &Arguments, _: Pointer, _: Pointer) -> i64 {
    // SAFETY: the tests pass a string and an integer.
    unsafe {
        let order = std::slice::from_raw_parts(*arguments.values, *arguments.lengths);
        obey(order, *(*arguments.values.add(1)).cast()).unwrap_or(-1)
    }
}

/// Whether the code at `address` is in a file whose path ends so.
fn is_in(address: Pointer, file: &str) -> bool {
    let mut info = [std::ptr::null(); 4];
    // SAFETY: `info` is a `Dl_info`, which on success starts with the file's name.
    unsafe {
        dladdr(address, &mut info) != 0
            && CStr::from_ptr(info[0])
                .to_bytes()
                .ends_with(file.as_bytes())
    }
}

fn is_thread(prefix: &[u8]) -> bool {
    const PR_GET_NAME: c_int = 16;
    let mut name = [0u8; 16];
    // SAFETY: a thread's name fits the buffer.
    unsafe { prctl(PR_GET_NAME, &mut name) == 0 && name.starts_with(prefix) }
}

/// Whether the server has called the plugin. `None` unless the plugin has called us.
fn is_called_by_callback() -> Option<bool> {
    let mut frames = [null_mut(); 64];
    // SAFETY: the length is the buffer's.
    let depth = unsafe { backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let callers = frames[..depth as usize].iter();
    let mut callers = callers.skip_while(|&&frame| is_in(frame, "/shim.so"));
    callers.next().filter(|&&it| is_in(it, "/sluice.so"))?;
    Some(callers.any(|&frame| is_in(frame, "mysqld") || is_in(frame, "mariadbd")))
}

/// Has new blocks of about the size of MySQL's `Vio` hold what a freed one leaves behind.
#[unsafe(no_mangle)]
pub extern "C" fn malloc(size: usize) -> Pointer {
    // SAFETY: the caller's own argument; the words lie in the new block.
    unsafe {
        let block = next!(malloc(size => usize) -> Pointer);
        let is_wanted = !block.is_null() && (512..2048).contains(&size);
        if let Some(litter) = LITTER.get().filter(|_| is_wanted) {
            for word in 0..size / size_of::<usize>() {
                block
                    .cast::<usize>()
                    .add(word)
                    .write(litter[word % litter.len()]);
            }
        }
        block
    }
}

/// As an AppArmor profile would.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: the caller's own arguments, and this thread's `errno`.
    unsafe {
        if RUN_STATES_FAIL.load(SeqCst) && CStr::from_ptr(path).to_bytes().ends_with(b"/stat") {
            RUN_STATES_DENIED.fetch_add(is_thread(b"sluice-").into(), SeqCst);
            *__errno_location() = EACCES;
            return -1;
        }
        next!(open64(path => *const c_char, flags => c_int, mode => c_int) -> c_int)
    }
}

/// The plugin reads plain sockets without the C library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn SSL_read(ssl: Pointer, space: Pointer, length: c_int) -> c_int {
    if READ_AHEAD_BLOCKS.load(SeqCst) && is_called_by_callback() == Some(false) {
        READS_BLOCKED.fetch_add(1, SeqCst);
        while READ_AHEAD_BLOCKS.load(SeqCst) {
            usleep(50_000);
        }
    }
    // SAFETY: the caller's own arguments.
    unsafe { next!(SSL_read(ssl => Pointer, space => Pointer, length => c_int) -> c_int) }
}

/// Fails only for the plugin's threads: the server would abort over some of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    id: Pointer,
    options: Pointer,
    start: Pointer,
    data: Pointer,
) -> c_int {
    if THREADS_FAIL.load(SeqCst) && is_in(start, "/sluice.so") {
        return EAGAIN;
    }
    // SAFETY: the caller's own arguments.
    unsafe {
        next!(pthread_create(id => Pointer, options => Pointer, start => Pointer, data => Pointer) -> c_int)
    }
}

/// Widens the gaps between the server's steps in opening and closing an internal session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_rwlock_wrlock(lock: Pointer) -> c_int {
    let delay = SCAN_LOCK_DELAY.load(SeqCst);
    if delay > 0 && is_thread(b"sluice-scan") {
        // Uneven, so that one thread can overtake another.
        usleep(delay * (gettid() % 4));
    }
    // SAFETY: the caller's own argument.
    unsafe { next!(pthread_rwlock_wrlock(lock => Pointer) -> c_int) }
}

/// Rust panics if the monotonic clock fails, which makes a real panic in an unchanged plugin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut Time) -> c_int {
    let is_due = |order: &AtomicBool, in_callback| {
        order.load(SeqCst)
            && (in_callback || is_thread(b"sluice-worker"))
            && is_called_by_callback() == Some(in_callback)
            && order.swap(false, SeqCst)
    };
    if clock == CLOCK_MONOTONIC && (is_due(&CALLBACK_PANICS, true) || is_due(&WORKER_PANICS, false))
    {
        return -1;
    }
    // SAFETY: the caller's own arguments.
    unsafe {
        let result = next!(clock_gettime(clock => c_int, time => *mut Time) -> c_int);
        if result == 0 && [CLOCK_REALTIME, CLOCK_REALTIME_COARSE].contains(&clock) {
            (*time)[0] += CLOCK_SHIFT.load(SeqCst);
        }
        result
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gettimeofday(time: *mut Time, zone: Pointer) -> c_int {
    // SAFETY: the caller's own arguments.
    unsafe {
        let result = next!(gettimeofday(time => *mut Time, zone => Pointer) -> c_int);
        if let Some([seconds, _]) = time.as_mut() {
            *seconds += CLOCK_SHIFT.load(SeqCst);
        }
        result
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn time(copy: Option<&mut i64>) -> i64 {
    // SAFETY: the argument may be null.
    let seconds = unsafe { next!(time(null_mut() => Pointer) -> i64) } + CLOCK_SHIFT.load(SeqCst);
    copy.into_iter().for_each(|copy| *copy = seconds);
    seconds
}

/// The kernel's clock has not moved, so a deadline by ours is moved back to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_cond_timedwait(
    condition: Pointer,
    mutex: Pointer,
    deadline: &Time,
) -> c_int {
    let mut deadline = *deadline;
    if deadline[0] > WALL_CLOCK_SECONDS {
        deadline[0] = deadline[0].saturating_sub(CLOCK_SHIFT.load(SeqCst));
    }
    // SAFETY: the caller's own arguments.
    unsafe {
        next!(pthread_cond_timedwait(condition => Pointer, mutex => Pointer, &deadline => *const Time) -> c_int)
    }
}
