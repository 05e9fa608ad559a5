//! Reads memory that may not be there. The kernel copies it into a pipe, so a bad address gives
//! an error instead of a fault.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;

pub const WORD: usize = size_of::<usize>();

pub struct Peek(PipeReader, PipeWriter);

impl Peek {
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    /// The word at `index` of an array that starts at `start`.
    pub fn word(&self, start: usize, index: usize) -> Option<usize> {
        let mut bytes = [0; WORD];
        let address = start.checked_add(index * WORD)?;
        (start != 0 && address.is_multiple_of(WORD) && self.read(address, &mut bytes))
            .then(|| usize::from_ne_bytes(bytes))
    }

    /// Whether a C string with this short text lies at `address`.
    pub fn has_text(&self, address: usize, text: &[u8]) -> bool {
        let mut bytes = vec![0; text.len() + 1];
        self.read(address, &mut bytes) && bytes.split_last() == Some((&0, text))
    }

    /// The pipe is empty before and after, so a few bytes never block.
    fn read(&self, address: usize, bytes: &mut [u8]) -> bool {
        // SAFETY: the kernel checks the address.
        let written = unsafe { libc::write(self.1.as_raw_fd(), address as *const _, bytes.len()) };
        usize::try_from(written).is_ok_and(|written| {
            (&self.0).read_exact(&mut bytes[..written]).is_ok() && written == bytes.len()
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn reads_what_is_there_and_survives_what_is_not() {
        let (peek, words, text) = (Peek::new().unwrap(), [7_usize, 9], c"REASON");
        for nowhere in [0, 8, usize::MAX - 7] {
            assert_eq!(peek.word(nowhere, 1), None);
            assert!(!peek.has_text(nowhere, b"REASON"));
        }
        assert_eq!(peek.word(words.as_ptr() as usize, 1), Some(9));
        assert!(peek.has_text(text.as_ptr() as usize, b"REASON"));
        assert!(!peek.has_text(text.as_ptr() as usize, b"REAS"));
    }
}
