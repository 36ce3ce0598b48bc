//! AMQP 0-9-1, as RabbitMQ speaks it, on the shards. Each receiver and each sender has a connection of its own, so
//! that a broker which stops reading from publishers still takes acknowledgements.
//!
//! A message comes in through `client`, `consumer` and `mapping::decode`, from the queues that
//! `subscriptions` reads. It goes out through
//! `publisher` and `mapping::encode`, and waits in `confirms` for the broker's answer.
//!
//! It uses only the codec of lapin, `amq_protocol`. That client reads deliveries into an unbounded channel, so it
//! cannot push back; it pairs a returned message with whichever publish is confirmed next, which
//! may be another; and its tables lose the order of headers and refuse binary correlation ids.

mod account;
mod acks;
mod bridging;
mod broker;
mod client;
mod confirms;
mod consumer;
mod feed;
mod inspection;
mod kinds;
mod lifeline;
mod mapping;
mod offsets;
mod options;
mod places;
mod private_queue;
mod publisher;
mod receiver;
mod receiving;
mod subscriptions;
#[cfg(test)]
mod tests;
mod topology;
mod verdicts;
mod wire;

use std::sync::Arc;

use shardbridge_core::ports::bridging::Bridging;
use shardbridge_core::ports::ledger::Holdings;
use shardbridge_core::ports::{
    Connector, Endpoints, Link, LinkPlan, LinkSetup, ReceiverPlan, SenderPlan, Separator,
    Transport, TransportKeys,
};

use broker::Broker;
use options::{ReceiverOptions, SenderOptions};
use publisher::Publisher;
use receiver::Consumer;
use receiving::Receiving;

/// The `amqp091` transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amqp091;

impl Transport for Amqp091 {
    fn name(&self) -> &'static str {
        "amqp091"
    }

    fn keys(&self) -> TransportKeys {
        options::KEYS
    }

    fn bridging(&self) -> Option<&dyn Bridging> {
        Some(self)
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let Some(session) = endpoints.required_session("AMQP 0-9-1") else {
            return Vec::new();
        };
        let broker = Arc::new(Broker::read(&session.endpoint.options.section("session")));
        let site = places::site(session, &broker);
        let receiving = endpoints.receivers.iter().map(|endpoint| {
            let name = format!("receiver {:?}", endpoint.id);
            let options = Arc::new(ReceiverOptions::read(endpoint, session));
            let has_route = (options.bridged.as_ref()).is_none_or(|sources| sources.has_rules());
            LinkPlan {
                name: name.clone(),
                receivers: Vec::from_iter(has_route.then(|| ReceiverPlan {
                    is_http: false,
                    id: endpoint.id.clone(),
                    keyed_by_source: true,
                    text_headers: false,
                    level_separator: Separator::KeptDot,
                    partition_header: None,
                    copies_to_every_replica: false,
                    reads: Some(Arc::new(places::reads(&options, &site))),
                })),
                senders: Vec::new(),
                per_shard: false,
                ordered_acks: false,
                connector: Arc::new(Blueprint {
                    name,
                    broker: broker.clone(),
                    is_sibling: false,
                    options,
                }),
            }
        });
        let sending = endpoints.senders.iter().map(|endpoint| {
            let name = format!("sender {:?}", endpoint.id);
            let mut options = SenderOptions::read(endpoint);
            options.writes = places::writes(&options, &site);
            let options = Arc::new(options);
            LinkPlan {
                name: name.clone(),
                receivers: Vec::new(),
                senders: vec![SenderPlan {
                    id: endpoint.id.clone(),
                    sender: options.clone(),
                }],
                per_shard: session.per_shard,
                ordered_acks: false,
                connector: Arc::new(Blueprint {
                    name,
                    broker: broker.clone(),
                    is_sibling: false,
                    options,
                }),
            }
        });
        receiving.chain(sending).collect()
    }
}

/// All that the config says of one link.
#[derive(Clone)]
struct Blueprint<Options> {
    name: String,
    broker: Arc<Broker>,
    options: Options,
    /// Whether it is one of a receiver's further connections.
    is_sibling: bool,
}

impl Connector for Blueprint<Arc<ReceiverOptions>> {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        Box::new(Receiving::new(Consumer::new(self.clone(), &setup), &setup))
    }

    fn sibling(&self, number: u16) -> Result<Arc<dyn Connector>, &'static str> {
        if self.options.exclusive || self.options.bridged.is_some() {
            return Err(
                "an exclusive receiver, or one for bridges, has one consumer; give it a session of its own",
            );
        }
        Ok(Arc::new(Self {
            name: format!("{} (connection {number})", self.name),
            is_sibling: true,
            ..self.clone()
        }))
    }

    fn holdings(&self) -> Option<Holdings> {
        Some(self.options.bridged.as_ref()?.holdings())
    }
}

impl Connector for Blueprint<Arc<SenderOptions>> {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        Box::new(Publisher::new(self.clone(), &setup))
    }
}
