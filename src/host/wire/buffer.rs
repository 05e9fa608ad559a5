//! Bytes in memory that a thread uses again, so that a statement allocates nothing.

use std::cell::RefCell;
use std::ops::Deref;

const SMALLEST: usize = 256;
/// What one thread keeps. That is a batch of requests and replies.
const MOST_SPARE: usize = 64 * 1024;
const SIZES: usize = (super::LONGEST_HELD / SMALLEST).ilog2() as usize + 1;

thread_local! {
    /// The bytes in all, and the buffers of each power of two.
    static SPARE: RefCell<(usize, [Vec<Vec<u8>>; SIZES])> = RefCell::default();
}

fn size_index(capacity: usize) -> usize {
    (capacity / SMALLEST).ilog2() as usize
}

/// An empty one has no memory.
#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    pub fn of(bytes: &[u8]) -> Self {
        if bytes.is_empty() {
            return Self::default();
        }
        let capacity = bytes.len().max(SMALLEST).next_power_of_two();
        let spare = SPARE.with_borrow_mut(|(total, spare)| {
            let buffer = spare.get_mut(size_index(capacity))?.pop()?;
            *total -= buffer.capacity();
            Some(buffer)
        });
        let mut buffer = spare.unwrap_or_else(|| Vec::with_capacity(capacity));
        buffer.extend_from_slice(bytes);
        Self(buffer)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let capacity = self.0.capacity();
        if capacity == 0 {
            return;
        }
        self.0.clear();
        // The thread may be ending.
        let _ = SPARE.try_with(|cell| {
            let (total, spare) = &mut *cell.borrow_mut();
            if let Some(spare) = spare.get_mut(size_index(capacity))
                && *total + capacity <= MOST_SPARE
            {
                *total += capacity;
                spare.push(std::mem::take(&mut self.0));
            }
        });
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn memory_is_used_again_up_to_a_limit() {
        let address = Buffer::of(b"first").as_ptr();
        let second = Buffer::of(b"second");
        assert_eq!((second.as_ptr(), &*second), (address, &b"second"[..]));
        drop(Vec::from_iter((0..100).map(|_| Buffer::of(&[0; 3000]))));
        assert_eq!(SPARE.with_borrow(|it| it.0), MOST_SPARE);
    }
}
