//! The topics and queues of EMS-style bridges on JetStream, whose names and wildcards are the same.

use serde_json::{Value, json};
use shardbridge_core::bridges::{Destination, Kind};
use shardbridge_core::ports::bridging::{Bridging, Reading, Side, Source};
use xxhash_rust::xxh3::xxh3_64;

use super::{Nats, subject};

impl Bridging for Nats {
    fn check_source(&self, side: &Side<'_>, source: &Source<'_>) -> Result<(), String> {
        if side.kind == Kind::Queue && !source.consume {
            return Err("a work queue gives no copy of its messages, so the bridge would take them from the \
                        queue's own consumers; add `consume=true` if that is meant"
                .into());
        }
        subject::check_filter(source.destination.name())
    }

    fn receivers(&self, side: &Side<'_>, sources: &[Source<'_>]) -> Vec<Reading> {
        let is_core = (side
            .section
            .section("options")
            .section("receiver")
            .get("jetstream"))
        .is_some_and(|it| it.flag() == Some(false));
        let reading = |(position, source): (usize, &Source<'_>)| {
            let topic = source.destination.name();
            // A consumer's name cannot hold dots or wildcards.
            let owner = format!("{} {} {topic}", side.router_id, side.kind.name());
            let name = format!("shardbridge-bridges-{:016x}", xxh3_64(owner.as_bytes()));
            let key = if is_core { "queue_group" } else { "durable" };
            Reading {
                source: Some(position),
                entry: json!({"topics": [{"topic": topic}], "options": {"receiver": {key: name}}}),
            }
        };
        sources.iter().enumerate().map(reading).collect()
    }

    fn sender(&self, _: &Side<'_>, _: &[&Destination]) -> Result<Value, String> {
        Ok(json!({}))
    }

    fn address(&self, _: &Side<'_>, target: &Destination) -> Result<String, String> {
        subject::check(target.name().as_bytes()).map(|()| target.name().into())
    }
}
