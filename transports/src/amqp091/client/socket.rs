//! Moving bytes both ways at once, with heartbeats.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::overflow::Overflow;
use super::{Failure, Intake};
use crate::amqp091::broker::Broker;
use crate::amqp091::wire::{HEARTBEAT, put_frame};
use crate::net::stream::{self, Stream};

/// The size of a receive buffer, and about the most that one transfer reads.
const READ_BYTES: usize = 64 << 10;
const SPARE_BYTES_MIN: usize = 4 << 10;
/// What the output buffer keeps after a large message.
const OUTPUT_CAPACITY_BYTES: usize = 1 << 20;
const TICK_MAX: Duration = Duration::from_secs(5);
/// After this many ticks in which no input was wanted, input goes to the overflow.
const STALL_TICKS: u32 = 2;

pub struct Socket {
    stream: Box<dyn Stream>,
    pub input: BytesMut,
    pub output: Vec<u8>,
    written_bytes: usize,
    last_read_bytes: usize,
    overflow: Overflow,
    ticker: Interval,
    heartbeat: Option<Duration>,
    /// Ticks since the broker was last heard, not counting those at which we were not listening.
    silent_ticks: u32,
    stalled_ticks: u32,
}

impl Socket {
    /// `position` counts through the nodes, and then through the addresses of each.
    pub async fn connect(
        broker: &Broker,
        position: usize,
        intake: Intake<'_>,
    ) -> Result<Self, Failure> {
        let count = broker.nodes.len();
        let node = &broker.nodes[position % count];
        let opened = stream::open(&node.host, node.port, node.tls.clone(), position / count);
        let stream = opened.await.map_err(Failure::Lost)?;
        Ok(Self {
            stream,
            input: BytesMut::new(),
            output: Vec::new(),
            written_bytes: 0,
            last_read_bytes: 0,
            overflow: Overflow::new(intake),
            ticker: ticker(TICK_MAX),
            heartbeat: None,
            silent_ticks: 0,
            stalled_ticks: 0,
        })
    }

    pub fn start_heartbeat(&mut self, seconds: u16) {
        if seconds > 0 {
            let heartbeat = Duration::from_secs(seconds.into());
            self.ticker = ticker(TICK_MAX.min(heartbeat / 2));
            self.heartbeat = Some(heartbeat);
        }
    }

    pub fn is_trickling(&self) -> bool {
        self.output.is_empty() && self.last_read_bytes < READ_BYTES && self.overflow.is_empty()
    }

    /// Writes what the socket takes now, as last words.
    pub fn write_at_once(&mut self) {
        let _ = self.poll_write(&mut Context::from_waker(Waker::noop()));
    }

    pub fn poll_transfer(
        &mut self,
        context: &mut Context<'_>,
        wants_input: bool,
    ) -> Poll<Result<(), Failure>> {
        if wants_input {
            self.stalled_ticks = 0;
        }
        while self.ticker.poll_tick(context).is_ready() {
            self.tick(wants_input)?;
        }
        let mut has_input = false;
        if self.is_listening(wants_input) {
            let start = self.input.len();
            self.read(context)?;
            if wants_input && self.overflow.is_empty() {
                has_input = self.input.len() > start;
            } else if self.input.len() > start {
                let pushed = self.overflow.push(&self.input[start..]);
                pushed.map_err(scratch_failed)?;
                self.input.truncate(start);
                context.waker().wake_by_ref();
            }
        }
        if wants_input && !self.overflow.is_empty() {
            self.overflow.pop(&mut self.input).map_err(scratch_failed)?;
            has_input = true;
        }
        let had_output = !self.output.is_empty();
        match self.poll_write(context) {
            // The input may say why a write failed.
            _ if has_input => Poll::Ready(Ok(())),
            Poll::Ready(Ok(())) if !had_output => Poll::Pending,
            written => written.map_err(broken),
        }
    }

    fn is_listening(&self, wants_input: bool) -> bool {
        match self.overflow.is_empty() {
            true if wants_input => true,
            true if self.stalled_ticks < STALL_TICKS => false,
            _ => self.overflow.has_room(),
        }
    }

    fn tick(&mut self, wants_input: bool) -> Result<(), Failure> {
        self.silent_ticks += u32::from(self.heartbeat.is_some() && self.is_listening(wants_input));
        self.stalled_ticks = self.stalled_ticks.saturating_add(u32::from(!wants_input));
        let Some(heartbeat) = self.heartbeat else {
            return Ok(());
        };
        if self.ticker.period() * self.silent_ticks > heartbeat * 2 {
            return Err(Failure::Lost("it missed two heartbeats".into()));
        }
        if self.output.is_empty() {
            put_frame(&mut self.output, HEARTBEAT, 0, |_| {});
        }
        Ok(())
    }

    /// Appends to the input what has arrived. An end is reported once all before it has been.
    fn read(&mut self, context: &mut Context<'_>) -> Result<(), Failure> {
        self.last_read_bytes = 0;
        while self.last_read_bytes < READ_BYTES {
            if self.input.capacity() - self.input.len() < SPARE_BYTES_MIN {
                self.input.reserve(READ_BYTES);
            }
            match pin!(self.stream.read_buf(&mut self.input)).poll(context) {
                Poll::Ready(Ok(count @ 1..)) => self.last_read_bytes += count,
                Poll::Pending => break,
                Poll::Ready(_) if self.last_read_bytes > 0 => break,
                Poll::Ready(Ok(_)) => return Err(Failure::Lost("it closed the connection".into())),
                Poll::Ready(Err(error)) => return Err(broken(error)),
            }
            self.silent_ticks = 0;
        }
        Ok(())
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written_bytes < self.output.len() {
            let rest = &self.output[self.written_bytes..];
            match std::task::ready!(Pin::new(&mut self.stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written_bytes += count,
            }
        }
        std::task::ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.written_bytes = 0;
        self.output.clear();
        self.output.shrink_to(OUTPUT_CAPACITY_BYTES);
        Poll::Ready(Ok(()))
    }
}

fn ticker(period: Duration) -> Interval {
    let mut ticker = interval_at(Instant::now() + period, period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}

fn broken(error: io::Error) -> Failure {
    Failure::Lost(format!("the connection broke: {error}"))
}

pub(super) fn scratch_failed(error: io::Error) -> Failure {
    Failure::Lost(format!(
        "cannot keep its messages in a scratch file: {error}; make room in the data directory"
    ))
}
