//! Runs `load` and `compare` as a user does, against a real Mosquitto and the real router.

use std::process::{Command, Output};

use serde_json::Value;
use shardbridge_servers::mqtt::Mosquitto;
use shardbridge_servers::{Authority, Scratch, free_port};

const BRIEFLY: &str = "--warmup 0s --duration 300ms";
const ECHO: &str = "--publish events/{key} --subscribe events/#";

pub fn bench(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardbridge-bench"));
    command.args(arguments.split(' '));
    command
}

fn load(broker: &Mosquitto, flags: &str) -> Command {
    bench(&format!("load --broker {} {BRIEFLY} {flags}", broker.url()))
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn report(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, code: i32, text: &str) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{}", stderr(&output));
    assert!(stderr(&output).contains(text), "{}", stderr(&output));
}

/// Loads a router that sends each message to the topic which its header `site` names.
fn routed(broker: &Mosquitto, scratch: &Scratch, flags: &str) -> Command {
    let config = format!(
        r#"bridge: {{id: test}}
sessions:
  - {{id: broker, transport: mqtt, options: {{session: {{broker_url: "{}", client_id: router}}}}}}
receivers:
  - {{id: in, session_id: broker, topics: [{{topic: "events/#", qos: 1}}]}}
senders:
  - {{id: out, session_id: broker, options: {{sender: {{qos: 1}}}}}}
bindings:
  - {{id: site, sender_id: out, address: "sites/{{site}}/{{region}}"}}
routes:
  - {{id: all, receiver_id: in, bindings: [site], delivery_mode: direct_hold, policy: {{allow_unfenced: true}}}}
"#,
        broker.url()
    );
    let mut command = load(
        broker,
        &format!("--publish events/{{key}} --header site=north {flags}"),
    );
    command.arg("-c").arg(scratch.write("bridge.yaml", config));
    command
}

#[test]
fn load_verifies_at_the_ends_of_every_range() {
    let broker = Mosquitto::setup().receive_maximum(20).start();
    for flags in [
        "--window 1 --keys 1 --payload-bytes 128",
        "--window 65535 --keys 1000000 --skew 1.1",
        "--window 4 --payload-bytes 1048576",
    ] {
        let result = &report(&mut load(&broker, &format!("{ECHO} {flags}")))["result"];
        assert!(result["verified"].as_u64().unwrap() > 0, "{flags}");
        assert_eq!(result["duplicates"], 0, "{flags}");
    }
}

#[test]
fn a_rate_out_of_reach_is_reported_and_shows_in_the_latency() {
    let broker = Mosquitto::start();
    let report = report(&mut load(
        &broker,
        &format!("{ECHO} --rate 100000000 --window 1"),
    ));
    assert!(report["notes"].to_string().contains("were not reached"));
    // Each was due at the start, so the slowest has waited for all before it.
    let [slowest, median] =
        ["max", "p50"].map(|point| report["result"]["latency_ns"][point].as_u64().unwrap());
    assert!(median > 1_000_000 && slowest > 30_000_000, "{report}");
}

#[test]
fn load_starts_the_users_config_and_writes_its_files() {
    let (broker, scratch) = (Mosquitto::start(), Scratch::create());
    let [page, log] = ["report.html", "latency.hlog"].map(|name| scratch.path().join(name));
    let mut command = routed(&broker, &scratch, "--subscribe sites/north/+");
    let result = &report(command.arg("--html").arg(&page).arg("--hdr-log").arg(&log))["result"];
    assert!(result["cpu_ns_per_message"]["median"].as_f64().unwrap() > 0.0);
    assert!(std::fs::read_to_string(page).unwrap().contains("<svg"));
    assert!(std::fs::read_to_string(log).unwrap().contains("Tag=load,"));
}

/// Loads a router whose route has this processor.
fn processed(broker: &Mosquitto, scratch: &Scratch, processor: &str, flags: &str) -> Command {
    let command = routed(broker, scratch, &format!("--subscribe sites/# {flags}"));
    let config = std::fs::read_to_string(scratch.path().join("bridge.yaml")).unwrap();
    let config = config.replace("id: all,", "id: all, processors: [step],");
    scratch.write(
        "bridge.yaml",
        format!("{config}processors: [{{id: step, {processor}}}]"),
    );
    command
}

#[test]
fn load_copes_with_routes_that_filter_or_rewrite() {
    let (broker, scratch) = (Mosquitto::start(), Scratch::create());
    for (processor, note) in [
        (
            "type: filter, action: drop, when: \"payload.priority == 'high'\"",
            "50.0% of the kinds of message never came back",
        ),
        (
            "type: transform, mappings: [{target: $, expr: \"{'p': payload.priority}\"}]",
            "100.0% of the kinds of message are rewritten",
        ),
    ] {
        for window in ["--window 1", "--window 1000"] {
            let report = report(&mut processed(&broker, &scratch, processor, window));
            assert!(report["notes"].to_string().contains(note), "{report}");
            assert!(report["result"]["verified"].as_u64().unwrap() > 0);
        }
    }
}

#[test]
fn a_message_that_fares_worse_than_its_probe_fails_the_run() {
    let (broker, scratch) = (Mosquitto::start(), Scratch::create());
    // Probes have the first key.
    let drop_second_key = "type: filter, action: drop, when: \"source == 'events/000001'\"";
    let mut command = processed(&broker, &scratch, drop_second_key, "--timeout 8s");
    assert_fails(&mut command, 1, "did not come back within 8s");
    let refuse_half = "type: validate, schema: {properties: {priority: {const: high}}}";
    assert_fails(
        &mut processed(&broker, &scratch, refuse_half, "--window 8"),
        1,
        "the routes dead-lettered",
    );
}

#[test]
fn load_speaks_tls_and_verifies_the_broker() {
    let authority = Authority::create("plant");
    let [server, client] = ["localhost", "bench"].map(|name| authority.issue(name));
    let broker = Mosquitto::setup()
        .tls(&server, Some(&authority.cert_file))
        .start();
    let flags = format!(
        "load --broker ssl://localhost:{} {BRIEFLY} {ECHO}",
        broker.guarded_port()
    );
    assert_fails(&mut bench(&flags), 1, "--ca-file");
    let flags = format!("{flags} --ca-file {}", authority.cert_file.display());
    assert_fails(&mut bench(&flags), 1, "--cert-file");
    let flags = format!(
        "{flags} --cert-file {} --key-file {}",
        client.cert_file.display(),
        client.key_file.display()
    );
    for size in ["--payload-bytes 128", "--window 8 --payload-bytes 1048576"] {
        let result = &report(&mut bench(&format!("{flags} {size}")))["result"];
        assert!(result["verified"].as_u64().unwrap() > 0, "{size}");
    }
}

#[test]
fn each_way_in_which_a_path_is_shut_is_named() {
    let broker = Mosquitto::setup().deny_topics("closed/#").start();
    let apart = "--publish events/a --subscribe other --timeout 300ms";
    assert_fails(&mut load(&broker, apart), 1, "check that a router runs");
    let denied = "--publish closed/a --subscribe other";
    assert_fails(
        &mut load(&broker, denied),
        1,
        "refused a message with reason 0x87",
    );
    let absent = format!("load --broker tcp://127.0.0.1:{} {ECHO}", free_port());
    assert_fails(&mut bench(&absent), 1, "check that a broker listens");
}

#[test]
fn load_logs_in() {
    let broker = Mosquitto::setup().password("ada", "secret").start();
    let flags = format!(
        "load --broker tcp://127.0.0.1:{} {BRIEFLY} {ECHO}",
        broker.guarded_port()
    );
    assert_fails(&mut bench(&flags), 1, "use --username");
    let mut command = bench(&format!("{flags} --username ada"));
    let report = report(command.env("SHARDBRIDGE_BENCH_PASSWORD", "secret"));
    assert!(!report.to_string().contains("secret"));
}

#[test]
fn bad_flags_of_load_name_the_fix() {
    let broker = format!("--broker tcp://127.0.0.1:{}", free_port());
    for (flags, fix) in [
        (ECHO.to_owned(), "--broker <URL>"),
        (
            format!("{} {ECHO}", broker.replace("tcp", "ws")),
            "TCP or TLS only",
        ),
        (
            format!("{broker} --publish a/# --subscribe b"),
            "no wildcards",
        ),
        (
            format!("{broker} --publish a --subscribe #/b"),
            "comes last",
        ),
        (
            format!("{broker} {ECHO} --header name"),
            "like region=eu-west",
        ),
        (format!("{broker} {ECHO} --shards 2"), "--config"),
    ] {
        assert_fails(&mut bench(&format!("load {flags}")), 2, fix);
    }
}

#[test]
fn compare_judges_the_ratios_of_its_medians() {
    let mut command =
        bench("compare --peers mosquitto-bridge --repeats 1 --warmup 0s --duration 100ms");
    let report = report(&mut command);
    let median = |load: usize, name: &str, figure: &str| {
        let cases = report["loads"][load]["contenders"].as_array().unwrap();
        let case = cases.iter().find(|case| case["name"] == name).unwrap();
        case[figure]["median"].as_f64().unwrap()
    };
    let expected = [
        (0, "shardbridge", "messages_per_second", 1.0..=f64::MAX),
        (0, "shardbridge", "cpu_ns_per_message", 0.0..=0.25),
        (1, "shardbridge", "latency_p50_ns", 0.0..=1.25),
        (
            1,
            "shardbridge-default-shards",
            "latency_p50_ns",
            0.0..=1.25,
        ),
    ];
    let comparisons = report["comparisons"].as_array().unwrap();
    assert_eq!(comparisons.len(), expected.len());
    for (comparison, (load, name, figure, target)) in comparisons.iter().zip(expected) {
        let ratio = median(load, name, figure) / median(load, "mosquitto-bridge", figure);
        assert!((comparison["ratio"].as_f64().unwrap() / ratio - 1.0).abs() < 1e-9);
        assert_eq!(comparison["met"], target.contains(&ratio));
    }
}

#[test]
fn a_missing_peer_is_named_with_how_to_install_it() {
    let mut command = bench("compare --peers node-red --node-red /nonexistent");
    assert_fails(&mut command, 1, "npm install -g node-red");
}
