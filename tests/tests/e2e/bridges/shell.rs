//! `admin` on a running router.

use std::fs;

use serde_json::json;
use shardbridge_tests::mqtt::{Client, Message, Mosquitto};
use shardbridge_tests::{Config, Finished, Router};

fn admin(router: &Router, script: &str) -> Finished {
    let mut shell = router.launch(&["admin"]);
    shell.write_stdin(&format!("{script}\nexit\n"));
    shell.finish()
}

#[test]
fn a_change_is_in_effect_and_on_disk_when_it_is_answered_and_a_refused_one_is_neither() {
    let broker = Mosquitto::start();
    let session = json!({"broker_url": broker.url(), "client_id": "plant"});
    let router = Router::new(Config::new(json!({
        "sessions": [{"id": "plant", "transport": "mqtt", "options": {"session": session}}],
        "bridges": {"topics": {"session_id": "plant"}},
    })))
    .started();
    let file = || fs::read_to_string(router.directory().join("bridges.conf")).unwrap();
    let subscriber = Client::connect(broker.port()).subscribed_to("OUT");
    let publisher = Client::connect(broker.port());
    let publish =
        |number, site| publisher.publish(Message::numbered("IN/1", number).header("site", site));
    let create = |selector: &str| {
        admin(
            &router,
            &format!("create bridge source=topic:IN.*\ntarget=topic:OUT\nselector=\"{selector}\""),
        )
    };

    let created = create("site = 'a'");
    assert_eq!(
        created.stdout, "Bridge has been created\n",
        "{}",
        created.stderr
    );
    assert!(!created.stderr.contains("no router"), "{}", created.stderr);
    let saved = "[topic:IN.*]\n  topic=OUT selector=\"site = 'a'\"\n";
    assert_eq!(file(), saved);
    publish(0, "a");
    subscriber.wait_for_numbers(0..1);

    for (selector, cause) in [
        ("site =".into(), "selector"),
        ("a".repeat(64 << 10), "64 KiB"),
    ] {
        let refused = create(&selector);
        assert!(
            refused.stdout.is_empty() && refused.stderr.contains(cause),
            "{}",
            refused.stderr
        );
        assert_eq!(file(), saved);
    }
    publish(1, "a");
    subscriber.wait_for_numbers(1..2);

    assert!(
        create("site = 'b'")
            .stdout
            .contains("its selector has been replaced")
    );
    publish(99, "a");
    publish(2, "b");
    subscriber.wait_for_numbers(2..3);
    assert!(
        subscriber
            .received()
            .iter()
            .all(|message| message.number() != 99)
    );

    let script =
        "show bridge topic IN.*\ndelete bridge source=topic:IN.* target=topic:OUT\ny\nshow bridges";
    assert_eq!(
        admin(&router, script).stdout,
        "Target Name  Type  Selector\nOUT          T     site = 'b'\n\
         Are you sure (yes,no)? y\nBridge has been deleted\nNo bridges found\n"
    );
    assert_eq!(file(), "");
}
