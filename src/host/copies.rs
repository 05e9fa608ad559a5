//! Finds the other copies of this library in the server, and loads a new file that has taken the
//! place of one.
//!
//! No copy is ever unloaded, and the loader goes by a path's text before it looks at the file. So
//! INSTALL always opens the first copy of that name, whose declarations we point to the new one.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{
    AtomicPtr,
    Ordering::{Acquire, Release},
};

use rustix::time::{ClockId, clock_gettime};

use super::handover::{self, Handover};
use super::leak;
use super::symbols::object_at;

/// As of our last INSTALL. The lists are leaked, so that the server's callbacks need no lock.
static OTHERS: AtomicPtr<Vec<&'static Handover>> = AtomicPtr::new(null_mut());

/// What lies at a path from which the server has loaded Sluice.
pub enum Finding {
    /// INSTALL would have run this copy, and now runs that release.
    Replaced(String),
    /// Why INSTALL cannot run the file.
    Unusable(String),
}

/// A reference to a library, counted by the loader.
struct Library(NonNull<c_void>);

impl Library {
    fn open(path: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the operator has put the file there for the server to load.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | flags) }).map(Self)
    }

    fn symbol(&self, name: &CStr) -> *mut c_void {
        // SAFETY: the handle is open.
        unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) }
    }

    fn handover(&self) -> Option<&'static Handover> {
        // SAFETY: only Sluice has this symbol, and it is never unloaded.
        let get: Option<extern "C" fn() -> &'static Handover> =
            unsafe { std::mem::transmute(self.symbol(c"sluice_handover")) };
        get.map(|get| get())
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// In the order in which they were loaded.
fn loaded() -> impl Iterator<Item = (PathBuf, Library)> {
    unsafe extern "C" fn note(
        object: *mut libc::dl_phdr_info,
        _: usize,
        all: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader's record, and the list below.
        unsafe { (*all.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    let libraries = names.into_iter().filter(|name| !name.is_empty());
    libraries.filter_map(|name| {
        let path = Path::new(OsStr::from_bytes(name.as_bytes()));
        Some((
            path.components().collect(),
            Library::open(&name, libc::RTLD_NOLOAD)?,
        ))
    })
}

/// For each INSTALL.
pub fn find_others() -> &'static [&'static Handover] {
    let copies = loaded().filter_map(|(_, library)| library.handover());
    let found: Vec<_> = copies.filter(|&copy| !handover::is_ours(copy)).collect();
    // Copies only ever come.
    if found.len() > others().len() {
        OTHERS.store(leak(found), Release);
    }
    others()
}

pub fn others() -> &'static [&'static Handover] {
    // SAFETY: null, or a list that is never freed or changed.
    unsafe { OTHERS.load(Acquire).as_ref() }.map_or(&[], Vec::as_slice)
}

/// Whether this address lies in another copy that can hand over.
pub fn is_in_another(address: usize) -> bool {
    let is_in =
        |copy: &&Handover| object_at(std::ptr::from_ref(*copy).addr()) == object_at(address);
    others().iter().any(is_in)
}

/// Refuses to follow a release that cannot hand over. `scheduler` is the server's present one.
pub fn check_predecessor(scheduler: usize) -> Result<(), String> {
    let is_too_old = |(_, library): &(PathBuf, Library)| {
        let function = library.symbol(c"parallel_count_init");
        !function.is_null()
            && library.handover().is_none()
            && object_at(function.addr()) == object_at(scheduler)
    };
    loaded().find(is_too_old).map_or(Ok(()), |(path, _)| {
        Err(format!(
            "the Sluice release from {} cannot hand over to another; a restart of the server is needed",
            path.display()
        ))
    })
}

/// Has the next INSTALL under each name run the file that now has that name. Returns what the
/// operator must know about a name that led to this copy.
pub fn follow_files() -> Option<Finding> {
    let (mut seen, mut finding) = (Vec::new(), None);
    for (path, library) in loaded() {
        let Some(first) = library.handover().filter(|_| !seen.contains(&path)) else {
            continue;
        };
        // SAFETY: the caller is an INSTALL or an UNINSTALL.
        let redirect = |to| unsafe { (first.redirect)(to) };
        let outcome = load_anew(&path).and_then(|new| match new.map(|new| (new, redirect(new))) {
            Some((_, before)) if before.is_null() => Err("it refuses this server".into()),
            change => Ok(change),
        });
        match outcome {
            Ok(Some((new, before))) if handover::is_ours(before) && !handover::is_ours(new) => {
                // SAFETY: a static C string.
                let release = unsafe { CStr::from_ptr((new.release)()) };
                finding = Some(Finding::Replaced(release.to_string_lossy().into()));
            }
            Err(reason) if handover::is_ours(redirect(std::ptr::null())) => {
                let reason = format!("{} has been replaced, but {reason}", path.display());
                finding = finding.or(Some(Finding::Unusable(reason)));
            }
            _ => {}
        }
        seen.push(path);
    }
    finding
}

/// `None` if there is no such file.
fn load_anew(path: &Path) -> Result<Option<&'static Handover>, String> {
    match File::open(path).and_then(|file| is_whole(&file)) {
        Ok(true) => {}
        Ok(false) => return Err("it is not a whole library".into()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("it cannot be read ({error})")),
    }
    let Some(library) = Library::open(&respelled(path), 0) else {
        // SAFETY: the loader has just left its message for this thread.
        let error = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
        let cause = error
            .rsplit_once(".so: ")
            .map_or(&*error, |(_, cause)| cause);
        return Err(format!("it cannot be loaded ({cause})"));
    };
    let lacks = "that release cannot take over in a running server, so a restart is needed";
    library.handover().map(Some).ok_or(lacks.into())
}

/// The loader would crash on a file that is still being copied. Its last part is the section table.
fn is_whole(file: &File) -> std::io::Result<bool> {
    let (mut header, length) = ([0; size_of::<libc::Elf64_Ehdr>()], file.metadata()?.len());
    if length < header.len() as u64 {
        return Ok(false);
    }
    file.read_exact_at(&mut header, 0)?;
    // SAFETY: any bytes are a valid header.
    let header: libc::Elf64_Ehdr = unsafe { std::mem::transmute(header) };
    let table = u64::from(header.e_shnum) * u64::from(header.e_shentsize);
    Ok(header.e_shoff.saturating_add(table) <= length)
}

/// A spelling that no copy has used before: the time, in "./" and "/".
fn respelled(path: &Path) -> CString {
    let now = clock_gettime(ClockId::Monotonic);
    let microseconds = now.tv_sec * 1_000_000 + now.tv_nsec / 1000;
    let mut spelling = path.parent().unwrap_or(path).as_os_str().to_owned();
    spelling.push("/");
    for bit in 0..48 {
        spelling.push(if microseconds >> bit & 1 == 1 {
            "./"
        } else {
            "/"
        });
    }
    spelling.push(path.file_name().unwrap_or_default());
    CString::new(spelling.into_vec()).unwrap_or_default()
}
