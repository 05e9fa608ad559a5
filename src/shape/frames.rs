//! Unwraps what a compressed connection sends.

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags::*};

use super::MOST_READ;
use super::packets::length;

/// Takes its 15 kB when it is first needed.
#[derive(Default)]
pub struct Inflater(Option<Box<(DecompressorOxide, [u8; MOST_READ])>>);

impl Inflater {
    /// As much of the start as there is, and fits. `None` unless it is zlib's format.
    fn inflate(&mut self, deflated: &[u8]) -> Option<&[u8]> {
        let new = || Box::new((DecompressorOxide::new(), [0; _]));
        let (state, space) = &mut **self.0.get_or_insert_with(new);
        let flags = TINFL_FLAG_PARSE_ZLIB_HEADER
            | TINFL_FLAG_IGNORE_ADLER32
            | TINFL_FLAG_HAS_MORE_INPUT
            | TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
        state.init();
        let (status, _, length) = decompress(state, deflated, space, 0, flags);
        (status as i8 >= TINFLStatus::Done as i8 && length > 0).then(|| &space[..length])
    }
}

/// Packets that came together.
pub struct Frame<'a> {
    pub contents: &'a [u8],
    /// The server reads all of it before it runs the first.
    pub is_indivisible: bool,
}

impl<'a> Frame<'a> {
    pub fn split_off<'b: 'a>(
        bytes: &mut &'b [u8],
        is_compressed: bool,
        inflater: &'a mut Inflater,
    ) -> Option<Self> {
        let contents = match *std::mem::take(bytes) {
            ref all @ [..] if !is_compressed => all,
            [a, b, c, _, x, y, z, ref rest @ ..] => {
                let payload;
                (payload, *bytes) = rest.split_at(length([a, b, c]).min(rest.len()));
                match length([x, y, z]) {
                    0 if !payload.is_empty() => payload,
                    _ => inflater.inflate(payload)?,
                }
            }
            _ => return None,
        };
        Some(Self {
            contents,
            is_indivisible: is_compressed,
        })
    }
}
