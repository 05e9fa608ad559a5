//! A statement's text without what varies between its executions, in one pass and on the stack.

use super::{Command, MOST_READ, Opening};

/// The most of a text that an operator is shown.
pub const MOST_SHOWN: usize = 512;

/// Rows that are nested deeper are not compared with their neighbours.
const MOST_NESTED: usize = 16;
const LITERAL: u8 = b'?';

/// Lower case, with a space only between two words. It is never longer than its source.
pub struct Text {
    bytes: [u8; MOST_READ],
    len: usize,
    /// Where the open parentheses are.
    open: [usize; MOST_NESTED],
    depth: usize,
    /// How much may be shown, if that is not all.
    cut_at: Option<usize>,
}

impl Default for Text {
    fn default() -> Self {
        Self {
            bytes: [0; _],
            len: 0,
            open: [0; _],
            depth: 0,
            cut_at: None,
        }
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn span(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    (bytes.iter().position(|&byte| !belongs(byte))).unwrap_or(bytes.len())
}

fn after_quote(mut rest: &[u8], quote: u8) -> &[u8] {
    loop {
        rest = match &rest[span(rest, |byte| byte != quote && byte != b'\\')..] {
            [b'\\', _, rest @ ..] => rest,
            [_, next, rest @ ..] if *next == quote => rest,
            [_, rest @ ..] | rest @ [] => return rest,
        }
    }
}

fn after_number(rest: &[u8]) -> &[u8] {
    match rest.split_at(span(rest, |byte| is_word(byte) || byte == b'.')) {
        ([b'0', b'x', ..], rest) => rest,
        ([.., b'e' | b'E'], [b'+' | b'-', rest @ ..]) => &rest[span(rest, is_word)..],
        (_, rest) => rest,
    }
}

impl Text {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn note_more(&mut self) {
        self.cut_at.get_or_insert(self.len);
    }

    /// What may be shown. It ends with dots if there is more.
    pub fn shown(&self) -> Vec<u8> {
        let length = self
            .len
            .min(self.cut_at.unwrap_or(MOST_SHOWN))
            .min(MOST_SHOWN - 3);
        let is_all = length == self.len && self.cut_at.is_none();
        [&self.bytes[..length], if is_all { b"" } else { b"..." }].concat()
    }

    /// Takes back what `shown` gave.
    pub fn restore(&mut self, shown: &[u8]) {
        self.bytes[..shown.len()].copy_from_slice(shown);
        (self.len, self.cut_at) = (shown.len(), None);
    }

    /// With the spaces that people expect around keywords.
    pub fn readable(&self) -> String {
        let mut spaced = Vec::new();
        for byte in self.shown() {
            let last = spaced.last().copied().unwrap_or(b' ');
            if (is_word(last) && b"?*@".contains(&byte))
                || (b"?*),".contains(&last) && is_word(byte))
            {
                spaced.push(b' ');
            }
            spaced.push(byte);
        }
        let text = String::from_utf8_lossy(&spaced);
        text[..text.floor_char_boundary(MOST_SHOWN)].into()
    }

    pub fn read(&mut self, mut sql: &[u8]) -> (Command, Opening) {
        (self.len, self.depth, self.cut_at) = (0, 0, None);
        let (mut may_lock, mut has_ended) = (false, false);
        loop {
            let before = self.len;
            sql = match sql {
                [] => break,
                [0..=b' ', rest @ ..] => rest,
                [b';', rest @ ..] => {
                    has_ended = true;
                    rest
                }
                [b'#', ..] | [b'-', b'-', 0..=b' ', ..] => &sql[span(sql, |byte| byte != b'\n')..],
                // The server runs these comments, or plans by them.
                [b'/', b'*', b'!' | b'+', rest @ ..] | [b'/', b'*', b'M', b'!', rest @ ..] => {
                    &rest[span(rest, |byte| byte.is_ascii_digit())..]
                }
                [b'*', b'/', rest @ ..] if rest.first() != Some(&b'*') => rest,
                [b'/', b'*', rest @ ..] => {
                    let end = rest.windows(2).position(|pair| pair == b"*/");
                    end.map_or(&[], |end| &rest[end + 2..])
                }
                [quote @ (b'\'' | b'"'), rest @ ..] => {
                    self.push_literal();
                    let after = after_quote(rest, *quote);
                    // Some modes and character sets end the string elsewhere, and what we then
                    // take for words could be a literal.
                    let string = &rest[..rest.len() - after.len()];
                    if string.windows(2).any(|pair| pair == [b'\\', *quote]) {
                        self.note_more();
                    }
                    after
                }
                [b'0'..=b'9', ..] => {
                    self.push_literal();
                    after_number(sql)
                }
                [b'`', rest @ ..] => {
                    let (name, rest) = rest.split_at(span(rest, |byte| byte != b'`'));
                    self.push_word(name);
                    rest.get(1..).unwrap_or_default()
                }
                [first, ..] if is_word(*first) => {
                    let (word, rest) = sql.split_at(span(sql, is_word));
                    match self.push_word(word) {
                        b"update" | b"insert" | b"delete" | b"share" | b"get_lock" => {
                            may_lock = true;
                        }
                        b"null" | b"true" | b"false" => {
                            self.len = before;
                            self.push_literal();
                        }
                        _ => {}
                    }
                    rest
                }
                [symbol, rest @ ..] => {
                    self.push_symbol(*symbol);
                    rest
                }
            };
            may_lock |= has_ended && self.len > before;
        }
        let (command, opening) = self.first_statement();
        (if may_lock { Command::Locking } else { command }, opening)
    }

    fn first_statement(&self) -> (Command, Opening) {
        use {Command::*, Opening::*};
        let words = self.as_bytes().split(|&byte| !is_word(byte));
        let mut words = words.filter(|word| !word.is_empty());
        let [first, second] = [(); 2].map(|()| words.next().unwrap_or_default());
        // Health checks are like this, and what clients ask when they connect.
        let mut is_constant = || {
            second != b"from" && !self.as_bytes().contains(&b'(') && !words.any(|it| it == b"from")
        };
        match (first, second) {
            (b"commit" | b"rollback" | b"unlock" | b"kill", _)
            | (b"xa", b"commit" | b"rollback") => (Release, Exempt),
            (b"set", b"statement") => (Locking, Other),
            (b"set" | b"show" | b"use", _) => (Control, Exempt),
            (b"select", _) if is_constant() => (Control, Exempt),
            (b"select" | b"with", _) => (Read, Select),
            (b"do" | b"explain" | b"savepoint", _)
            | (b"begin", b"" | b"work")
            | (b"start", b"transaction") => (Read, Other),
            // A server would run these although refused, and XA ROLLBACK needs its XA END.
            (b"prepare" | b"deallocate", _) | (b"alter", b"user") | (b"xa", b"end") => {
                (Locking, Exempt)
            }
            _ => (Locking, Other),
        }
    }

    fn push(&mut self, byte: u8) {
        if let Some(place) = self.bytes.get_mut(self.len) {
            *place = byte;
            self.len += 1;
        }
    }

    fn push_word(&mut self, word: &[u8]) -> &[u8] {
        if self.as_bytes().last().is_some_and(|&last| is_word(last)) {
            self.push(b' ');
        }
        let start = self.len;
        for (place, byte) in self.bytes[start..].iter_mut().zip(word) {
            *place = byte.to_ascii_lowercase();
        }
        self.len = MOST_READ.min(start + word.len());
        &self.bytes[start..self.len]
    }

    fn push_literal(&mut self) {
        if matches!(
            self.as_bytes(),
            [.., b'(' | b',' | b'=' | b'<' | b'>', b'-']
        ) {
            self.len -= 1;
        }
        match self.as_bytes() {
            [.., LITERAL, b','] => self.len -= 1,
            _ => self.push(LITERAL),
        }
    }

    fn push_symbol(&mut self, symbol: u8) {
        if symbol == LITERAL {
            return self.push_literal();
        }
        if symbol == b'(' {
            if let Some(open) = self.open.get_mut(self.depth) {
                *open = self.len;
            }
            self.depth += 1;
        }
        self.push(symbol);
        if symbol == b')' && self.depth > 0 {
            self.depth -= 1;
            self.drop_repeated_row();
        }
    }

    fn drop_repeated_row(&mut self) {
        let start = self.open.get(self.depth);
        if let Some(([before @ .., b','], row)) =
            start.and_then(|&at| self.as_bytes().split_at_checked(at))
            && before.ends_with(row)
        {
            self.len = before.len();
        }
    }
}
