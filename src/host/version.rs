//! A server's version, and whether this release was tested with its series.

use std::ffi::c_int;
use std::fmt;
use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// As in the servers' `MYSQL_VERSION_ID`: 80402 is 8.4.2.
    id: u32,
}

/// Major and minor versions.
pub type Series = RangeInclusive<(u32, u32)>;

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self {
            id: major * 10_000 + minor * 100 + patch,
        }
    }

    /// Ignores a suffix, as in `9.7.4-2`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text
            .split(|c: char| !c.is_ascii_digit())
            .map(|part| part.parse::<u8>().ok());
        let id = (0..3).try_fold(0, |id, _| Some(id * 100 + u32::from(parts.next()??)))?;
        Some(Self { id })
    }

    pub fn from_descriptor(descriptor: c_int) -> Self {
        Self {
            id: descriptor as u32 >> 8,
        }
    }

    /// What a daemon plugin must declare to this server.
    pub fn descriptor(self) -> c_int {
        (self.id << 8) as c_int
    }

    pub fn check_age(self, family: &str, oldest: Self) -> Result<(), String> {
        if self == Self::default() {
            Err("the server does not tell its version".into())
        } else if self.id < oldest.id {
            Err(format!(
                "{family} {self} is too old: the library cannot be loaded before {oldest}"
            ))
        } else {
            Ok(())
        }
    }

    pub fn check_tested(self, family: &str, tested: &[Series]) -> Result<(), String> {
        if tested
            .iter()
            .any(|series| series.contains(&(self.id / 10_000, self.id / 100 % 100)))
        {
            return Ok(());
        }
        let names = tested
            .iter()
            .map(|series| match (series.start(), series.end()) {
                (first @ (major, minor), last) if first == last => format!("{major}.{minor}"),
                (first, last) => format!("{}.{} to {}.{}", first.0, first.1, last.0, last.1),
            });
        let names = names.collect::<Vec<_>>().join(", ");
        Err(format!(
            "{family} {self} is not of a tested series ({names})"
        ))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}.{}.{}",
            self.id / 10_000,
            self.id / 100 % 100,
            self.id % 100
        )
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn parses_what_servers_call_themselves() {
        let descriptor = |text| Version::parse(text).map(Version::descriptor);
        assert_eq!(descriptor("8.0.33"), Some(80033 << 8));
        assert_eq!(descriptor("9.7.4-2"), Some(90704 << 8));
        assert_eq!(descriptor("10.11.19-MariaDB"), Some(101119 << 8));
        for text in ["", "8.4", "8.x.1", "8.4.99999"] {
            assert_eq!(descriptor(text), None, "{text}");
        }
    }

    #[test]
    fn an_old_or_unknown_version_is_refused() {
        let check = |version: Version| version.check_age("MariaDB", Version::new(10, 5, 0));
        assert_eq!(check(Version::new(10, 5, 0)), Ok(()));
        assert_eq!(check(Version::new(12, 0, 1)), Ok(()));
        let refusal = check(Version::new(10, 4, 34)).unwrap_err();
        assert!(refusal.starts_with("MariaDB 10.4.34 is too old"));
        assert!(check(Version::new(5, 5, 68)).is_err());
        assert!(check(Version::default()).unwrap_err().contains("not tell"));
    }

    #[test]
    fn a_refusal_names_the_version_and_the_tested_series() {
        let tested = [(8, 4)..=(8, 4), (9, 0)..=(9, 7)];
        let check = |text| Version::parse(text).unwrap().check_tested("MySQL", &tested);
        assert_eq!(check("8.4.9"), Ok(()));
        assert_eq!(check("9.3.0"), Ok(()));
        assert_eq!(
            check("9.8.1").unwrap_err(),
            "MySQL 9.8.1 is not of a tested series (8.4, 9.0 to 9.7)"
        );
    }
}
