//! The receive buffer: chunks that frames are split off, reused once their messages are gone.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

const CHUNK_BYTES: usize = 64 << 10;
/// A read into less than this is not worth its system call.
const READ_BYTES_MIN: usize = 4 << 10;
const RETIRED_CHUNKS_MAX: usize = 32;

/// Bytes that were read and are not consumed yet.
#[derive(Default)]
pub struct ReceiveBuffer {
    /// The unconsumed bytes, then zeroed space.
    chunk: BytesMut,
    filled: usize,
    /// Whether `chunk` was made for one large frame, and so is not kept.
    is_outsized: bool,
    /// Empty handles on earlier chunks, oldest first.
    retired: VecDeque<BytesMut>,
}

impl ReceiveBuffer {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.chunk[..self.filled]
    }

    /// Splits off the first `count` bytes without copying them.
    #[inline]
    pub fn take(&mut self, count: usize) -> Bytes {
        self.filled -= count;
        self.chunk.split_to(count).freeze()
    }

    #[inline]
    pub fn skip(&mut self, count: usize) {
        self.filled -= count;
        self.chunk.advance(count);
    }

    pub fn clear(&mut self) {
        self.filled = 0;
        if self.is_outsized {
            self.chunk = BytesMut::new();
        }
    }

    /// Space to read into, enough for [`bytes`](Self::bytes) to grow to `wanted_bytes`, which must
    /// be more than it has. Follow it with [`fill`](Self::fill).
    pub fn space(&mut self, wanted_bytes: usize) -> &mut [u8] {
        let is_cramped = !self.is_outsized && self.chunk.len() < READ_BYTES_MIN;
        if self.chunk.len() < wanted_bytes || is_cramped {
            self.replace_chunk(wanted_bytes);
        }
        &mut self.chunk[self.filled..]
    }

    #[cfg(test)]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.space(self.filled + bytes.len())[..bytes.len()].copy_from_slice(bytes);
        self.fill(bytes.len());
    }

    pub fn fill(&mut self, count: usize) {
        self.filled += count;
    }

    fn replace_chunk(&mut self, wanted_bytes: usize) {
        let is_outsized = wanted_bytes > CHUNK_BYTES;
        let mut next = if is_outsized {
            BytesMut::zeroed(wanted_bytes)
        } else {
            self.free_chunk()
        };
        next[..self.filled].copy_from_slice(self.bytes());
        let mut previous = std::mem::replace(&mut self.chunk, next);
        if !std::mem::replace(&mut self.is_outsized, is_outsized) {
            previous.clear();
            if self.retired.len() == RETIRED_CHUNKS_MAX {
                self.retired.pop_front();
            }
            self.retired.push_back(previous);
        }
    }

    fn free_chunk(&mut self) -> BytesMut {
        let free = self
            .retired
            .iter_mut()
            .position(|chunk| chunk.try_reclaim(CHUNK_BYTES));
        let mut chunk = free
            .and_then(|index| self.retired.remove(index))
            .unwrap_or_default();
        chunk.resize(CHUNK_BYTES, 0);
        chunk
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn chunks_are_reused_but_never_under_a_live_frame() {
        let mut buffer = ReceiveBuffer::default();
        let mut frame_of = |byte| {
            buffer.space(CHUNK_BYTES).fill(byte);
            buffer.fill(CHUNK_BYTES);
            buffer.take(CHUNK_BYTES)
        };
        let kept = frame_of(0xff);
        let homes: HashSet<_> = (0..100).map(|byte| frame_of(byte).as_ptr()).collect();
        assert_eq!(homes.len(), 2);
        assert!(kept.iter().all(|byte| *byte == 0xff));
    }
}
