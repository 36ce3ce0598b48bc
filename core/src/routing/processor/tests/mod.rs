//! Processors are written in YAML and messages as lines, as users write them.

mod chains;
mod transforms;

use std::sync::Arc;

use crate::compile::tests::Planner;
use crate::message::Envelope;
use crate::ports::Transport;
use crate::routing::extension::{Extensions, Processed};
use crate::routing::{Route, Verdict, Workspace};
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
        Verdict::Filtered(reason) => format!("dropped {reason}"),
        Verdict::DeadLetter { reason, .. } => format!("dead {reason}"),
    }
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in {text:?}");
}
