//! Moving bytes both ways, with heartbeats.

use std::io::{self, ErrorKind};
use std::time::Duration;

use shardbridge_core::ports::{Io, Turn};
use shardbridge_core::time::Moment;

use crate::amqp091::broker::Node;
use crate::amqp091::wire::{HEARTBEAT, put_frame};
use crate::net::buffer::ReceiveBuffer;
use crate::net::output::Output;
use crate::net::scratch::Spool;
use crate::net::stream::Stream;

const TICK_MAX: Duration = Duration::from_secs(5);
/// After this many ticks in which no input was wanted, input goes to the overflow.
const STALL_TICKS: u32 = 2;
const OVERFLOW_PIECE_BYTES: usize = 64 << 10;
/// What the broker said before a write failed may say why, so it is read for this long.
const LAST_WORDS: Duration = Duration::from_millis(1);

pub struct Socket {
    /// Where to connect to, and which of its addresses to start from.
    node: (Node, usize),
    stream: Option<Stream>,
    pub input: ReceiveBuffer,
    pub output: Output,
    /// The size that `input` should grow to. Each read uses it up.
    pub wanted_bytes: Option<usize>,
    /// Why it is of no more use.
    pub failure: Option<String>,
    write_failure: Option<(String, Moment)>,
    /// Prefetch counts messages and not bytes, so the only push-back in bytes is not to read. But RabbitMQ drops a
    /// connection that takes nothing for 30 s, and each such drop uses up one of the deliveries that a quorum queue
    /// allows a message. So in a long stall the input is set aside here.
    overflow: Spool,
    overflow_bytes_max: u64,
    heartbeat: Option<Duration>,
    last_tick: Moment,
    /// Ticks since the broker was last heard, not counting those at which we were not listening.
    silent_ticks: u32,
    stalled_ticks: u32,
}

impl Socket {
    pub fn new(node: Node, first_address: usize, overflow_bytes_max: u64, now: Moment) -> Self {
        Self {
            node: (node, first_address),
            stream: None,
            input: ReceiveBuffer::default(),
            output: Output::default(),
            wanted_bytes: None,
            failure: None,
            write_failure: None,
            overflow: Spool::default(),
            overflow_bytes_max,
            heartbeat: None,
            last_tick: now,
            silent_ticks: 0,
            stalled_ticks: 0,
        }
    }

    pub fn start_heartbeat(&mut self, seconds: u16) {
        self.heartbeat = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
    }

    /// Writes what is queued, and reads once. True if it is worth stepping the script and calling again.
    pub fn transfer(&mut self, turn: &mut Turn<'_>) -> bool {
        if self.failure.is_some() {
            return false;
        }
        self.try_transfer(turn).unwrap_or_else(|cause| {
            self.failure = Some(self.write_failure.take().map_or(cause, |(first, _)| first));
            true
        })
    }

    /// Writes what the socket takes now, as last words.
    pub fn close(&mut self, io: &mut dyn Io) {
        if let Some(mut stream) = self.stream.take() {
            let _ = stream.write(io, &mut self.output);
            stream.close(io);
        }
    }

    fn try_transfer(&mut self, turn: &mut Turn<'_>) -> Result<bool, String> {
        let now = turn.now.moment;
        self.keep_time(turn)?;
        let is_listening = self.is_listening();
        let stream = match (&mut self.stream, &self.node) {
            (Some(stream), _) => stream,
            (vacant, (node, first)) => vacant.insert(
                Stream::connect(turn.io, (&node.host, node.port), node.tls.as_ref(), *first)
                    .map_err(|error| format!("TLS failed: {error}"))?,
            ),
        };
        if self.write_failure.is_none()
            && let Err(error) = stream.write(turn.io, &mut self.output)
        {
            self.write_failure = Some((broken(stream, &error), now + LAST_WORDS));
        }
        let has_news = match self.wanted_bytes {
            Some(wanted_bytes) if self.overflow.is_empty() => {
                let count = read(stream, turn.io, self.input.space(wanted_bytes))?;
                count.inspect(|&count| self.input.fill(count)).is_some()
            }
            _ if is_listening => self.read_into_overflow(turn.io)?,
            _ => false,
        };
        if has_news {
            (self.silent_ticks, self.wanted_bytes) =
                (0, self.wanted_bytes.filter(|_| !self.overflow.is_empty()));
        }
        if let Some(wanted_bytes) = self.wanted_bytes.take_if(|_| !self.overflow.is_empty()) {
            let count = self.overflow.pop(self.input.space(wanted_bytes));
            self.input.fill(count.map_err(scratch_failed)?);
            return Ok(true);
        }
        match &self.write_failure {
            Some((cause, due)) if !has_news && now >= *due => return Err(cause.clone()),
            Some((_, due)) => turn.wake_by(*due),
            None => {}
        }
        Ok(has_news)
    }

    #[cold]
    fn read_into_overflow(&mut self, io: &mut dyn Io) -> Result<bool, String> {
        let (stream, mut piece) = (self.stream.as_mut(), vec![0; OVERFLOW_PIECE_BYTES]);
        let Some(count) = stream.map_or(Ok(None), |stream| read(stream, io, &mut piece))? else {
            return Ok(false);
        };
        if count > 0 {
            (self.overflow.push(&piece[..count], || io.scratch_file())).map_err(scratch_failed)?;
        }
        Ok(true)
    }

    fn is_listening(&self) -> bool {
        match self.overflow.is_empty() {
            true if self.wanted_bytes.is_some() => true,
            true if self.stalled_ticks < STALL_TICKS => false,
            _ => self.overflow.size_bytes() < self.overflow_bytes_max,
        }
    }

    fn keep_time(&mut self, turn: &mut Turn<'_>) -> Result<(), String> {
        let period = self
            .heartbeat
            .map_or(TICK_MAX, |span| TICK_MAX.min(span / 2));
        if self.wanted_bytes.is_some() {
            self.stalled_ticks = 0;
        }
        if turn.now.moment >= self.last_tick + period {
            self.last_tick = turn.now.moment;
            self.silent_ticks += u32::from(self.heartbeat.is_some() && self.is_listening());
            self.stalled_ticks = self
                .stalled_ticks
                .saturating_add(self.wanted_bytes.is_none().into());
            if let Some(heartbeat) = self.heartbeat {
                if period * self.silent_ticks > heartbeat * 2 {
                    return Err("it missed two heartbeats".into());
                }
                if self.output.pending().is_empty() {
                    self.output.put(|out| put_frame(out, HEARTBEAT, 0, |_| {}));
                }
            }
        }
        turn.wake_by(self.last_tick + period);
        Ok(())
    }
}

/// `None` if nothing has arrived. TLS may take bytes and give none.
fn read(stream: &mut Stream, io: &mut dyn Io, buffer: &mut [u8]) -> Result<Option<usize>, String> {
    match stream.read(io, buffer) {
        Ok(0) => Err("it closed the connection".into()),
        Ok(count) => Ok(Some(count)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(Some(0)),
        Err(error) => Err(broken(stream, &error)),
    }
}

fn broken(stream: &Stream, error: &io::Error) -> String {
    match stream.written() {
        0 => format!("cannot connect: {error}"),
        _ => format!("the connection broke: {error}"),
    }
}

pub(super) fn scratch_failed(error: io::Error) -> String {
    format!("cannot keep its messages in a scratch file: {error}; make room in the data directory")
}
