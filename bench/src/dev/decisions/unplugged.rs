//! A transport that lets a config load, for routes that are only asked for decisions.

use std::sync::Arc;

use shardbridge_core::ports::{
    Connector, Endpoints, Link, LinkPlan, LinkSetup, ReceiverPlan, Sender, SenderPlan, Transport,
    TransportKeys,
};

/// Has no options, takes any address, and cannot be opened.
pub struct Unplugged;

impl Transport for Unplugged {
    fn name(&self) -> &'static str {
        "unplugged"
    }

    fn keys(&self) -> TransportKeys {
        TransportKeys::default()
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let receivers = endpoints.receivers.iter().map(|receiver| ReceiverPlan {
            id: receiver.id.clone(),
            ..ReceiverPlan::default()
        });
        let senders = endpoints.senders.iter().map(|sender| SenderPlan {
            id: sender.id.clone(),
            sender: Arc::new(Self),
        });
        vec![LinkPlan {
            name: self.name().into(),
            receivers: receivers.collect(),
            senders: senders.collect(),
            per_shard: false,
            ordered_acks: false,
            connector: Arc::new(Self),
        }]
    }
}

impl Sender for Unplugged {}

impl Connector for Unplugged {
    fn open(&self, _: LinkSetup) -> Box<dyn Link> {
        unreachable!("only the routes of the plan are kept")
    }
}
