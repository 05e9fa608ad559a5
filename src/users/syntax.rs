//! Reads a list of accounts, each spelt as in GRANT, with commas or line breaks between them.

pub const QUOTES: &[u8] = b"'\"`";
pub const SEPARATORS: &[u8] = b",\n\r";

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub user: Vec<u8>,
    /// `None` stands for all the user's accounts.
    pub host: Option<Vec<u8>>,
}

#[derive(Debug, Default)]
pub struct Reading {
    pub entries: Vec<Entry>,
    /// One for each item that is not an account, with the cause.
    pub complaints: Vec<String>,
}

pub type Cause = &'static str;

pub fn read(text: &[u8]) -> Reading {
    let mut reading = read_accounts(text);
    if !reading.complaints.is_empty() {
        // An option file takes the outer quotes off `'app'@'%'`.
        let mut requoted = [b"'", b"\""]
            .into_iter()
            .filter(|quote| text.contains(&quote[0]))
            .map(|quote| read_accounts(&[quote, text, quote].concat()));
        reading = requoted
            .find(|reading| reading.complaints.is_empty())
            .unwrap_or(reading);
    }
    // What stands between two commas is also a whole user name, so `ann@example.com` can be one.
    let names = text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    let names = names.filter(|name| !name.is_empty()).map(|name| Entry {
        user: name.into(),
        host: None,
    });
    reading.entries.extend(names);
    reading
}

fn read_accounts(mut text: &[u8]) -> Reading {
    let mut reading = Reading::default();
    loop {
        take_while(&mut text, |byte| byte == b',' || byte.is_ascii_whitespace());
        if text.is_empty() {
            return reading;
        }
        let start = text;
        match account(&mut text) {
            Ok(entry) => reading.entries.push(entry),
            Err(cause) => {
                text = start;
                let item = take_while(&mut text, |byte| !SEPARATORS.contains(&byte));
                let item = String::from_utf8_lossy(item.trim_ascii());
                let complaint = format!("{item} is taken as one user name, since {cause}");
                reading.complaints.push(complaint);
            }
        }
    }
}

fn account(text: &mut &[u8]) -> Result<Entry, Cause> {
    let user = quoted(text).unwrap_or_else(|| {
        let word = bare(&mut { *text });
        let length = word.iter().rposition(|&byte| byte == b'@');
        let (user, rest) = text.split_at(length.unwrap_or(word.len()));
        *text = rest;
        unless_empty(user, "nothing comes before its @")
    })?;
    skip_blanks(text);
    let mut host = None;
    if let Some(rest) = text.strip_prefix(b"@") {
        *text = rest;
        skip_blanks(text);
        let name =
            quoted(text).unwrap_or_else(|| unless_empty(bare(text), "no host follows its @"));
        host = Some(name?);
        skip_blanks(text);
    }
    match text.first() {
        Some(next) if !SEPARATORS.contains(next) => {
            Err("a quote is out of place or a comma is missing")
        }
        _ => Ok(Entry { user, host }),
    }
}

/// `None` unless the text starts with a quote.
pub fn quoted(text: &mut &[u8]) -> Option<Result<Vec<u8>, Cause>> {
    let (&quote, mut rest) = text.split_first().filter(|(it, _)| QUOTES.contains(it))?;
    let mut name = Vec::new();
    loop {
        let (byte, after) = match *rest {
            [] => return Some(Err("a quote is not closed")),
            [first, second, ref after @ ..] if first == quote && second == quote => (quote, after),
            [b'\\', byte @ (b'\\' | b'\'' | b'"'), ref after @ ..] if quote != b'`' => {
                (byte, after)
            }
            [byte, ref after @ ..] if byte == quote => {
                *text = after;
                return Some(Ok(name));
            }
            [byte, ref after @ ..] => (byte, after),
        };
        name.push(byte);
        rest = after;
    }
}

fn bare<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    take_while(text, |byte| {
        !QUOTES.contains(&byte) && !SEPARATORS.contains(&byte)
    })
}

fn unless_empty(name: &[u8], cause: Cause) -> Result<Vec<u8>, Cause> {
    match name.trim_ascii() {
        [] => Err(cause),
        name => Ok(name.into()),
    }
}

pub fn skip_blanks(text: &mut &[u8]) {
    take_while(text, |byte| byte == b' ' || byte == b'\t');
}

pub fn take_while<'a>(text: &mut &'a [u8], belongs: impl Fn(u8) -> bool) -> &'a [u8] {
    let length = text.iter().take_while(|&&byte| belongs(byte)).count();
    let (taken, rest) = text.split_at(length);
    *text = rest;
    taken
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn entry(user: &str, host: Option<&str>) -> Entry {
        Entry {
            user: user.into(),
            host: host.map(Vec::from),
        }
    }

    #[test]
    fn accounts_are_read_as_grant_spells_them() {
        for (text, user, host) in [
            ("app@%", "app", Some("%")),
            ("'app'@'%'", "app", Some("%")),
            ("x, `app` @ \"10.0.%\" ,y", "app", Some("10.0.%")),
            ("app@'%'", "app", Some("%")),
            ("'app'@localhost", "app", Some("localhost")),
            ("'app'", "app", None),
            ("x\r\napp\ny", "app", None),
            ("'a,b@c'@'%'", "a,b@c", Some("%")),
            ("ann@example.com@%", "ann@example.com", Some("%")),
            ("'o''brien'", "o'brien", None),
            (r"'o\'brien'", "o'brien", None),
            ("''@localhost", "", Some("localhost")),
            // As they come out of an option file.
            ("app'@'%", "app", Some("%")),
            ("x\",\"app", "app", None),
        ] {
            let reading = read(text.as_bytes());
            assert!(reading.entries.contains(&entry(user, host)), "{text}");
            assert!(reading.complaints.is_empty(), "{text}");
        }
    }

    #[test]
    fn a_bad_item_is_named_with_its_cause_and_spoils_no_other() {
        for (item, cause) in [
            ("'app", "not closed"),
            ("o'brien", "out of place"),
            ("'a' 'b'", "comma is missing"),
            ("app@", "no host"),
            ("@%", "nothing comes before"),
        ] {
            let reading = read(format!("a@%, {item}, b@%").as_bytes());
            let [complaint] = &reading.complaints[..] else {
                panic!("{reading:?}");
            };
            assert!(complaint.starts_with(item) && complaint.contains(cause));
            for expected in [
                entry("a", Some("%")),
                entry(item, None),
                entry("b", Some("%")),
            ] {
                assert!(reading.entries.contains(&expected), "{reading:?}");
            }
        }
    }

    #[test]
    fn any_text_is_read_and_keeps_the_names_between_its_commas() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..12))
                .map(|_| {
                    random
                        .choice("a@,'\"`\\ \n\x0c".chars().collect::<Vec<_>>())
                        .unwrap()
                })
                .collect();
            let entries = read(text.as_bytes()).entries;
            for name in text.split(',').map(str::trim_ascii) {
                assert!(name.is_empty() || entries.contains(&entry(name, None)));
            }
        }
    }
}
