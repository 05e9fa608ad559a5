//! The lists of caps: `name=number` items with commas or line breaks between them.

use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicPtr, Ordering::Release};

use parking_lot::Mutex;

use crate::pool::{Capped, Limits};
use crate::shape::{ShapeId, User};
use crate::users::syntax::{Cause, QUOTES, SEPARATORS, quoted, skip_blanks, take_while};

pub static USERS: LimitList = LimitList::new(user);
pub static SHAPES: LimitList = LimitList::new(shape);

/// Makes sense of an item's name, given whether it was quoted.
type Subject = fn(&[u8], bool) -> Result<Capped, Cause>;

pub struct LimitList {
    /// The variable as the server reads it. After `set` it points into `state`.
    pub text: AtomicPtr<c_char>,
    subject: Subject,
    state: Mutex<Option<(CString, Limits)>>,
}

impl LimitList {
    const fn new(subject: Subject) -> Self {
        Self {
            text: AtomicPtr::new(std::ptr::null_mut()),
            subject,
            state: Mutex::new(None),
        }
    }

    /// The error names the first bad item, and the cause.
    pub fn parse(&self, text: &[u8]) -> Result<Limits, String> {
        // An option file takes the quotes off only if both ends have one.
        let mut rest = match text.trim_ascii() {
            [first, inner @ .., last]
                if first == last && QUOTES.contains(first) && !inner.contains(first) =>
            {
                inner
            }
            text => text,
        };
        let mut limits = Limits::default();
        loop {
            take_while(&mut rest, |byte| byte == b',' || byte.is_ascii_whitespace());
            if rest.is_empty() {
                return Ok(limits);
            }
            let mut start = rest;
            let added = item(&mut rest, self.subject).and_then(|(capped, limit)| {
                let earlier = limits.0.insert(capped, limit);
                earlier.map_or(Ok(()), |_| Err("it is listed twice"))
            });
            if let Err(cause) = added {
                let item = take_while(&mut start, |byte| !SEPARATORS.contains(&byte));
                return Err(format!(
                    "{}: {cause}",
                    String::from_utf8_lossy(item.trim_ascii())
                ));
            }
        }
    }

    /// Frees the text before it, so the server must not be reading that.
    pub fn set(&self, text: CString) {
        let (limits, mut state) = (
            self.parse(text.as_bytes()).unwrap_or_default(),
            self.state.lock(),
        );
        self.text
            .store(state.insert((text, limits)).0.as_ptr().cast_mut(), Release);
    }
}

/// Of both lists.
pub fn current() -> Limits {
    let lists = [&USERS, &SHAPES].map(|list| list.state.lock().as_ref().map(|it| it.1.clone()));
    Limits(lists.into_iter().flatten().flat_map(|it| it.0).collect())
}

fn item(text: &mut &[u8], subject: Subject) -> Result<(Capped, usize), Cause> {
    let capped = match quoted(text) {
        Some(name) => subject(&name?, true),
        None => subject(
            take_while(text, |byte| byte != b'=' && !SEPARATORS.contains(&byte)).trim_ascii(),
            false,
        ),
    }?;
    skip_blanks(text);
    *text = match *text {
        [b'=', rest @ ..] => rest,
        [b'@', ..] => return Err(NO_HOST),
        _ => return Err("it needs an = and a number"),
    };
    let number = take_while(text, |byte| !SEPARATORS.contains(&byte)).trim_ascii();
    let limit = str::from_utf8(number)
        .ok()
        .and_then(|it| it.parse::<u32>().ok());
    let limit = limit.ok_or("a whole number from 0 must follow the =, and then a comma")?;
    Ok((capped, limit as usize))
}

const NO_HOST: Cause = "a cap is for a user name, without a host; quote a name that has an @";

fn user(name: &[u8], is_quoted: bool) -> Result<Capped, Cause> {
    match name {
        _ if is_quoted => Ok(()),
        [] => Err("no name comes before the ="),
        _ if name.contains(&b'@') => Err(NO_HOST),
        _ if name.iter().any(|byte| QUOTES.contains(byte)) => Err("a quote is out of place"),
        _ if name.iter().any(u8::is_ascii_whitespace) => {
            Err("a comma is missing; quote a name that has a space")
        }
        _ => Ok(()),
    }
    .map(|()| Capped::User(User::named(name)))
}

fn shape(id: &[u8], _: bool) -> Result<Capped, Cause> {
    let id = id.trim_ascii();
    let digits = id.strip_prefix(b"0x").unwrap_or(id);
    let digits = Some(digits).filter(|it| it.len() == 16 && it.iter().all(u8::is_ascii_hexdigit));
    let id = digits.and_then(|it| u64::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
    id.map(|id| Capped::Shape(ShapeId(id)))
        .ok_or("a shape id is 16 hexadecimal digits")
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them() {
        let expected = [("reports", 2), ("batch", 0)];
        let expected =
            expected.map(|(name, limit)| (Capped::User(User::named(name.as_bytes())), limit));
        for text in [
            "reports=2,batch=0",
            " reports = 2 ,,\r\n\t`batch`= 0,\n",
            "\"reports\"=2\n'batch'=+0",
            "'reports=2, batch=0'",
        ] {
            assert_eq!(
                USERS.parse(text.as_bytes()).unwrap().0,
                expected.into_iter().collect(),
                "{text}"
            );
        }
        for text in [
            "00ab00000000000F=1",
            "'00ab00000000000f' = 1",
            "0x00ab00000000000f=1",
        ] {
            let id = Capped::Shape(ShapeId(0xab << 48 | 0xf));
            assert_eq!(SHAPES.parse(text.as_bytes()).unwrap().0[&id], 1);
        }
        assert_eq!(USERS.parse(b"'a@b, c=d'=1").unwrap().0.len(), 1);
        assert!(USERS.parse(b" , ").unwrap().0.is_empty());
    }

    #[test]
    fn a_bad_item_is_named_with_its_cause() {
        for (list, item, cause) in [
            (&USERS, "reports", "needs an ="),
            (&USERS, "reports=", "whole number"),
            (&USERS, "reports=-1", "whole number"),
            (&USERS, "reports=1 batch=2", "then a comma"),
            (&USERS, "reports batch=2", "comma is missing"),
            (&USERS, "reports@%=1", "without a host"),
            (&USERS, "'reports'@'%'=1", "without a host"),
            (&USERS, "'reports=1", "not closed"),
            (&USERS, "=1", "no name"),
            (&USERS, "0000000000000001=2", "twice"),
            (&SHAPES, "abc=1", "16 hexadecimal"),
        ] {
            let error = list
                .parse(format!("0000000000000001=1, {item}").as_bytes())
                .unwrap_err();
            assert!(error.starts_with(item) && error.contains(cause), "{error}");
        }
    }
}
