//! `sweep -c`.

use std::process::Command;

use shardbridge_servers::{Scratch, free_port};

use crate::brokered::{assert_fails, bench, report};

const ROUTES: &str = r#"
processors:
  - {id: valid, type: validate, schema_file: order.json}
  - {id: small, type: filter, action: drop, when: "payload.total < 10"}
bindings: [{id: regional, sender_id: out, address: "orders.{source[1]}.{region}.{properties.id}.{properties.reply_to}.{properties.priority}"}]
routes: [{id: orders, receiver_id: in, processors: [valid, small], bindings: [regional]}]
"#;

/// A sweep of a config whose broker is not there, and must not be needed.
fn sweep(scratch: &Scratch, messages: &str) -> Command {
    let config = format!(
        "include: routes.yaml
sessions: [{{id: k, transport: kafka, options: {{session: {{brokers: ['127.0.0.1:{}']}}}}}}]
receivers: [{{id: in, session_id: k, topics: [{{topic: new.north}}], options: {{receiver: {{group_id: g}}}}}}]
senders: [{{id: out, session_id: k}}]",
        free_port()
    );
    scratch.write("routes.yaml", ROUTES);
    scratch.write("order.json", r#"{"required": ["total"]}"#);
    let mut command =
        bench("sweep --shards 1,2 --windows 64 --repeats 1 --warmup 0s --duration 2s");
    command.arg("-c").arg(scratch.write("bridge.yaml", config));
    command
        .arg("--messages")
        .arg(scratch.write("messages", messages));
    command
}

fn line(payload: &str) -> String {
    format!(
        "{{\"id\": \"m\", \"properties\": {{\"reply_to\": \"r\", \"priority\": 1}}, \"source\": \"new.north\", \"headers\": {{\"region\": \"eu\"}}, \"payload\": {payload}}}\r\n"
    )
}

#[test]
fn the_users_routes_are_measured_with_the_users_messages() {
    let scratch = Scratch::create();
    let lines = [
        r#"{"total": 20}"#,
        r#"{"total": 30}"#,
        r#"{"total": 1}"#,
        "{}",
    ]
    .map(line)
    .concat();
    let report = report(&mut sweep(&scratch, &format!("\u{feff}{lines}\n")));
    assert_eq!(report["load"]["message_lines"], 4);
    let notes = report["notes"].as_array().unwrap();
    let ends = notes
        .iter()
        .find_map(|note| note.as_str()?.strip_prefix("Of 100 messages: "))
        .unwrap();
    let ends = ends
        .trim_end_matches('.')
        .split(", ")
        .map(|end| end.split_once(' ').unwrap());
    let ends = Vec::from_iter(
        ends.map(|(share, end)| ((share.parse::<f64>().unwrap() / 25.0).round(), end)),
    );
    assert_eq!(
        ends,
        [
            (1.0, "dead-lettered (invalid)"),
            (2.0, "delivered"),
            (1.0, "filtered (filtered)")
        ]
    );
    assert!(!scratch.path().join("shardbridge-data").exists());
}

#[test]
fn messages_that_measure_nothing_are_refused() {
    let scratch = Scratch::create();
    assert_fails(&mut sweep(&scratch, "\n"), 1, "it has no message");
    assert_fails(
        &mut sweep(&scratch, &format!("{}{{\"total\": 1}}", line("1"))),
        1,
        "line 2",
    );
    assert_fails(
        &mut sweep(&scratch, &line(r#"{"total": 1}"#)),
        1,
        "no message was delivered",
    );
    assert_fails(
        sweep(&scratch, &line("1")).args(["--receiver", "other"]),
        1,
        "one of [\"in\"]",
    );
}
