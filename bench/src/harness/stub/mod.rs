//! An MQTT 5 source and sink on one thread, which verifies every message.
//!
//! The source keeps a window of QoS 1 messages open, and sends another for each ack, or when
//! its [`pace`] says. [`broker`] holds the protocol, [`traffic`] makes and compares messages,
//! [`tracker`] checks order and loss, and this file moves the bytes. It sleeps when it has nothing
//! to do, so its share of a CPU tells whether it was the limit.

mod arrivals;
mod broker;
mod connection;
mod fault;
mod pace;
pub mod payload;
mod script;
mod socket;
#[cfg(test)]
mod tests;
mod tracker;
mod traffic;
pub mod wire;
mod zipf;

use std::fmt;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;

pub use self::arrivals::Arrivals;
use self::broker::{Broker, Side};
use self::connection::Connection;
pub use self::fault::{Fault, excerpt};
use self::pace::Pace;
pub use self::payload::{PAYLOAD_BYTES_MAX, PAYLOAD_BYTES_MIN, template as payload_template};
pub use self::script::Script;
pub use self::socket::Socket;
pub use self::tracker::{Tracker, check_order};
pub use self::traffic::{KEYS_MAX, TOPIC_FILTER};
pub use self::zipf::Zipf;
use super::workload::Routing;

const CONNECTIONS_MAX: usize = 1024;
/// Tokens below this one are indexes of connections.
const LISTENERS: Token = Token(CONNECTIONS_MAX);
const TIMER: Token = Token(CONNECTIONS_MAX + 1);

/// What the source sends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    /// The exact size of each JSON payload.
    pub payload_bytes: usize,
    /// The count of topics, which are used in turn.
    pub keys: u32,
    /// The most messages that are sent and not yet acknowledged.
    pub window: u16,
}

impl Load {
    /// The load for which the targets are stated.
    pub const REFERENCE: Self = Self {
        payload_bytes: 256,
        keys: 1024,
        window: 1024,
    };

    /// The size of one message as the source sends it, with topic and properties.
    pub fn message_bytes(&self) -> usize {
        let mut message = Vec::new();
        traffic::Traffic::new(self.payload_bytes, 1, None).encode(0, &mut message);
        message.len()
    }
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            payload_bytes,
            keys,
            window,
        } = self;
        write!(
            formatter,
            "MQTT 5, QoS 1, {payload_bytes} B JSON, 3 user properties, {keys} keys, {window} in flight"
        )
    }
}

/// How a load is spread over time and keys. The default is a closed loop, with the keys in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Shape {
    /// Messages per second, in an open loop. The window still bounds what is in flight.
    pub rate: Option<NonZeroU32>,
    /// The Zipf exponent of the keys.
    pub skew: f64,
}

/// Where the stub listens, on 127.0.0.1.
#[derive(Clone, Copy)]
pub struct Ports {
    /// Takes one connection, which subscribes.
    pub source: u16,
    /// Takes many connections, which publish.
    pub sink: u16,
}

/// Call [`turn`](Self::turn) until [`is_ready`](Self::is_ready), then go on with
/// [`set_publishing`](Self::set_publishing) on, then with it off until the ledger is settled.
pub struct Stub {
    poll: Poll,
    events: Events,
    listeners: [(Side, TcpListener); 2],
    connections: Vec<Connection>,
    /// Index of the source's connection.
    source: Option<usize>,
    broker: Broker,
    payload_bytes: usize,
    publishing: bool,
    pace: Option<Pace>,
    sink_is_up: bool,
    epoch: Instant,
}

impl Stub {
    /// Listens on two free ports, for a router with this `routing` or else for the relay.
    pub fn listen(load: Load, routing: Option<&Routing>) -> Result<Self> {
        let poll = Poll::new()?;
        let listen = |side| -> Result<_> {
            let mut listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())
                .context("cannot listen on 127.0.0.1")?;
            poll.registry()
                .register(&mut listener, LISTENERS, Interest::READABLE)?;
            Ok((side, listener))
        };
        Ok(Self {
            listeners: [listen(Side::Source)?, listen(Side::Sink)?],
            poll,
            events: Events::with_capacity(CONNECTIONS_MAX),
            connections: Vec::new(),
            source: None,
            broker: Broker::new(load, routing),
            payload_bytes: load.payload_bytes,
            publishing: false,
            pace: None,
            sink_is_up: true,
            epoch: Instant::now(),
        })
    }

    /// The ports that the system chose.
    pub fn ports(&self) -> Result<Ports> {
        let [(_, source), (_, sink)] = &self.listeners;
        Ok(Ports {
            source: source.local_addr()?.port(),
            sink: sink.local_addr()?.port(),
        })
    }

    /// Whether the peer is connected to both sides, and subscribed. A sink that is down does not count.
    pub fn is_ready(&self) -> bool {
        if !self.sink_is_up {
            return self.broker.is_subscribed();
        }
        let has_sink = self.connections.len() > 1;
        self.source.is_some() && has_sink && self.broker.is_ready()
    }

    /// The window in force: the load's, or the peer's Receive Maximum if that is lower.
    pub fn window(&self) -> u16 {
        self.broker.window()
    }

    /// The record of all messages.
    pub fn tracker(&mut self) -> &mut Tracker {
        &mut self.broker.tracker
    }

    /// Starts or stops the flow of new messages.
    pub fn set_publishing(&mut self, publishing: bool) {
        self.publishing = publishing;
        if let Some(pace) = &mut self.pace
            && self.broker.tracker.sent() == 0
        {
            pace.schedule.start_ns = self.epoch.elapsed().as_nanos() as u64;
        }
    }

    /// Call it before the flow starts.
    pub fn set_shape(&mut self, shape: Shape) -> Result<()> {
        self.broker.set_skew(shape.skew);
        let register = |rate| Pace::register(rate, self.poll.registry(), TIMER);
        self.pace =
            (shape.rate.map(register).transpose()).context("cannot make a timer for --rate")?;
        Ok(())
    }

    /// Has the source send these messages. Call it before the peer connects.
    pub fn play(&mut self, script: Script) {
        (self.broker.script, self.payload_bytes) = (Some(script), 4 * PAYLOAD_BYTES_MAX);
    }

    /// How many messages of its script's routes have reached the sink.
    pub fn script_arrivals(&self) -> u64 {
        self.broker
            .script
            .as_ref()
            .map_or(0, |script| script.arrivals)
    }

    /// Lets the source send no more than this many messages in all.
    pub fn set_messages_max(&mut self, messages_max: u64) {
        self.broker.messages_max = messages_max;
    }

    /// While the sink is down, it closes each new connection unread.
    pub fn set_sink_up(&mut self, is_up: bool) {
        self.sink_is_up = is_up;
    }

    /// Drops the connections of a router that was killed. The ledger stays.
    pub fn forget_peer(&mut self) -> Result<()> {
        // Its last attempts to connect may still wait at a listener.
        self.accept()?;
        self.connections.clear();
        self.source = None;
        self.broker.forget_peer();
        Ok(())
    }

    /// Waits up to `timeout` for work, then serves each connection once.
    pub fn turn(&mut self, timeout: Duration) -> Result<()> {
        self.wait(timeout)?;
        let epoch = self.epoch;
        let now_ns = move || epoch.elapsed().as_nanos() as u64;
        // The source goes first. An ack that left the router together with its message is thus
        // read before that message, and fails as premature.
        if let Some(index) = self.source {
            let source = &mut self.connections[index];
            // Asked first, as the acks that a two-way connection is about to get must not hold it up.
            let is_flushed = source.output.is_empty();
            source.receive(&mut self.broker, now_ns)?;
            if self.publishing && is_flushed {
                let output = &mut source.output;
                match &self.pace {
                    None => self.broker.publish(output, now_ns()),
                    Some(pace) => self.broker.publish_due(output, pace.schedule, now_ns()),
                }
            }
            source.flush()?;
        }
        for sink in self
            .connections
            .iter_mut()
            .filter(|each| each.side == Side::Sink)
        {
            sink.receive(&mut self.broker, now_ns)?;
            sink.flush()?;
        }
        Ok(())
    }

    /// Serves several stubs, after waiting up to `timeout` for any of them to have work.
    pub fn turn_all(stubs: &mut [Self], timeout: Duration) -> Result<()> {
        if let [only] = stubs {
            return only.turn(timeout);
        }
        let mut is_busy = false;
        for stub in &mut *stubs {
            is_busy |= stub.is_busy()?;
        }
        if !is_busy {
            let mut polls = Vec::from_iter(
                stubs
                    .iter()
                    .map(|stub| PollFd::new(stub.poll.registry(), PollFlags::IN)),
            );
            // A signal only ends the wait early.
            let _ = poll(&mut polls, Some(&timeout.try_into()?));
        }
        stubs
            .iter_mut()
            .try_for_each(|stub| stub.turn(Duration::ZERO))
    }

    fn is_busy(&mut self) -> Result<bool> {
        let mut can_publish = self.publishing
            && self.broker.has_room()
            && self
                .source
                .is_some_and(|index| self.connections[index].output.is_empty());
        if can_publish && let Some(pace) = &mut self.pace {
            let now_ns = self.epoch.elapsed().as_nanos() as u64;
            can_publish = pace.poll_due(self.broker.tracker.sent(), now_ns)?;
        }
        Ok(can_publish || self.connections.iter().any(Connection::has_work))
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        let timeout = if self.is_busy()? {
            Duration::ZERO
        } else {
            timeout
        };
        Socket::wait(&mut self.poll, &mut self.events, Some(timeout))?;
        let mut called = false;
        for event in &self.events {
            match event.token() {
                LISTENERS => called = true,
                TIMER => {}
                Token(index) => self.connections[index].socket.handle_event(event),
            }
        }
        if called { self.accept() } else { Ok(()) }
    }

    fn accept(&mut self) -> Result<()> {
        for (side, listener) in &self.listeners {
            loop {
                let stream = match listener.accept() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    accepted => accepted.context("cannot accept a connection")?.0,
                };
                if *side == Side::Sink && !self.sink_is_up {
                    continue;
                }
                let index = self.connections.len();
                ensure!(
                    index < CONNECTIONS_MAX,
                    "the stub takes at most {CONNECTIONS_MAX} connections"
                );
                if *side == Side::Source {
                    ensure!(
                        self.source.is_none(),
                        "the stub's source got a second connection"
                    );
                    self.source = Some(index);
                }
                let socket = Socket::register(stream, self.poll.registry(), Token(index))?;
                self.connections
                    .push(Connection::new(*side, socket, self.payload_bytes));
            }
        }
        Ok(())
    }
}
