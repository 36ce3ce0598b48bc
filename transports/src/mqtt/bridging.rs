//! The topics of EMS-style bridges on MQTT: dots become slashes.

use serde_json::{Value, json};
use shardbridge_core::bridges::{Destination, Kind};
use shardbridge_core::ports::bridging::{Bridging, Reading, Side, Source};
use shardbridge_core::syntax::COMPILED_KEY;

use super::{Mqtt, topic};

impl Bridging for Mqtt {
    fn keeps_copies(&self) -> bool {
        true
    }

    fn check_source(&self, _: &Side<'_>, source: &Source<'_>) -> Result<(), String> {
        topic::check_filter(&filter(source.destination)?).map_err(String::from)
    }

    fn receivers(&self, _: &Side<'_>, sources: &[Source<'_>]) -> Vec<Reading> {
        if sources.is_empty() {
            return Vec::new();
        }
        let filters = |is_retiring| {
            let sources = (sources.iter()).filter(move |source| source.is_retiring == is_retiring);
            sources.filter_map(|source| filter(source.destination).ok())
        };
        let topics = Vec::from_iter(filters(false).map(|filter| json!({"topic": filter})));
        let retiring = Vec::from_iter(filters(true));
        vec![Reading {
            source: None,
            entry: json!({"topics": topics, COMPILED_KEY: {"retiring": retiring}}),
        }]
    }

    fn sender(&self, side: &Side<'_>, _: &[&Destination]) -> Result<Value, String> {
        match side.kind {
            Kind::Topic => Ok(json!({})),
            Kind::Queue => Err("MQTT has no queues; use RabbitMQ, SQS or AMQP 1.0".into()),
        }
    }

    fn address(&self, _: &Side<'_>, target: &Destination) -> Result<String, String> {
        filter(target)
    }
}

fn filter(destination: &Destination) -> Result<String, String> {
    if destination.name().contains(['/', '+']) || destination.name().starts_with("$share.") {
        return Err(
            "`/`, `+` and `$share` have meanings of their own in MQTT; part the elements by dots"
                .into(),
        );
    }
    // MQTT's `#` also matches its parent level, which `>` does not.
    Ok(destination
        .name()
        .replace('.', "/")
        .replace('*', "+")
        .replace('>', "+/#"))
}
