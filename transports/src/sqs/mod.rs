//! Amazon SQS, on the AWS SDK at the edge.
//!
//! `receiver` polls a queue and keeps what it holds invisible, `sender` batches, and `mapping` turns
//! messages into what SQS allows and back. `failure` decides whom an error blames.

mod bridging;
mod client;
mod failure;
mod limits;
mod mapping;
mod options;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use shardbridge_core::ports::bridging::Bridging;
use shardbridge_core::ports::{
    Connector, Endpoints, Link, LinkPlan, LinkSetup, ReceiverPlan, SenderPlan, Transport,
    TransportKeys,
};

use crate::edge;
use options::{ReceiverOptions, SenderOptions};

/// The `sqs` transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sqs;

impl Transport for Sqs {
    fn name(&self) -> &'static str {
        "sqs"
    }

    fn keys(&self) -> TransportKeys {
        options::KEYS
    }

    fn bridging(&self) -> Option<&dyn Bridging> {
        Some(self)
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let receivers = endpoints.receivers.iter().map(|endpoint| {
            let options = ReceiverOptions::read(endpoint);
            LinkPlan {
                name: options.name.clone(),
                receivers: vec![ReceiverPlan {
                    id: endpoint.id.clone(),
                    reads: Some(Arc::new(options::places::reads(&options))),
                    ..ReceiverPlan::default()
                }],
                senders: Vec::new(),
                per_shard: false,
                ordered_acks: false,
                connector: Arc::new(options),
            }
        });
        let senders = endpoints.senders.iter().map(|endpoint| {
            let options = Arc::new(SenderOptions::read(endpoint));
            LinkPlan {
                name: options.name.clone(),
                receivers: Vec::new(),
                senders: vec![SenderPlan {
                    id: endpoint.id.clone(),
                    sender: options.clone(),
                }],
                per_shard: false,
                ordered_acks: false,
                connector: options,
            }
        });
        receivers.chain(senders).collect()
    }
}

impl Connector for ReceiverOptions {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::receiver(&self.name, &setup, self.clone())
    }
}

impl Connector for SenderOptions {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::sender(&self.name, &setup, sender::WINDOW, self.clone())
    }
}
