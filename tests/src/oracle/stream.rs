//! A source with its route: the config that a router gets, beside what the oracle expects of it.

use serde_json::{Value, json};

/// One receiver, one route and two bindings.
#[derive(Clone, Debug)]
pub struct Stream {
    /// How many shard keys its messages have.
    pub keys: u32,
    /// `shared_outbox` rather than `direct_hold`.
    pub has_outbox: bool,
    /// With `has_outbox`: `auto`, which goes unnamed.
    pub is_auto: bool,
    /// Whether alerts go to both bindings. It needs the outbox.
    pub fans_out: bool,
    /// `ordering: strict`.
    pub is_strict: bool,
    /// Whether order is promised, which it is not between the outboxes of several replicas.
    pub is_ordered: bool,
    /// The shard key's field: `header.key` or `$.key`. Without one, the whole stream's order is promised.
    pub shard_key: Option<&'static str>,
    /// Whether its messages are published in batches, which the route splits and unwraps.
    pub is_batched: bool,
    /// Whether the route filters repeats, as redeliveries are.
    pub dedupes: bool,
    /// Whether all of its messages have one site, so that each key has one address.
    pub has_one_site: bool,
    /// How many messages in a thousand must be dead-lettered.
    pub broken_per_mille: u32,
    /// The most padding of its few large payloads.
    pub large_bytes_max: usize,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            keys: 16,
            has_outbox: false,
            is_auto: false,
            fans_out: false,
            is_strict: false,
            is_ordered: true,
            shard_key: Some("header.key"),
            is_batched: false,
            dedupes: false,
            has_one_site: false,
            broken_per_mille: 1,
            large_bytes_max: 4096,
        }
    }
}

impl Stream {
    /// The `processors`, `bindings` and `routes` of the stream at position `index`, each as a list.
    ///
    /// The route is `route-INDEX`, and has no `policy`. Its receiver is `in-INDEX`. `senders` are those
    /// of its readings and its alerts, which go to `out/BINDING/SITE/KEY/eEDITION`.
    pub fn config(&self, index: usize, senders: [&str; 2], edition: u32) -> Value {
        let [readings, alerts] =
            [Binding::Readings, Binding::Alerts].map(|binding| binding.id(index));
        let binding = |id: &str, sender: &str| json!({"id": id, "sender_id": sender, "address": format!("out/{id}/{{site}}/{{key}}/e{edition}")});
        let rule = |id: &str, level: u32| json!({"binding_id": id, "match": [{"field": "$.level", "operator": "gt", "value": level}]});
        let copy = |name: &str| json!({"source": format!("$.headers.{name}"), "target": format!("header.{name}")});
        let unwrap =
            json!([copy("key"), copy("site"), copy("noise"), {"source": "$.body", "target": "$"}]);
        let processors = [
            (
                self.is_batched,
                json!({"id": "split", "type": "split", "path": "$"}),
            ),
            (
                self.is_batched,
                json!({"id": "unwrap", "type": "transform", "mappings": unwrap}),
            ),
            (
                self.dedupes,
                json!({"id": "once", "type": "dedupe", "key": "$.id", "window": "1h"}),
            ),
            (
                true,
                json!({"id": format!("quiet-{index}"), "type": "filter", "selector": "noise = 'yes'", "action": "drop"}),
            ),
        ];
        let processors = Vec::from_iter(
            processors
                .into_iter()
                .filter_map(|(is_used, processor)| is_used.then_some(processor)),
        );
        let mut config = json!({
            "processors": processors,
            "bindings": [binding(&readings, senders[0]), binding(&alerts, senders[1])],
            "routes": [{
                "id": format!("route-{index}"),
                "receiver_id": format!("in-{index}"),
                "bindings": [readings, alerts],
                "processors": Vec::from_iter(processors.iter().map(|processor| &processor["id"])),
                "dispatch_mode": if self.fans_out { "fan_out" } else { "single" },
                "ordering": if self.is_strict { "strict" } else { "pipelined" },
                "resolver": {
                    "type": if self.fans_out { "all_matching" } else { "rules" },
                    "rules": [rule(&alerts, 90), rule(&readings, 0)],
                },
            }],
        });
        let route = &mut config["routes"][0];
        if !self.is_auto {
            route["delivery_mode"] = json!(if self.has_outbox {
                "shared_outbox"
            } else {
                "direct_hold"
            });
        }
        if let Some(field) = self.shard_key {
            route["shard_key"] = field.into();
        }
        config
    }

    /// Where a message of `kind` must be delivered, or else dead-lettered.
    pub(super) fn bindings_of(&self, kind: Kind) -> &'static [Binding] {
        match kind {
            Kind::Reading | Kind::Broken => &[Binding::Readings],
            Kind::Alert if self.fans_out => &[Binding::Readings, Binding::Alerts],
            Kind::Alert => &[Binding::Alerts],
            Kind::Noise => &[],
        }
    }
}

/// What a route must do with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It goes to [`Binding::Readings`].
    Reading,
    /// Its JSON sends it to [`Binding::Alerts`], and in a fan-out to both.
    Alert,
    /// A filter drops it.
    Noise,
    /// It lacks a header that its address needs, and must be dead-lettered.
    Broken,
}

/// The two bindings of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    /// For most messages.
    Readings,
    /// For those with a high `level`.
    Alerts,
}

impl Binding {
    /// Its id in the config.
    pub fn id(self, stream: usize) -> String {
        match self {
            Self::Readings => format!("readings-{stream}"),
            Self::Alerts => format!("alerts-{stream}"),
        }
    }
}
