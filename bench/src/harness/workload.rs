//! The workloads, as data: how the router is configured, and where each message must then arrive.

use serde_json::{Value, json};

/// What a route can read in a generated message.
#[derive(Clone, Copy, Debug)]
pub struct Content {
    /// User property `region`.
    pub header_region: &'static str,
    /// User property `event_type`.
    pub header_event_type: &'static str,
    /// `$.priority`.
    pub payload_priority: &'static str,
    /// `$.metadata.region`.
    pub payload_region: &'static str,
}

impl Content {
    /// Any 64 indexes in a row give every combination.
    pub fn of_variant(index: usize) -> Self {
        Self {
            header_region: ["eu-west", "eu-north", "us-east", "ap-south"][index % 4],
            header_event_type: ["temperature", "pressure"][index / 4 % 2],
            payload_priority: ["high", "normal"][index / 8 % 2],
            payload_region: ["us-west-1", "eu-west-1", "us-east-2", "ap-south-1"][index / 16 % 4],
        }
    }
}

/// Where a message must arrive.
#[derive(Debug)]
pub struct Destination {
    /// Index into [`Routing::bindings`]. Order is promised per key and binding.
    pub binding: usize,
    /// The topic at the sink.
    pub topic: String,
}

/// A route's `delivery_mode`. All but `direct_hold` may acknowledge a message before it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryMode {
    /// `auto`, the default.
    Auto,
    /// `direct_hold`.
    DirectHold,
    /// `shared_outbox`.
    SharedOutbox,
}

impl DeliveryMode {
    /// As a config spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::DirectHold => "direct_hold",
            Self::SharedOutbox => "shared_outbox",
        }
    }
}

/// One route from the stub's source to its sink.
#[derive(Debug)]
pub struct Routing {
    /// Each binding's id and address.
    pub bindings: &'static [(&'static str, &'static str)],
    /// When the source is acknowledged.
    pub mode: DeliveryMode,
    /// The route's further keys, as YAML without indentation.
    pub route_yaml: &'static str,
    /// How many rules that match nothing come before those of `route_yaml`.
    pub idle_rules: usize,
    /// Its transform, if it has one.
    pub reshaping: Option<&'static Reshaping>,
    /// The same decision, made without the router's code.
    pub destination: fn(&Content) -> Destination,
}

/// A change to the payload.
#[derive(Debug)]
pub struct Reshaping {
    /// The `mappings` of a transform, on one line.
    pub mappings: &'static str,
    /// The same change, made to serde_json's tree.
    pub apply: fn(&mut Value),
}

/// Makes a new payload of a few fields.
pub const REBUILD: Reshaping = Reshaping {
    mappings: r#"[{target: $, expr: "{'seq': payload.seq, 'urgent': payload.priority == 'high', 'zone': payload.metadata.region.upperAscii(), 'count': payload.count2 * 2, 'end': payload.end}"}]"#,
    apply: |payload| {
        let (zone, count) = zone_and_count(payload);
        *payload = json!({"seq": payload["seq"].take(), "urgent": payload["priority"] == "high", "zone": zone, "count": count, "end": payload["end"].take()});
    },
};

/// Changes a field, adds one and removes one.
pub const EDIT: Reshaping = Reshaping {
    mappings: r#"[{target: $.count2, expr: "payload.count2 * 2"}, {target: $.metadata.zone, expr: "payload.metadata.region.upperAscii()"}, {target: $.note, remove: true}]"#,
    apply: |payload| {
        let (zone, count) = zone_and_count(payload);
        (payload["metadata"]["zone"], payload["count2"]) = (zone.into(), count.into());
        payload
            .as_object_mut()
            .and_then(|fields| fields.shift_remove("note"));
    },
};

fn zone_and_count(payload: &Value) -> (Option<String>, Option<u64>) {
    let zone = payload["metadata"]["region"]
        .as_str()
        .map(str::to_ascii_uppercase);
    (zone, payload["count2"].as_u64().map(|count| count * 2))
}

impl Reshaping {
    /// Parses `payload`, changes it, and writes it back.
    pub fn by_serde_json(&self, payload: &[u8]) -> Vec<u8> {
        let mut tree = serde_json::from_slice(payload).expect("the generator makes JSON");
        (self.apply)(&mut tree);
        serde_json::to_vec(&tree).expect("a tree is JSON")
    }
}

/// The least rate that a workload should reach, relative to another in the same run.
#[derive(Debug)]
pub struct Goal {
    /// Name of the other workload.
    pub baseline: &'static str,
    /// This workload's median rate over the baseline's.
    pub ratio_min: f64,
    /// Whether the rates are per second of CPU time, which the generator does not cap.
    pub is_by_cpu: bool,
}

/// Something to measure.
#[derive(Debug)]
pub struct Workload {
    /// The name on the command line and in reports.
    pub name: &'static str,
    /// `None` runs the byte relay in the router's place.
    pub routing: Option<Routing>,
    /// Applies at the default settings only.
    pub target: Option<Goal>,
}

/// Every workload of `stub`, in the order of the report.
pub const ALL: [&Workload; 4] = [&RELAY, &HEADER_TEMPLATE, &TWO_JSON_CONDITIONS, &DEAR_RULES];

/// The floor: the same bytes through the same sockets, unparsed.
pub const RELAY: Workload = Workload {
    name: "relay",
    routing: None,
    target: None,
};

/// Stands for a user's own routes.
pub const OWN_ROUTES: Workload = Workload {
    name: "own routes",
    routing: Some(BY_HEADERS),
    target: None,
};

/// The topic is rendered from two user properties.
pub const HEADER_TEMPLATE: Workload = Workload {
    name: "header-template",
    routing: Some(BY_HEADERS),
    target: Some(Goal {
        baseline: RELAY.name,
        ratio_min: 0.33,
        is_by_cpu: true,
    }),
};

/// A rule reads two fields of the payload to choose between two bindings.
pub const TWO_JSON_CONDITIONS: Workload = Workload {
    name: "two-json-conditions",
    routing: Some(BY_PAYLOAD),
    target: Some(Goal {
        baseline: RELAY.name,
        ratio_min: 0.25,
        is_by_cpu: true,
    }),
};

/// The same behind hundreds of regular expressions, so that routing is nearly all of the work.
pub const DEAR_RULES: Workload = Workload {
    name: "dear-rules",
    routing: Some(Routing {
        idle_rules: 350,
        ..BY_PAYLOAD
    }),
    target: None,
};

/// The header template again, as the baseline of [`AUTO`] and [`SHARED_OUTBOX`].
pub const DIRECT_HOLD: Workload = Workload {
    name: "direct_hold",
    routing: Some(BY_HEADERS),
    target: None,
};

/// The header template in the default mode. Its target is judged by pairs of trials.
pub const AUTO: Workload = Workload {
    name: "auto",
    routing: Some(Routing {
        mode: DeliveryMode::Auto,
        ..BY_HEADERS
    }),
    target: None,
};

/// The header template, with every message synced to disk before its ack.
pub const SHARED_OUTBOX: Workload = Workload {
    name: "shared_outbox",
    routing: Some(Routing {
        mode: DeliveryMode::SharedOutbox,
        ..BY_HEADERS
    }),
    target: Some(Goal {
        baseline: DIRECT_HOLD.name,
        ratio_min: 0.65,
        is_by_cpu: false,
    }),
};

/// Each payload is rebuilt, and goes to one topic.
pub const RESHAPED: Routing = Routing {
    bindings: &[("reshaped", "processed/reshaped")],
    route_yaml: "processors: [reshape]",
    reshaping: Some(&REBUILD),
    destination: |_| Destination {
        binding: 0,
        topic: "processed/reshaped".into(),
    },
    ..BY_HEADERS
};

const BY_HEADERS: Routing = Routing {
    bindings: &[("by-headers", "processed/{region}/{event_type}")],
    mode: DeliveryMode::DirectHold,
    route_yaml: "",
    idle_rules: 0,
    reshaping: None,
    destination: |content| Destination {
        binding: 0,
        topic: format!(
            "processed/{}/{}",
            content.header_region, content.header_event_type
        ),
    },
};

const BY_PAYLOAD: Routing = Routing {
    bindings: &[
        ("urgent", "processed/urgent"),
        ("routine", "processed/routine"),
    ],
    mode: DeliveryMode::DirectHold,
    idle_rules: 0,
    reshaping: None,
    route_yaml: "\
resolver:
  type: rules
  default_binding: routine
  rules:
    - binding_id: urgent
      match:
        - {field: $.priority, operator: eq, value: high}
        - {field: $.metadata.region, operator: in, value: [us-west-1, eu-west-1]}",
    destination: |content| {
        let urgent = content.payload_priority == "high"
            && matches!(content.payload_region, "us-west-1" | "eu-west-1");
        let (binding, topic) = if urgent {
            (0, "processed/urgent")
        } else {
            (1, "processed/routine")
        };
        Destination {
            binding,
            topic: topic.to_owned(),
        }
    },
};
