//! NATS, on async-nats. Each receiver and each sender has a `connection` of its own.
//!
//! A receiver is a `jetstream` consumer or a `subscriber` of core NATS. The `publisher` serves both kinds.

mod bridging;
mod connection;
mod jetstream;
mod mapping;
mod options;
mod publisher;
mod subject;
mod subscriber;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use shardbridge_core::ports::bridging::Bridging;
use shardbridge_core::ports::places::{Inflow, Reads, Writes};
use shardbridge_core::ports::{
    Connector, Endpoints, LinkPlan, ReceiverPlan, SenderPlan, Separator, SessionMode, Transport,
    TransportKeys,
};

use crate::common::site;
use options::{Reading, ReceiverOptions, SenderOptions, Server};

/// The `nats` transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nats;

impl Transport for Nats {
    fn name(&self) -> &'static str {
        "nats"
    }

    fn keys(&self) -> TransportKeys {
        options::KEYS
    }

    fn bridging(&self) -> Option<&dyn Bridging> {
        Some(self)
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let Some(session) = endpoints.required_session("NATS") else {
            return Vec::new();
        };
        let server = Arc::new(Server::read(&session.endpoint.options.section("session")));
        let site = site::of_session("nats", session, &server.location);
        let receiving = endpoints.receivers.iter().map(|endpoint| {
            let (options, reading) = ReceiverOptions::read(endpoint, &server);
            let patterns = subject::patterns(options.subject.as_deref());
            LinkPlan {
                name: options.name.clone(),
                receivers: vec![ReceiverPlan {
                    id: endpoint.id.clone(),
                    keyed_by_source: true,
                    text_headers: true,
                    level_separator: Separator::Dot,
                    copies_to_every_replica: matches!(reading, Reading::Core { queue_group: None }),
                    reads: Some(Arc::new(Reads {
                        site: site.clone(),
                        scope: Some(String::new()),
                        address: None,
                        inflows: patterns.into_iter().map(|it| Inflow::new("", it)).collect(),
                    })),
                    ..ReceiverPlan::default()
                }],
                senders: Vec::new(),
                per_shard: false,
                // So what a lost connection leaves unacknowledged is one unbroken run of the stream.
                ordered_acks: matches!(reading, Reading::JetStream(_)),
                connector: match reading {
                    Reading::JetStream(durable) => Arc::new(jetstream::Puller::new(
                        options,
                        durable,
                        session.mode == SessionMode::Exclusive,
                    )) as Arc<dyn Connector>,
                    Reading::Core { queue_group } => Arc::new(subscriber::Subscriber {
                        options,
                        queue_group,
                    }),
                },
            }
        });
        let sending = endpoints.senders.iter().map(|endpoint| {
            let writes = Writes {
                site: site.clone(),
                ..Writes::default()
            };
            let options = Arc::new(SenderOptions::read(endpoint, &server, writes));
            LinkPlan {
                name: options.name.clone(),
                receivers: Vec::new(),
                senders: vec![SenderPlan {
                    id: endpoint.id.clone(),
                    sender: options.clone(),
                }],
                per_shard: session.per_shard,
                ordered_acks: false,
                connector: Arc::new(publisher::Publisher(options)),
            }
        });
        receiving.chain(sending).collect()
    }
}
