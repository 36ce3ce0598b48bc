//! The topics and queues of EMS-style bridges on AMQP 1.0, whose addresses are each broker's own.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use shardbridge_core::bridges::{Destination, Kind};
use shardbridge_core::ports::bridging::{Bridging, Reading, Side, Source};
use shardbridge_core::syntax::{Key, Shape};

use super::Amqp10;

const ADDRESS: &str = "address";
const COPY_ADDRESS: &str = "copy_address";
const NAME: &str = "{name}";

#[rustfmt::skip]
const KEYS: &[Key] = &[
    Key::new(ADDRESS, Shape::Text, "AMQP 1.0: the address of a name, such as `/queues/{name}`. Default: `{name}`."),
    Key::new(COPY_ADDRESS, Shape::Text, "AMQP 1.0: the queue in which the broker puts copies of a source's messages, such as `/queues/copy.{name}`."),
];

/// How RabbitMQ 4's addresses start. The names in them are percent-encoded.
const RABBITMQ_QUEUES: &str = "/queues/";
const RABBITMQ_EXCHANGES: &str = "/exchanges/";
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

impl Bridging for Amqp10 {
    fn keys(&self) -> &'static [Key] {
        KEYS
    }

    fn check_source(&self, side: &Side<'_>, source: &Source<'_>) -> Result<(), String> {
        receiver_options(side, source).map(drop)
    }

    fn receivers(&self, side: &Side<'_>, sources: &[Source<'_>]) -> Vec<Reading> {
        let readings = sources.iter().enumerate().filter_map(|(position, source)| {
            Some(Reading {
                source: Some(position),
                entry: json!({"options": {"receiver": receiver_options(side, source).ok()?}}),
            })
        });
        readings.collect()
    }

    fn sender(&self, side: &Side<'_>, _: &[&Destination]) -> Result<Value, String> {
        check_side(side)?;
        Ok(match side.kind {
            // A topic that nobody subscribes to is no fault.
            Kind::Topic => json!({"sender": {"routing": "multicast", "mandatory": false}}),
            Kind::Queue => json!({}),
        })
    }

    fn address(&self, side: &Side<'_>, target: &Destination) -> Result<String, String> {
        Ok(render(form(side, ADDRESS).unwrap_or(NAME), target))
    }
}

fn check_side(side: &Side<'_>) -> Result<(), String> {
    for key in [ADDRESS, COPY_ADDRESS] {
        let is_wrong =
            |form: &str| !form.contains(NAME) || form.replace(NAME, "").contains(['{', '}']);
        if form(side, key).is_some_and(is_wrong) {
            return Err(format!(
                "`{key}` must hold `{NAME}` and no other placeholder, as in `{RABBITMQ_QUEUES}{NAME}`"
            ));
        }
    }
    if form(side, COPY_ADDRESS) == Some(form(side, ADDRESS).unwrap_or(NAME)) {
        return Err(
            "`copy_address` is the source's own address, which holds no copies; name other queues"
                .into(),
        );
    }
    let options = side.section.section("options");
    for end in ["receiver", "sender"] {
        let is_set = |key: &&str| options.section(end).get(key).is_some();
        if let Some(key) = [ADDRESS, "routing"].into_iter().find(is_set) {
            return Err(format!(
                "the bridges choose `options.{end}.{key}`; remove it, and give the form of the addresses in `address`"
            ));
        }
    }
    Ok(())
}

fn receiver_options(side: &Side<'_>, source: &Source<'_>) -> Result<Value, String> {
    let own = form(side, ADDRESS).unwrap_or(NAME);
    let address = |form| render(form, source.destination);
    let is_pattern = source.destination.has_wildcard();
    let is_readable = !is_pattern && !own.starts_with(RABBITMQ_EXCHANGES);
    let cause = match (side.kind, form(side, COPY_ADDRESS)) {
        (Kind::Queue, _) if source.consume && is_readable => {
            return Ok(json!({"address": address(own)}));
        }
        (_, Some(copies)) => return Ok(json!({"address": address(copies)})),
        (Kind::Topic, None) if is_readable => {
            return Ok(json!({"address": address(own), "routing": "multicast"}));
        }
        _ if is_pattern => "AMQP 1.0 has no wildcards; bridge each source by its name",
        (Kind::Queue, None) if is_readable => {
            "AMQP 1.0 gives no copy of a queue's messages, so the bridge would take them from the \
             queue's own consumers; add `consume=true` if that is meant"
        }
        _ => "RabbitMQ lets AMQP 1.0 receive only from queues; use an `amqp091` session",
    };
    Err(format!(
        "{cause}, or have the broker copy the messages to a queue and name that in `bridges.{}s.copy_address`",
        side.kind.name()
    ))
}

fn form<'a>(side: &Side<'a>, key: &str) -> Option<&'a str> {
    side.section.get(key)?.text()
}

fn render(form: &str, destination: &Destination) -> String {
    let name = destination.name();
    if form.starts_with(RABBITMQ_QUEUES) || form.starts_with(RABBITMQ_EXCHANGES) {
        return form.replace(NAME, &utf8_percent_encode(name, ENCODED).to_string());
    }
    form.replace(NAME, name)
}
