//! Every number that the scheduler is tuned by, with its reason.

use crate::pool::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

// Prediction

/// CPU time after which a request loses its slot. A hand-off costs about 1% of that.
pub const QUANTUM: Nanos = 2 * MILLISECOND;
/// Where the levels above the cheap one begin: a page, a small scan, a large one, a report. An
/// endless statement shares each level for as long as it takes to outgrow it, so none may be wide.
pub const LEVEL_COSTS: [Nanos; 4] = [
    QUANTUM,
    16 * MILLISECOND,
    64 * MILLISECOND,
    500 * MILLISECOND,
];
pub const LEVELS: usize = LEVEL_COSTS.len() + 1;
/// Of a shape's last eight runs, those that make it dear, or a sleeper. Holding back a cheap request
/// does more harm than letting a dear one in.
pub const USUALLY: u32 = 6;
/// A point select, for a request that we know nothing of.
pub const ASSUMED_COST: Nanos = 50 * MICROSECOND;
/// Shapes that a group remembers, in 52 kB. Applications have a few hundred busy ones.
pub const PROFILES: usize = 2048;
/// A request that is quicker has not waited for a disk, whatever else made it sleep.
pub const SHORTEST_SLEEP: Nanos = 150 * MICROSECOND;
/// Of the runs of shapes that always sleep, one in so many is checked, which takes two system calls.
pub const RECHECK_EVERY: u64 = 13;

// Order

/// Slot time for which a transaction keeps its place. Finishing open transactions first keeps few
/// open, and this is enough for some hundred statements.
pub const HEAD_START: Nanos = 10 * MILLISECOND;
/// Slot time for which a transaction's locks get it hurried. One that never ends must not starve all.
pub const LONGEST_HURRY: Nanos = 100 * MILLISECOND;
/// The most average turns that one is charged as: the next statement may be another caller's.
pub const DEAREST_TURN: u64 = 4;
/// High priority has this many times a normal share, and normal this many times a low one.
pub const WEIGHT: u64 = 16;
/// One overdue low request starts in this time, as in Oracle's pool.
pub const KICKUP_INTERVAL: Nanos = 10 * MILLISECOND;

// Gates

/// A full level starts one more when it has started none for this times the square of those
/// running. So their number grows only with the square root of their length.
pub const LEVEL_PATIENCE: Nanos = 10 * MILLISECOND;
/// Of a shape's last 32 runs, those that must have waited for a row before more are held back while
/// the group is busy. Each waiter costs the server time, for every lock that changes hands.
pub const CONTENDED: u32 = 16;
/// And before they are held back by an idle one. The share that waits is about the share of the
/// time that the rows are busy, so little is left to gain.
pub const SATURATED: u32 = 29;
/// Runs of such a shape that may still wait, so that a freed row always has a taker.
pub const ROW_WAITERS: usize = 4;
/// With none of those moving for this long, the rest are no worse off inside, and may want other rows.
pub const STUCK_AFTER: Nanos = 50 * MILLISECOND;
/// The longest that a commit waits, while its group has other work, to share a flush with more.
pub const GATHER: Nanos = 4 * MILLISECOND;
/// The most requests that a group runs without a slot because they sleep. More commits at once make
/// a flush no cheaper.
pub const MOST_SLEEPERS: usize = 96;
/// With none of those starting or ending for this long, the CPU has time for more.
pub const SLOW_FLUSH: Nanos = 20 * MILLISECOND;
/// A limit still counts as in force for this long, since it lifts each time that a request ends.
pub const LIMIT_MEMORY: Nanos = SECOND;
/// Enough for a client's opening statements, and for an operator to undo a delay.
pub const UNDELAYED_REQUESTS: u8 = 4;

// Slots

/// The most slots of a group.
pub const MOST_SLOTS: usize = 96;
/// While the pool is bypassed, the kernel wakes one of so many for a request, with no hand-off.
pub const SPARE_POLLERS: usize = 16;
/// Added slots go an eighth at a time, since they compete for a CPU once the blocking is over.
pub const SHRINK_EVERY: Nanos = 25 * MILLISECOND;

// Sampling

/// Each tick takes a CPU from a request, and shapes foretell most of what ticks could find.
pub const TICK: Nanos = 8 * MILLISECOND;
/// While a group is held up, or has lately been surprised.
pub const ALERT_TICK: Nanos = MILLISECOND;
/// A worker that has had the last slot for this long holds its group up.
pub const HELD_UP_AFTER: Nanos = MILLISECOND / 2;
/// CPU time that a worker may use to fall asleep and wake up.
pub const COST_OF_SLEEP: Nanos = 20 * MICROSECOND;
/// Each queued request puts off the next pass over the queue by this, which bounds the passes' cost.
pub const PASS_PAUSE: Nanos = 40 * MICROSECOND;
/// Showing a request as waiting costs a microsecond, which a shorter wait is not worth.
pub const REVIEW_AFTER: Nanos = 4 * MILLISECOND;
/// Where the run state cannot be read, a clock that stands this long means blocked.
pub const SILENT_FOR: Nanos = 10 * MILLISECOND;

// Batches and groups

/// The longest that a busy group goes without sending its replies and polling.
pub const LONGEST_BATCH: Nanos = MILLISECOND;
/// By then no worker is likely to come for held replies, and the monitor sends them.
pub const ABANDONED_AFTER: Nanos = 20 * MILLISECOND;
/// The groups that a worker calls on and steals from, by their distance. The monitor reaches all.
pub const NEIGHBOURS: [isize; 4] = [1, -1, 2, -2];
/// A busy group compares its queue with another's once in this many requests.
pub const COMPARE_EVERY: u64 = 8;
/// It helps if that one is this much older than twice its own. Less is the noise of a batch.
pub const IMBALANCE: Nanos = 2 * MILLISECOND;
