//! Kafka, on librdkafka. Each receiver is a member of a consumer group, and each sender an idempotent producer.
//!
//! A record comes in through `consumer` and `mapping`, and goes out through `producer`. Both learn from a
//! `client::Witness` why the library cannot reach a broker, since it never gives up by itself.

mod bridging;
mod client;
mod consumer;
mod mapping;
mod options;
mod producer;
#[cfg(test)]
mod tests;
mod thread;

use std::sync::Arc;

use shardbridge_core::ports::bridging::Bridging;
use shardbridge_core::ports::places::{Inflow, Pattern, Reads, Writes};
use shardbridge_core::ports::{
    Endpoints, LinkPlan, ReceiverPlan, SenderPlan, Separator, Transport, TransportKeys,
};

use crate::common::site;
use options::{Cluster, ReceiverOptions, SenderOptions};

/// The `kafka` transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kafka;

impl Transport for Kafka {
    fn name(&self) -> &'static str {
        "kafka"
    }

    fn keys(&self) -> TransportKeys {
        options::KEYS
    }

    fn bridging(&self) -> Option<&dyn Bridging> {
        Some(self)
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let Some(session) = endpoints.required_session("Kafka") else {
            return Vec::new();
        };
        let cluster = Arc::new(Cluster::read(&session.endpoint.options.section("session")));
        let site = site::of_session("kafka", session, &cluster.location);
        let receiving = endpoints.receivers.iter().map(|endpoint| {
            let options = Arc::new(ReceiverOptions::read(endpoint, &cluster));
            let inflow = |topic| Inflow::new("", Pattern::exact(topic));
            LinkPlan {
                name: options.name.clone(),
                receivers: vec![ReceiverPlan {
                    id: endpoint.id.clone(),
                    level_separator: Separator::Dot,
                    partition_header: Some(mapping::PARTITION),
                    reads: Some(Arc::new(Reads {
                        site: site.clone(),
                        scope: Some(String::new()),
                        address: None,
                        inflows: options.topics.iter().map(inflow).collect(),
                    })),
                    ..ReceiverPlan::default()
                }],
                senders: Vec::new(),
                per_shard: false,
                ordered_acks: false,
                connector: Arc::new(consumer::Member(options)),
            }
        });
        let sending = endpoints.senders.iter().map(|endpoint| {
            let writes = Writes {
                site: site.clone(),
                ..Writes::default()
            };
            let options = Arc::new(SenderOptions::read(
                endpoint,
                &cluster,
                writes,
                endpoints.settings.limits,
            ));
            LinkPlan {
                name: options.name.clone(),
                receivers: Vec::new(),
                senders: vec![SenderPlan {
                    id: endpoint.id.clone(),
                    sender: options.clone(),
                }],
                per_shard: session.per_shard,
                ordered_acks: false,
                connector: Arc::new(producer::Publisher(options)),
            }
        });
        receiving.chain(sending).collect()
    }
}
