//! A strict MQTT 5 broker, which loses nothing unless its queues are bounded. It reads with rumqttc's codec, not the router's.
//!
//! It is the source of every stream and the target of every binding, and tells the oracle what it sees.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::{Connect, Packet, Publish, PublishProperties, Subscribe};
use rumqttc::v5::mqttbytes::{QoS, matches};
use shardbridge_core::time::Moment;
use shardbridge_tests::mqtt::{Frame, Kind};
use shardbridge_tests::oracle::{Message, Oracle, Violation};

use crate::temper::{Rebuff, Temper};

const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const OLD_CONNACK: [u8; 4] = [0x20, 2, 0, 0];
const SESSION_TAKEN_OVER: [u8; 4] = [0xe0, 2, 0x8e, 0];

/// What the broker wants done with a connection.
pub enum Action {
    Send(usize, BytesMut),
    Close(usize),
}

struct Outgoing {
    message: Message,
    qos: QoS,
    subscription: Option<usize>,
    /// Zero until it is first sent.
    packet_id: u16,
}

#[derive(Default)]
struct Session {
    connection: Option<usize>,
    is_lasting: bool,
    receive_maximum: usize,
    filters: BTreeMap<String, (QoS, Option<usize>)>,
    /// All that is unacknowledged. The first `sent` have gone out on this connection.
    queue: VecDeque<Outgoing>,
    sent: usize,
    last_packet_id: u16,
    /// The QoS 2 packets that have come in, and await their PUBREL.
    unreleased: BTreeSet<u16>,
}

#[derive(Default)]
pub struct Broker {
    /// What it lets each client have in flight.
    pub receive_maximum: u16,
    /// The most that it sends a client unacknowledged, whatever that offers, and how many more it queues.
    pub limits: Option<(usize, usize)>,
    pub temper: Temper,
    /// The port and the id of each message that it has accepted, until the world has looked.
    pub accepted: Vec<(u16, u64)>,
    /// The planted fault: acknowledgements have come by another way.
    pub expects_no_acks: bool,
    pub actions: Vec<Action>,
    sessions: BTreeMap<String, Session>,
    clients: BTreeMap<usize, String>,
}

impl Broker {
    pub fn is_subscribed(&self, topic: &str) -> bool {
        self.sessions
            .values()
            .flat_map(|session| session.filters.keys())
            .any(|filter| matches(topic, filter))
    }

    /// Whether every message has been acknowledged.
    pub fn is_empty(&self) -> bool {
        self.sessions
            .values()
            .all(|session| session.queue.is_empty())
    }

    pub fn publish(&mut self, message: &Message) -> Result<(), Violation> {
        let topic = message.source();
        for session in self.sessions.values_mut() {
            if let Some((_, &(qos, subscription))) = session
                .filters
                .iter()
                .find(|(filter, _)| matches(&topic, filter))
            {
                if self
                    .limits
                    .is_some_and(|(_, room)| session.queue.len() - session.sent >= room)
                {
                    return Err(Violation::Dropped(message.id, "as its queue was full"));
                }
                session.queue.push_back(Outgoing {
                    message: message.clone(),
                    qos,
                    subscription,
                    packet_id: 0,
                });
                session.send_queued(&mut self.actions);
            }
        }
        Ok(())
    }

    pub fn disconnected(&mut self, connection: usize) {
        let Some(client) = self.clients.remove(&connection) else {
            return;
        };
        match self.sessions.get_mut(&client) {
            Some(session) if session.is_lasting => (session.connection, session.sent) = (None, 0),
            _ => drop(self.sessions.remove(&client)),
        }
    }

    /// The planted fault: takes all that was sent on `connection` as acknowledged.
    pub fn forget_sent(&mut self, connection: usize, oracle: &mut Oracle) {
        if let Some(session) = self
            .clients
            .get(&connection)
            .and_then(|client| self.sessions.get_mut(client))
        {
            session
                .queue
                .drain(..std::mem::take(&mut session.sent))
                .for_each(|sent| oracle.acknowledged(&sent.message));
            session.send_queued(&mut self.actions);
        }
    }

    pub fn receive(
        &mut self,
        (connection, port): (usize, u16),
        frame: &Frame,
        oracle: &mut Oracle,
        now: Moment,
    ) -> Result<(), Violation> {
        let breach = |what: &str| Violation::Other(format!("the router broke MQTT: {what}"));
        if frame.kind() == Kind::Connect && frame.protocol_level() != 5 {
            // A real broker lets 3.1.1 in too. The router tries it after a hang-up, and must not stay.
            self.actions
                .push(Action::Send(connection, OLD_CONNACK[..].into()));
            return Ok(());
        }
        if frame.kind() == Kind::Disconnect {
            self.close(connection);
            return Ok(());
        }
        if frame.kind() == Kind::Connect {
            let Packet::Connect(connect, ..) = frame.decode() else {
                unreachable!()
            };
            self.connect(connection, connect);
            return Ok(());
        }
        let client = self
            .clients
            .get(&connection)
            .ok_or_else(|| breach("a packet came before a CONNECT of MQTT 5"))?;
        let session = self
            .sessions
            .get_mut(client)
            .expect("a client has a session");
        let mut reply = |bytes: &[u8]| self.actions.push(Action::Send(connection, bytes.into()));
        let ack = |first: u8, code: u8| {
            let [high, low] = frame.packet_id().to_be_bytes();
            [first, 3, high, low, code]
        };
        match frame.kind() {
            Kind::Publish => {
                let Packet::Publish(publish) = frame.decode() else {
                    unreachable!()
                };
                let is_exactly_once = publish.qos == QoS::ExactlyOnce;
                let mut code = 0;
                if !(is_exactly_once && session.unreleased.contains(&publish.pkid)) {
                    let headers = publish
                        .properties
                        .map(|properties| properties.user_properties)
                        .unwrap_or_default();
                    let id = oracle.identify(&publish.payload)?.id;
                    if let Some((rebuff, is_bad)) = self.temper.answer(port, id, now) {
                        oracle.refused(frame.topic(), &headers, &publish.payload, is_bad)?;
                        let Rebuff::Code(refusal) = rebuff else {
                            self.close(connection);
                            return Ok(());
                        };
                        code = refusal;
                    } else {
                        self.accepted.push((port, id));
                        oracle.delivered(frame.topic(), &headers, &publish.payload)?;
                        session
                            .unreleased
                            .extend(is_exactly_once.then_some(publish.pkid));
                    }
                }
                reply(&ack(if is_exactly_once { PUBREC } else { PUBACK }, code));
            }
            Kind::PubRel => {
                session.unreleased.remove(&frame.packet_id());
                reply(&ack(PUBCOMP, 0));
            }
            Kind::PubAck | Kind::PubRec if !self.expects_no_acks => {
                let oldest = session.queue.pop_front_if(|oldest| {
                    session.sent > 0 && oldest.packet_id == frame.packet_id()
                });
                oracle.acknowledged(
                    &oldest
                        .ok_or_else(|| breach("an acknowledgement is not for the oldest message"))?
                        .message,
                );
                session.sent -= 1;
                if frame.kind() == Kind::PubRec {
                    reply(&ack(PUBREL, 0));
                }
                session.send_queued(&mut self.actions);
            }
            Kind::Subscribe => {
                let Packet::Subscribe(Subscribe {
                    filters,
                    properties,
                    ..
                }) = frame.decode()
                else {
                    unreachable!()
                };
                reply(&list_ack(
                    0x90,
                    frame,
                    filters.iter().map(|filter| filter.qos as u8),
                ));
                let id = properties.and_then(|properties| properties.id);
                session.filters.extend(
                    filters
                        .into_iter()
                        .map(|filter| (filter.path, (filter.qos, id))),
                );
            }
            Kind::Unsubscribe => {
                let Packet::Unsubscribe(unsubscribe) = frame.decode() else {
                    unreachable!()
                };
                session
                    .filters
                    .retain(|filter, _| !unsubscribe.filters.contains(filter));
                reply(&list_ack(
                    0xb0,
                    frame,
                    unsubscribe.filters.iter().map(|_| 0),
                ));
            }
            Kind::PingReq => reply(&[0xd0, 0]),
            Kind::PubAck | Kind::PubRec | Kind::PubComp => {}
            kind => return Err(breach(&format!("it sent {kind:?}"))),
        }
        Ok(())
    }

    pub fn has_client(&self, connection: usize) -> bool {
        self.clients.contains_key(&connection)
    }

    fn close(&mut self, connection: usize) {
        self.actions.push(Action::Close(connection));
        self.disconnected(connection);
    }

    fn connect(&mut self, connection: usize, connect: Connect) {
        if let Some(earlier) = self
            .sessions
            .get(&connect.client_id)
            .and_then(|session| session.connection)
        {
            self.actions
                .push(Action::Send(earlier, SESSION_TAKEN_OVER[..].into()));
            self.close(earlier);
        }
        if connect.clean_start {
            self.sessions.remove(&connect.client_id);
        }
        let is_present = self.sessions.contains_key(&connect.client_id);
        let [high, low] = self.receive_maximum.to_be_bytes();
        self.actions.push(Action::Send(
            connection,
            [0x20, 6, is_present.into(), 0, 3, 0x21, high, low][..].into(),
        ));

        self.clients.insert(connection, connect.client_id.clone());
        let session = self.sessions.entry(connect.client_id).or_default();
        let properties = connect.properties.as_ref();
        session.is_lasting = properties
            .and_then(|properties| properties.session_expiry_interval)
            .unwrap_or(0)
            > 0;
        session.receive_maximum = properties
            .and_then(|properties| properties.receive_maximum)
            .unwrap_or(u16::MAX)
            .into();
        if let Some((window, _)) = self.limits {
            session.receive_maximum = session.receive_maximum.min(window);
        }
        session.connection = Some(connection);
        session.send_queued(&mut self.actions);
    }
}

impl Session {
    fn send_queued(&mut self, actions: &mut Vec<Action>) {
        let Some(connection) = self.connection else {
            return;
        };
        while self.sent < self.receive_maximum.min(self.queue.len()) {
            let next = &mut self.queue[self.sent];
            let dup = next.packet_id != 0;
            if !dup {
                self.last_packet_id = self.last_packet_id % u16::MAX + 1;
                next.packet_id = self.last_packet_id;
            }
            let properties = PublishProperties {
                user_properties: next.message.as_published().0,
                subscription_identifiers: next.subscription.into_iter().collect(),
                ..PublishProperties::default()
            };
            let publish = Publish {
                dup,
                pkid: next.packet_id,
                ..Publish::new(
                    next.message.source(),
                    next.qos,
                    next.message.as_published().1,
                    Some(properties),
                )
            };
            let mut bytes = BytesMut::new();
            publish.write(&mut bytes).expect("the packet has an id");
            actions.push(Action::Send(connection, bytes));
            self.sent += 1;
        }
    }
}

/// A SUBACK or UNSUBACK for a short list of filters.
fn list_ack(first: u8, request: &Frame, codes: impl ExactSizeIterator<Item = u8>) -> Vec<u8> {
    let [high, low] = request.packet_id().to_be_bytes();
    [first, 3 + codes.len() as u8, high, low, 0]
        .into_iter()
        .chain(codes)
        .collect()
}
