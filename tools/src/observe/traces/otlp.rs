//! Spans in OTLP's JSON encoding.
//!
//! All of a span but its ids and times is the same for each binding and outcome, and is encoded once a request.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::observe::trace::{Outcome, Span, Spans};

/// Keeps a request well under the 4 MiB that collectors take by default.
const REQUEST_BYTES_MAX: usize = 512 << 10;
const KIND_PRODUCER: u8 = 4;
const KIND_CONSUMER: u8 = 5;
const STATUS_ERROR: u8 = 2;

pub(super) struct Encoder {
    /// A request up to its first span.
    opening: String,
    last_request_bytes: usize,
}

impl Encoder {
    pub fn new(settings: &Settings) -> Self {
        let resource = attributes([
            ("service.name", &*settings.id),
            (
                "service.instance.id",
                settings.instance_id.as_deref().unwrap_or_default(),
            ),
            ("service.version", env!("CARGO_PKG_VERSION")),
        ]);
        Self {
            opening: format!(
                r#"{{"resourceSpans":[{{"resource":{{"attributes":{resource}}},"scopeSpans":[{{"scope":{{"name":"shardbridge"}},"spans":["#
            ),
            last_request_bytes: 0,
        }
    }

    /// Takes the spans of one request. Gives their count and its body, unless there are none.
    pub fn next_request(&mut self, spans: &Spans) -> Option<(u64, Vec<u8>)> {
        let mut next = Some(spans.pop()?);
        let (mut count, mut out) = (0, Vec::with_capacity(self.last_request_bytes));
        out.extend(self.opening.as_bytes());
        // Each keeps its first span, so that no address is used again meanwhile.
        let mut descriptions = HashMap::<_, _, foldhash::fast::RandomState>::default();
        while let Some(span) = next {
            write_identity(&span, &mut out);
            let kind = (
                Arc::as_ptr(&span.route),
                span.binding.as_ref().map(Arc::as_ptr),
                span.outcome,
            );
            let (description, _) = descriptions
                .entry(kind)
                .or_insert_with(|| (describe(&span), span));
            out.extend(&description.as_bytes()[1..]);
            out.push(b',');
            count += 1;
            next = (out.len() < REQUEST_BYTES_MAX)
                .then(|| spans.pop())
                .flatten();
        }
        out.pop();
        out.extend(b"]}]}]}");
        self.last_request_bytes = out.len();
        Some((count, out))
    }
}

/// Opens the span's object, and writes what only it has.
fn write_identity(span: &Span, out: &mut Vec<u8>) {
    let mut member = |name: &str, value: &[u8]| {
        for part in [name.as_bytes(), value, b"\","] {
            out.extend_from_slice(part);
        }
    };
    let mut digits = [0; 32];
    let mut id = |name, bytes: &[u8]| {
        let digits = &mut digits[..2 * bytes.len()];
        hex::encode_to_slice(bytes, digits).expect("two digits a byte");
        member(name, digits);
    };
    id(r#"{"traceId":""#, &span.trace_id.to_be_bytes());
    id(r#""spanId":""#, &span.id.to_be_bytes());
    if span.parent_id != 0 {
        id(r#""parentSpanId":""#, &span.parent_id.to_be_bytes());
    }
    for (name, time) in [
        (r#""startTimeUnixNano":""#, span.start),
        (r#""endTimeUnixNano":""#, span.end),
    ] {
        member(name, itoa::Buffer::new().format(time.as_nanos()).as_bytes());
    }
}

/// The rest of a span, as an object.
fn describe(span: &Span) -> String {
    let route = ("shardbridge.route", &*span.route.id);
    let outcome = match span.outcome {
        Outcome::Routed => "routed",
        Outcome::Filtered => "filtered",
        Outcome::Delivered => "delivered",
        Outcome::DeliveredFromOutbox => "delivered_from_outbox",
        Outcome::Failed(_) => "failed",
    };
    let outcome = ("shardbridge.outcome", outcome);
    let mut description = match &span.binding {
        None => {
            json!({"name": format!("route {}", span.route.id), "kind": KIND_CONSUMER, "attributes": attributes([outcome])})
        }
        Some(binding) => {
            json!({"name": format!("send {}", binding.id), "kind": KIND_PRODUCER, "attributes": attributes([route, outcome])})
        }
    };
    if let Outcome::Failed(code) = span.outcome {
        description["status"] = json!({"code": STATUS_ERROR, "message": code.name()});
    }
    description.to_string()
}

fn attributes<const COUNT: usize>(pairs: [(&str, &str); COUNT]) -> Value {
    pairs
        .iter()
        .map(|(key, value)| json!({"key": key, "value": {"stringValue": value}}))
        .collect()
}
