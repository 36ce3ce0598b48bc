//! OpenTelemetry traces, as the collector rotel reads them.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use shardbridge_tests::http::Webhook;
use shardbridge_tests::{Config, Process, Router, free_port, wait_for, wait_until};

use crate::stdio::{feed, stdio_to_stdio};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PUBLISHER: &str = "b7ad6b7169203331";

type Span = HashMap<String, String>;

struct Collector(Process, u16);

impl Collector {
    fn start() -> Self {
        let python = std::env::var("SHARDBRIDGE_TEST_PYTHON").expect("tests/run sets it");
        let found = Command::new(python)
            .args(["-c", "import rotel; print(rotel.__path__[0])"])
            .output()
            .unwrap();
        let (port, package) = (free_port(), String::from_utf8(found.stdout).unwrap());
        let mut command = Command::new(Path::new(package.trim()).join("rotel-agent"));
        command.args("start --exporter blackhole --debug-log traces --debug-log-verbosity detailed --disable-batching".split(' '));
        command.args([
            format!("--otlp-http-endpoint=127.0.0.1:{port}"),
            format!("--otlp-grpc-endpoint=127.0.0.1:{}", free_port()),
        ]);
        let process = Process::spawn("rotel", &mut command);
        wait_until("the collector", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self(process, port)
    }

    fn tracing(&self, config: Config, sample_ratio: f64) -> Config {
        config.set("telemetry", json!({"otlp_endpoint": format!("http://127.0.0.1:{}", self.1), "sample_ratio": sample_ratio}))
    }

    fn spans(&self) -> Vec<Span> {
        let printed = self.0.stdout() + &self.0.log();
        let field = |line: &str| {
            line.split_once(':')
                .map(|(name, value)| (name.trim().into(), value.trim().into()))
        };
        let fields = |text: &str| text.lines().filter_map(field).collect();
        printed.split("\nSpan #").skip(1).map(fields).collect()
    }

    fn wait_for_span(&self, name: &str, outcome: &str) -> Span {
        let outcome = format!("Str({outcome})");
        let is_it = |span: &Span| {
            span.get("-> shardbridge.outcome") == Some(&outcome) && span["Name"] == name
        };
        wait_for(&format!("{name}, {outcome}"), || {
            self.spans().into_iter().find(is_it)
        })
    }
}

#[test]
fn a_trace_goes_on_across_the_outbox_and_a_crash() {
    let (collector, mut target) = (Collector::start(), Webhook::start());
    let sender = json!({"id": "out", "transport": "http", "options": {"url": target.url("/")}});
    let config = stdio_to_stdio("out")
        .set("senders.out", sender)
        .through_outbox();
    target.stop();
    let mut router = Router::new(collector.tracing(config, 0.0))
        .with_admin()
        .started();
    let line = json!({"headers": {"traceparent": format!("00-{TRACE}-{PUBLISHER}-01")}});
    router.process().write_stdin(&format!("{line}\n"));
    let routing = collector.wait_for_span("route main", "routed");
    wait_until("the commit", || {
        router.admin().json("status")["routes"][0]["latency"]["source_ack"].is_object()
    });
    router.kill();
    target.restart();
    router.start();

    let delivery = collector.wait_for_span("send forward", "delivered_from_outbox");
    assert_eq!(
        [
            &routing["Trace ID"],
            &delivery["Trace ID"],
            &routing["Parent ID"]
        ],
        [TRACE, TRACE, PUBLISHER]
    );
    assert_eq!(delivery["Parent ID"], routing["ID"]);
    let passed_on = format!("00-{TRACE}-{}-01", routing["ID"]);
    assert_eq!(
        target.wait_for_accepted(1)[0].header("traceparent"),
        Some(&*passed_on)
    );
    let time = |span: &Span, name: &str| span[name].parse::<u128>().unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    assert_eq!(time(&delivery, "Start time"), time(&routing, "Start time"));
    assert!(
        (time(&routing, "End time") + 1..now + 1_000_000_000)
            .contains(&time(&delivery, "End time"))
    );
}

#[test]
fn a_message_without_a_trace_starts_one_and_a_failure_is_an_error() {
    let collector = Collector::start();
    let unsampled = format!("00-{TRACE}-{PUBLISHER}-00");
    let lines = [
        json!({"headers": {"site": "a"}}),
        json!({"headers": {"site": "a", "traceparent": unsampled}}),
        json!({}),
    ];
    let mut router = Router::new(collector.tracing(stdio_to_stdio("{site}"), 1.0));
    let output = feed(&mut router, &lines.map(|line| format!("{line}\n")).concat());

    let (routing, failure) = (
        collector.wait_for_span("route main", "routed"),
        collector.wait_for_span("route main", "failed"),
    );
    collector.wait_for_span("send forward", "delivered");
    assert_eq!(collector.spans().len(), 3);
    assert_eq!(
        output[0]["headers"]["traceparent"],
        format!("00-{}-{}-01", routing["Trace ID"], routing["ID"])
    );
    assert_eq!(output[1]["headers"]["traceparent"], unsampled);
    assert_eq!(
        [&failure["Status code"], &failure["Status message"]],
        ["STATUS_CODE_ERROR", "template_error"]
    );
    assert!(router.dead_letters()[0]["message"]["headers"].is_null());
}

#[test]
fn a_collector_that_hangs_delays_no_message() {
    let collector = Webhook::start();
    collector.hold();
    let config = stdio_to_stdio("out").set(
        "telemetry",
        json!({"otlp_endpoint": collector.url("/"), "headers": {"x-key": "k"}}),
    );
    let mut router = Router::new(config).started();
    router.process().write_stdin(&"{}\n".repeat(20_000));
    wait_until("every message", || {
        router.process().stdout().lines().count() == 20_000
    });
    assert_eq!(collector.wait_for_requests(1)[0].header("x-key"), Some("k"));
    router
        .process()
        .wait_for_log("spans did not reach the collector");
    router.stop();
}
