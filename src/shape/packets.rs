//! Splits what a client has sent into commands.

const COM_QUIT: u8 = 0x01;
const COM_QUERY: u8 = 0x03;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_CLOSE: u8 = 0x19;
const COM_STMT_BULK_EXECUTE: u8 = 0xfa;

#[derive(Clone, Copy)]
pub enum Packet<'a> {
    Quit,
    Query(&'a [u8]),
    Prepare(&'a [u8]),
    Execute { id: u32, is_bulk: bool },
    Close(u32),
    Other(u8),
    Unreadable,
}

impl Packet<'_> {
    pub fn code(self) -> u8 {
        match self {
            Packet::Prepare(_) => COM_STMT_PREPARE,
            Packet::Close(_) => COM_STMT_CLOSE,
            Packet::Other(code) => code,
            _ => COM_QUIT,
        }
    }
}

pub struct Packets<'a> {
    bytes: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Packets<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, rest: bytes }
    }

    /// Where the next one begins.
    pub fn position(&self) -> usize {
        self.bytes.len() - self.rest.len()
    }
}

impl<'a> Iterator for Packets<'a> {
    /// With whether all of it is here.
    type Item = (Packet<'a>, bool);

    fn next(&mut self) -> Option<Self::Item> {
        match std::mem::take(&mut self.rest) {
            [] => None,
            [a, b, c, 0, rest @ ..] => {
                let length = length([*a, *b, *c]);
                let payload;
                (payload, self.rest) = rest.split_at(length.min(rest.len()));
                let is_whole = payload.len() == length;
                Some((
                    parse(payload, is_whole).unwrap_or(Packet::Unreadable),
                    is_whole,
                ))
            }
            _ => Some((Packet::Unreadable, false)),
        }
    }
}

pub fn length([low, middle, high]: [u8; 3]) -> usize {
    u32::from_le_bytes([low, middle, high, 0]) as usize
}

fn parse(payload: &[u8], is_whole: bool) -> Option<Packet<'_>> {
    let (&code, body) = payload.split_first()?;
    let id = || body.first_chunk().copied().map(u32::from_le_bytes);
    Some(match code {
        COM_QUERY => Packet::Query(after_attributes(body)?),
        COM_STMT_PREPARE => Packet::Prepare(body),
        COM_STMT_EXECUTE | COM_STMT_BULK_EXECUTE => Packet::Execute {
            id: id()?,
            is_bulk: code == COM_STMT_BULK_EXECUTE,
        },
        _ if !is_whole => return None,
        COM_QUIT if body.is_empty() => Packet::Quit,
        COM_STMT_CLOSE => Packet::Close(id()?),
        _ => Packet::Other(code),
    })
}

/// MySQL's clients put a count of query attributes and a 1 before the text, which no SQL starts with.
fn after_attributes(body: &[u8]) -> Option<&[u8]> {
    let (count, rest) = match body {
        [0, 1, text @ ..] => return Some(text),
        [count, 1, rest @ ..] => (usize::from(*count), rest),
        _ => return Some(body),
    };
    let (nulls, rest) = rest.split_at_checked(count.div_ceil(8))?;
    let mut declarations = rest.get(1..)?;
    let mut values = (0..count).try_fold(declarations, |rest, _| after_string(rest.get(2..)?))?;
    for index in 0..count {
        let kind = *declarations.first()?;
        declarations = after_string(declarations.get(2..)?)?;
        if nulls[index / 8] >> (index % 8) & 1 == 0 {
            values = match kind {
                1 => values.get(1..),
                2 | 13 => values.get(2..),
                3 | 4 | 9 => values.get(4..),
                5 | 8 => values.get(8..),
                _ => after_string(values),
            }?;
        }
    }
    Some(values)
}

/// A longer one would be beyond what we read.
fn after_string(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [length @ 0..=250, rest @ ..] => rest.get(usize::from(*length)..),
        [252, low, high, rest @ ..] => rest.get(length([*low, *high, 0])..),
        _ => None,
    }
}
