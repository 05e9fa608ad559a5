//! The kinds of trouble, by name.

use std::fmt;

use crate::bench::name_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Suite {
    /// Where the servers' own pools stall: hogs to flood
    Classic,
    /// Scans and point selects on the same connections: shared to compressed
    Shared,
    /// Floods, limits and unfair shares: autocommit-off to two-applications
    Overload,
}

/// Cases that can share a server are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Case {
    /// 8 CPU-bound statements arrive at once
    Hogs,
    /// 40 ms scans keep one group busy while a CPU is idle
    Skew,
    /// 200 clients connect and say nothing
    Silent,
    /// 100 clients send half a packet
    Partial,
    /// 20 clients ask for 12 MB and do not read it
    Unread,
    /// 500 updates wait for one row lock
    Convoy,
    /// 100 writers wait for FLUSH TABLES WITH READ LOCK, with thread_pool_max_threads=20
    Ceiling,
    /// 8 binlog readers in one of 3 groups, then 18 times SLEEP(1) at once
    Dump,
    /// 64 writers with sync_binlog=1 and semisync to a real replica
    Semisync,
    /// 512 connections all run 40 ms scans
    Flood,
    /// 128 connections send point selects, and one time in 20 a scan
    Shared,
    /// shared, with prepared statements
    SharedPrepared,
    /// shared, over TLS
    SharedTls,
    /// shared, each statement in BEGIN .. COMMIT after another point select
    SharedTxn,
    /// shared-txn, with prepared statements
    SharedTxnPrepared,
    /// shared-txn, over TLS
    SharedTxnTls,
    /// shared, with one text that reads one row or all by its values
    ByValue,
    /// shared, with a new alias in every statement
    UniqueText,
    /// shared, from 2 to 5 s after Sluice is installed amid it
    LiveInstall,
    /// shared, on compressed connections
    Compressed,
    /// Bystanders amid 192 connections that scan with autocommit=0
    AutocommitOff,
    /// Bystanders amid 192 connections of a low-priority user that scan
    LowUser,
    /// Bystanders amid 192 clients that connect for each scan
    ConnectPerRequest,
    /// 16 connections repeat a quarter scan while 20 endless statements run
    ReportsAndPages,
    /// Log in, read the process list and KILL, amid 128 scanners and 200 idle sessions
    Operator,
    /// Read the status, the variables and the process list in the same crowd
    Exporter,
    /// 100 clients connect, scan and quit, with max_connections=151
    Goodbyes,
    /// An UPDATE waits for a row that a low-priority user holds, while the high queue is full
    LowHolder,
    /// 140 readers wait for LOCK TABLES, whose holder waits for three other sessions; 100 threads
    TableSwap,
    /// XA COMMIT, while updates that wait for its row fill thread_pool_max_transactions_limit
    XaCommit,
    /// Old connections and clients that connect for each request compete for that limit
    Newcomers,
    /// One client's small transactions among 1,000 connections' large ones
    LightTransaction,
    /// 50 endless statements of a user with thread_pool_user_limits=1, beside 32 clients' point selects
    CappedReports,
    /// 120 clients lock one of 60 rows, think for 80 ms and commit; one group
    WarmRows,
    /// Two applications send the same select, one with autocommit=0; one group
    TwoApplications,
}

impl Case {
    pub fn suite(self) -> Suite {
        if self <= Self::Flood {
            Suite::Classic
        } else if self <= Self::Compressed {
            Suite::Shared
        } else {
            Suite::Overload
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(self))
    }
}
