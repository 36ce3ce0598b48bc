//! The queries of the Grafana dashboard, on a real Prometheus that scrapes a router.

use std::process::Command;

use serde_json::{Value, json};
use shardbridge_tests::http::{Client, Request, Webhook};
use shardbridge_tests::{Process, Router, Scratch, free_port, wait_until};

use crate::stdio::stdio_to_stdio;

const DASHBOARD: &str = include_str!("../../../../docs/examples/grafana.json");

#[test]
fn every_query_has_an_answer() {
    let target = Webhook::start();
    let config = stdio_to_stdio("{site}")
        .set("senders.out", json!({"id": "out", "transport": "http", "options": {"url": target.url("/")}}))
        .set("processors", json!([{"id": "cold", "type": "filter", "action": "drop", "when": "payload == 0"}]))
        .set("routes.main.processors", json!(["cold"]))
        .set("senders.held", json!({"id": "held", "transport": "http", "options": {"url": format!("http://127.0.0.1:{}/", free_port())}}))
        .set("bindings.held", json!({"id": "held", "sender_id": "held"}))
        .set("routes.held", json!({"id": "held", "receiver_id": "in", "bindings": ["held"], "delivery_mode": "shared_outbox"}));
    let mut router = Router::new(config).with_admin().started();

    let (scratch, port) = (Scratch::create(), free_port());
    let scrape = json!({"job_name": "shardbridge", "static_configs": [{"targets": [format!("127.0.0.1:{}", router.admin_port())]}]});
    scratch.write(
        "prometheus.yml",
        json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}).to_string(),
    );
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ]);
    let mut prometheus = Process::spawn("prometheus", command.current_dir(scratch.path()));
    prometheus.wait_for_log("Server is ready");

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let items = |list: &Value| list.as_array().unwrap().clone();
    let panels = items(&dashboard["panels"])
        .into_iter()
        .flat_map(|panel| items(&panel["targets"]));
    let variables = items(&dashboard["templating"]["list"])
        .into_iter()
        .filter_map(|variable| {
            let (metric, label) = variable["query"]
                .as_str()?
                .strip_prefix("label_values(")?
                .split_once(", ")?;
            Some(format!(
                "count({metric}{{{}!=''}})",
                label.trim_end_matches(')')
            ))
        });
    let queries = Vec::from_iter(
        panels
            .map(|target| target["expr"].as_str().unwrap().to_owned())
            .chain(variables),
    );
    assert!(queries.len() > 15);
    for query in queries {
        let query = ["$job", "$instance", "$route"]
            .iter()
            .fold(query, |query, name| query.replace(name, ".*"));
        let escaped = String::from_iter(
            query
                .replace("$__rate_interval", "1m")
                .bytes()
                .map(|byte| format!("%{byte:02x}")),
        );
        wait_until(&query, || {
            router.process().write_stdin(
                "{\"headers\":{\"site\":\"a\"},\"payload\":1}\n{\"payload\":0}\n{\"payload\":1}\n",
            );
            let answer = Client::new(port)
                .send(&Request::get(&format!("/api/v1/query?query={escaped}")))
                .json();
            assert_eq!(answer["status"], "success", "{query}: {answer}");
            items(&answer["data"]["result"])
                .iter()
                .any(|series| series["value"][1] != "NaN")
        });
    }
}
