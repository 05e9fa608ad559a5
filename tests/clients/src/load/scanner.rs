//! Finds the end of a reply in a byte stream without keeping the reply.

use crate::wire::{ERR, HEADER, OK, is_eof, payload_length};

/// Enough of a payload to tell an EOF packet from a row, and to hold an error code.
const PREFIX: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Success,
    Error(u16),
}

#[derive(Clone, Copy, Default)]
enum Section {
    #[default]
    Start,
    Columns,
    Rows,
}

/// Handles rows of less than 16 MB, which fit in one packet.
#[derive(Default)]
pub struct Scanner {
    section: Section,
    head: [u8; HEADER + PREFIX],
    /// Bytes of the current packet seen so far, header included.
    seen: usize,
}

impl Scanner {
    /// Takes the next bytes of one reply, and says how it ended once it has.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Option<Ending> {
        while !bytes.is_empty() {
            let (taken, rest) = bytes.split_at(self.missing().min(bytes.len()));
            bytes = rest;
            if let Some(room) = self.head.get_mut(self.seen..) {
                let kept = room.len().min(taken.len());
                room[..kept].copy_from_slice(&taken[..kept]);
            }
            self.seen += taken.len();
            if self.missing() == 0
                && let Some(ending) = self.end_packet()
            {
                self.section = Section::Start;
                return Some(ending);
            }
        }
        None
    }

    /// Bytes until the header is complete, or after that until the packet is.
    fn missing(&self) -> usize {
        let payload = if self.seen < HEADER {
            0
        } else {
            payload_length(&self.head)
        };
        HEADER + payload - self.seen
    }

    fn end_packet(&mut self) -> Option<Ending> {
        let kept = std::mem::take(&mut self.seen).min(self.head.len());
        match (self.section, &self.head[HEADER..kept]) {
            (_, &[ERR, low, high, ..]) => {
                return Some(Ending::Error(u16::from_le_bytes([low, high])));
            }
            (Section::Start, [OK, ..]) => return Some(Ending::Success),
            (Section::Start, _) => self.section = Section::Columns,
            (Section::Columns, payload) if is_eof(payload) => self.section = Section::Rows,
            (Section::Rows, payload) if is_eof(payload) => return Some(Ending::Success),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::frame;

    const EOF: &[u8] = &[0xFE, 0, 0, 2, 0];
    const DEADLOCK: &[u8] = b"\xFF\xBD\x04#40001Deadlock found";

    #[test]
    fn a_reply_ends_at_its_last_byte_however_it_is_split() {
        let empty_string: &[u8] = &[0];
        let row_like_eof: &[u8] = &[0xFE; 40];
        let replies: [(&[&[u8]], Ending); 5] = [
            (&[&[0, 1, 0, 2, 0, 0, 0]], Ending::Success),
            (&[DEADLOCK], Ending::Error(1213)),
            (&[&[1], b"\x03def", EOF, EOF], Ending::Success),
            (
                &[&[1], b"\x03def", EOF, empty_string, row_like_eof, EOF],
                Ending::Success,
            ),
            (
                &[&[1], b"\x03def", EOF, b"\x01a", DEADLOCK],
                Ending::Error(1213),
            ),
        ];
        let mut scanner = Scanner::default();
        for (packets, ending) in replies {
            let bytes: Vec<u8> = packets
                .iter()
                .flat_map(|payload| frame(1, payload))
                .collect();
            for size in 1..=bytes.len() {
                let mut seen: Vec<_> = bytes
                    .chunks(size)
                    .map(|chunk| scanner.feed(chunk))
                    .collect();
                assert_eq!(seen.pop(), Some(Some(ending)), "chunks of {size}");
                assert!(seen.iter().all(Option::is_none), "chunks of {size}");
            }
        }
    }
}
