//! Routes are written in YAML and messages as lines, as users write them.

mod addresses;
mod conditions;
mod index;
mod resolvers;
mod routes;

use std::sync::Arc;

use super::{Policy, *};
use crate::line;
use crate::message::{Envelope, Limits};
use crate::ports::{AddressStyle, ReceiverPlan, Sender, SenderPlan};
use crate::syntax::{Report, Section, parse_yaml};

const NOW_MS: u64 = 1000;
const MQTT: AddressStyle = AddressStyle::MqttTopic {
    allow_empty_levels: false,
};

struct FakeSender {
    style: AddressStyle,
    default_address: &'static str,
}

impl Sender for FakeSender {
    fn default_address(&self) -> &str {
        self.default_address
    }

    fn address_style(&self) -> AddressStyle {
        self.style
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        if address == b"banned" {
            Err("the sender bans it".into())
        } else {
            Ok(())
        }
    }
}

/// What surrounds a route. Its bindings are `b0`, `b1` and so on.
struct Setup<'a> {
    addresses: &'a [&'a str],
    style: AddressStyle,
    default_address: &'static str,
    receiver: ReceiverPlan,
    limits: Limits,
    policy: Policy,
    extensions: extension::Extensions,
}

impl<'a> Setup<'a> {
    fn new(addresses: &'a [&'a str]) -> Self {
        Self {
            addresses,
            style: MQTT,
            default_address: "",
            receiver: ReceiverPlan::default(),
            limits: Limits::default(),
            policy: Policy::default(),
            extensions: Default::default(),
        }
    }

    /// The route with these further keys, and what was reported, one problem a line.
    fn read(&self, keys: &str) -> (Route, String) {
        let report = Report::new("bridge.yaml");
        let parse = |yaml: String| parse_yaml(yaml.as_bytes(), &report, &|_| None).unwrap();
        let target = FakeSender {
            style: self.style,
            default_address: self.default_address,
        };
        let sender = SenderPlan {
            id: "out".into(),
            sender: Arc::new(target),
        };
        let ids: Vec<_> = (0..self.addresses.len())
            .map(|number| format!("b{number}"))
            .collect();
        let bindings = ids.iter().zip(self.addresses).map(|(id, address)| {
            let node = parse(format!("address: {}", serde_json::Value::from(*address)));
            Arc::new(Binding::read(id, &Section::root(&node, &report), &sender))
        });
        let context = RouteContext {
            receiver: &self.receiver,
            bindings: bindings.collect(),
            processors: Chain::default(),
            limits: self.limits,
            policy: self.policy.clone(),
            extensions: &self.extensions,
        };
        let node = parse(format!("{{bindings: {ids:?}, {keys}}}"));
        let entry = Section::root(&node, &report);
        entry.check_keys(Route::KEYS);
        let route = Route::read("r", &entry, context);
        let problems: Vec<_> = report.finish().iter().map(ToString::to_string).collect();
        (route, problems.join("\n"))
    }

    fn route(&self, keys: &str) -> Route {
        let (route, problems) = self.read(keys);
        assert_eq!(problems, "", "{keys} {:?}", self.addresses);
        route
    }
}

fn message(line: &str) -> Envelope {
    line::parse(line.as_bytes()).unwrap()
}

/// The addresses that a message goes to, or why it goes nowhere.
fn outcome(route: &Route, line: &str) -> String {
    let mut workspace = Workspace::default();
    match route.decide(&mut message(line), NOW_MS, &mut workspace) {
        Verdict::Deliver => {
            let addresses = workspace
                .dispatches
                .iter()
                .map(|dispatch| str::from_utf8(&dispatch.address).unwrap());
            addresses.collect::<Vec<_>>().join(" ")
        }
        Verdict::Split(_) => unreachable!("these routes have no processors"),
        Verdict::Filtered(reason) => format!("dropped {reason}"),
        Verdict::DeadLetter { reason, .. } => format!("dead {reason}"),
    }
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in {text:?}");
}
