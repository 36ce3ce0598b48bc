//! The latency exports agree with each other, and with a reader that shares no code with them.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shardbridge_tests::{Process, Router, holds_for};

use super::metrics::Scrape;
use crate::rig::{Rig, numbered};

const STAGES: [&str; 4] = ["source_ack", "target_ack", "routing", "commit"];
/// Each is a row of a `.hgrm` file.
const PERCENTILES: [f64; 5] = [50.0, 75.0, 90.0, 95.0, 100.0];
/// With this count, rounding a rank up and rounding it to the nearest give the same. Libraries differ in that.
const COUNT: usize = 1001;

/// What PyPI's `hdrhistogram` finds in a log, by tag.
fn read_log(router: &Router, text: &str) -> Value {
    let python = std::env::var_os("SHARDBRIDGE_TEST_PYTHON")
        .expect("SHARDBRIDGE_TEST_PYTHON names a Python with hdrhistogram; tests/run installs one");
    let file = router.directory().join("copy.hlog");
    fs::write(&file, text).unwrap();
    let mut command = Command::new(python);
    command.args(["-c", include_str!("read.py")]).arg(file);
    command.args(PERCENTILES.map(|percentile| percentile.to_string()));
    let finished = Process::spawn("the reader", &mut command).finish();
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.json_lines().remove(0)
}

/// A `.hgrm` file, in the shape of one tag of [`read_log`].
fn read_hgrm(text: &str) -> Value {
    let rows: Vec<Vec<f64>> = (text.lines().skip(2))
        .take_while(|line| !line.starts_with('#'))
        .map(|line| {
            line.split_whitespace()
                .map(|cell| cell.parse().unwrap())
                .collect()
        })
        .collect();
    let nanos = PERCENTILES.map(|percentile| {
        let row = rows.iter().find(|row| row[1] >= percentile / 100.0 - 1e-9);
        (row.unwrap()[0] * 1e6).round() as u64
    });
    json!({"count": rows.last().unwrap()[2] as u64, "ns": nanos})
}

#[test]
fn an_independent_reader_finds_the_same_counts_and_percentiles_in_every_export() {
    const OUTAGE: Duration = Duration::from_millis(1200);
    let rig = Rig::start();
    let config = rig.config().through_outbox();
    let mut router = Router::new(config.set("routes.main.shard_key", "source")).with_admin();
    let log_file = router.directory().join("run.hlog");
    let mut command = router.run_command();
    command.arg("--hdr-log").arg(&log_file);
    router.spawn_as(command);
    router.wait_until_ready();

    // The outage gives most messages a known least latency, and the log more than one interval.
    let start = Instant::now();
    rig.build_backlog(numbered(0..700, 16));
    holds_for(OUTAGE, "the router runs", || router.process().is_running());
    rig.target.heal();
    rig.publisher.publish_all(numbered(700..COUNT, 16));
    let scrape = Scrape::when(&router, "every stage of every message", |scrape| {
        let count = |stage| scrape.sum("latency_seconds_count", &[("stage", stage)]);
        STAGES.map(count) == [Some(COUNT as f64); 4]
    });
    let elapsed = start.elapsed();
    scrape.assert_well_formed();

    let admin = router.admin();
    let found = read_log(&router, &admin.get("latency").text());
    for stage in STAGES {
        let total = &found[format!("main/{stage}/total")];
        assert_eq!(total["count"], COUNT, "{stage}");
        let hgrm = admin
            .get(&format!("latency?format=hgrm&route=main&stage={stage}"))
            .text();
        assert_eq!(read_hgrm(&hgrm), *total, "{stage}");
        for shard in ["0", "1"] {
            assert_eq!(
                found[format!("main/{stage}/shard-{shard}")]["count"].as_f64(),
                scrape.sum(
                    "latency_seconds_count",
                    &[("stage", stage), ("shard", shard)]
                ),
                "{stage} on shard {shard}"
            );
        }
    }

    let delivery = &found["main/target_ack/total"];
    let median = Duration::from_nanos(delivery["ns"][0].as_u64().unwrap());
    assert!(
        (OUTAGE.mul_f64(0.99)..elapsed.mul_f64(1.01)).contains(&median),
        "{median:?}"
    );
    let within = |bound| {
        scrape.sum(
            "latency_seconds_bucket",
            &[("stage", "target_ack"), ("le", bound)],
        )
    };
    assert!(within("1").unwrap() <= (COUNT - 700) as f64);
    assert_eq!(within("3600"), Some(COUNT as f64));

    assert_eq!(read_hgrm(&router.succeed(&["latency"]).stdout), *delivery);
    let narrow = router.succeed(&["latency", "--format=hlog", "--stage=routing", "--shard=0"]);
    let tag = "main/routing/shard-0";
    assert_eq!(read_log(&router, &narrow.stdout), json!({tag: found[tag]}));

    router.stop();
    let log = fs::read_to_string(log_file).unwrap();
    assert!(log.matches("Tag=main/commit/total").count() > 1, "{log}");
    assert_eq!(read_log(&router, &log), found);
}

#[test]
fn a_bad_selection_is_refused_with_its_cause() {
    let rig = Rig::start();
    let mut router = Router::new(rig.config()).with_admin().started();
    let admin = router.admin();

    for (query, status, cause) in [
        ("route=absent", 404, "there is no route"),
        ("shard=2", 404, "from 0 to 1"),
        ("shard=-1", 400, "whole number"),
        ("stage=ack", 400, "source_ack, target_ack"),
        ("format=csv", 400, "hlog or hgrm"),
        ("rout=main", 400, "there is no parameter"),
    ] {
        let response = admin.get(&format!("latency?{query}"));
        assert_eq!(response.status, status, "{query}");
        assert!(response.text().contains(cause), "{}", response.text());
    }
    let refused = router.execute(&["latency", "--route=absent"]);
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    assert!(
        refused.stderr.contains("there is no route \"absent\""),
        "{refused:?}"
    );

    let empty = router.succeed(&["latency"]).stdout;
    assert!(
        empty.contains("Total count    =            0]") && !empty.contains("NaN"),
        "{empty}"
    );

    router.stop();
    let stopped = router.execute(&["latency"]);
    assert!(
        stopped.code == Some(1) && stopped.stderr.contains("no router is running"),
        "{stopped:?}"
    );
}

#[test]
fn without_histograms_the_counters_remain_and_the_exports_name_the_setting() {
    let rig = Rig::start();
    let config = rig
        .config()
        .through_outbox()
        .set("bridge.record_latency", false);
    let mut router = Router::new(config).with_admin().started();

    rig.publisher.publish_all(numbered(0..50, 16));
    let scrape = Scrape::when(&router, "the deliveries", |scrape| {
        scrape.sum("messages_delivered_total", &[]) == Some(50.0)
    });
    assert_eq!(scrape.sum("shard_routed_total", &[]), Some(50.0));
    assert_eq!(scrape.sum("latency_seconds_count", &[]), None);
    let response = router.admin().get("latency");
    assert_eq!(response.status, 409);
    assert!(response.text().contains("record_latency"));

    router.stop();
    let refused = router.execute(&["run", "--hdr-log", "/dev/null"]);
    assert!(
        refused.code == Some(2) && refused.stderr.contains("record_latency"),
        "{refused:?}"
    );
}
