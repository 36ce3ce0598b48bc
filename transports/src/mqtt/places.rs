//! The places of MQTT: a broker and a topic.

use shardbridge_core::ports::places::{Inflow, Pattern, Reads, Site};
use shardbridge_core::ports::{Endpoint, Session};

use super::codec::Version;
use super::options::SessionOptions;
use super::topic;
use crate::common::site;

pub fn site(session: &Session<'_>, options: &SessionOptions) -> Site {
    // The URLs of a session are ways to one broker, in any order.
    let authorities =
        (options.brokers.iter()).map(|broker| site::authority(&broker.host, broker.port));
    let site = site::of_session("mqtt", session, &authorities.min().unwrap_or_default());
    let client_id = session.endpoint.options.section("session").get("client_id");
    Site {
        reader: format!("{} {:?}", site.reader, client_id.and_then(|id| id.text())),
        marker_gap: (options.version == Some(Version::V311))
            .then(|| "MQTT 3.1.1 has no headers; set `protocol_version: v5`".into()),
        ..site
    }
}

pub fn reads(receiver: &Endpoint<'_>, site: &Site, no_local: bool) -> Reads {
    let topics = receiver.entry.list("topics");
    let filters = (topics.iter()).filter_map(|entry| entry.section().get("topic")?.text());
    let inflows = filters.flat_map(|filter| {
        let shared = topic::shared_pattern(filter);
        let patterns = Pattern::of_filter(shared.unwrap_or(filter), b'/', "+");
        patterns.into_iter().map(move |pattern| Inflow {
            skips_own_session: no_local && shared.is_none(),
            ..Inflow::new("", pattern)
        })
    });
    Reads {
        site: site.clone(),
        scope: Some(String::new()),
        address: None,
        inflows: inflows.collect(),
    }
}
