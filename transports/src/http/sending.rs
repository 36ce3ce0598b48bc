//! What both kinds of sender share.

use std::sync::Arc;

use shardbridge_core::line;
use shardbridge_core::ports::{Connector, Endpoint, LinkPlan, Sender, SenderPlan};

use crate::edge::Parcel;

/// Starts the log lines of a sender.
pub(super) fn name(endpoint: &Endpoint<'_>) -> String {
    format!("sender {:?}", endpoint.id)
}

/// A link that has only this sender.
pub(super) fn link_plan(
    endpoint: &Endpoint<'_>,
    sender: impl Sender,
    connector: impl Connector,
) -> LinkPlan {
    LinkPlan {
        name: name(endpoint),
        receivers: Vec::new(),
        senders: vec![SenderPlan {
            id: endpoint.id.clone(),
            sender: Arc::new(sender),
        }],
        per_shard: false,
        ordered_acks: false,
        connector: Arc::new(connector),
    }
}

/// Appends a message line that always has `headers`. Returns how many names JSON could not hold.
pub(super) fn write_json(parcel: &Parcel, out: &mut Vec<u8>) -> u64 {
    line::write(&parcel.envelope, Some(&parcel.address), out);
    let headers = parcel.envelope.headers();
    if headers.clone().next().is_none() {
        out.pop();
        out.extend_from_slice(br#","headers":{}}"#);
    }
    headers
        .filter(|(name, _)| str::from_utf8(name).is_err())
        .count() as u64
}
