//! The workloads of the throughput benchmark.

use std::fmt;

use sluice_clients::{Script, Table};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    PointSelect,
    /// Ten point and four range selects in a transaction
    ReadOnly,
    /// The same, and two updates
    ReadWrite,
    /// An update of one of eight rows between two point selects, in a transaction
    HotRows,
    /// One autocommitted update, of a row for each connection
    Update,
    /// read-write on ten times as much data as the buffer pool holds
    Uncached,
    /// Point selects at 70% of the peak rate, timed from when each was due
    OpenLoop,
    /// Connect, SELECT 1, quit
    Connects,
    /// sysbench's own, run by sysbench
    #[value(name = "oltp_read_only")]
    #[serde(rename = "oltp_read_only")]
    OltpReadOnly,
    /// sysbench's own, run by sysbench
    #[value(name = "oltp_read_write")]
    #[serde(rename = "oltp_read_write")]
    OltpReadWrite,
}

impl Workload {
    /// The closed loops on data that fits in the buffer pool.
    pub const CACHED: [Self; 5] = [
        Self::PointSelect,
        Self::ReadOnly,
        Self::ReadWrite,
        Self::HotRows,
        Self::Update,
    ];

    pub const SYSBENCH: [Self; 2] = [Self::OltpReadOnly, Self::OltpReadWrite];

    /// About a tenth of the size of the uncached table with its index.
    pub const SMALL_BUFFER_POOL: &str = "16M";

    pub fn is_sysbench(self) -> bool {
        Self::SYSBENCH.contains(&self)
    }

    pub fn table(self) -> Table {
        Table {
            rows: if self == Self::Uncached {
                700_000
            } else {
                100_000
            },
        }
    }

    /// What each connection repeats. `None` if our load keeps no connections for it.
    pub fn script(self) -> Option<Script> {
        let table = self.table();
        match self {
            Self::PointSelect | Self::OpenLoop => Some(table.point_select()),
            Self::ReadOnly => Some(table.read_only()),
            Self::ReadWrite | Self::Uncached => Some(table.read_write()),
            Self::HotRows => Some(table.hot_rows()),
            Self::Update => Some(table.commits()),
            Self::Connects | Self::OltpReadOnly | Self::OltpReadWrite => None,
        }
    }

    pub fn usual_connections(self) -> &'static [usize] {
        match self {
            Self::OpenLoop => &[2000],
            Self::Connects => &[16],
            // With more, a single turn takes up to half a minute.
            Self::Uncached => &[1, 16, 256],
            Self::OltpReadOnly | Self::OltpReadWrite => &[16, 64, 256, 1024, 4096],
            _ => &[1, 16, 256, 1024, 4096],
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&super::name_of(self))
    }
}
