//! The protocol of both sides of the stub, with no socket and no clock.

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::{QoS, v5};

use super::fault::{Fault, excerpt};
use super::pace::Schedule;
use super::script::Script;
use super::tracker::Tracker;
use super::traffic::Traffic;
use super::wire::{self, Frame, Publish};
use super::{Load, payload};
use crate::harness::workload::{DeliveryMode, Routing};

/// A batch ends here, so that the peer works on one part of a window while the next is made.
const BATCH_BYTES: usize = 128 * 1024;

/// Which listener a connection came to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// Publishes to its one subscriber.
    Source,
    /// Verifies and acknowledges what its clients publish.
    Sink,
}

/// Give every connection's bytes to [`handle_input`](Self::handle_input). Once
/// [`is_ready`](Self::is_ready), take the source's messages from [`publish`](Self::publish).
pub struct Broker {
    traffic: Traffic,
    /// The record of all messages.
    pub tracker: Tracker,
    /// The source stops once it has sent this many messages.
    pub messages_max: u64,
    /// Takes the place of the generated messages. Each then counts as delivered when it is acknowledged.
    pub script: Option<Script>,
    window: u16,
    subscribed: bool,
    sink_connected: bool,
}

impl Broker {
    /// Without `routing` the peer is the relay, which sends no CONNECT and no SUBSCRIBE.
    pub fn new(load: Load, routing: Option<&Routing>) -> Self {
        let traffic = Traffic::new(load.payload_bytes, load.keys, routing);
        Self {
            tracker: Tracker::new(
                traffic.lane_count(),
                routing.is_some_and(|routing| routing.mode != DeliveryMode::DirectHold),
            ),
            traffic,
            messages_max: u64::MAX,
            script: None,
            window: load.window,
            subscribed: routing.is_none(),
            sink_connected: routing.is_none(),
        }
    }

    /// Whether the peer has subscribed at the source and connected to the sink.
    pub fn is_ready(&self) -> bool {
        self.subscribed && self.sink_connected
    }

    /// Notes that the router is gone, so that the next one must connect and subscribe.
    pub fn forget_peer(&mut self) {
        self.subscribed = false;
        self.sink_connected = false;
    }

    /// Whether the peer has subscribed at the source.
    pub fn is_subscribed(&self) -> bool {
        self.subscribed
    }

    /// The window in force: the load's, or the peer's Receive Maximum if that is lower.
    pub fn window(&self) -> u16 {
        self.window
    }

    /// Whether the window has room for another message.
    pub fn has_room(&self) -> bool {
        self.tracker.in_flight() < self.window.into() && self.tracker.sent() < self.messages_max
    }

    /// Appends one batch of messages, as far as the window allows.
    pub fn publish(&mut self, output: &mut Vec<u8>, now_ns: u64) {
        while self.has_room() && output.len() < BATCH_BYTES {
            let sequence = self.tracker.record_sent(now_ns);
            match &self.script {
                None => self.traffic.encode(sequence, output),
                Some(script) => script.encode(sequence, output),
            }
        }
    }

    /// The same for the messages that are due. Each one's latency counts from when it was due.
    pub fn publish_due(&mut self, output: &mut Vec<u8>, schedule: Schedule, now_ns: u64) {
        while self.has_room() && output.len() < BATCH_BYTES {
            let due_ns = schedule.due_ns(self.tracker.sent());
            if due_ns > now_ns {
                break;
            }
            self.traffic
                .encode(self.tracker.record_sent(due_ns), output);
        }
    }

    /// Sets the Zipf exponent of the keys, before the first message.
    pub fn set_skew(&mut self, skew: f64) {
        self.traffic.set_skew(skew);
    }

    /// Handles the whole packets in `input`, appends the answers, and returns the bytes consumed.
    pub fn handle_input(
        &mut self,
        side: Side,
        input: &[u8],
        output: &mut Vec<u8>,
        now_ns: u64,
    ) -> Result<usize, Fault> {
        let mut consumed = 0;
        while let Some(frame) = Frame::parse(&input[consumed..]) {
            consumed += frame.bytes.len();
            if side == Side::Sink && frame.first_byte & !wire::DUPLICATE_FLAG == wire::PUBLISH_QOS_1
            {
                let packet_id = self.handle_publish(frame.body, now_ns)?;
                output.extend_from_slice(&wire::puback(packet_id));
            } else if side == Side::Source && frame.first_byte == wire::PUBACK {
                if self.script.is_some() && self.tracker.in_flight() > 0 {
                    self.tracker
                        .record_delivery(self.tracker.acknowledged(), 0, now_ns)?;
                }
                self.tracker.record_ack(wire::parse_puback(frame.body)?)?;
            } else {
                self.handle_control(side, &frame, output)?;
            }
        }
        Ok(consumed)
    }

    #[inline]
    fn handle_publish(&mut self, body: &[u8], now_ns: u64) -> Result<u16, Fault> {
        let publish = Publish::parse(body)
            .ok_or_else(|| Fault::Protocol("a malformed PUBLISH".to_owned()))?;
        if let Some(script) = &mut self.script {
            script.arrivals += 1;
            return Ok(publish.packet_id);
        }
        let sequence = payload::claimed_sequence(publish.payload)
            .filter(|&sequence| sequence < self.tracker.sent())
            .ok_or_else(|| Fault::Unknown {
                found: excerpt(publish.payload),
            })?;
        let lane = self.traffic.verify(sequence, &publish)?;
        self.tracker.record_delivery(sequence, lane, now_ns)?;
        Ok(publish.packet_id)
    }

    #[cold]
    fn handle_control(
        &mut self,
        side: Side,
        frame: &Frame<'_>,
        output: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let unexpected = |detail: &str| {
            let first_byte = frame.first_byte;
            Fault::Protocol(format!(
                "a packet that begins with {first_byte:#04x} at its {side:?} side: {detail}"
            ))
        };
        if frame.first_byte == wire::DISCONNECT {
            return Err(unexpected("the peer disconnected"));
        }
        let packet = v5::Packet::read(&mut BytesMut::from(frame.bytes), None)
            .map_err(|error| unexpected(&error.to_string()))?;
        let answer = match (side, packet) {
            (_, v5::Packet::Connect(connect, ..)) => self.handle_connect(side, connect),
            (Side::Source, v5::Packet::Subscribe(subscribe)) => self.handle_subscribe(subscribe),
            (_, v5::Packet::PingReq(_)) => v5::Packet::PingResp(v5::PingResp),
            _ => {
                return Err(unexpected(
                    "only QoS 1 traffic from source to sink is expected",
                ));
            }
        };
        let mut encoded = BytesMut::new();
        answer
            .write(&mut encoded, None)
            .map_err(|error| unexpected(&error.to_string()))?;
        output.extend_from_slice(&encoded);
        Ok(())
    }

    fn handle_connect(&mut self, side: Side, connect: v5::Connect) -> v5::Packet {
        let receive_maximum = connect
            .properties
            .and_then(|properties| properties.receive_maximum);
        match side {
            Side::Source => self.window = self.window.min(receive_maximum.unwrap_or(u16::MAX)),
            Side::Sink => self.sink_connected = true,
        }
        v5::Packet::ConnAck(v5::ConnAck {
            session_present: false,
            code: v5::ConnectReturnCode::Success,
            properties: None,
        })
    }

    fn handle_subscribe(&mut self, subscribe: v5::Subscribe) -> v5::Packet {
        let id = subscribe.properties.and_then(|properties| properties.id);
        self.traffic.set_subscription_id(id);
        self.script
            .iter_mut()
            .for_each(|script| script.set_subscription_id(id));
        self.subscribed = true;
        let granted = v5::SubscribeReasonCode::Success(QoS::AtLeastOnce);
        v5::Packet::SubAck(v5::SubAck {
            pkid: subscribe.pkid,
            return_codes: vec![granted; subscribe.filters.len()],
            properties: None,
        })
    }
}
