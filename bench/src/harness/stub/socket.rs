//! A non-blocking socket that remembers its readiness, so that no system call is made in vain.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Registry, Token};

/// A TCP stream under edge-triggered epoll, where a short read or write means "no more for now".
pub struct Socket {
    stream: TcpStream,
    readable: bool,
    writable: bool,
    /// The end of the stream can share its event with the last bytes, and gets no second one.
    closing: bool,
    ended: bool,
}

impl Socket {
    /// Adds the stream to a poll, and turns Nagle's algorithm off.
    pub fn register(mut stream: TcpStream, registry: &Registry, token: Token) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            stream,
            readable: true,
            writable: true,
            closing: false,
            ended: false,
        })
    }

    /// Waits for events; a signal only ends the wait early.
    pub fn wait(poll: &mut Poll, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        match poll.poll(events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            outcome => outcome,
        }
    }

    /// Notes an event for this socket's token.
    pub fn handle_event(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
        self.writable |= event.is_writable();
    }

    /// Whether a read may bring something.
    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Whether a write may take something.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Whether the peer has closed, and all that it sent is read.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Reads once, if that may bring something. Returns the count of bytes, which may be 0.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.readable {
            return Ok(0);
        }
        let outcome = self.stream.read(buffer);
        self.ended = matches!(outcome, Ok(0));
        let count = zero_if_blocked(outcome)?;
        self.readable = count == buffer.len() || (self.closing && count > 0);
        Ok(count)
    }

    /// Writes once, if that may take something. Returns the count of bytes, which may be 0.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.writable || bytes.is_empty() {
            return Ok(0);
        }
        let count = zero_if_blocked(self.stream.write(bytes))?;
        self.writable = count == bytes.len();
        Ok(count)
    }
}

fn zero_if_blocked(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        outcome => outcome,
    }
}
