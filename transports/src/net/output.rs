//! The write buffer. Positions count the bytes of one connection from its start.

/// With more than this unwritten, no further message is taken.
const BACKLOG_BYTES_MAX: usize = 512 << 10;
/// More than the answers to every packet id at once.
const CONTROL_BYTES_MAX: u64 = 1 << 20;

/// Bytes that wait for the socket.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    /// How many of `bytes` have been passed on.
    consumed: usize,
    /// The position of `bytes[0]`.
    start: u64,
    /// The position from which there are only acks and pings.
    control_start: u64,
}

impl Output {
    /// Whether a packet of any size may be added with [`put`](Self::put).
    #[inline]
    pub fn has_room(&self) -> bool {
        self.pending().len() < BACKLOG_BYTES_MAX
    }

    #[inline]
    pub fn put<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = write(&mut self.bytes);
        self.control_start = self.end();
        result
    }

    /// Adds an ack or a ping, for which there is always room.
    #[inline]
    pub fn put_control<const N: usize>(&mut self, packet: [u8; N]) {
        self.bytes.extend_from_slice(&packet);
    }

    /// Whether the broker asks for answers without end and reads none of them.
    pub fn is_flooded(&self) -> bool {
        self.end() - self.control_start.max(self.position()) > CONTROL_BYTES_MAX
    }

    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// The position of the first pending byte.
    pub fn position(&self) -> u64 {
        self.start + self.consumed as u64
    }

    /// The position after the last pending byte.
    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed >= self.pending().len() {
            self.start = self.position();
            self.bytes.drain(..std::mem::take(&mut self.consumed));
            if self.bytes.is_empty() {
                self.bytes.shrink_to(4 * BACKLOG_BYTES_MAX);
            }
        }
    }
}
