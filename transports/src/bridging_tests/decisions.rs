//! Which bridges take a message.

use serde_json::{Value, json};
use shardbridge_core::bridges::{Destination, Kind};
use shardbridge_core::line;
use shardbridge_core::message::Envelope;
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::bridging::SOURCE_ANNOTATION;
use shardbridge_core::routing::{DeliveryMode, Verdict, Workspace};

use super::{MIXED, plan};

fn message(line: Value) -> Envelope {
    line::parse(line.to_string().as_bytes()).unwrap()
}

/// The addresses of the copies in alphabetical order, or the outcome and its reason.
fn decide(plan: &Plan, mut message: Envelope) -> String {
    let mut workspace = Workspace::default();
    let verdict = plan.routes[0].decide(&mut message, 0, &mut workspace);
    if verdict != Verdict::Deliver {
        return format!("{} ({})", verdict.outcome(), verdict.reason().unwrap());
    }
    let mut addresses: Vec<_> = (workspace.dispatches.iter())
        .map(|dispatch| String::from_utf8_lossy(&dispatch.address))
        .collect();
    addresses.sort();
    addresses.join(" ")
}

fn from(plan: &Plan, source: &str) -> String {
    decide(plan, message(json!({"source": source})))
}

#[test]
fn a_star_is_one_element_and_a_final_arrow_one_or_more() {
    let plan = plan(
        MIXED,
        "[topic:a.*]\nqueue=star\n[topic:a.>]\nqueue=arrow\n[topic:*.b.c]\nqueue=first",
    );
    assert_eq!(from(&plan, "a/b"), "arrow star");
    assert_eq!(from(&plan, "a/b/c"), "arrow first");
    assert_eq!(from(&plan, "x/b/c"), "first");
    for source in ["a", "ab/c", "A/b", "x/b", "x/b/c/d"] {
        assert!(
            from(&plan, source).starts_with("dead_letter (unmatched"),
            "{source}"
        );
    }
}

#[test]
fn every_source_that_fits_delivers_its_copy() {
    let words = |elements: &[&str]| {
        let mut names = Vec::from_iter(elements.iter().map(ToString::to_string));
        for shorter in 0..elements.len() * (elements.len() + 1) {
            let stem = names[shorter].clone();
            names.extend(elements.iter().map(|element| format!("{stem}.{element}")));
        }
        names
    };
    let sources: Vec<_> = (words(&["a", "b", "*", ">"]).iter())
        .filter_map(|name| Destination::new(Kind::Topic, name).ok())
        .collect();
    let file: String = (sources.iter())
        .map(|source| format!("[{source}]\nqueue=same\n"))
        .collect();
    let plan = plan(MIXED, &file);
    let route = &plan.routes[0];
    assert_eq!(route.delivery_mode, DeliveryMode::SharedOutbox);
    for name in words(&["a", "b", "c"]) {
        let mut workspace = Workspace::default();
        let mut message = message(json!({"source": name.replace('.', "/")}));
        route.decide(&mut message, 0, &mut workspace);
        let mut taken: Vec<_> = (workspace.dispatches.iter())
            .map(|dispatch| route.bindings[dispatch.binding as usize].id.clone())
            .collect();
        let mut fitting: Vec<_> = (sources.iter().filter(|source| source.matches(&name)))
            .map(|source| format!("{source}->queue:same"))
            .collect();
        taken.sort();
        fitting.sort();
        assert_eq!(taken, fitting, "{name}");
    }
}

#[test]
fn selectors_choose_among_the_bridges_of_each_source() {
    let plan = plan(
        MIXED,
        r#"[topic:T.*]
             queue=BIG selector="qty > 3"
           [topic:T.A]
             queue=APP1 selector="JMSCorrelationID='APP1'"
             topic=APP.2 selector="JMSCorrelationID in ('APP2')"
           [topic:T.B]
             queue=APP1 selector="JMSCorrelationID='APP1'"
             queue=ALL"#,
    );
    let send = |source: &str, id: &str, qty: &str| {
        let line = json!({"source": source, "properties": {"correlation_id": id}, "headers": {"qty": qty}});
        decide(&plan, message(line))
    };
    assert_eq!(send("T/A", "APP1", "1"), "APP1");
    assert_eq!(send("T/A", "APP2", "10"), "APP/2 BIG");
    assert_eq!(send("T/B", "APP2", "1"), "ALL");
    assert_eq!(send("T/B", "APP1", "4"), "ALL APP1 BIG");
    assert_eq!(
        send("T/A", "APP3", "many"),
        "filtered (filtered: no bridge's selector takes it)"
    );
}

#[test]
fn a_message_of_no_bridge_is_unmatched_and_follows_the_policy() {
    let file = "[topic:T.A]\nqueue=Q";
    assert_eq!(
        from(&plan(MIXED, file), "T.A"),
        "dead_letter (unmatched: no bridge has the source \"T.A\"; a name's dots are slashes in a topic)"
    );
    let dropping = MIXED.replace("bridges: {", "bridges: {policy: {on_unmatched: drop}, ");
    assert_eq!(
        from(&plan(&dropping, file), "T/B"),
        "filtered (unmatched: no bridge has the source \"T/B\")"
    );
}

#[test]
fn a_copy_that_names_its_source_is_for_that_source_alone() {
    let plan = plan(MIXED, "[topic:T.*]\nqueue=wide\n[topic:T.A]\nqueue=exact");
    let copy_for = |source: &str| {
        let copy = Envelope::build(Default::default(), |draft| {
            draft.source(b"T/A");
            draft.annotation(SOURCE_ANNOTATION.as_bytes(), source.into());
            Ok::<_, ()>(())
        });
        decide(&plan, copy.unwrap())
    };
    assert_eq!(copy_for("topic:T.*"), "wide");
    assert_eq!(copy_for("topic:T.A"), "exact");
    assert!(copy_for("topic:T.>").contains("no bridge has the source \"topic:T.>\""));
}

#[test]
fn a_queue_has_a_route_of_its_own_which_keeps_its_order_and_its_types() {
    let plan = plan(
        MIXED,
        "[queue:IN.A]\ntopic=T.{x} consume=true selector=\"qty > 3\"",
    );
    assert_eq!(plan.routes[0].id, "bridges:queue:IN.A");
    let with = |qty: Value| message(json!({"source": "IN-A", "headers": {"qty": qty}}));
    assert_eq!(decide(&plan, with(json!(4))), "T/{x}");
    assert!(decide(&plan, with(json!("4"))).starts_with("filtered"));
    assert!(plan.routes[0].key(&with(json!(4))).is_some());
}
