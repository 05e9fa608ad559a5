//! The server's object for a socket. It reads and writes through pointers that it keeps in that
//! object, which we find by their values.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::allocation::{Allocator, AllocatorNames};
use super::tls::{self, Tls};
use super::{Stuck, refusal};
use crate::host::symbols::{address, lookup};
use crate::host::{Thd, only};

pub type Vio = *mut c_void;
/// These two return the bytes moved, or -1.
pub type Read = unsafe extern "C" fn(Vio, *mut u8, usize) -> isize;
pub type Write = unsafe extern "C" fn(Vio, *const u8, usize) -> isize;
pub type Close = unsafe extern "C" fn(Vio) -> c_int;
pub type IsConnected = unsafe extern "C" fn(Vio) -> bool;

/// The word that points to the socket's instrument in performance_schema.
const INSTRUMENT: usize = 1;

/// What differs between the families.
pub struct Dialect {
    pub errno: &'static CStr,
    pub is_connected: &'static CStr,
    pub tls_has_data: &'static CStr,
    pub plain: Names,
    pub tls: Names,
    /// The offset of the flag in the socket's instrument.
    pub is_instrument_enabled: usize,
    pub allocator: AllocatorNames,
    /// Asks a THD whether its transaction has changed a table that cannot roll back.
    pub has_irrevocable_changes: &'static CStr,
    /// Where the session's "password expired" is. The THD must be the caller's.
    pub expiry_flag: unsafe fn(Thd) -> Option<*mut bool>,
    /// Adds to a statement's time in the slow log. The calling thread must be running it.
    pub backdate: unsafe fn(Thd, Duration),
    /// The text of the statement that the calling thread is running, until that ends.
    pub statement_text: unsafe fn(Thd) -> &'static [u8],
    pub statement_timeout: refusal::Error,
}

pub struct Names {
    pub read: &'static CStr,
    pub write: &'static CStr,
    /// If the server can close the socket without a word to us.
    pub close: Option<&'static CStr>,
}

#[derive(Clone, Copy)]
pub struct Functions {
    pub read: Read,
    pub write: Write,
    pub is_connected: IsConnected,
    pub close: Option<Close>,
}

impl Functions {
    fn resolve(dialect: &Dialect, names: &Names) -> Option<Self> {
        // SAFETY: both families declare them so.
        unsafe {
            let close = match names.close {
                Some(name) => Some(lookup(name)?),
                None => None,
            };
            Some(Self {
                read: lookup(names.read)?,
                write: lookup(names.write)?,
                is_connected: lookup(dialect.is_connected)?,
                close,
            })
        }
    }
}

/// The words of a `Vio` that point to its functions. `write` follows `read`.
#[derive(Clone, Copy)]
struct Places {
    read: usize,
    is_connected: usize,
    close: Option<usize>,
}

/// The server's own functions for sockets.
pub struct Originals {
    dialect: &'static Dialect,
    allocator: Allocator,
    /// Every kind of socket has this one, just before its `read` and `write`.
    errno: usize,
    plain: Functions,
    tls: Option<Functions>,
    /// The word that points to OpenSSL's object.
    ssl: Option<usize>,
    /// From the first `Vio` that holds each pointer once. MySQL leaves parts of one unwritten, and
    /// those can hold the pointers of one that it has freed.
    places: OnceLock<Places>,
}

impl Originals {
    pub fn resolve(dialect: &'static Dialect) -> Option<Self> {
        Some(Self {
            dialect,
            allocator: Allocator::check(&dialect.allocator)?,
            errno: address(dialect.errno)?.addr().get(),
            plain: Functions::resolve(dialect, &dialect.plain)?,
            tls: Functions::resolve(dialect, &dialect.tls),
            ssl: tls::find_in_vio(dialect.tls_has_data),
            places: OnceLock::new(),
        })
    }

    /// # Safety
    /// `vio` must be that of an open session of the caller's.
    pub unsafe fn replace(&self, vio: Vio, old: usize, new: usize) {
        // SAFETY: the server makes every `Vio` with `my_malloc`, and these words are inside it.
        let words = unsafe { (0..self.allocator.words_in(vio)).map(|index| word(vio, index)) };
        for word in words.filter(|word| word.load(Relaxed) == old) {
            word.store(new, Relaxed);
        }
    }

    pub fn of_kind(&self, is_tls: bool) -> Option<Functions> {
        if is_tls { self.tls } else { Some(self.plain) }
    }
}

/// A session's socket, and the words in it that point to its functions.
pub struct Socket {
    pub vio: Vio,
    pub original: Functions,
    pub dialect: &'static Dialect,
    places: Places,
    pub is_tls: bool,
    /// Also `None` under a TLS library that we cannot call.
    tls: Option<Tls>,
}

// SAFETY: it is used only by the owner of its session.
unsafe impl Send for Socket {}
// SAFETY: as above.
unsafe impl Sync for Socket {}

impl Socket {
    /// # Safety
    /// `vio` must be that of a logged-in session of the caller's, and outlive every use of the result.
    pub unsafe fn of(vio: Vio, originals: &Originals) -> Option<Self> {
        // SAFETY: the server makes every `Vio` with `my_malloc`.
        let words = unsafe { originals.allocator.words_in(vio) };
        // SAFETY: inside the block.
        let is = |index, value| index < words && unsafe { word(vio, index) }.load(Relaxed) == value;
        let kind_at = |read| {
            let is_tls = !is(read, originals.plain.read as usize);
            Some((is_tls, originals.of_kind(is_tls)?))
        };
        let find = |value| only((0..words).filter(|&index| is(index, value)));
        let places = originals.places.get().copied().or_else(|| {
            let read = 1 + find(originals.errno)?;
            let (_, original) = kind_at(read)?;
            let close = match original.close {
                Some(close) => Some(find(close as usize)?),
                None => None,
            };
            Some(Places {
                read,
                is_connected: find(original.is_connected as usize)?,
                close,
            })
        })?;
        let (is_tls, original) = kind_at(places.read)?;
        let is_as_made = is(places.read, original.read as usize)
            && is(places.read + 1, original.write as usize)
            && is(places.is_connected, original.is_connected as usize)
            && (places.close.zip(original.close)).is_none_or(|(at, it)| is(at, it as usize));
        if !is_as_made {
            return None;
        }
        originals.places.get_or_init(|| places);
        let ssl = originals.ssl.filter(|&index| is_tls && index < words);
        // SAFETY: the `Vio` owns the object that it points to.
        let tls = ssl.and_then(|index| unsafe { Tls::of(*vio.cast::<*mut c_void>().add(index)) });
        Some(Self {
            vio,
            original,
            dialect: originals.dialect,
            places,
            is_tls,
            tls,
        })
    }

    /// All but `close`.
    pub fn point_to(&self, functions: Functions) {
        self.set(self.places.read, functions.read as usize);
        self.set(self.places.read + 1, functions.write as usize);
        self.set(self.places.is_connected, functions.is_connected as usize);
    }

    pub fn point_close_to(&self, functions: Functions) {
        if let Some((index, close)) = self.places.close.zip(functions.close) {
            self.set(index, close as usize);
        }
    }

    fn set(&self, index: usize, value: usize) {
        // SAFETY: a word that `of` has found. Other threads only read it.
        unsafe { word(self.vio, index) }.store(value, Relaxed);
    }

    /// Never waits. No bytes means that the client has hung up.
    pub fn receive<'a>(
        &self,
        descriptor: RawFd,
        space: &'a mut [MaybeUninit<u8>],
    ) -> Result<&'a [u8], Stuck> {
        let socket = self.if_usable(descriptor).ok_or(Stuck::ForNow)?;
        match &self.tls {
            Some(tls) => tls.receive(socket, space),
            None => {
                let ((bytes, _), _) =
                    recv(socket, space, RecvFlags::DONTWAIT).or(Err(Stuck::ForNow))?;
                Ok(bytes)
            }
        }
    }

    /// As `receive`, but leaves the bytes for the server. It cannot see through TLS.
    pub fn peek<'a>(
        &self,
        descriptor: RawFd,
        space: &'a mut [MaybeUninit<u8>],
    ) -> Result<&'a [u8], Stuck> {
        let socket = self
            .if_usable(descriptor)
            .filter(|_| !self.is_tls)
            .ok_or(Stuck::ForNow)?;
        let peeked = recv(socket, space, RecvFlags::DONTWAIT | RecvFlags::PEEK);
        Ok(peeked.or(Err(Stuck::ForNow))?.0.0)
    }

    /// Never waits. After an error the bytes must not move until they are sent.
    pub fn send(&self, descriptor: RawFd, bytes: &[u8]) -> Result<usize, Stuck> {
        let socket = self.if_usable(descriptor).ok_or(Stuck::ForNow)?;
        match &self.tls {
            Some(tls) => tls.send(socket, bytes),
            None => send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                .or(Err(Stuck::ForNow)),
        }
    }

    /// `None` if the socket is not for us to read and write.
    fn if_usable(&self, descriptor: RawFd) -> Option<BorrowedFd<'_>> {
        // SAFETY: the object starts with its descriptor, which is open while it is there.
        unsafe {
            let is_ours = AtomicI32::from_ptr(self.vio.cast()).load(Relaxed) == descriptor;
            (is_ours && self.is_tls == self.tls.is_some())
                .then(|| BorrowedFd::borrow_raw(descriptor))
        }
    }

    /// Whether performance_schema counts this socket's reads and writes, and so would miss ours.
    pub fn is_instrumented(&self) -> bool {
        // SAFETY: the instrument is null or lasts as long as the socket is open.
        unsafe {
            let instrument = word(self.vio, INSTRUMENT).load(Relaxed);
            let flag = (instrument + self.dialect.is_instrument_enabled) as *mut u8;
            instrument != 0 && AtomicU8::from_ptr(flag).load(Relaxed) != 0
        }
    }
}

/// # Safety
/// The word must lie inside the object.
unsafe fn word<'a>(vio: Vio, index: usize) -> &'a AtomicUsize {
    // SAFETY: the caller's promise.
    unsafe { AtomicUsize::from_ptr(vio.cast::<usize>().add(index)) }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const NAMES: Names = Names {
        read: c"read",
        write: c"write",
        close: Some(c"close"),
    };
    /// Any functions will do, since none is called.
    static DIALECT: Dialect = Dialect {
        errno: c"getpid",
        is_connected: c"isatty",
        tls_has_data: c"",
        plain: NAMES,
        tls: NAMES,
        is_instrument_enabled: 0,
        allocator: AllocatorNames {
            allocate: c"",
            free: c"",
            size_is_back: 1,
        },
        has_irrevocable_changes: c"",
        expiry_flag: |_| None,
        backdate: |_, _| {},
        statement_text: |_| &[],
        statement_timeout: (0, c""),
    };

    /// With the pointers that a `Vio` holds.
    fn originals() -> (Originals, [usize; 5]) {
        let plain = Functions::resolve(&DIALECT, &NAMES).unwrap();
        let originals = Originals {
            dialect: &DIALECT,
            allocator: Allocator::with_size_back(1),
            errno: address(DIALECT.errno).unwrap().addr().get(),
            plain,
            tls: None,
            ssl: None,
            places: OnceLock::new(),
        };
        let pointers = [
            originals.errno,
            plain.read as usize,
            plain.write as usize,
            plain.close.unwrap() as usize,
            plain.is_connected as usize,
        ];
        (originals, pointers)
    }

    /// Where `read` is found in a block of so many words.
    fn read_in(contents: &[usize], words: usize, originals: &Originals) -> Option<usize> {
        let mut heap = [&[words * size_of::<usize>()], contents].concat();
        // SAFETY: a block after its header.
        let socket = unsafe { Socket::of(heap.as_mut_ptr().add(1).cast(), originals) };
        socket.map(|it| it.places.read)
    }

    #[test]
    fn a_pointer_beyond_the_allocation_is_not_found() {
        let (originals, pointers) = originals();
        // Both before and after the places are known.
        for words in (0..=pointers.len()).chain(0..pointers.len()) {
            let read = read_in(&pointers, words, &originals);
            assert_eq!(read.is_some(), words == pointers.len(), "{words}");
        }
    }

    #[test]
    fn what_an_earlier_socket_left_behind_is_not_taken_for_the_pointers() {
        let (originals, pointers) = originals();
        let (clean, reused) = ([[0; 5], pointers].concat(), [pointers; 2].concat());
        let found = [&reused, &clean, &reused].map(|it| read_in(it, it.len(), &originals));
        assert_eq!(found, [None, Some(6), Some(6)]);
    }
}
