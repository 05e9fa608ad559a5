//! The places inside a THD that have no accessor, found on the first THD that we create.
//!
//! That is too late to refuse the server, so the pool runs without any that it cannot find, and
//! logs what is lost.

use std::ffi::{c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::api::{Api, Text};
use super::idle::IdleWait;
use super::memory::MemoryCounter;
use crate::host::log::{self, Level};
use crate::host::net::{NET_READING, NET_SEQUENCE, NET_UNREAD};
use crate::host::symbols::lookup;
use crate::host::wire::Vio;
use crate::host::{Thd, only, text_at};

const COM_CONNECT: c_uint = 11;
/// Binlog dump, the same by GTID, clone, and Group Replication's stream.
const RESIDENT_COMMANDS: [c_uint; 4] = [18, 30, 32, 33];

/// 40 bytes on x86-64, and 48 on arm64.
const MUTEX: usize = size_of::<libc::pthread_mutex_t>();
/// Offsets in an `MDL_context`: its lists of locks, its THD, and a seed that starts as all ones.
/// One mutex comes before the lists, and another before the seed.
const MDL_LISTS: [usize; 3] = [MUTEX + 0x48, MUTEX + 0x58, MUTEX + 0x68];
const MDL_OWNER: usize = MUTEX + 0x98;
const MDL_SEED: usize = 2 * MUTEX + 0x108;
/// More than any series has; an unknown one matches no lock.
const MDL_NAMESPACES: i32 = 20;

const NET_IS_COMPRESSED: usize = 0x82;

type SetSchema = unsafe extern "C" fn(Thd, &Text) -> bool;
type StatusOf = unsafe extern "C" fn(Thd, is_aggregated: *mut bool) -> *const c_void;

pub struct Layout {
    net: Option<usize>,
    command: Option<usize>,
    mdl_context: Option<usize>,
    status: Option<usize>,
    schema: Option<usize>,
    pub idle_wait: Option<IdleWait>,
    pub memory: Option<MemoryCounter>,
}

impl Layout {
    /// # Safety
    /// `thd` must be new, have its header hooks and be unknown to any other thread, and no
    /// instrument be current.
    pub unsafe fn calibrate(api: &Api, thd: Thd) -> Self {
        // SAFETY: a THD is one block from malloc.
        let size = unsafe { libc::malloc_usable_size(thd) };
        // SAFETY: every offset below is aligned and at least a word short of `size`.
        let half_word =
            |offset: usize| unsafe { thd.byte_add(offset).cast::<u32>().read_volatile() };
        // SAFETY: as above.
        let word = |offset: usize| unsafe { thd.byte_add(offset).cast::<Thd>().read_volatile() };

        let mut followers: Vec<usize> = (0..size - 8).step_by(4).collect();
        for command in [RESIDENT_COMMANDS[0], RESIDENT_COMMANDS[1], COM_CONNECT] {
            // SAFETY: the THD is ours alone, and ends up with the command that a new one has.
            unsafe { (api.set_command)(thd, command) };
            followers.retain(|&offset| half_word(offset) == command);
        }
        let command = only(followers);
        let mut nets: Vec<usize> = (0..size - NET_READING - 8).step_by(8).collect();
        for reading in [2, 1, 0] {
            // SAFETY: as for the command.
            unsafe { (api.set_reading)(thd, reading) };
            nets.retain(|&net| half_word(net + NET_READING) & 0xff == reading);
        }
        let net = only(nets);
        // SAFETY: the type is that of the mangled name.
        let set_schema = unsafe { lookup::<SetSchema>(c"_ZN3THD6set_dbERK17MYSQL_LEX_CSTRING") };
        let schema = set_schema.and_then(|set_schema| {
            let mut names: Vec<usize> = (0..size - 16).step_by(8).collect();
            for (start, length) in [(b"schema".as_ptr(), 6), (b"name".as_ptr(), 4), (null(), 0)] {
                // SAFETY: it copies the name, and the THD ends up without one, as a new one is.
                unsafe { set_schema(thd, &Text { start, length }) };
                names.retain(|&name| {
                    word(name + 8).addr() == length && word(name).is_null() == start.is_null()
                });
            }
            only(names)
        });
        // Unused parts of the THD hold whatever the heap did, so no one sign is enough.
        let mdl_context = (0..size.saturating_sub(MDL_SEED + 8))
            .step_by(8)
            .find(|&context| {
                word(context + MDL_OWNER) == thd
                    && half_word(context + MDL_SEED) == u32::MAX
                    && MDL_LISTS.iter().all(|list| word(context + list).is_null())
            });

        // SAFETY: the caller's promise.
        let idle_wait = net.and_then(|net| unsafe { IdleWait::find(thd, size, net) });
        // SAFETY: as above.
        let memory = unsafe { MemoryCounter::find(thd, size) };
        // SAFETY: the type is that of the mangled name, and the function only reads the THD.
        let status = unsafe {
            lookup::<StatusOf>(c"_Z18get_thd_status_varP3THDPb").map(|it| it(thd, &mut false))
        };
        let status = status.map(|block| block.addr().wrapping_sub(thd.addr()));

        for (is_found, loss) in [
            (
                net.is_some(),
                "requests are not read ahead, and a second command inside one compressed packet waits for a further packet",
            ),
            (
                command.is_some(),
                "binlog dumps count against thread_pool_max_threads",
            ),
            (
                mdl_context.is_some(),
                "sessions that hold a lock outside a transaction do not go first",
            ),
            (schema.is_some(), "a statement has one shape in all schemas"),
            (
                idle_wait.is_some(),
                "performance_schema records no idle wait between commands",
            ),
            (
                memory.is_some(),
                "an idle session's last peak counts against global_connection_memory_limit",
            ),
        ] {
            if !is_found {
                log::write(
                    Level::Warning,
                    &format!("this build's THD is not laid out as expected, so {loss}"),
                );
            }
        }
        Self {
            net,
            command,
            mdl_context,
            status: status.filter(|&offset| offset < size),
            schema,
            idle_wait,
            memory,
        }
    }

    /// The session's block of status counters.
    pub fn status(&self, thd: Thd) -> Option<*const c_void> {
        Some(thd.wrapping_byte_add(self.status?))
    }

    /// A client takes an error that no command asked for only as packet 0.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread, and between two commands.
    pub unsafe fn restart_sequence(&self, thd: Thd) {
        if let Some(net) = self.net {
            // SAFETY: a field that only the session's own thread uses, set as `do_command` does.
            unsafe { thd.byte_add(net + NET_SEQUENCE).cast::<u32>().write(0) };
        }
    }

    /// # Safety
    /// The THD must be attached to the calling thread.
    pub unsafe fn has_unpacked_input(&self, thd: Thd) -> bool {
        // SAFETY: an aligned field that only the session's own thread changes.
        self.net
            .is_some_and(|net| unsafe { *thd.byte_add(net + NET_UNREAD).cast::<usize>() } != 0)
    }

    /// # Safety
    /// The THD must be the caller's.
    pub unsafe fn is_compressed(&self, thd: Thd) -> bool {
        // SAFETY: a field that only the login sets.
        (self.net)
            .is_some_and(|net| unsafe { *thd.byte_add(net + NET_IS_COMPRESSED).cast::<u8>() } != 0)
    }

    /// Null if it is not known.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread.
    pub unsafe fn vio(&self, thd: Thd) -> Vio {
        // SAFETY: the first field of the `NET`, which only the session's own thread changes.
        self.net
            .map_or(null_mut(), |net| unsafe { *thd.byte_add(net).cast() })
    }

    /// # Safety
    /// The THD must be alive. Any thread may ask.
    pub unsafe fn is_resident(&self, thd: Thd) -> bool {
        self.command.is_some_and(|offset| {
            // SAFETY: an aligned field of the THD, which the server itself reads from other threads.
            let command = unsafe { AtomicU32::from_ptr(thd.byte_add(offset).cast()) };
            RESIDENT_COMMANDS.contains(&command.load(Relaxed))
        })
    }

    /// Empty if there is none, or its place is not known.
    ///
    /// # Safety
    /// The THD must be the caller's, and run nothing during `'a`.
    pub unsafe fn schema<'a>(&self, thd: Thd) -> &'a [u8] {
        // SAFETY: a field that only the session itself changes.
        self.schema
            .map_or(&[], |offset| unsafe { text_at(thd.byte_add(offset)) })
    }

    /// Between statements these are from LOCK TABLES, GET_LOCK, the global read lock and the like.
    ///
    /// # Safety
    /// The THD must be attached to the calling thread.
    pub unsafe fn has_metadata_locks(&self, api: &Api, thd: Thd) -> bool {
        self.mdl_context.is_some_and(|offset| {
            // SAFETY: only a session's own thread changes the lists that this walks.
            (0..MDL_NAMESPACES)
                .any(|namespace| unsafe { (api.has_locks)(thd.byte_add(offset), namespace) })
        })
    }
}
