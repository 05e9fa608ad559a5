//! A server's version, and whether this release was tested with its series.

use std::ffi::c_int;
use std::fmt;
use std::ptr;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// As in the servers' `MYSQL_VERSION_ID`: 80402 is 8.4.2.
    id: u32,
}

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
    fn descriptor(self) -> c_int {
        (self.id << 8) as c_int
    }

    /// For the server to read. In a static, since an upgrade rewrites the declarations.
    pub fn kept_descriptor(self) -> *mut c_int {
        static DESCRIPTOR: OnceLock<c_int> = OnceLock::new();
        ptr::from_ref(DESCRIPTOR.get_or_init(|| self.descriptor())).cast_mut()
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

    /// `tested` has the first supported release of each tested series, in order. A version that
    /// lies between two of them passes with a warning.
    pub fn check_tested(self, family: &str, tested: &[Self]) -> Result<Option<String>, String> {
        let names = tested.iter().map(|first| match first.id % 100 {
            0 => format!("{}.{}", first.id / 10_000, first.id / 100 % 100),
            _ => format!("{first} and later"),
        });
        let names = names.collect::<Vec<_>>().join(", ");
        match tested.iter().rposition(|&first| first <= self) {
            Some(index) if tested[index].id / 100 == self.id / 100 => Ok(None),
            Some(index) if index + 1 < tested.len() => Ok(Some(format!(
                "{family} {self} is untested; it is accepted because it lies between tested series \
                 ({names}) and has passed the checks at load"
            ))),
            _ => Err(format!(
                "{family} {self} is not of a tested series ({names})"
            )),
        }
    }
}

/// Percona Server would turn the plugin down before `init`, for the names of its variables.
pub fn check_vendor() -> Result<(), String> {
    if !super::is_mariadb() && super::symbols::address(c"threadpool_size").is_some() {
        return Err(
            "Percona Server, like any MySQL with a pool built in, is not supported: \
                    its own thread_pool_* variables clash with ours"
                .into(),
        );
    }
    Ok(())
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
    fn a_version_is_tested_or_lies_between_tested_ones_or_is_refused() {
        let tested = [(8, 0, 28), (8, 4, 0), (9, 7, 0)].map(|(a, b, c)| Version::new(a, b, c));
        let check = |text| Version::parse(text).unwrap().check_tested("MySQL", &tested);
        for text in ["8.0.28", "8.0.44", "8.4.0", "8.4.9", "9.7.12"] {
            assert_eq!(check(text), Ok(None), "{text}");
        }
        for text in ["8.1.0", "8.3.0", "9.6.1"] {
            let warning = check(text).unwrap().unwrap();
            assert!(warning.starts_with(&format!("MySQL {text} is untested")));
        }
        for text in ["8.0.27", "9.8.0", "10.0.1"] {
            assert_eq!(
                check(text).unwrap_err(),
                format!("MySQL {text} is not of a tested series (8.0.28 and later, 8.4, 9.7)")
            );
        }
    }
}
