//! The topics and queues of EMS-style bridges on Kafka. Reading takes nothing from other groups.

use serde_json::{Value, json};
use shardbridge_core::bridges::Destination;
use shardbridge_core::ports::bridging::{Bridging, Reading, Side, Source};

use super::Kafka;
use super::options::check_topic;

impl Bridging for Kafka {
    fn check_source(&self, _: &Side<'_>, source: &Source<'_>) -> Result<(), String> {
        check_topic(source.destination.name().as_bytes())
    }

    fn receivers(&self, side: &Side<'_>, sources: &[Source<'_>]) -> Vec<Reading> {
        let reading = |(position, source): (usize, &Source<'_>)| {
            let topic = source.destination.name();
            let group_id = format!("{}.bridges.{}.{topic}", side.router_id, side.kind.name());
            Reading {
                source: Some(position),
                entry: json!({"topics": [{"topic": topic}], "options": {"receiver": {"group_id": group_id}}}),
            }
        };
        sources.iter().enumerate().map(reading).collect()
    }

    fn sender(&self, _: &Side<'_>, _: &[&Destination]) -> Result<Value, String> {
        Ok(json!({}))
    }

    fn address(&self, _: &Side<'_>, target: &Destination) -> Result<String, String> {
        check_topic(target.name().as_bytes()).map(|()| target.name().into())
    }
}
