//! Tells from a session's `Com_` counters that its request has committed nothing.
//!
//! KILL shuts the socket before we hear of it, so a held reply can be lost. The text of a request
//! cannot say whether that is harmless: a SELECT may call a function that writes, and a procedure
//! may commit and begin again. But the server counts each statement that it runs, at any depth.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use super::packets::Ending;
use super::vio::Dialect;
use crate::host::symbols::lookup;
use crate::host::{Thd, servers_status};

const WORD: usize = size_of::<u64>();
const WRITES: [&CStr; 8] = [
    c"insert",
    c"insert_select",
    c"update",
    c"update_multi",
    c"delete",
    c"delete_multi",
    c"replace",
    c"replace_select",
];

/// Indexes of words in a session's block of status counters.
struct Counters {
    /// In runs, which are quicker to add up.
    all: Vec<Range<usize>>,
    select: usize,
    writes: Vec<usize>,
    has_irrevocable_changes: unsafe extern "C" fn(Thd) -> c_int,
}

impl Counters {
    fn find(dialect: &Dialect) -> Option<Self> {
        let indexes = |is_wanted: fn(&CStr) -> bool| {
            let wanted = servers_status::commands().filter(|(name, _)| is_wanted(name));
            let mut found: Vec<_> = wanted.map(|(_, it)| it.value.addr() / WORD).collect();
            found.sort_unstable();
            found.dedup();
            found
        };
        // A prepared statement also counts as what it is.
        let all = indexes(|name| !name.to_bytes().starts_with(b"stmt_"));
        let runs = all.chunk_by(|&left, &right| left + 1 == right);
        Some(Self {
            all: runs.map(|run| run[0]..run[0] + run.len()).collect(),
            select: indexes(|name| name == c"select").pop()?,
            writes: indexes(|name| WRITES.contains(&name)),
            // SAFETY: both families declare it so.
            has_irrevocable_changes: unsafe { lookup(dialect.has_irrevocable_changes) }?,
        })
    }
}

/// The statements that a session has run.
#[derive(Clone, Copy)]
pub struct Counts {
    all: u64,
    selects: u64,
    writes: u64,
}

/// One session's.
pub struct Tally {
    counters: &'static Counters,
    thd: Thd,
    status: *const u64,
}

// SAFETY: it is used only by the owner of its session.
unsafe impl Send for Tally {}
// SAFETY: as above.
unsafe impl Sync for Tally {}

impl Tally {
    /// # Safety
    /// `status` must be the THD's block of counters. The result is only for the session's owner,
    /// until the session closes.
    pub unsafe fn of(thd: Thd, status: *const c_void, dialect: &Dialect) -> Option<Self> {
        static COUNTERS: OnceLock<Option<Counters>> = OnceLock::new();
        Some(Self {
            counters: COUNTERS.get_or_init(|| Counters::find(dialect)).as_ref()?,
            thd,
            status: status.cast(),
        })
    }

    pub fn counts(&self) -> Counts {
        // SAFETY: the server lists that word as a counter of the block, and only the session counts.
        let count = |index: usize| unsafe { *self.status.add(index) };
        let add = |sum: u64, index| sum.wrapping_add(count(index));
        let Counters {
            all,
            select,
            writes,
            ..
        } = self.counters;
        Counts {
            all: all.iter().cloned().flatten().fold(0, add),
            selects: count(*select),
            writes: writes.iter().copied().fold(0, add),
        }
    }

    /// Whether all that ran since `before` is one SELECT, or one change that can still be rolled back.
    pub fn has_committed_nothing(&self, before: Counts, ending: Ending) -> bool {
        let now = self.counts();
        let ran_one = |count: fn(Counts) -> u64| count(now).wrapping_sub(count(before)) == 1;
        // SAFETY: it reads a flag of the session, which is open and ours.
        let is_revocable = || unsafe { (self.counters.has_irrevocable_changes)(self.thd) } == 0;
        ran_one(|it| it.all)
            && ((ran_one(|it| it.selects) && ending.has_rows)
                || (ran_one(|it| it.writes) && ending.is_in_transaction && is_revocable()))
    }
}
