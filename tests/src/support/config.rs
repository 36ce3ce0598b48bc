//! Config files as a base and a few changes, so that a test shows only what it is about.

use std::fmt;

use serde_json::{Value, json};

/// A config under construction. It displays as JSON, which is YAML.
#[derive(Clone, Debug)]
pub struct Config(Value);

impl Config {
    /// Starts from any document.
    pub fn new(document: Value) -> Self {
        Self(document)
    }

    /// One route from `in/#` to the same levels under `out/`, with quick retries.
    ///
    /// Its ids are `source` and `target` (sessions, with client ids `router-source` and `router-target`), `in`
    /// (receiver), `out` (sender), `forward` (binding) and `main` (route).
    pub fn mqtt_to_mqtt(source_url: &str, target_url: &str) -> Self {
        let session = |id: &str, url: &str| {
            let options = json!({"broker_url": url, "client_id": format!("router-{id}")});
            json!({"id": id, "transport": "mqtt", "options": {"session": options}})
        };
        Self(json!({
            "bridge": {"id": "test"},
            "sessions": [session("source", source_url), session("target", target_url)],
            "receivers": [{"id": "in", "session_id": "source", "topics": [{"topic": "in/#"}]}],
            "senders": [{"id": "out", "session_id": "target"}],
            "bindings": [{"id": "forward", "sender_id": "out", "address": "out/{source[1:]}"}],
            "routes": [{
                "id": "main",
                "receiver_id": "in",
                "bindings": ["forward"],
                "policy": {"backoff": {"initial": "20ms", "max": "100ms"}},
            }],
        }))
    }

    /// Sets the value at a dotted path. In a list, a step names the entry with that `id`. What is missing is created.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *self.at(path) = value.into();
        self
    }

    /// Removes the key or the list entry at a dotted path.
    pub fn remove(mut self, path: &str) -> Self {
        let (parent, last) = path.rsplit_once('.').expect("a path below a section");
        match self.at(parent) {
            Value::Array(entries) => entries.retain(|entry| entry["id"] != last),
            Value::Object(keys) => drop(keys.shift_remove(last)),
            other => panic!("{parent} is {other}"),
        }
        self
    }

    /// Sets a key under `options.session` of the session `id`.
    pub fn session(self, id: &str, key: &str, value: impl Into<Value>) -> Self {
        self.set(&format!("sessions.{id}.options.session.{key}"), value)
    }

    /// Sets a key under `options.sender` of the sender `out`.
    pub fn sender(self, key: &str, value: impl Into<Value>) -> Self {
        self.set(&format!("senders.out.options.sender.{key}"), value)
    }

    /// Sets a key under `policy` of the route `main`.
    pub fn policy(self, key: &str, value: impl Into<Value>) -> Self {
        self.set(&format!("routes.main.policy.{key}"), value)
    }

    /// Sets the address of the binding `forward`.
    pub fn address(self, template: &str) -> Self {
        self.set("bindings.forward.address", template)
    }

    /// Sets the QoS of the subscription to `in/#` and of the sender `out`.
    pub fn qos(self, source: u8, target: u8) -> Self {
        self.set(
            "receivers.in.topics",
            json!([{"topic": "in/#", "qos": source}]),
        )
        .sender("qos", target)
    }

    /// Puts the route `main` in `direct_hold` mode.
    pub fn holding(self) -> Self {
        self.set("routes.main.delivery_mode", "direct_hold")
    }

    /// Puts the route `main` in `shared_outbox` mode.
    pub fn through_outbox(self) -> Self {
        self.set("routes.main.delivery_mode", "shared_outbox")
    }

    /// Adds the binding `audit` to `main`, with a session and a sender of that name. It sends to the same levels
    /// under `audit/`.
    pub fn with_audit_binding(self, url: &str) -> Self {
        self.set("sessions.audit.transport", "mqtt")
            .session("audit", "broker_url", url)
            .session("audit", "client_id", "router-audit")
            .set("senders.audit.session_id", "audit")
            .set("bindings.audit.sender_id", "audit")
            .set("bindings.audit.address", "audit/{source[1:]}")
            .set("routes.main.bindings", json!(["forward", "audit"]))
    }

    /// Gives `main` a second binding that is never selected. As that one is up, a queue is read whatever befalls the first.
    pub fn with_idle_binding(self) -> Self {
        self.set("senders.idle.transport", "stdio")
            .set("bindings.idle.sender_id", "idle")
            .set("routes.main.bindings", json!(["forward", "idle"]))
            .set("routes.main.resolver.type", "static")
    }

    /// Makes `out` send on the session `source`, and drops the session `target`.
    pub fn on_one_connection(self) -> Self {
        self.remove("sessions.target")
            .set("senders.out.session_id", "source")
    }

    fn at(&mut self, path: &str) -> &mut Value {
        path.split('.')
            .fold(&mut self.0, |value, step| match value {
                Value::Array(entries) => {
                    let index = entries.iter().position(|entry| entry["id"] == step);
                    let index = index.unwrap_or_else(|| {
                        entries.push(json!({"id": step}));
                        entries.len() - 1
                    });
                    &mut entries[index]
                }
                other => &mut other[step],
            })
    }
}

impl fmt::Display for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{:#}", self.0)
    }
}
