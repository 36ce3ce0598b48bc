//! The floor: one thread that copies bytes both ways between two sockets, and parses none.
//!
//! It makes one read and one write per batch and sleeps in epoll when both sockets are dry, which
//! is the least that any router on these sockets must do.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use mio::{Events, Poll, Token};

use super::cpus::CpuList;
use super::stub::Socket;

const BUFFER_BYTES: usize = 256 * 1024;

/// Where the relay connects.
#[derive(clap::Args)]
pub struct Options {
    /// Loopback port of the source
    source_port: u16,
    /// Loopback port of the sink
    sink_port: u16,
    /// Run on the first of these CPUs
    #[arg(long, value_name = "CPUS")]
    pin: Option<CpuList>,
}

/// Relays until either side closes.
pub fn run(options: &Options) -> Result<()> {
    if let Some(cpus) = &options.pin {
        cpus.pin_to_first()?;
    }
    let mut poll = Poll::new()?;
    let connect = |port: u16, token: Token| -> Result<Socket> {
        let stream = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot connect to port {port}"))?;
        stream.set_nonblocking(true)?;
        Ok(Socket::register(
            mio::net::TcpStream::from_std(stream),
            poll.registry(),
            token,
        )?)
    };
    let mut sockets = [
        connect(options.source_port, Token(0))?,
        connect(options.sink_port, Token(1))?,
    ];
    let (mut forward, mut backward) = (Pipe::new(), Pipe::new());
    let mut events = Events::with_capacity(sockets.len());
    loop {
        let [source, sink] = &mut sockets;
        forward.copy(source, sink)?;
        backward.copy(sink, source)?;
        if source.has_ended() || sink.has_ended() {
            return Ok(());
        }
        let busy = forward.can_copy(source, sink) || backward.can_copy(sink, source);
        Socket::wait(
            &mut poll,
            &mut events,
            busy.then_some(std::time::Duration::ZERO),
        )?;
        for event in &events {
            sockets[event.token().0].handle_event(event);
        }
    }
}

/// One direction: bytes that were read and are not yet written.
struct Pipe {
    buffer: Vec<u8>,
    pending: std::ops::Range<usize>,
}

impl Pipe {
    fn new() -> Self {
        Self {
            buffer: vec![0; BUFFER_BYTES],
            pending: 0..0,
        }
    }

    fn can_copy(&self, from: &Socket, to: &Socket) -> bool {
        if self.pending.is_empty() {
            from.is_readable()
        } else {
            to.is_writable()
        }
    }

    fn copy(&mut self, from: &mut Socket, to: &mut Socket) -> std::io::Result<()> {
        if self.pending.is_empty() {
            self.pending = 0..from.read(&mut self.buffer)?;
        }
        self.pending.start += to.write(&self.buffer[self.pending.clone()])?;
        Ok(())
    }
}
