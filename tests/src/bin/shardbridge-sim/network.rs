//! TCP connections between a shard and the broker, as two pipes with a delay and a buffer.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use fastrand::Rng;
use shardbridge_core::time::Moment;
use shardbridge_tests::mqtt::Frame;

/// How a pipe ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Closed,
    Reset,
    Refused,
}

/// One direction of a connection. What enters comes out in order, or never.
pub struct Pipe<T> {
    /// Each with the moment of its arrival, and its size.
    pieces: VecDeque<(Moment, usize, T)>,
    size_bytes: usize,
    end: Option<(Moment, End)>,
    /// Nothing arrives before this.
    pub held_until: Moment,
}

impl<T> Pipe<T> {
    fn new() -> Self {
        Self {
            pieces: VecDeque::new(),
            size_bytes: 0,
            end: None,
            held_until: Moment::default(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn push(&mut self, arrival: Moment, size_bytes: usize, piece: T) {
        if self.end.is_none() {
            self.size_bytes += size_bytes;
            self.pieces.push_back((arrival, size_bytes, piece));
        }
    }

    /// When the next piece arrives, or else the end.
    pub fn due(&self) -> Moment {
        let next = self
            .pieces
            .front()
            .map(|piece| piece.0)
            .or(self.end.map(|end| end.0));
        next.unwrap_or(Moment::NEVER).max(self.held_until)
    }

    /// The next piece, if it has arrived.
    pub fn front(&mut self, now: Moment) -> Option<&mut T> {
        (self.due() <= now).then(|| self.pieces.front_mut().map(|piece| &mut piece.2))?
    }

    pub fn pop(&mut self, now: Moment) -> Option<T> {
        let (_, size_bytes, piece) = (self.due() <= now).then(|| self.pieces.pop_front())??;
        self.size_bytes -= size_bytes;
        Some(piece)
    }

    /// The end, once all before it has been taken.
    pub fn ended(&self, now: Moment) -> Option<End> {
        self.end
            .filter(|_| self.pieces.is_empty() && self.due() <= now)
            .map(|end| end.1)
    }

    /// When a reset reaches the other side, which need not read to learn of it.
    pub fn breaks_at(&self) -> Moment {
        self.end
            .map_or(Moment::NEVER, |end| end.0)
            .max(self.held_until)
    }

    pub fn end(&mut self, at: Moment, end: End) {
        self.end.get_or_insert((at, end));
    }

    /// Loses any number of the latest pieces.
    pub fn truncate(&mut self, chance: &mut Rng) {
        self.pieces.truncate(chance.usize(..=self.pieces.len()));
        self.size_bytes = self.pieces.iter().map(|piece| piece.1).sum();
    }
}

/// The router's side of a connection.
pub struct Socket {
    pub host: usize,
    pub shard: usize,
    /// The stream whose exclusive source this is, and the token under which it was opened.
    pub fenced: Option<(usize, u64)>,
    /// What has been written of the next packet.
    pub partial: BytesMut,
    /// The id of the last message of which the start has been written.
    pub last_message: Option<u64>,
    /// Whether a call would have blocked, which alone earns the shard a turn.
    pub awaits_read: bool,
    pub awaits_write: bool,
}

/// What one write has completed.
pub enum Written {
    Mqtt(Vec<Frame>),
    Amqp(Vec<u8>),
}

pub struct Connection {
    pub port: u16,
    /// Until the router closes it.
    pub socket: Option<Socket>,
    /// Until the broker closes it.
    pub is_served: bool,
    pub established: Moment,
    pub latency: Duration,
    pub buffer_bytes: usize,
    pub to_broker: Pipe<Written>,
    pub to_router: Pipe<BytesMut>,
}

impl Connection {
    pub fn new(port: u16, socket: Socket, now: Moment, chance: &mut Rng) -> Self {
        let latency = Duration::from_micros([20, 200, 2_000, 10_000][chance.usize(..4)]);
        Self {
            port,
            socket: Some(socket),
            is_served: true,
            established: now + latency * 2,
            latency,
            buffer_bytes: [700, 8 << 10, 256 << 10][chance.usize(..3)],
            to_broker: Pipe::new(),
            to_router: Pipe::new(),
        }
    }

    /// When what the shard waits for on it will be there.
    pub fn wakes_shard_at(&self) -> Moment {
        let Some(socket) = &self.socket else {
            return Moment::NEVER;
        };
        let readable = if socket.awaits_read {
            self.to_router.due()
        } else {
            Moment::NEVER
        };
        let writable = match socket.awaits_write {
            true if self.to_broker.size_bytes() < self.buffer_bytes => self.established,
            true => self.to_router.breaks_at(),
            false => Moment::NEVER,
        };
        readable.min(writable)
    }

    /// Resets it, and loses some of what is on its way.
    pub fn cut(&mut self, now: Moment, chance: &mut Rng) {
        self.to_broker.truncate(chance);
        self.to_router.truncate(chance);
        self.to_broker.end(now + self.latency, End::Reset);
        self.to_router.end(now + self.latency, End::Reset);
    }

    /// The router lets go of it. With unread input that is a reset, which can lose its last output.
    pub fn close_socket(&mut self, now: Moment, chance: &mut Rng) {
        if self.to_router.size_bytes() > 0 {
            self.to_broker.truncate(chance);
        }
        self.to_broker.end(now + self.latency, End::Closed);
        self.socket = None;
    }
}
