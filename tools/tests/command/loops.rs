//! What `check` finds of loops, and what `explain` makes of the loop marker. Neither connects.

use std::fs;

use serde_json::{Value, json};

use crate::support::Site;

const FEEDS: &str = "can feed itself";

/// Routes `r0`, `r1` and so on, each from a session and a filter to a session and an address.
fn mqtt(routes: &[(&str, &str, &str, &str)]) -> Value {
    let session = |(id, host)| {
        let options = json!({"broker_url": format!("tcp://{host}"), "client_id": id});
        json!({"id": id, "transport": "mqtt", "options": {"session": options}})
    };
    let sessions = [
        ("a", "localhost"),
        ("a2", "127.0.0.1:1883"),
        ("b", "127.0.0.1:1884"),
    ]
    .map(session);
    let ends = routes.iter().map(|(from, filter, to, address)| {
        (
            json!({"session_id": from, "topics": [{"topic": filter}]}),
            json!({"session_id": to}),
            *address,
        )
    });
    config(json!(sessions), ends)
}

/// A route for each receiver, sender and address.
fn config<'a>(sessions: Value, ends: impl IntoIterator<Item = (Value, Value, &'a str)>) -> Value {
    let mut config =
        json!({"sessions": sessions, "receivers": [], "senders": [], "bindings": [], "routes": []});
    for (number, (receiver, sender, address)) in ends.into_iter().enumerate() {
        let id = format!("r{number}");
        for (list, mut entry) in [
            ("receivers", receiver),
            ("senders", sender),
            ("bindings", json!({"sender_id": id, "address": address})),
            ("routes", json!({"receiver_id": id, "bindings": [id]})),
        ] {
            entry["id"] = id.clone().into();
            config[list].as_array_mut().unwrap().push(entry);
        }
    }
    config
}

fn check(config: &Value) -> String {
    Site::new(&format!("{config:#}"))
        .execute("check -c bridge.yaml")
        .expect(0)
        .stderr
}

fn explain(config: &Value, route: &str, message: Value) -> Value {
    let site = Site::new(&format!("{config:#}"));
    let mut process = site.spawn(&format!("explain -c bridge.yaml --json --route {route}"));
    process.feed(&format!("{message}\n"));
    process.finish().expect(0).json_lines().remove(0)
}

#[test]
fn a_route_feeds_itself_if_its_template_can_meet_its_filter() {
    for (filter, address, feeds) in [
        ("t/#", "t", true),
        ("t/#", "tt/{source[1:]}", false),
        ("t/+", "t/{name}", true),
        ("t/+", "t/{name}/done", false),
        ("t/+/+", "t/{name}", false),
        ("t/+/+", "t/{+name}", true),
        ("t/#", "{$.kind}/x", true),
        ("t/#", "{source}/x", true),
        ("t/+", "{source}/x", false),
        ("t/u/#", "{source[1:]}", false),
        ("t/#", "{source[1:]}", true),
        ("t/u/+", "{source[1]}/{source[0]}/{source[2]}", false),
        ("t/+", "{source[0]}/{source[-1]}", true),
        ("$share/g/t/#", "t/a", true),
    ] {
        let said = check(&mqtt(&[("a", filter, "a2", address)]));
        assert_eq!(said.contains(FEEDS), feeds, "{filter} to {address}: {said}");
    }
}

#[test]
fn a_cycle_is_reported_once_and_only_its_routes_mark() {
    let ring = mqtt(&[
        ("a", "in/#", "a", "x/{source[1:]}"),
        ("a", "x/#", "b", "{source}"),
        ("b", "x/#", "b", "y/{source[1:]}"),
        ("b", "y/#", "a", "x/{source[1:]}"),
        ("b", "y/#", "a", "out"),
    ]);
    let said = check(&ring);
    assert_eq!(said.matches(FEEDS).count(), 1, "{said}");
    assert!(
        said.contains(
            r#"through routes "r2", "r3", as binding "r1" sends to where receiver "r2" reads"#
        ),
        "{said}"
    );
    for number in 0..5 {
        let answer = explain(&ring, &format!("r{number}"), json!({"source": "z/1"}));
        assert_eq!(
            answer.to_string().contains("x-bridge.via"),
            (1..4).contains(&number),
            "{answer}"
        );
    }
    let apart = mqtt(&[("a", "x/#", "b", "{source}"), ("b", "y/#", "a", "{source}")]);
    assert!(!check(&apart).contains(FEEDS));
}

#[test]
fn no_local_and_broker_id_change_what_comes_back() {
    for (filter, to, feeds) in [
        ("t/#", "a", false),
        ("t/#", "a2", true),
        ("$share/g/t/#", "a", true),
    ] {
        let mut config = mqtt(&[("a", filter, to, "t/a"), ("a", "other", "b", "x")]);
        config["sessions"][0]["options"]["session"]["no_local"] = true.into();
        assert_eq!(check(&config).contains(FEEDS), feeds, "{filter} to {to}");
    }
    for (to, position, id, feeds) in [("b", 2, "hub", true), ("a2", 1, "edge", false)] {
        let mut config = mqtt(&[("a", "t/#", to, "t/a")]);
        config["sessions"][0]["broker_id"] = "hub".into();
        config["sessions"][position]["broker_id"] = id.into();
        assert_eq!(check(&config).contains(FEEDS), feeds, "to {id}");
    }
}

#[test]
fn the_other_transports_know_their_places() {
    let session = |transport, options| json!({"id": transport, "transport": transport, "options": {"session": options}});
    let sessions = json!([
        session("amqp091", json!({"broker_url": "amqp://localhost"})),
        session("amqp10", json!({"address": "amqp://localhost"})),
    ]);
    let bound = |exchange, key| json!({"session_id": "amqp091", "topics": [{"topic": "q", "options": {"subscription": {"exchange": exchange, "routing_key": key}}}]});
    let exchange =
        |name| json!({"session_id": "amqp091", "options": {"sender": {"exchange": name}}});
    let node = json!({"session_id": "amqp10", "options": {"receiver": {"address": "q"}}});
    let sqs = |account| json!({"transport": "sqs", "options": {"queue_url": format!("http://127.0.0.1:1/{account}/q"), "region": "eu-west-1"}});
    let bus = |role: &str, entity| {
        let string = "Endpoint=sb://localhost;SharedAccessKeyName=n;SharedAccessKey=k;UseDevelopmentEmulator=true";
        json!({"transport": "servicebus", "options": {"connection": {"connection_string": string}, role: entity}})
    };
    let subscription = || {
        bus(
            "receiver",
            json!({"topic_name": "Orders", "subscription_name": "s"}),
        )
    };
    for (receiver, sender, address, source, feeds) in [
        (
            bound("amq.topic", "t.*"),
            exchange("amq.topic"),
            "{source}",
            "t.a",
            true,
        ),
        (
            bound("amq.topic", "t.*"),
            exchange("amq.direct"),
            "{source}",
            "t.a",
            false,
        ),
        (
            bound("amq.topic", "t.*"),
            exchange("amq.topic"),
            "u.{source}",
            "t.a",
            false,
        ),
        (
            bound("amq.fanout", "k"),
            exchange("amq.fanout"),
            "other",
            "other",
            true,
        ),
        (bound("amq.topic", "t.*"), exchange(""), "q", "q", true),
        (
            node.clone(),
            json!({"session_id": "amqp10"}),
            "q",
            "q",
            true,
        ),
        (node, json!({"session_id": "amqp10"}), "p", "q", false),
        (sqs(1), sqs(1), "ignored", "q", true),
        (sqs(1), sqs(2), "", "q", false),
        (
            subscription(),
            bus("sender", json!({})),
            "ORDERS",
            "Orders/Subscriptions/s",
            true,
        ),
        (
            subscription(),
            bus("sender", json!({"queue_name": "other"})),
            "orders",
            "",
            false,
        ),
    ] {
        let mut config = config(sessions.clone(), [(receiver, sender, address)]);
        config["bridge"] = json!({"loop_guard": true});
        assert_eq!(check(&config).contains(FEEDS), feeds, "{config}");
        let answer = explain(&config, "r0", json!({"source": source}));
        assert_eq!(
            answer["outcome"],
            if feeds { "filtered" } else { "deliver" },
            "{config}"
        );
    }
}

#[test]
fn a_cycle_may_pass_a_bridge() {
    let url = json!({"broker_url": "amqp://localhost"});
    let sessions = json!([{"id": "s", "transport": "amqp091", "options": {"session": url}}]);
    for (key, feeds) in [("A.x", true), ("A", false)] {
        let receiver = json!({"session_id": "s", "options": {"receiver": {"queue_name": "Q"}}});
        let sender = json!({"session_id": "s", "options": {"sender": {"exchange": "amq.topic"}}});
        let mut config = config(sessions.clone(), [(receiver, sender, key)]);
        config["bridges"] = json!({"topics": {"session_id": "s"}, "queues": {"session_id": "s"}});
        let site = Site::new(&format!("{config:#}"));
        fs::write(site.path("bridges.conf"), "[topic:A.>]\nqueue=Q\n").unwrap();
        let said = site.execute("check -c bridge.yaml").expect(0).stderr;
        assert_eq!(
            said.contains(r#"through route "bridges:topics""#),
            feeds,
            "{said}"
        );
    }
}

#[test]
fn mqtt_3_1_1_is_named_where_another_router_needs_the_marker() {
    const GAP: &str = r#"session "b" cannot carry the loop marker"#;
    let old = |routes: &[_]| {
        let mut config = mqtt(routes);
        config["sessions"][2]["options"]["session"]["protocol_version"] = "v3.1.1".into();
        config
    };
    let there = ("a", "t/#", "b", "{source}");
    assert!(!check(&old(&[there, ("b", "t/#", "a", "{source}")])).contains(GAP));
    let mut config = old(&[there]);
    assert!(!check(&config).contains(GAP));
    config["bridge"] = json!({"loop_guard": true});
    assert!(check(&config).contains(GAP));

    let mut config = old(&[there]);
    config["bridge"] = json!({"loop_guard": true});
    config["bridges"] = json!({"topics": {"session_id": "b"}});
    let site = Site::new(&format!("{config:#}"));
    fs::write(site.path("bridges.conf"), "[topic:A]\ntopic=B\n").unwrap();
    site.execute("check -c bridge.yaml")
        .expect(0)
        .said(GAP)
        .said("can bridge a copy again");
}

#[test]
fn a_marker_of_format_1_is_obeyed_and_any_other_is_replaced() {
    // Routers of different versions must agree on these: the topics `in` and `out` of the broker `hub`.
    const IN: &str = "b925b2080700";
    const OUT: &str = "7b8a79cc8718";
    // That of an empty payload, which the first release reads as one more place.
    const SUM: &str = "Fd06800538d3,";
    let mut plain = mqtt(&[("a", "in", "a", "out")]);
    plain["sessions"][0]["broker_id"] = "hub".into();
    let mut guarded = plain.clone();
    guarded["bridge"] = json!({"loop_guard": true});
    let outcome = |config: &Value, via: &Value| {
        let answer = explain(
            config,
            "r0",
            json!({"source": "in", "headers": {"X-Bridge.Via": via}}),
        );
        match answer["reason"].as_str() {
            Some(reason) => reason.split(':').next().unwrap().into(),
            None => {
                let headers = answer["deliveries"][0]["message"]["headers"]
                    .as_object()
                    .unwrap();
                assert_eq!(headers.len(), 1, "{answer}");
                let marker = headers.values().next().unwrap();
                (marker.as_str()).map_or(marker.clone(), |text| text.replace(SUM, "").into())
            }
        }
    };
    let far = |count| format!("1:r:{}", vec!["0123456789ab"; count].join(","));
    for config in [&plain, &guarded] {
        assert_eq!(
            outcome(config, &json!(format!("{},{OUT}", far(1)))),
            "filtered"
        );
    }
    assert_eq!(outcome(&plain, &json!("1:b:0123456789ab")), far(1));
    assert_eq!(outcome(&plain, &json!(far(16))), far(16));
    assert_eq!(
        outcome(&guarded, &json!(far(15))),
        format!("{},{IN}", far(15))
    );
    for count in [16, 1000] {
        assert_eq!(outcome(&guarded, &json!(far(count))), "hop_limit");
    }
    for unreadable in [
        json!(7),
        json!("1:r:"),
        json!("1:b:0123456789é"),
        json!(format!("2:r:{OUT}")),
        json!(format!("1:r:{OUT}0")),
    ] {
        assert_eq!(outcome(&plain, &unreadable), unreadable);
        assert_eq!(outcome(&guarded, &unreadable), format!("1:r:{IN}"));
    }
}

/// Two sites, each with a broker that it calls `mqtt`, mirror to one hub.
#[test]
fn a_local_name_is_another_broker_at_another_site() {
    let site = |name: &str| {
        let mut config = mqtt(&[("a", "t/#", "b", "{source}"), ("b", "t/#", "a", "{source}")]);
        for (position, host) in [(0, "mqtt"), (2, "hub.example.com")] {
            config["sessions"][position]["options"]["session"] =
                json!({"broker_url": host, "client_id": name});
        }
        config
    };
    let sent = explain(&site("north"), "r0", json!({"source": "t/a", "payload": 1}));
    let at_hub = json!({"source": "t/a", "payload": 1, "headers": sent["deliveries"][0]["message"]["headers"]});
    assert_eq!(
        explain(&site("north"), "r1", at_hub.clone())["outcome"],
        "filtered"
    );
    assert_eq!(explain(&site("south"), "r1", at_hub)["outcome"], "deliver");
}

#[test]
fn a_changed_message_may_go_back_until_the_hop_limit() {
    let mut config = mqtt(&[("a", "t/#", "a", "{source}")]);
    let mappings = json!([{"source": "$.next", "target": "$.step"}]);
    config["processors"] = json!([{"id": "advance", "type": "transform", "mappings": mappings}]);
    config["routes"][0]["processors"] = json!(["advance"]);
    let outcome = |step, hops| {
        let via = format!("1:r:{}", vec!["0123456789ab"; hops].join(","));
        let line = json!({"source": "t/a", "payload": {"step": step, "next": 2}, "headers": {"x-bridge.via": via}});
        explain(&config, "r0", line)["outcome"].clone()
    };
    assert_eq!(
        [outcome(1, 1), outcome(2, 1), outcome(1, 16)],
        ["deliver", "filtered", "dead_letter"]
    );
}
