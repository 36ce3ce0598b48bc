//! `shardbridge schema`: a JSON Schema, from the tables of keys by which a config is checked.
//!
//! It is draft 7, which editors support best.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use shardbridge_core::compile::CONFIG_KEYS;
use shardbridge_core::ports::Transport;
use shardbridge_core::syntax::{Key, Shape};

use crate::base::failure::Output;

pub(super) fn execute() -> anyhow::Result<()> {
    let schema = of_config(&shardbridge_transports::built_in());
    Ok(writeln!(io::stdout(), "{schema:#}").map_err(Output::from)?)
}

fn of_config(transports: &[Arc<dyn Transport>]) -> Value {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Shardbridge config",
        "type": "object",
        "properties": properties(CONFIG_KEYS),
        "patternProperties": {"^x-": {"description": "Not read. It can hold anchors."}},
        "additionalProperties": false,
        "anyOf": [{"required": ["routes"]}, {"required": ["bridges"]}],
    });
    let options = |keys| json!({"properties": {"options": of_shape(Shape::Section(keys))}});
    let (mut sessions, mut receivers, mut senders) = (Vec::new(), Vec::new(), Vec::new());
    for transport in transports {
        let (name, keys) = (transport.name(), transport.keys());
        let variant = |schema| Variant {
            name,
            has_sessions: keys.session.is_some(),
            schema,
        };
        let mut receiver = options(keys.receiver);
        receiver["properties"]["topics"] = (keys.topic).map_or(
            json!({"type": "null"}),
            |keys| json!({"items": options(keys)}),
        );
        sessions.extend(keys.session.map(options).map(variant));
        receivers.push(variant(receiver));
        senders.push(variant(options(keys.sender)));
    }
    for (section, variants) in [
        ("sessions", sessions),
        ("receivers", receivers),
        ("senders", senders),
    ] {
        add_transports(&mut schema["properties"][section]["items"], &variants);
    }
    for side in ["topics", "queues"] {
        add_bridging(
            &mut schema["properties"]["bridges"]["properties"][side],
            transports,
        );
    }
    schema
}

/// Completes `bridges.topics` or `bridges.queues` with the transports that can hold them.
fn add_bridging(side: &mut Value, transports: &[Arc<dyn Transport>]) {
    let mut variants = Vec::new();
    for transport in transports {
        let Some(bridging) = transport.bridging() else {
            continue;
        };
        for (name, schema) in properties(bridging.keys()) {
            side["properties"][name] = schema;
        }
        let keys = transport.keys();
        let options = section(&[keys.receiver, keys.sender].concat(), &["object", "null"]);
        variants.push(Variant {
            name: transport.name(),
            has_sessions: keys.session.is_some(),
            schema: json!({"properties": {"options": options}}),
        });
    }
    if !variants.is_empty() {
        add_transports(side, &variants);
    }
}

/// What one transport allows in a session, a receiver, a sender or a side of the bridges.
struct Variant {
    name: &'static str,
    has_sessions: bool,
    schema: Value,
}

fn add_transports(entry: &mut Value, variants: &[Variant]) {
    let names: Vec<_> = variants.iter().map(|variant| variant.name).collect();
    let transport = &mut entry["properties"]["transport"];
    *transport = described(choice(&names), transport["description"].take());

    let named = variants.iter().map(|variant| {
        json!({
            "if": {"properties": {"transport": {"const": variant.name}}, "required": ["transport"]},
            "then": variant.schema,
        })
    });
    // A schema cannot follow `session_id`, so any transport that has sessions may be meant.
    let possible = variants.iter().filter(|variant| variant.has_sessions);
    let possible: Vec<_> = possible.map(|variant| &variant.schema).collect();
    let by_session = (!possible.is_empty())
        .then(|| json!({"if": {"required": ["session_id"]}, "then": {"anyOf": possible}}));
    entry["allOf"] = named.chain(by_session).collect();
}

fn properties(keys: &[Key]) -> Map<String, Value> {
    let usable = keys
        .iter()
        .filter(|key| !matches!(key.shape, Shape::Refused));
    let property = |key: &Key| {
        let schema = match key.shape {
            Shape::Ignored => {
                json!({"description": format!("Ignored: {}.", key.help), "deprecated": true})
            }
            shape => described(of_shape(shape), key.help.into()),
        };
        (key.name.to_owned(), schema)
    };
    usable.map(property).collect()
}

fn described(mut schema: Value, description: Value) -> Value {
    schema["description"] = description;
    schema
}

/// As in the loader, any value may be null, and any scalar may be quoted or hold a variable.
fn of_shape(shape: Shape) -> Value {
    let scalar = |kind: &str, pattern: &str| json!({"type": [kind, "string", "null"], "pattern": format!(r"^\s*({pattern})\s*$|\$\{{")});
    match shape {
        Shape::Text => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Integer => scalar("integer", "[-+]?[0-9]+"),
        Shape::Number => scalar("number", "[-+]?[0-9.]+([eE][-+]?[0-9]+)?"),
        Shape::Flag => scalar("boolean", FLAG_WORDS),
        Shape::Duration => {
            json!({"type": ["string", "null"], "pattern": r"^\s*([0-9.]+\s*[a-zA-Zµ]+\s*)+$|\$\{"})
        }
        Shape::Size => scalar("integer", r"[0-9.]+\s*([kKmMgGtTpP][iI]?)?[bB]?"),
        Shape::Choice(words) => choice(words),
        Shape::List(item) => json!({"type": ["array", "null"], "items": of_shape(*item)}),
        Shape::Section(keys) => section(keys, &["object", "null"]),
        Shape::TextOr(keys) => section(keys, &["object", "string", "number", "boolean"]),
        _ => json!({}),
    }
}

const FLAG_WORDS: &str = "[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF";

fn section(keys: &[Key], types: &[&str]) -> Value {
    json!({"type": types, "properties": properties(keys), "additionalProperties": false})
}

fn choice(words: &[&str]) -> Value {
    json!({"anyOf": [{"enum": words}, {"type": ["string", "null"], "pattern": r"\$\{"}]})
}
