//! A scripted topic with durable subscriptions, as no broker that has them runs on a test machine.
//!
//! Like ActiveMQ, it knows a subscription by its container id and link name, and deletes it when the link is closed.
//! It handles frames itself, because a library would hide whether a `detach` closes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fe2o3_amqp::types::definitions::Role;
use fe2o3_amqp::types::messaging::{Data, DeliveryState, TerminusDurability};
use fe2o3_amqp::types::performatives::{Attach, Close, Detach, End, Performative, Transfer};
use fe2o3_amqp::types::sasl::{SaslCode, SaslMechanisms, SaslOutcome};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::wire::{self, AMQP_HEADER, Frame, SASL_FRAME, SASL_HEADER};
use crate::rabbitmq::RUNTIME;

/// How often a connection looks for new messages.
const POLL: Duration = Duration::from_millis(10);

/// Gives [`numbered`](super::numbered) messages to one link on each connection, after SASL ANONYMOUS.
pub struct ScriptedTopic {
    port: u16,
    state: Arc<Mutex<Topic>>,
    listening: JoinHandle<()>,
}

#[derive(Default)]
struct Topic {
    grants_durability: bool,
    /// What each has yet to accept.
    subscriptions: BTreeMap<(String, String), BTreeSet<usize>>,
    /// Whether the next delivery is one that makes the client give its link up.
    breaks_link: bool,
    attachments: usize,
}

impl ScriptedTopic {
    /// Without `grants_durability` it answers every link with a source that is not durable.
    pub fn start(grants_durability: bool) -> Self {
        let listener = (RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))).expect("bind a port");
        let port = listener.local_addr().expect("a bound address").port();
        let state = Arc::new(Mutex::new(Topic {
            grants_durability,
            ..Topic::default()
        }));
        let serving = Arc::clone(&state);
        let listening = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, Arc::clone(&serving)));
            }
        });
        Self {
            port,
            state,
            listening,
        }
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Adds messages to every durable subscription.
    pub fn publish(&self, numbers: std::ops::Range<usize>) {
        let mut topic = self.state.lock().unwrap();
        (topic.subscriptions.values_mut()).for_each(|waiting| waiting.extend(numbers.clone()));
    }

    /// Makes the next delivery break the protocol, so that the client ends its link without a goodbye.
    pub fn break_link(&self) {
        self.state.lock().unwrap().breaks_link = true;
    }

    /// The container id and the link name of each durable subscription.
    pub fn subscriptions(&self) -> Vec<(String, String)> {
        self.state
            .lock()
            .unwrap()
            .subscriptions
            .keys()
            .cloned()
            .collect()
    }

    /// How many messages have yet to be accepted.
    pub fn waiting_count(&self) -> usize {
        self.state
            .lock()
            .unwrap()
            .subscriptions
            .values()
            .map(BTreeSet::len)
            .sum()
    }

    /// How many links it has had.
    pub fn attachment_count(&self) -> usize {
        self.state.lock().unwrap().attachments
    }
}

impl Drop for ScriptedTopic {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

async fn serve(mut stream: TcpStream, topic: Arc<Mutex<Topic>>) -> Option<()> {
    let (mut input, mut connection) = (Vec::new(), Connection::default());
    let offer = SaslMechanisms {
        sasl_server_mechanisms: vec!["ANONYMOUS".into()].into(),
    };
    let outcome = SaslOutcome {
        code: SaslCode::Ok,
        additional_data: None,
    };
    connection.output.extend(SASL_HEADER);
    wire::write_frame(&mut connection.output, SASL_FRAME, 0, &wire::encode(&offer));
    loop {
        stream
            .write_all(&std::mem::take(&mut connection.output))
            .await
            .ok()?;
        if let Ok(Ok(0) | Err(_)) = timeout(POLL, stream.read_buf(&mut input)).await {
            return None;
        }
        let topic = &mut topic.lock().unwrap();
        loop {
            if input.starts_with(SASL_HEADER) || input.starts_with(AMQP_HEADER) {
                input.drain(..AMQP_HEADER.len());
            }
            match Frame::take(&mut input).ok()? {
                Some(frame) if frame.kind == SASL_FRAME => {
                    wire::write_frame(
                        &mut connection.output,
                        SASL_FRAME,
                        0,
                        &wire::encode(&outcome),
                    );
                    connection.output.extend(AMQP_HEADER);
                }
                Some(frame) if frame.body.is_empty() => {}
                Some(frame) => {
                    connection.answer(frame.channel, wire::decode(&frame.body).ok()?, topic)
                }
                None => break,
            }
        }
        connection.deliver(topic);
    }
}

#[derive(Default)]
struct Connection {
    output: Vec<u8>,
    container_id: String,
    link: Option<Link>,
}

struct Link {
    channel: u16,
    handle: u32,
    subscription: (String, String),
    /// The count of deliveries that its credit reaches to.
    limit: usize,
    /// By delivery id, as each link has a new session.
    sent: Vec<usize>,
}

impl Connection {
    fn answer(&mut self, channel: u16, performative: Performative, topic: &mut Topic) {
        let answer = match (performative, &mut self.link) {
            (Performative::Open(mut open), _) => {
                self.container_id = std::mem::replace(&mut open.container_id, "topic".into());
                Performative::Open(open)
            }
            (Performative::Begin(mut begin), _) => {
                (begin.remote_channel, begin.next_outgoing_id) = (Some(channel), 0);
                Performative::Begin(begin)
            }
            (Performative::Attach(attach), _) => self.attach(channel, attach, topic),
            (Performative::Flow(flow), Some(link)) if flow.handle.is_some() => {
                link.limit =
                    (flow.delivery_count.unwrap_or(0) + flow.link_credit.unwrap_or(0)) as usize;
                return;
            }
            (Performative::Disposition(outcome), Some(link)) => {
                if let Some(DeliveryState::Accepted(_)) = outcome.state
                    && let Some(waiting) = topic.subscriptions.get_mut(&link.subscription)
                {
                    for id in outcome.first..=outcome.last.unwrap_or(outcome.first) {
                        waiting.remove(&link.sent[id as usize]);
                    }
                }
                return;
            }
            (Performative::Detach(detach), link) => {
                if let Some(link) = link.take().filter(|_| detach.closed) {
                    topic.subscriptions.remove(&link.subscription);
                }
                Performative::Detach(Detach {
                    error: None,
                    ..detach
                })
            }
            (Performative::End(_), link) => {
                *link = None;
                Performative::End(End { error: None })
            }
            (Performative::Close(_), _) => Performative::Close(Close { error: None }),
            _ => return,
        };
        wire::write(&mut self.output, channel, &answer, &[]);
    }

    fn attach(&mut self, channel: u16, mut attach: Attach, topic: &mut Topic) -> Performative {
        let subscription = (self.container_id.clone(), attach.name.clone());
        let source = attach.source.as_mut().expect("a receiver names its source");
        let is_topic = (source.capabilities.iter().flat_map(|all| all.iter()))
            .any(|kind| kind.as_str() == "topic");
        if topic.grants_durability && is_topic && source.durable != TerminusDurability::None {
            topic.subscriptions.entry(subscription.clone()).or_default();
        } else {
            source.durable = TerminusDurability::None;
        }
        topic.attachments += 1;
        self.link = Some(Link {
            channel,
            handle: attach.handle.0,
            subscription,
            limit: 0,
            sent: Vec::new(),
        });
        (attach.role, attach.initial_delivery_count) = (Role::Sender, Some(0));
        Performative::Attach(attach)
    }

    fn deliver(&mut self, topic: &mut Topic) -> Option<()> {
        let link = self.link.as_mut()?;
        let next = link.sent.last().map_or(0, |last| last + 1);
        let waiting = topic.subscriptions.get(&link.subscription)?.range(next..);
        for &number in waiting.take(link.limit.saturating_sub(link.sent.len())) {
            let id = link.sent.len() as u32;
            let transfer = Performative::Transfer(Transfer {
                handle: link.handle.into(),
                delivery_id: Some(id),
                delivery_tag: (!std::mem::take(&mut topic.breaks_link))
                    .then(|| id.to_be_bytes().to_vec().into()),
                message_format: Some(0),
                settled: Some(false),
                more: false,
                rcv_settle_mode: None,
                state: None,
                resume: false,
                aborted: false,
                batchable: false,
            });
            let body = wire::encode(&Data(number.to_string().into_bytes().into()));
            wire::write(&mut self.output, link.channel, &transfer, &body);
            link.sent.push(number);
        }
        Some(())
    }
}
