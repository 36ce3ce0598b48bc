//! Mosquitto's count of the messages that it has discarded, for any of its clients.
//!
//! The count is a retained message. To read it, a SUBSCRIBE and its UNSUBSCRIBE are written together,
//! so no session keeps the subscription. A second connection would not do: it takes one of the
//! broker's `max_connections`, and evicts the first under `use_username_as_clientid`.
//!
//! The message expires a minute after the count last changed. So a count that appears where there was none has risen.

use std::ops::RangeInclusive;
use std::time::Duration;

use shardbridge_core::time::Moment;

use super::codec::control::{Replay, Subscribe, put_unsubscribe};
use super::codec::properties::Properties;
use super::codec::{Header, Qos, Reader, Version};
use super::subscriptions::PACKET_ID_FIRST;
use crate::net::output::Output;

pub const TOPIC: &str = "$SYS/broker/publish/messages/dropped";
/// Of the SUBSCRIBE and of the UNSUBSCRIBE.
pub const PACKET_IDS: RangeInclusive<u16> = PACKET_ID_FIRST - 2..=PACKET_ID_FIRST - 1;
/// A larger PUBLISH is not the count.
const PACKET_BYTES_MAX: usize = 128;
const ASK_INTERVAL: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct DropWatch {
    name: String,
    version: Version,
    /// Whether the connected broker is watched.
    is_on: bool,
    ask_at: Moment,
    is_unanswered: bool,
    /// Whether a broker hung up at the question, before any had answered it.
    is_unwelcome: bool,
    /// The position of the connected broker, and each broker's last count.
    broker: usize,
    counts: Vec<Option<u64>>,
    /// The broker that would have sent its count by now, if it retained one.
    consulted: Option<usize>,
    rise: Option<u64>,
    /// Whether the next warning covers a rise from an unknown count.
    is_upper_bound: bool,
    /// How much of the rise has been logged.
    logged: u64,
    warn_at: Moment,
}

impl DropWatch {
    pub fn new(name: &str, broker_count: usize) -> Self {
        Self {
            name: name.into(),
            version: Version::V5,
            is_on: false,
            ask_at: Moment::NEVER,
            is_unanswered: false,
            is_unwelcome: false,
            broker: 0,
            counts: vec![None; broker_count],
            consulted: None,
            rise: None,
            is_upper_bound: false,
            logged: 0,
            warn_at: Moment::default(),
        }
    }

    pub fn connected(&mut self, broker: usize, version: Version, is_wanted: bool, now: Moment) {
        self.version = version;
        self.is_unwelcome |= std::mem::take(&mut self.is_unanswered) && self.consulted.is_none();
        (self.broker, self.is_on) = (broker, is_wanted && !self.is_unwelcome);
        self.ask_at = if self.is_on { now } else { Moment::NEVER };
    }

    /// By how much the counts have risen since each was first read.
    pub fn rise(&self) -> Option<u64> {
        self.rise
    }

    pub fn deadline(&self) -> Moment {
        self.ask_at
    }

    /// Asks for the count if that is due, unless a receiver `is_subscribed` to it and brings it anyway.
    pub fn poll(&mut self, is_subscribed: impl FnOnce() -> bool, output: &mut Output, now: Moment) {
        if now < self.ask_at {
            return;
        }
        self.ask_at = now + ASK_INTERVAL;
        self.warn(now);
        if self.consulted == Some(self.broker) && self.counts[self.broker].is_none() {
            self.counts[self.broker] = Some(0);
            self.rise.get_or_insert(0);
            self.is_upper_bound = true;
        }
        if is_subscribed() {
            self.consulted = Some(self.broker);
            return;
        }
        if !output.has_room() {
            return;
        }
        let subscribe = Subscribe {
            packet_id: *PACKET_IDS.start(),
            filter: TOPIC,
            qos: Qos::Zero,
            no_local: false,
            replay: Replay::IfNew,
            identifier: None,
        };
        output.put(|out| {
            subscribe.put(out, self.version);
            put_unsubscribe(out, *PACKET_IDS.end(), TOPIC, self.version);
        });
        self.is_unanswered = true;
    }

    /// Takes a SUBACK or UNSUBACK with one of the [`PACKET_IDS`]. A refusal only means that no count comes.
    pub fn answered(&mut self) {
        self.consulted = Some(self.broker);
    }

    /// Whether this PUBLISH, of which `bytes` have arrived, has to be shown to [`read`](Self::read).
    #[inline]
    pub fn may_concern(&self, header: Header, bytes: &[u8]) -> bool {
        self.is_on
            && header.size_bytes <= PACKET_BYTES_MAX
            && (bytes.get(header.body_start + 2)).is_none_or(|first| *first == b'$')
    }

    /// Notes the count in a whole PUBLISH. Returns whether it has the count's topic.
    #[cold]
    pub fn read(&mut self, header: Header, packet: &[u8], now: Moment) -> bool {
        let mut reader = Reader(&packet[header.body_start..header.size_bytes]);
        if reader.field() != Ok(TOPIC.as_bytes()) {
            return false;
        }
        if let Some(count) = self.read_count(header, reader) {
            let risen = match self.counts[self.broker].replace(count) {
                // A broker that has restarted counts from zero.
                Some(last) => count.checked_sub(last).unwrap_or(count),
                None => 0,
            };
            self.rise = Some(self.rise.unwrap_or(0).saturating_add(risen));
            self.warn(now);
        }
        true
    }

    fn read_count(&self, header: Header, mut reader: Reader<'_>) -> Option<u64> {
        if header.qos() != Ok(Qos::Zero) {
            reader.u16().ok()?;
        }
        if self.version == Version::V5 {
            Properties::take(&mut reader).ok()?;
        }
        str::from_utf8(reader.0).ok()?.parse().ok()
    }

    fn warn(&mut self, now: Moment) {
        let rise = self.rise.unwrap_or(0);
        if rise > self.logged && now >= self.warn_at {
            let bound = match std::mem::take(&mut self.is_upper_bound) {
                true => "up to ",
                false => "",
            };
            tracing::warn!(
                "{}: the broker has dropped {bound}{} more messages; that count is the whole broker's, and its log names \
                 the clients. If this session is among them, raise the broker's `max_queued_messages`",
                self.name,
                rise - self.logged
            );
            (self.logged, self.warn_at) = (rise, now + WARNING_INTERVAL);
        }
    }
}
