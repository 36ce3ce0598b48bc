//! EMS-style bridges over HTTP.

use serde_json::json;
use shardbridge_tests::Config;
use shardbridge_tests::mqtt::{Message, Mosquitto};

use super::{assert_refused, start};

#[test]
fn a_bridge_is_created_listed_and_deleted() {
    let broker = Mosquitto::start();
    let session = json!({"broker_url": broker.url(), "client_id": "plant"});
    let (router, admin) = start(&Config::new(json!({
        "sessions": [{"id": "plant", "transport": "mqtt", "options": {"session": session}}],
        "bridges": {"topics": {"session_id": "plant"}},
    })));
    let file = || std::fs::read_to_string(router.directory().join("bridges.conf")).unwrap();
    let subscriber = broker.client().subscribed_to("OUT");

    let bridge = json!({"source": "topic:IN.>", "target": "topic:OUT", "selector": "site = 'a'", "consume": false});
    assert_eq!(admin.post("bridges", &bridge).json()["existed"], false);
    assert!(file().contains("topic=OUT"));
    broker
        .client()
        .publish(Message::numbered("IN/1", 0).header("site", "a"));
    subscriber.wait_for_numbers(0..1);

    for (mistake, phrase) in [
        (json!({"source": "IN", "target": "topic:OUT"}), "topic:"),
        (
            json!({"source": "topic:IN", "target": "topic:OUT", "selector": "site ="}),
            "selector",
        ),
        (
            json!({"source": "topic:IN", "target": "topic:OUT", "selctor": "a"}),
            "selctor",
        ),
    ] {
        assert_refused(&admin.post("bridges", mistake), 400, phrase);
    }
    assert_eq!(admin.json("bridges")["bridges"], json!([bridge]));

    let path = "bridges/topic:IN.%3E/topic:OUT";
    assert_eq!(admin.delete(path).status, 200);
    assert!(!file().contains("topic=OUT"));
    assert_eq!(admin.json("bridges")["bridges"], json!([]));
    assert_refused(&admin.delete(path), 404, "no bridge");
}
