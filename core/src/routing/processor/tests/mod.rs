//! Processors are written in YAML and messages as lines, as users write them.

mod chains;
mod guards;
mod masking;
mod payloads;
mod transforms;
mod unpacking;

use std::sync::Arc;

use crate::compile::tests::Planner;
use crate::message::Envelope;
use crate::ports::Transport;
use crate::routing::extension::{Extensions, Processed};
use crate::routing::{DryRun, Route, Verdict, Workspace};
use crate::{compile, line};

/// Sends everything to `a`, unless `$.to` is `b`.
const BY_PAYLOAD: &str = "bindings: [a, b], resolver: {type: rules, default_binding: a, \
    rules: [{binding_id: b, match: [{field: $.to, operator: eq, value: b}]}]}";

/// Does what the header `do` says.
fn obey(message: &mut Envelope) -> Processed {
    let order = message.header("do").and_then(|order| order.as_str());
    match order.unwrap_or_default().to_owned().as_str() {
        "drop" => return Processed::Drop,
        "route" => return Processed::RouteTo("b".into()),
        "header" => message.set_header("X-Bridge.Route-Override", "b"),
        "rewrite" => message.set_payload(br#"{"to":"b"}"#),
        "fail" => {
            message.set_payload(b"half done");
            return Processed::Fail("no luck".into());
        }
        _ => {}
    }
    Processed::Pass
}

/// The route with these keys, unless there is an error, and the problems, one a line.
fn read(processors: &str, route: &str) -> (Option<Arc<Route>>, String) {
    let yaml = format!(
        "bridge: {{limits: {{max_message_bytes: 4096, max_headers: 4, max_json_depth: 8}}}}
receivers: [{{id: in, transport: pipe}}]
senders: [{{id: out, transport: pipe}}]
bindings: [{{id: a, sender_id: out, address: a}}, {{id: b, sender_id: out, address: b}}]
processors: [{processors}]
routes: [{{id: r, receiver_id: in, {route}}}]"
    );
    let pipe: Arc<dyn Transport> = Arc::new(Planner("pipe"));
    let mut extensions = Extensions::with_transports([pipe]);
    extensions.processors.insert("obey".into(), Arc::new(obey));
    let loaded = compile::load(
        "bridge.yaml".as_ref(),
        yaml.as_bytes(),
        &extensions,
        &|_| None,
    );
    let problems: Vec<_> = loaded.diagnostics.iter().map(ToString::to_string).collect();
    let route = loaded.plan.map(|plan| plan.routes[0].clone());
    (route, problems.join("\n"))
}

fn route(processors: &str, route: &str) -> Arc<Route> {
    let (route, problems) = read(processors, route);
    route.expect(&problems)
}

fn message(line: &str) -> Envelope {
    line::parse(line.as_bytes()).unwrap()
}

/// The bindings that a message goes to, or why it goes nowhere.
fn outcome(route: &Route, envelope: &mut Envelope) -> String {
    let mut workspace = Workspace::default();
    match route.decide(envelope, 0, &mut workspace) {
        Verdict::Deliver => {
            let dispatches = workspace.dispatches.iter();
            dispatches
                .map(|dispatch| route.bindings[dispatch.binding as usize].id.as_str())
                .collect()
        }
        Verdict::Split(pieces) => format!("split into {}", pieces.len()),
        Verdict::Filtered(reason) => format!("dropped {reason}"),
        Verdict::DeadLetter { reason, .. } => format!("dead {reason}"),
    }
}

/// Each payload that a route delivers, or why it delivers none, for each message that `envelope` ends as.
fn results(route: &Route, envelope: Envelope) -> String {
    let messages = DryRun::of(route, envelope, 0).messages;
    let shown = messages.iter().map(|piece| match piece.verdict.reason() {
        Some(reason) => format!("{} {reason}", piece.verdict.outcome()),
        None => String::from_utf8_lossy(piece.envelope.payload()).into(),
    });
    Vec::from_iter(shown).join(" | ")
}

/// A route with one processor, whose keys these are.
fn with(keys: &str) -> Arc<Route> {
    route(
        &format!("{{id: p, {keys}}}"),
        "processors: [p], bindings: [a]",
    )
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut encoder, content).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in {text:?}");
}
