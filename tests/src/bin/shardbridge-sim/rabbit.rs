//! A strict AMQP 0-9-1 broker. It reads and writes with amq-protocol's codec.
//!
//! As a source it keeps its messages, and gives one up after too many deliveries, as a quorum queue does.

use std::collections::{BTreeMap, VecDeque};

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, parse_frame};
use amq_protocol::protocol::basic::{self, AMQPProperties};
use amq_protocol::protocol::{AMQPClass, channel, confirm, connection, queue};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use bytes::{Buf, BytesMut};
use shardbridge_core::time::Moment;
use shardbridge_tests::fuzz::amqp091::{PROTOCOL_HEADER, encode};
use shardbridge_tests::oracle::{Message, Oracle, Violation};

use crate::broker::{Action, Broker};
use crate::scenario::SOURCE_PORT;
use crate::temper::{IMPLEMENTATION_ERROR, Rebuff};

/// Small, so that large messages come in several frames.
const FRAME_BYTES_MAX: usize = 8192;

/// A message with the number of its deliveries so far.
type Queued = (Message, u32);

#[derive(Default)]
struct Client {
    port: u16,
    input: BytesMut,
    has_greeted: bool,
    /// After a refusal, all is ignored until the client has heard of it.
    is_channel_closing: bool,
    prefetch_count: usize,
    consumer: Option<ShortString>,
    /// Earlier deliveries do not count against the present consumer's prefetch.
    first_tag: u64,
    unacknowledged: BTreeMap<u64, Queued>,
    /// Counts its deliveries or its publishes.
    last_tag: u64,
    /// The routing key, the header and the body so far of a publish.
    publish: Option<(ShortString, AMQPContentHeader, Vec<u8>)>,
}

#[derive(Default)]
pub struct Rabbit {
    pub delivery_limit: u32,
    /// By the port that serves it.
    queues: BTreeMap<u16, VecDeque<Queued>>,
    clients: BTreeMap<usize, Client>,
}

/// What serving a connection touches. The MQTT broker has the temper of the targets, and takes the actions.
pub struct Around<'a> {
    pub broker: &'a mut Broker,
    pub oracle: &'a mut Oracle,
    pub now: Moment,
}

impl Rabbit {
    pub fn new(delivery_limit: u32) -> Self {
        Self {
            delivery_limit,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.values().all(VecDeque::is_empty)
            && (self.clients.values()).all(|client| client.unacknowledged.is_empty())
    }

    pub fn publish(&mut self, message: Message, actions: &mut Vec<Action>) {
        let queue = self
            .queues
            .entry(SOURCE_PORT + message.stream as u16)
            .or_default();
        queue.push_back((message, 0));
        self.deliver(actions);
    }

    /// Puts back what the connection had not acknowledged.
    pub fn disconnected(&mut self, id: usize, actions: &mut Vec<Action>) -> Result<(), Violation> {
        let Some(client) = self.clients.remove(&id) else {
            return Ok(());
        };
        actions.push(Action::Close(id));
        for (message, deliveries) in client.unacknowledged.into_values().rev() {
            if deliveries >= self.delivery_limit {
                return Err(Violation::Dropped(message.id, "after its last delivery"));
            }
            self.queues
                .entry(client.port)
                .or_default()
                .push_front((message, deliveries));
        }
        Ok(())
    }

    pub fn receive(
        &mut self,
        (id, port): (usize, u16),
        bytes: &[u8],
        around: &mut Around<'_>,
    ) -> Result<(), Violation> {
        let client = self.clients.entry(id).or_default();
        client.port = port;
        client.input.extend_from_slice(bytes);
        while let Some(frame) = self
            .clients
            .get_mut(&id)
            .map_or(Ok(None), Client::next_frame)?
        {
            self.take(id, frame, around)?;
        }
        self.deliver(&mut around.broker.actions);
        Ok(())
    }

    fn take(
        &mut self,
        id: usize,
        frame: AMQPFrame,
        around: &mut Around<'_>,
    ) -> Result<(), Violation> {
        let client = self.clients.get_mut(&id).expect("it has sent the frame");
        let answer = match frame {
            AMQPFrame::ProtocolHeader(_) => {
                AMQPClass::Connection(connection::AMQPMethod::Start(connection::Start {
                    mechanisms: "PLAIN".into(),
                    ..Default::default()
                }))
            }
            AMQPFrame::Heartbeat => {
                around
                    .broker
                    .actions
                    .push(Action::Send(id, encode(&frame)[..].into()));
                return Ok(());
            }
            AMQPFrame::Method(_, AMQPClass::Channel(channel::AMQPMethod::CloseOk(_))) => {
                (client.is_channel_closing, client.last_tag) = (false, 0);
                return Ok(());
            }
            AMQPFrame::Method(1, _) | AMQPFrame::Header(..) | AMQPFrame::Body(..)
                if client.is_channel_closing =>
            {
                return Ok(());
            }
            AMQPFrame::Method(_, method) => match self.answer(id, method, around)? {
                Some(answer) => answer,
                None => return Ok(()),
            },
            AMQPFrame::Header(_, header) if client.publish.is_some() => {
                client
                    .publish
                    .iter_mut()
                    .for_each(|publish| publish.1 = header.clone());
                return Ok(());
            }
            AMQPFrame::Body(_, piece) if client.publish.is_some() => {
                client
                    .publish
                    .iter_mut()
                    .for_each(|publish| publish.2.extend(&piece));
                return self.take_publish(id, around);
            }
            other => return Err(breach(&format!("{other:?}"))),
        };
        send(id, answer, &mut around.broker.actions);
        Ok(())
    }

    fn answer(
        &mut self,
        id: usize,
        method: AMQPClass,
        around: &mut Around<'_>,
    ) -> Result<Option<AMQPClass>, Violation> {
        use {
            AMQPClass as Class, basic::AMQPMethod as Basic, channel::AMQPMethod as Channel,
            connection::AMQPMethod as Connection,
        };
        let client = self.clients.get_mut(&id).expect("it has sent the method");
        Ok(Some(match method {
            Class::Connection(Connection::StartOk(_)) => {
                Class::Connection(Connection::Tune(connection::Tune {
                    frame_max: FRAME_BYTES_MAX as u32,
                    ..Default::default()
                }))
            }
            Class::Connection(Connection::TuneOk(_)) => return Ok(None),
            Class::Connection(Connection::Open(_)) => {
                Class::Connection(Connection::OpenOk(Default::default()))
            }
            Class::Connection(Connection::Close(_)) => {
                Class::Connection(Connection::CloseOk(Default::default()))
            }
            Class::Channel(Channel::Open(_)) => Class::Channel(Channel::OpenOk(Default::default())),
            Class::Channel(Channel::Close(_)) => {
                client.consumer = None;
                Class::Channel(Channel::CloseOk(Default::default()))
            }
            Class::Confirm(_) => Class::Confirm(confirm::AMQPMethod::SelectOk(Default::default())),
            Class::Queue(_) => Class::Queue(queue::AMQPMethod::DeclareOk(Default::default())),
            Class::Basic(Basic::Qos(qos)) => {
                client.prefetch_count = qos.prefetch_count.into();
                Class::Basic(Basic::QosOk(Default::default()))
            }
            Class::Basic(Basic::Consume(basic::Consume { consumer_tag, .. })) => {
                (client.consumer, client.first_tag) =
                    (Some(consumer_tag.clone()), client.last_tag + 1);
                // Order is promised within a connection, so the others time out first.
                let port = client.port;
                let earlier = self
                    .clients
                    .range(..id)
                    .filter(|(_, other)| other.port == port && other.prefetch_count > 0);
                for other in Vec::from_iter(earlier.map(|(other, _)| *other)) {
                    self.disconnected(other, &mut around.broker.actions)?;
                }
                Class::Basic(Basic::ConsumeOk(basic::ConsumeOk { consumer_tag }))
            }
            Class::Basic(Basic::Cancel(basic::Cancel { consumer_tag, .. })) => {
                client.consumer = None;
                Class::Basic(Basic::CancelOk(basic::CancelOk { consumer_tag }))
            }
            Class::Basic(Basic::Ack(basic::Ack {
                delivery_tag,
                multiple,
            })) if client.unacknowledged.contains_key(&delivery_tag) => {
                let first = if multiple { 0 } else { delivery_tag };
                for (_, (message, _)) in client
                    .unacknowledged
                    .extract_if(first..=delivery_tag, |_, _| true)
                {
                    around.oracle.acknowledged(&message);
                }
                return Ok(None);
            }
            Class::Basic(Basic::Publish(publish)) if client.publish.is_none() => {
                client.publish = Some((
                    publish.routing_key,
                    header(0, Default::default()),
                    Vec::new(),
                ));
                return Ok(None);
            }
            other => return Err(breach(&format!("{other:?}"))),
        }))
    }

    /// Answers a publish, once it is whole.
    fn take_publish(&mut self, id: usize, around: &mut Around<'_>) -> Result<(), Violation> {
        let client = self.clients.get_mut(&id).expect("it has sent the publish");
        let Some((routing_key, header, body)) =
            (client.publish).take_if(|(_, header, body)| body.len() as u64 >= header.body_size)
        else {
            return Ok(());
        };
        let table = header
            .properties
            .headers()
            .iter()
            .flat_map(FieldTable::inner);
        let headers = Vec::from_iter(table.filter_map(|(name, value)| {
            Some((name.to_string(), value.as_long_string()?.to_string()))
        }));
        let (
            Around {
                broker,
                oracle,
                now,
            },
            address,
        ) = (around, routing_key.as_str());
        let message = oracle.identify(&body)?.id;
        let rebuff = broker.temper.answer(client.port, message, *now);
        match rebuff {
            Some((_, is_bad)) => oracle.refused(address, &headers, &body, is_bad)?,
            None => {
                broker.accepted.push((client.port, message));
                oracle.delivered(address, &headers, &body)?;
            }
        }
        match rebuff.map(|(rebuff, _)| rebuff) {
            Some(Rebuff::HangUp) => return self.disconnected(id, &mut broker.actions),
            Some(Rebuff::Code(IMPLEMENTATION_ERROR)) => {
                let close = channel::Close {
                    reply_code: 406,
                    class_id: 60,
                    method_id: 40,
                    ..Default::default()
                };
                client.is_channel_closing = true;
                send(
                    id,
                    AMQPClass::Channel(channel::AMQPMethod::Close(close)),
                    &mut broker.actions,
                );
                return Ok(());
            }
            Some(Rebuff::Code(_)) => {
                let returned = basic::AMQPMethod::Return(basic::Return {
                    routing_key,
                    ..Default::default()
                });
                send_content(id, returned, header.properties, &body, &mut broker.actions);
            }
            None => {}
        }
        client.last_tag += 1;
        let ack = basic::Ack {
            delivery_tag: client.last_tag,
            multiple: false,
        };
        send(
            id,
            AMQPClass::Basic(basic::AMQPMethod::Ack(ack)),
            &mut broker.actions,
        );
        Ok(())
    }

    fn deliver(&mut self, actions: &mut Vec<Action>) {
        for (&id, client) in &mut self.clients {
            while let Some(consumer_tag) = client.consumer.clone()
                && client.unacknowledged.range(client.first_tag..).count() < client.prefetch_count
                && let Some((message, deliveries)) = self
                    .queues
                    .get_mut(&client.port)
                    .and_then(VecDeque::pop_front)
            {
                client.last_tag += 1;
                let deliver = basic::AMQPMethod::Deliver(basic::Deliver {
                    consumer_tag,
                    delivery_tag: client.last_tag,
                    redelivered: deliveries > 0,
                    routing_key: message.source().into(),
                    ..Default::default()
                });
                let mut table = FieldTable::default();
                for (name, value) in message.as_published().0 {
                    table.insert(name.into(), AMQPValue::LongString(value.into()));
                }
                send_content(
                    id,
                    deliver,
                    AMQPProperties::default().with_headers(table),
                    &message.as_published().1,
                    actions,
                );
                client
                    .unacknowledged
                    .insert(client.last_tag, (message, deliveries + 1));
            }
        }
    }
}

impl Client {
    fn next_frame(&mut self) -> Result<Option<AMQPFrame>, Violation> {
        let size_bytes = match self.input.first_chunk::<7>() {
            None => return Ok(None),
            Some(_) if !self.has_greeted => PROTOCOL_HEADER.len(),
            Some(&[_, _, _, length @ ..]) => 8 + u32::from_be_bytes(length) as usize,
        };
        if size_bytes > FRAME_BYTES_MAX {
            return Err(breach("too large a frame"));
        }
        let Some(bytes) = self.input.get(..size_bytes) else {
            return Ok(None);
        };
        let (_, frame) = parse_frame(bytes).map_err(|_| breach("what is no frame"))?;
        self.input.advance(size_bytes);
        self.has_greeted = true;
        Ok(Some(frame))
    }
}

fn breach(what: &str) -> Violation {
    Violation::Other(format!("the router broke AMQP: it sent {what}"))
}

fn header(body_bytes: usize, properties: AMQPProperties) -> AMQPContentHeader {
    AMQPContentHeader {
        class_id: 60,
        body_size: body_bytes as u64,
        properties,
    }
}

fn send(id: usize, method: AMQPClass, actions: &mut Vec<Action>) {
    let channel = u16::from(!matches!(method, AMQPClass::Connection(_)));
    actions.push(Action::Send(
        id,
        encode(&AMQPFrame::Method(channel, method))[..].into(),
    ));
}

fn send_content(
    id: usize,
    method: basic::AMQPMethod,
    properties: AMQPProperties,
    body: &[u8],
    actions: &mut Vec<Action>,
) {
    send(id, AMQPClass::Basic(method), actions);
    let pieces = (body.chunks(FRAME_BYTES_MAX - 8)).map(|piece| AMQPFrame::Body(1, piece.into()));
    for frame in [AMQPFrame::Header(1, header(body.len(), properties))]
        .into_iter()
        .chain(pieces)
    {
        actions.push(Action::Send(id, encode(&frame)[..].into()));
    }
}
