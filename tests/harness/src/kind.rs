//! The server builds that the harness knows.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};

/// The two code bases. They differ in options, variables and error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    MariaDb,
    MySql,
}

/// A server series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ServerKind {
    MariaDb105,
    MariaDb1011,
    MariaDb118,
    /// The oldest release that is supported.
    MySql8028,
    MySql80,
    MySql84,
    MySql90,
    MySql97,
    /// A series between two tested ones, which the plugin must accept with a warning.
    UntestedMySql83,
    /// A release before the tested ones, which the plugin must refuse.
    EarlyMySql8026,
    /// A series that would misread the plugin's declaration, and so must not load the library.
    OldMySql57,
}

impl ServerKind {
    /// One server of each family.
    pub const DEFAULT: [Self; 2] = [Self::MariaDb1011, Self::MySql84];

    /// Every supported series that has a package.
    pub const ALL: [Self; 8] = [
        Self::MariaDb105,
        Self::MariaDb1011,
        Self::MariaDb118,
        Self::MySql8028,
        Self::MySql80,
        Self::MySql84,
        Self::MySql90,
        Self::MySql97,
    ];

    /// Every series, supported or not.
    pub fn known() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain([
            Self::UntestedMySql83,
            Self::EarlyMySql8026,
            Self::OldMySql57,
        ])
    }

    /// The name on command lines, in test names and under `target/servers`.
    pub fn name(self) -> &'static str {
        match self {
            Self::MariaDb105 => "mariadb-10.5",
            Self::MariaDb1011 => "mariadb-10.11",
            Self::MariaDb118 => "mariadb-11.8",
            Self::MySql8028 => "mysql-8.0.28",
            Self::MySql80 => "mysql-8.0",
            Self::MySql84 => "mysql-8.4",
            Self::MySql90 => "mysql-9.0",
            Self::MySql97 => "mysql-9.7",
            Self::UntestedMySql83 => "mysql-8.3",
            Self::EarlyMySql8026 => "mysql-8.0.26",
            Self::OldMySql57 => "mysql-5.7",
        }
    }

    /// Major and minor version, such as `10.11`; the whole version if the name has it.
    pub fn series(self) -> &'static str {
        self.name()
            .trim_start_matches(|c: char| !c.is_ascii_digit())
    }

    pub fn family(self) -> Family {
        match self {
            Self::MariaDb105 | Self::MariaDb1011 | Self::MariaDb118 => Family::MariaDb,
            _ => Family::MySql,
        }
    }

    pub fn is_mariadb(self) -> bool {
        self.family() == Family::MariaDb
    }

    pub(crate) fn has_admin_port(self) -> bool {
        self != Self::OldMySql57
    }

    /// Whether the build ships a thread pool of its own.
    pub fn has_vendor_pool(self) -> bool {
        self.is_mariadb() || self == Self::MySql97
    }
}

impl fmt::Display for ServerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ServerKind {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::known()
            .find(|kind| kind.name() == name)
            .with_context(|| {
                let names: Vec<_> = Self::known().map(Self::name).collect();
                format!("unknown server {name:?}; choose from {}", names.join(", "))
            })
    }
}
