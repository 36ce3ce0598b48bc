//! Writing an address from short pieces.

use super::Address;
use crate::message::words;

/// Appends to an address that was empty. `extend_from_slice` costs more than the few bytes of a piece, so the
/// address has its whole inline size until the writer is dropped.
pub(crate) struct Writer<'a> {
    address: &'a mut Address,
    length: usize,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn new(address: &'a mut Address) -> Self {
        *address = Address::from_buf([0; _]);
        Self { address, length: 0 }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn written(&self) -> &[u8] {
        &self.address[..self.length]
    }

    #[inline(always)]
    pub fn append(&mut self, piece: &[u8]) {
        let end = self.length + piece.len();
        match self.address.get_mut(self.length..end) {
            Some(room) => words::copy(room, piece),
            None => append_past_the_end(self.address, self.length, piece),
        }
        self.length = end;
    }

    /// Takes back the last byte.
    pub fn pop(&mut self) {
        self.length -= 1;
    }
}

#[cold]
fn append_past_the_end(address: &mut Address, length: usize, piece: &[u8]) {
    address.truncate(length);
    address.extend_from_slice(piece);
}

impl Drop for Writer<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.address.truncate(self.length);
    }
}
