//! The topics and queues of EMS-style bridges on RabbitMQ.
//!
//! A side has one receiver, which reads a [private queue](private) per source. What this file
//! compiles, `options` reads back. `taps` sets the queues up on a connection, and `sweeper` removes
//! those whose source has no bridge left.

mod queue;
mod queues;
mod sweeper;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use shardbridge_core::bridges::{Destination, Kind};
use shardbridge_core::ports::bridging::{Bridging, Reading, Side, Source};
use shardbridge_core::syntax::{COMPILED_KEY, Key, Setting, Shape};

use super::wire::SHORT_STRING_BYTES_MAX;
use super::{Amqp091, private_queue};
pub use queues::BridgedQueues;

#[rustfmt::skip]
const KEYS: &[Key] = &[
    Key::new("exchange", Shape::Text, "Where producers publish. Default: `amq.topic` for topics, and the default exchange for queues."),
    Key::new("exchange_type", Shape::Choice(&["direct", "topic"]), "Its type. Default: `topic` for topics; for queues any, and `direct` if it is new."),
];

impl Bridging for Amqp091 {
    fn keys(&self) -> &'static [Key] {
        KEYS
    }

    fn keeps_copies(&self) -> bool {
        true
    }

    fn check_source(&self, side: &Side<'_>, source: &Source<'_>) -> Result<(), String> {
        let destination = source.destination;
        check_name(destination)?;
        if side.kind == Kind::Topic {
            Ok(())
        } else if destination.has_wildcard() && exchange_type(side) != Some("topic") {
            Err("RabbitMQ finds queues by a pattern only through a topic exchange, and `consume=true` cannot list them; name each queue, or give `bridges.queues` an `exchange` with `exchange_type: topic`".into())
        } else if exchange(side).is_empty() && !source.consume {
            Err("the default exchange gives no second copy of a message; set `bridges.queues.exchange` and publish there, or add `consume=true` to take the messages from the queue's own consumers".into())
        } else {
            Ok(())
        }
    }

    fn receivers(&self, side: &Side<'_>, sources: &[Source<'_>]) -> Vec<Reading> {
        let sources = sources.iter().filter_map(|source| {
            let destination = source.destination;
            let is_one_queue = side.kind == Kind::Queue && !destination.has_wildcard();
            let is_copied = !(is_one_queue && source.consume);
            // What a consumed queue still holds is for its other consumers.
            (is_copied || !source.is_retiring).then(|| {
                json!({
                    "source": destination.to_string(),
                    "key": binding_key(destination),
                    "own_queue": is_one_queue.then(|| destination.name()),
                    "private_queue": is_copied.then(|| private_queue::name(side.router_id, destination)),
                    "is_retiring": source.is_retiring,
                })
            })
        });
        vec![Reading {
            source: None,
            entry: json!({COMPILED_KEY: {
                "exchange": exchange(side),
                "exchange_type": exchange_type(side),
                "sources": Vec::from_iter(sources),
            }}),
        }]
    }

    fn sender(&self, side: &Side<'_>, targets: &[&Destination]) -> Result<Value, String> {
        check_side(side)?;
        Ok(match side.kind {
            Kind::Topic => json!({
                "sender": {"exchange": exchange(side), "exchange_type": "topic"},
                COMPILED_KEY: {"may_reach_nobody": true},
            }),
            Kind::Queue => {
                let sound = targets.iter().filter(|target| check_name(target).is_ok());
                json!({
                    "sender": {"exchange": ""},
                    COMPILED_KEY: {"queues": Vec::from_iter(sound.map(|target| target.name()))},
                })
            }
        })
    }

    fn address(&self, _: &Side<'_>, target: &Destination) -> Result<String, String> {
        check_name(target).map(|()| target.name().into())
    }
}

fn exchange<'a>(side: &Side<'a>) -> &'a str {
    let named = side.section.get("exchange").and_then(|name| name.text());
    named.unwrap_or(match side.kind {
        Kind::Topic => "amq.topic",
        Kind::Queue => "",
    })
}

/// The type of the side's exchange, as far as the config tells.
fn exchange_type<'a>(side: &Side<'a>) -> Option<&'a str> {
    match exchange(side) {
        "" | "amq.direct" => Some("direct"),
        "amq.topic" | "amq.rabbitmq.trace" | "amq.rabbitmq.event" => Some("topic"),
        "amq.fanout" => Some("fanout"),
        "amq.headers" | "amq.match" => Some("headers"),
        _ => stated_type(side).or((side.kind == Kind::Topic).then_some("topic")),
    }
}

fn stated_type<'a>(side: &Side<'a>) -> Option<&'a str> {
    let setting = side.section.get("exchange_type");
    setting.as_ref().and_then(Setting::text)
}

fn check_side(side: &Side<'_>) -> Result<(), String> {
    let (name, options) = (exchange(side), side.section.section("options"));
    if name.len() > SHORT_STRING_BYTES_MAX {
        return Err("`exchange` has over 255 bytes; shorten it".into());
    }
    for (section, key) in [
        ("receiver", "queue_name"),
        ("sender", "exchange"),
        ("sender", "exchange_type"),
        ("sender", "routing_key"),
    ] {
        if options.section(section).get(key).is_some() {
            return Err(format!(
                "`options.{section}.{key}` follows from `exchange` and the bridges; remove it"
            ));
        }
    }
    let shown = match name {
        "" => "the default exchange".into(),
        name => format!("the exchange {name:?}"),
    };
    match (side.kind, exchange_type(side)) {
        (_, Some(actual)) if stated_type(side).is_some_and(|stated| stated != actual) => Err(
            format!("{shown} has the type {actual}; remove `exchange_type`, or name another"),
        ),
        (_, Some("topic")) | (Kind::Queue, Some("direct") | None) => Ok(()),
        (Kind::Topic, _) => Err(format!(
            "topics need a topic exchange, which {shown} is not; write `exchange: amq.topic`"
        )),
        (Kind::Queue, _) => Err(format!(
            "queues need a direct or topic exchange, which {shown} is not; write `exchange: amq.direct`"
        )),
    }
}

fn check_name(destination: &Destination) -> Result<(), String> {
    let size_bytes = binding_key(destination).len();
    if size_bytes > SHORT_STRING_BYTES_MAX {
        Err(format!(
            "its routing key has {size_bytes} bytes, and AMQP 0-9-1 allows 255; shorten the name"
        ))
    } else if destination.kind() == Kind::Queue && destination.name().starts_with("amq.") {
        Err("RabbitMQ keeps the queue names that start with `amq.` to itself; use another".into())
    } else {
        Ok(())
    }
}

/// AMQP's `#` also matches no element, which `>` does not.
fn binding_key(destination: &Destination) -> String {
    destination.name().replace('>', "*.#")
}
