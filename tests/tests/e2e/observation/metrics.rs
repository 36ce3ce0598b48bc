//! `/metrics`: Prometheus accepts it, and its counters add up.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use serde_json::json;
use shardbridge_tests::http::Request;
use shardbridge_tests::mqtt::Message;
use shardbridge_tests::{Router, Scratch, wait_for};

use crate::rig::{Audit, Rig, numbered};

/// One answer of `/metrics`.
pub struct Scrape(pub String);

impl Scrape {
    /// Asks without the key.
    #[track_caller]
    pub fn of(router: &Router) -> Self {
        let response = router.admin().client.send(&Request::get("/metrics"));
        assert_eq!(response.status, 200, "{}", response.text());
        let media_type = response.header("content-type").unwrap();
        assert!(media_type.starts_with("text/plain; version=0.0.4"));
        Self(response.text())
    }

    #[track_caller]
    pub fn when(router: &Router, what: &str, holds: impl Fn(&Self) -> bool) -> Self {
        wait_for(what, || Some(Self::of(router)).filter(&holds))
    }

    /// The sum of a metric's series that have all these labels, or `None` if there is no such series.
    pub fn sum(&self, metric: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let values = self.0.lines().filter_map(|line| {
            let rest = line.strip_prefix("shardbridge_")?.strip_prefix(metric)?;
            let has = |(name, value): &(&str, &str)| rest.contains(&format!("{name}=\"{value}\""));
            (rest.starts_with(['{', ' ']) && labels.iter().all(has))
                .then(|| rest.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
        });
        values.reduce(|sum, value| sum + value)
    }

    /// Received, copied and resumed; then delivered, filtered, dead-lettered, abandoned and in flight.
    fn account(&self) -> ([u64; 3], [u64; 5]) {
        let of =
            |name| (self.sum(&format!("messages_{name}"), &[("route", "main")])).unwrap() as u64;
        (
            ["received_total", "copied_total", "resumed_total"].map(of),
            [
                "delivered_total",
                "filtered_total",
                "dead_lettered_total",
                "abandoned_total",
                "in_flight",
            ]
            .map(of),
        )
    }

    #[track_caller]
    pub fn assert_well_formed(&self) {
        let scratch = Scratch::create();
        let file = scratch.path().join("metrics");
        fs::write(&file, &self.0).unwrap();
        let output = (Command::new("promtool").args(["check", "metrics"]))
            .stdin(File::open(file).unwrap())
            .output()
            .expect("promtool is on PATH; tests/run unpacks it");
        assert!(output.status.success(), "{output:?}");

        // promtool overlooks a series that comes twice, and a server refuses it.
        let mut seen = BTreeSet::new();
        for line in self.0.lines().filter(|line| !line.starts_with('#')) {
            assert!(seen.insert(line.rsplit_once(' ').unwrap().0), "{line}");
        }
    }
}

#[test]
fn the_counters_add_up_through_filters_dead_letters_fan_out_and_a_restart() {
    const CONTENT: &str = "from-a-message";
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    audit.target.go_down();
    let filter =
        json!({"id": "no-tests", "type": "filter", "selector": "env = 'test'", "action": "drop"});
    let config = (audit.fan_out_config(&rig))
        .address("out/{region}")
        .set("processors", json!([filter]))
        .set("routes.main.processors", json!(["no-tests"]));
    let mut router = Router::new(config).with_admin().started();
    let fresh = Scrape::of(&router);
    fresh.assert_well_formed();
    assert_eq!(fresh.account(), ([0; 3], [0; 5]));

    let without_region =
        || Message::new(&format!("in/{CONTENT}"), CONTENT).header(CONTENT, CONTENT);
    rig.publisher
        .publish_all(numbered(0..100, 16).map(|message| message.header("region", CONTENT)));
    rig.publisher
        .publish_all((0..7).map(|_| without_region().header("env", "test")));
    rig.publisher.publish_all((0..3).map(|_| without_region()));
    rig.wait_for_source_acks(110);

    let is_delivered = |count| move |scrape: &Scrape| scrape.account().1[0] >= count;
    Scrape::when(&router, "one binding's deliveries", is_delivered(100));
    let held = Scrape::when(&router, "the outbox to let them go", |scrape| {
        scrape.sum("outbox_messages", &[("binding", "forward")]) == Some(0.0)
    });
    held.assert_well_formed();
    assert!(!held.0.contains(CONTENT));
    assert_eq!(held.account(), ([110, 100, 0], [100, 7, 3, 0, 100]));
    for (metric, labels, expected) in [
        (
            "messages_filtered_total",
            &[("reason", "filtered")][..],
            7.0,
        ),
        (
            "messages_dead_lettered_total",
            &[("reason", "template_error")],
            3.0,
        ),
        ("binding_delivered_total", &[("binding", "forward")], 100.0),
        ("outbox_messages", &[("binding", "audit")], 100.0),
        ("dlq_messages", &[], 3.0),
        ("shard_received_total", &[], 110.0),
        ("shard_routed_total", &[], 110.0),
        ("shard_delivered_total", &[], 100.0),
        ("link_state", &[("state", "up")], 2.0),
        ("link_state", &[("state", "down")], 1.0),
    ] {
        assert_eq!(
            held.sum(metric, labels),
            Some(expected),
            "{metric} {labels:?}"
        );
    }

    router.stop();
    audit.target.heal();
    router.start();
    let drained = Scrape::when(&router, "the other binding's deliveries", is_delivered(100));
    assert_eq!(drained.account(), ([0, 0, 100], [100, 0, 0, 0, 0]));
    assert_eq!(audit.subscriber.wait_for_messages(100).len(), 100);
}

#[test]
fn the_manual_lists_every_metric_with_its_type() {
    let rig = Rig::start();
    let router = Router::new(rig.config()).with_admin().started();
    let scrape = Scrape::of(&router);

    let served: BTreeSet<_> = (scrape.0.lines())
        .filter_map(|line| line.strip_prefix("# TYPE shardbridge_")?.split_once(' '))
        .collect();
    let listed: BTreeSet<_> = (include_str!("../../../../docs/reference/metrics.md").lines())
        .filter_map(|line| line.strip_prefix("| `shardbridge_")?.split_once("` | "))
        .map(|(name, rest)| (name, rest.split_once(' ').unwrap().0))
        .collect();
    assert!(!served.is_empty());
    assert_eq!(served, listed);
}
