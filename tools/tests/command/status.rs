//! `status`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{BAD_LINE, CONFIG, GOOD_LINE, Site, closed_pipe, wait_for};

/// Waits for a status of which `holds` is true.
#[track_caller]
pub fn status_when(site: &Site, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for("the status", || {
        let lines = site.execute("status -c bridge.yaml --json").json_lines();
        lines.into_iter().next().filter(&holds)
    })
}

/// The lines of the text form, with single spaces.
pub fn lines(site: &Site) -> Vec<String> {
    let shown = site.execute("status --data-dir shardbridge-data").expect(0);
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    shown.stdout.lines().map(squeeze).collect()
}

/// An MQTT session whose broker accepts the connection and never answers.
fn silent_session(mode: &str) -> (TcpListener, String) {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", broker.local_addr().unwrap());
    let options = json!({"session": {"broker_url": url, "client_id": "plant"}});
    let session =
        json!({"id": "plant", "transport": "mqtt", "session_mode": mode, "options": options});
    (broker, format!("sessions: [{session}]\n"))
}

#[test]
fn counts_are_summed_over_the_shards() {
    let site = Site::new(&format!(
        "{CONFIG}bridge: {{id: shop, instance_id: till-1}}"
    ));
    let mut router = site.start("--shards 3");
    router.feed(&(GOOD_LINE.repeat(1200) + &BAD_LINE.repeat(2)));
    let status = status_when(&site, |status| {
        status["routes"][0]["delivered"] == 1200 && status["routes"][0]["dead_lettered"] == 2
    });
    let expected = json!({
        "id": "orders", "received": 1202, "delivered": 1200, "filtered": 0, "dead_lettered": 2,
        "retries": 0, "abandoned": 0, "copies": 0, "resumed": 0, "in_flight": 0,
        "state": "running", "stall": null,
        "bindings": [{"id": "regional", "delivered": 1200, "waiting": 0, "path": "direct", "backlog": 0,
            "refused": 0, "left_at_source": false, "stall": null}],
        "filtered_by_reason": {}, "dead_lettered_by_reason": {"template_error": 2},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&status["routes"][0][key], value, "{key}");
    }
    assert_eq!(status["instance"]["instance_id"], "till-1");
    assert_eq!(status["instance"]["pid"], router.child.id());
    assert_eq!(status["instance"]["shards"], 3);
    assert_eq!(status["links"][0]["state"], "up");
    assert_eq!(status["cluster"]["store"], "embedded");
    let lines = lines(&site);
    for line in [
        "bridge shop",
        "state ready",
        "orders running 0 1,202 1,200 0 2 0 0",
    ] {
        assert!(lines.contains(&line.to_owned()), "{line}: {lines:#?}");
    }
    site.spawn_with("status -c bridge.yaml", |command| {
        command.stdout(closed_pipe())
    })
    .finish()
    .expect(0);
}

#[test]
fn a_dead_target_shows_with_its_cause_and_its_backlog() {
    let (_broker, sessions) = silent_session("ephemeral");
    let config = CONFIG
        .replace("id: out, transport: stdio", "id: out, session_id: plant")
        .replace("[regional]", "[regional], delivery_mode: shared_outbox");
    let site = Site::new(&(config + &sessions));
    let mut router = site.start("--shards 1");
    router.feed(&GOOD_LINE.repeat(3));
    let status = status_when(&site, |status| status["in_outbox"] == 3);
    assert_eq!(status["readiness"], "degraded");
    let links = status["links"].as_array().unwrap();
    let down = links.iter().find(|link| link["state"] == "down").unwrap();
    assert!(down["name"].as_str().unwrap().contains("plant"), "{down}");
    assert!(down["cause"].is_string(), "{down}");
    let status = status_when(&site, |status| status["routes"][0]["state"] == "stalled");
    assert!(status["routes"][0]["stall"].is_string());
    let lines = lines(&site);
    for start in [
        "outbox 3 waiting",
        "orders stalled 3 3 0 ",
        "orders is stalled: binding \"regional\": ",
        "regional 3 ",
        "SHARD CPU TIME RECEIVED ROUTED DELIVERED",
    ] {
        assert!(
            lines.iter().any(|line| line.starts_with(start)),
            "{start}: {lines:#?}"
        );
    }
    assert!(lines.last().unwrap().ends_with("s 3 3 0"), "{lines:#?}");
}

#[test]
fn an_exclusive_session_shows_its_owner_and_a_token_that_rises() {
    let (_broker, sessions) = silent_session("exclusive");
    let receiver = "id: in, session_id: plant, topics: [{topic: a}]";
    let config = CONFIG.replace("id: in, transport: stdio", receiver);
    let site = Site::new(&format!("{config}{sessions}bridge: {{instance_id: one}}"));
    let tokens = [(); 2].map(|()| {
        let _router = site.spawn("run -c bridge.yaml --shards 1");
        let status = status_when(&site, |status| {
            status["cluster"]["sessions"][0]["owner"] == "one"
        });
        assert_eq!(status["readiness"], "starting");
        let token = status["cluster"]["sessions"][0]["token"].as_u64().unwrap();
        assert!(lines(&site).contains(&format!("plant one (this one) {token}")));
        token
    });
    assert!(tokens[0] < tokens[1], "{tokens:?}");
}

#[test]
fn without_a_router_it_fails_and_creates_nothing() {
    let site = Site::new(CONFIG);
    site.execute("status")
        .expect(2)
        .said("-c FILE or --data-dir");
    let fails = || {
        let failed = site.execute("status -c bridge.yaml --json").expect(1);
        assert_eq!(failed.said("no router is running").stdout, "");
    };
    fails();
    assert!(!site.path("shardbridge-data").exists());
    site.route("", GOOD_LINE);
    fails();
}
