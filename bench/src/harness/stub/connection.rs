//! One accepted connection of the stub, with its two buffers.

use anyhow::{Context, Result, ensure};

use super::broker::{Broker, Side};
use super::socket::Socket;

/// Room for one read, beyond the room for a packet that the last read left incomplete.
const READ_BYTES: usize = 256 * 1024;
/// Reading pauses while more than this is unsent, so a peer that never reads cannot grow it.
const OUTPUT_BYTES_MAX: usize = 4 * 1024 * 1024;

/// Moves bytes between a socket and the [`Broker`].
pub struct Connection {
    /// The listener that accepted it.
    pub side: Side,
    /// Takes this connection's events.
    pub socket: Socket,
    /// Bytes for the peer. Append only; it is empty once all is written.
    pub output: Vec<u8>,
    written_bytes: usize,
    input: Vec<u8>,
    filled_bytes: usize,
}

impl Connection {
    /// A connection that can hold messages of `payload_bytes`.
    pub fn new(side: Side, socket: Socket, payload_bytes: usize) -> Self {
        Self {
            side,
            socket,
            output: Vec::new(),
            written_bytes: 0,
            input: vec![0; READ_BYTES + payload_bytes],
            filled_bytes: 0,
        }
    }

    /// Whether bytes can move without waiting for an event.
    pub fn has_work(&self) -> bool {
        self.can_receive() || (self.socket.is_writable() && !self.output.is_empty())
    }

    /// Reads once, and gives the broker what is complete.
    pub fn receive(&mut self, broker: &mut Broker, now_ns: impl Fn() -> u64) -> Result<()> {
        if !self.can_receive() {
            return Ok(());
        }
        let side = self.side;
        self.filled_bytes += self
            .socket
            .read(&mut self.input[self.filled_bytes..])
            .with_context(|| format!("the connection to the stub's {side:?} side broke"))?;
        ensure!(
            !self.socket.has_ended(),
            "the connection to the stub's {side:?} side was closed"
        );
        let input = &self.input[..self.filled_bytes];
        let consumed = broker.handle_input(side, input, &mut self.output, now_ns())?;
        self.input.copy_within(consumed..self.filled_bytes, 0);
        self.filled_bytes -= consumed;
        ensure!(
            self.filled_bytes < self.input.len(),
            "the stub's {side:?} side received a packet far larger than any that was sent"
        );
        Ok(())
    }

    /// Writes once.
    pub fn flush(&mut self) -> Result<()> {
        self.written_bytes += self
            .socket
            .write(&self.output[self.written_bytes..])
            .with_context(|| format!("the connection to the stub's {:?} side broke", self.side))?;
        if self.written_bytes == self.output.len() {
            self.output.clear();
            self.written_bytes = 0;
        }
        Ok(())
    }

    fn can_receive(&self) -> bool {
        self.socket.is_readable() && self.output.len() < OUTPUT_BYTES_MAX
    }
}
