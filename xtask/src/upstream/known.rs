//! The differences that have a reason.

use sluice_harness::ServerKind;

const LIST: &str = include_str!("known_differences.txt");

/// Each line's servers, test and reason.
fn entries() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let first_word = |text: &'static str| text.trim_start().split_once(' ').unwrap_or((text, ""));
    let is_entry = |line: &&str| !line.is_empty() && !line.starts_with('#');
    LIST.lines().filter(is_entry).map(move |line| {
        let (servers, rest) = first_word(line);
        let (test, reason) = first_word(rest);
        (servers, test, reason.trim())
    })
}

pub fn reason(kind: ServerKind, test: &str) -> Option<&'static str> {
    entries()
        .find(|&(servers, name, _)| name == test && servers.split(',').any(|s| s == kind.name()))
        .map(|(_, _, reason)| reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_names_its_servers_once_and_gives_a_reason() {
        for (servers, test, given) in entries() {
            assert!(test.contains('.') && given.ends_with('.'), "{test}");
            for server in servers.split(',') {
                assert_eq!(reason(server.parse().unwrap(), test), Some(given), "{test}");
            }
            assert_eq!(reason(ServerKind::MySql80, test), None);
        }
    }
}
